//! Applies settings one at a time, so that an error can name the key and where it came from.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail};
use linkpulse_core::Probe;
use serde::Deserialize;
use serde_json::Value;

use super::Config;
use super::coerce::coerce;
use super::keys::{self, KeyKind};

const MAX_SHOWN_CHARS: usize = 80;

pub(super) struct Layers {
    /// Also the list of keys, and of which are flags or numbers.
    defaults: Value,
    merged: Value,
    /// The JSON pointers of the settings that were given, even with their default values.
    given: BTreeSet<String>,
}

impl Layers {
    pub fn new() -> anyhow::Result<Self> {
        let defaults = serde_json::to_value(Config::default())?;
        Ok(Self {
            merged: defaults.clone(),
            defaults,
            given: BTreeSet::new(),
        })
    }

    /// `key` is dotted, and empty for a whole file. `source` says in errors where the value came from.
    pub fn apply(&mut self, key: &str, value: Value, source: &str) -> anyhow::Result<()> {
        let key = key.to_lowercase().replace('-', "_");
        let pointer = keys::json_pointer(&key);
        let Some(default) = self.defaults.pointer(&pointer).cloned() else {
            let nearest = keys::nearest(&self.defaults, &key, KeyKind::of(&value));
            bail!("{source}: there is no setting {key:?}; did you mean {nearest}?");
        };
        match (default, value) {
            (_, Value::Null) => Ok(()),
            (Value::Object(_), Value::Object(section)) => {
                for (name, value) in section {
                    self.apply(&keys::join(&key, &name), value, source)?;
                }
                Ok(())
            }
            (Value::Object(section), value) => {
                let names: Vec<_> = section.keys().map(String::as_str).collect();
                bail!(
                    "{source}: {key} cannot be {}: it is a section, with {}",
                    abbreviate(&value),
                    names.join(", ")
                )
            }
            (default, value) => self.set(&pointer, &value, &default).map_err(|allowed| {
                let value = abbreviate(&value);
                anyhow!("{source}: {key} cannot be {value}: expected {allowed}")
            }),
        }
    }

    pub fn finish(self) -> anyhow::Result<Config> {
        let mut config = Config::deserialize(self.merged)?;
        for &probe in Probe::ALL {
            if self.given.contains(&format!("/probes/{probe}/period")) {
                config.core.fixed_periods.push(probe);
            }
        }
        Ok(config)
    }

    /// Sets one setting, and checks the whole. The error says what the setting allows.
    fn set(&mut self, pointer: &str, value: &Value, default: &Value) -> Result<(), String> {
        let value = coerce(value, default)?;
        self.given.insert(pointer.to_owned());
        if let Some(slot) = self.merged.pointer_mut(pointer) {
            *slot = value;
        }
        let config = Config::deserialize(&self.merged).map_err(|error| expected_part(&error))?;
        config.core.validate().map_err(|invalid| invalid.allowed)
    }
}

/// What a serde error says was expected, or its whole message if it does not say.
///
/// Serde offers this only as text, such as "unknown variant `xml`, expected `logfmt` or `json`".
/// The result is shown to people, and nothing branches on it.
fn expected_part(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once("expected ") {
        Some((_, expected)) => expected.to_owned(),
        None => message,
    }
}

fn abbreviate(value: &Value) -> String {
    value.to_string().chars().take(MAX_SHOWN_CHARS).collect()
}

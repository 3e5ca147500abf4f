//! Settings from a file, the environment and flags, each overriding the one before.

mod address;
mod aliases;
mod coerce;
pub mod environment_file;
pub mod file;
mod keys;
mod layers;
mod variables;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use address::{DEFAULT_PORT, ListenAddress};
use linkpulse_core::Settings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::layers::Layers;
use self::variables::Variables;
use crate::cap::Cap;
use crate::cli::SettingFlags;

/// The exporter's own settings, and the library's.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub web: Web,
    pub log: Log,
    pub node: Node,
    pub kubelet: Kubelet,
    pub slurm: Slurm,
    #[serde(flatten)]
    pub core: Settings,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Web {
    pub listen_address: ListenAddress,
    pub config: WebConfig,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WebConfig {
    pub file: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: Option<String>,
    pub condition: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kubelet {
    pub enabled: bool,
    pub socket: PathBuf,
    pub checkpoint: PathBuf,
    pub resources: Vec<String>,
    pub monitors: Vec<String>,
    pub own_pod: Option<String>,
    pub restart_grace: Span,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self {
            enabled: true,
            socket: "/var/lib/kubelet/pod-resources/kubelet.sock".into(),
            checkpoint: "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint".into(),
            monitors: [
                "*/nvidia-dcgm-*",
                "*/nvidia-dra-validator-*",
                "*/dcgm-exporter-*",
            ]
            .map(String::from)
            .into(),
            own_pod: None,
            resources: ["nvidia.com/gpu", "nvidia.com/gpu.shared", "amd.com/gpu"]
                .map(String::from)
                .into(),
            restart_grace: Span(Duration::from_secs(30)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slurm {
    pub bin_dir: Option<PathBuf>,
    pub gres: bool,
    pub check_timeout: Span,
    pub max_drained: Cap,
}

impl Default for Slurm {
    fn default() -> Self {
        Self {
            bin_dir: None,
            gres: true,
            check_timeout: Span(Duration::from_secs(30)),
            max_drained: Cap::default(),
        }
    }
}

/// A duration as settings spell it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Span(pub Duration);

impl TryFrom<Value> for Span {
    type Error = linkpulse_core::InvalidInput;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        linkpulse_core::settings::parse_duration(&text).map(Self)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Logfmt,
    Json,
}

impl Config {
    pub fn load(
        flags: &SettingFlags,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<Self> {
        let variables = Variables::read(environment);
        let mut layers = Layers::new()?;
        if let Some(path) = flags.config_file.clone().or(variables.config_file) {
            layers.apply("", file::read(&path)?, &path.display().to_string())?;
        }
        for variable in variables.settings {
            let source = format!("the variable {}", variable.name);
            layers.apply(&variable.key(), variable.value.into(), &source)?;
        }
        for (name, value) in flags.given() {
            layers.apply(name, value.into(), &format!("the flag --{name}"))?;
        }
        layers.finish()
    }
}

#[cfg(test)]
mod tests;

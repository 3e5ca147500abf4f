//! Loads settings as a user gives them, and checks the errors and the manual.

use std::time::Duration;

use clap::Parser;

use super::*;
use crate::cli::Cli;

/// Errors name the file `FILE`.
fn load(
    name: &str,
    content: impl AsRef<[u8]>,
    variables: &[(&str, &str)],
    flags: &[&str],
) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, content).unwrap();
    let path = path.to_str().unwrap();
    let cli = Cli::parse_from([&["linkpulse", "--config.file", path], flags].concat());
    let variables = variables
        .iter()
        .map(|(name, value)| (name.into(), value.into()));
    Config::load(&cli.flags, variables).map_err(|error| format!("{error:#}").replace(path, "FILE"))
}

const YAML: &str =
    "# Tuned.\nprobes:\n  pcie:\n    period: 90s\n    enabled: false\nlog:\n  level: \"warn\"\n";

#[test]
fn a_period_that_is_given_is_fixed_even_at_its_default() {
    let config = load(
        "a.yaml",
        "probes: {pcie: {period: 5m}, allreduce: {timeout: 1m}}",
        &[],
        &[],
    );
    assert_eq!(
        config.unwrap().core.fixed_periods,
        [linkpulse_core::Probe::Pcie]
    );
}

#[test]
fn a_share_that_has_a_default_may_be_a_fraction_or_in_percent() {
    for share in ["2%", "0.02"] {
        let config = load("a.yaml", format!("guard:\n  idle_share: {share}"), &[], &[]);
        assert_eq!(config.unwrap().core.guard.idle_share, Some(0.02));
    }
}

#[test]
fn the_packaged_example_sets_nothing_until_its_lines_are_uncommented() {
    let example = include_str!("../../../packaging/linkpulse.yaml");
    assert_eq!(load("a.yaml", example, &[], &[]), Ok(Config::default()));
    let uncommented = load("a.yaml", example.replace("\n#", "\n"), &[], &[]).unwrap();
    assert_eq!(
        uncommented.core.probes.allreduce.period,
        Duration::from_secs(600)
    );
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let variables = [
        ("LINKPULSE_PROBES__PCIE__ENABLED", "true"),
        ("LINKPULSE_LOG__LEVEL", "error"),
    ];
    let config = load(
        "a.yaml",
        YAML,
        &variables,
        &["status", "--log.level", "debug"],
    )
    .unwrap();
    assert_eq!(config.core.probes.pcie.period, Duration::from_secs(90));
    assert!(config.core.probes.pcie.enabled);
    assert_eq!(config.log.level, LogLevel::Debug);
}

#[test]
fn a_file_as_people_save_it_equals_the_clean_one() {
    let clean = load("a.yaml", YAML, &[], &[]).unwrap();
    assert_ne!(clean, Config::default());
    let toml = "[probes.pcie]\nperiod = 90\nenabled = false\n[log]\nlevel = 'warn'";
    let utf16: Vec<u8> = format!("\u{feff}{YAML}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, content) in [
        (
            "crlf.yaml",
            format!("\u{feff}{}", YAML.replace('\n', "\r\n")).into_bytes(),
        ),
        (
            "pasted.yml",
            YAML.replace(' ', "\u{a0}")
                .replace("\"warn\"", "“warn”")
                .into_bytes(),
        ),
        ("utf16.yaml", utf16),
        (
            "dotted.yaml",
            "probes.pcie.period: 1m 30s\nprobes.pcie.enabled: no\nlog.level: warn\nweb:\n".into(),
        ),
        ("fenced.yaml", format!("```yaml\n{YAML}```").into_bytes()),
        ("a.toml", toml.into()),
        ("no-extension", toml.into()),
    ] {
        assert_eq!(load(name, content, &[], &[]).as_ref(), Ok(&clean), "{name}");
    }
}

#[test]
fn an_empty_file_and_a_services_variables_change_nothing() {
    let variables = [
        ("LINKPULSE_PORT", "tcp://10.0.0.1:19400"),
        ("LINKPULSE_STATE__DIR", ""),
    ];
    assert_eq!(
        load("a.yaml", "# nothing yet\n", &variables, &[]),
        Ok(Config::default())
    );
}

#[test]
fn a_wrong_setting_is_refused_with_its_name_its_source_and_what_is_allowed() {
    for (yaml, expected) in [
        (
            "probes: {pcie: {perod: 5m}}",
            r#"there is no setting "probes.pcie.perod"; did you mean probes.pcie.period?"#,
        ),
        (
            "probs: {pcie: {}}",
            r#"there is no setting "probs"; did you mean probes?"#,
        ),
        (
            "confirmations: 3",
            r#"there is no setting "confirmations"; did you mean baseline.confirmations?"#,
        ),
        (
            "probes: {pcie: {size: 2G}}",
            r#"probes.pcie.size cannot be "2G": expected 1KiB to 1GiB"#,
        ),
        (
            "baseline: {samples: -1}",
            "baseline.samples cannot be -1: expected a whole number",
        ),
        (
            "baseline: {bandwidth_margin: 8}",
            "baseline.bandwidth_margin cannot be 8: expected 1% to 90%",
        ),
        (
            "probes: {pcie: {enabled: maybe}}",
            r#"probes.pcie.enabled cannot be "maybe": expected true or false"#,
        ),
        (
            "log: json",
            r#"log cannot be "json": it is a section, with format, level"#,
        ),
    ] {
        assert_eq!(
            load("a.yaml", yaml, &[], &[]),
            Err(format!("FILE: {expected}"))
        );
    }
    assert_eq!(
        load("a.yaml", "", &[("LINKPULSE_GUARD__TIMEOUT", "soon")], &[]).unwrap_err(),
        r#"the variable LINKPULSE_GUARD__TIMEOUT: guard.timeout cannot be "soon": expected a duration such as 5m, 300s or 250ms"#
    );
    assert_eq!(
        load("a.yaml", "", &[], &["--log.format", "xml"]).unwrap_err(),
        r#"the flag --log.format: log.format cannot be "xml": expected `logfmt` or `json`"#
    );
}

#[test]
fn broken_and_oversized_files_are_refused_by_name() {
    let error = |content: String| load("a.yaml", content, &[], &[]).unwrap_err();
    assert!(error("probes:\n  a: b\n c: [".into()).contains("line 3"));
    assert_eq!(
        error("#\n".repeat(1 << 20)),
        "FILE is over the limit of 256 KiB"
    );
    assert_eq!(
        error("- ".repeat(50_000)),
        "FILE: line 1 is longer than 2048 bytes"
    );
}

#[test]
fn the_manual_gives_every_setting_with_its_default() {
    let defaults = serde_json::to_value(Config::default()).unwrap();
    let mut expected = Vec::new();
    for key in keys::all(&defaults, keys::KeyKind::Setting) {
        expected.push(match defaults.pointer(&keys::json_pointer(&key)).unwrap() {
            Value::Null => format!("`{key}` | unset"),
            value => format!("`{key}` | `{}`", value.to_string().trim_matches('"')),
        });
    }
    let manual = include_str!("../../../docs/settings.md")
        .split("## Reference")
        .nth(1)
        .unwrap();
    let rows = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| ").filter(|row| row.starts_with('`')));
    let mut documented: Vec<_> = rows
        .map(|row| row.split(" | ").take(2).collect::<Vec<_>>().join(" | "))
        .collect();
    expected.sort();
    documented.sort();
    assert_eq!(documented, expected);
}

/// With `UPDATE_GOLDEN=1`, this test rewrites the list.
#[test]
fn the_chart_knows_every_setting() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../helm/linkpulse/files/settings.txt"
    );
    let defaults = serde_json::to_value(Config::default()).unwrap();
    let expected = keys::all(&defaults, keys::KeyKind::Setting).join("\n") + "\n";
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(path, &expected).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_file_is_valid_or_refused_by_name(name in "a[.]yaml|a[.]toml|a", at in 0..YAML.len(), junk in "[\\PC\n\t]{0,9}|[-&*!|>%@:\\[{]{1,4}") {
        match load(&name, [&YAML[..at], &junk, &YAML[at..]].concat(), &[], &[]) {
            Ok(config) => proptest::prop_assert!(config.core.validate().is_ok()),
            Err(error) => proptest::prop_assert!(error.contains("FILE"), "{error}"),
        }
    }
}

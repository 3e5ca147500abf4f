//! The flags that are settings. Every command takes them, and only `--help` lists them.

use std::path::PathBuf;

use clap::Args;

/// Flags that override the settings of the same name.
#[derive(Args, Default)]
#[command(
    next_help_heading = "Settings (these override LINKPULSE_SECTION__KEY variables, which override the file)"
)]
pub struct SettingFlags {
    /// A YAML or TOML settings file
    #[arg(
        long = "config.file",
        value_name = "FILE",
        global = true,
        hide_short_help = true
    )]
    pub config_file: Option<PathBuf>,
    /// Where the exporter listens [default: :19400]
    #[arg(
        long = "web.listen-address",
        value_name = "ADDRESS",
        global = true,
        hide_short_help = true
    )]
    pub listen_address: Option<String>,
    /// TLS and basic authentication, in the format of other Prometheus exporters
    #[arg(
        long = "web.config.file",
        value_name = "FILE",
        global = true,
        hide_short_help = true
    )]
    web_config_file: Option<String>,
    /// Probe on behalf of this pause, or this pod as NAMESPACE/NAME: its GPUs count as free
    #[arg(
        long = "guard.owner",
        value_name = "NAME",
        global = true,
        hide_short_help = true
    )]
    owner: Option<String>,
    /// Where baselines are kept [default: /var/lib/linkpulse for root, else ~/.local/state/linkpulse]
    #[arg(
        long = "state.dir",
        value_name = "DIR",
        global = true,
        hide_short_help = true
    )]
    pub state_dir: Option<String>,
    /// The root of sysfs [default: /sys]
    #[arg(
        long = "path.sysfs",
        value_name = "DIR",
        global = true,
        hide_short_help = true
    )]
    sysfs: Option<String>,
    /// The root of procfs [default: /proc]
    #[arg(
        long = "path.procfs",
        value_name = "DIR",
        global = true,
        hide_short_help = true
    )]
    procfs: Option<String>,
    /// The device directory [default: /dev]
    #[arg(
        long = "path.dev",
        value_name = "DIR",
        global = true,
        hide_short_help = true
    )]
    dev: Option<String>,
    /// debug, info, warn or error [default: info]
    #[arg(
        long = "log.level",
        value_name = "LEVEL",
        global = true,
        hide_short_help = true
    )]
    pub log_level: Option<String>,
    /// logfmt or json [default: logfmt]
    #[arg(
        long = "log.format",
        value_name = "FORMAT",
        global = true,
        hide_short_help = true
    )]
    log_format: Option<String>,
}

impl SettingFlags {
    /// The name and value of each flag that was given.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("web.listen-address", &self.listen_address),
            ("web.config.file", &self.web_config_file),
            ("guard.owner", &self.owner),
            ("state.dir", &self.state_dir),
            ("path.sysfs", &self.sysfs),
            ("path.procfs", &self.procfs),
            ("path.dev", &self.dev),
            ("log.level", &self.log_level),
            ("log.format", &self.log_format),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

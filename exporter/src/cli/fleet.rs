//! The flags of `fleet`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use linkpulse_core::settings::parse_duration;

use super::Output;

#[derive(Args)]
pub struct Fleet {
    /// Saved `check --json` or `status --json`, a folder of those, or `-`; or exporters, as [https://]HOST[:PORT] with ranges such as gpu[01-16]
    #[arg(value_name = "FILE|HOST", required_unless_present = "prometheus")]
    pub nodes: Vec<String>,
    /// Take the nodes from this Prometheus
    #[arg(long, value_name = "URL", conflicts_with = "nodes")]
    pub prometheus: Option<String>,
    /// Only its series with these labels, such as cluster="east"
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    pub selector: Option<String>,
    /// How long to wait for an answer [default: 5s for a node, 1m for Prometheus]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Print every finding in full
    #[arg(short, long, conflicts_with = "json")]
    pub verbose: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub credentials: Credentials,
}

#[derive(Args, Default)]
#[command(next_help_heading = "TLS and passwords")]
pub struct Credentials {
    /// Trust these certificates, in PEM, in place of the system's. A host without a scheme is then asked over HTTPS
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// The name that the servers' certificates have, if it is not each host's own
    #[arg(long, value_name = "NAME")]
    pub server_name: Option<String>,
    /// A client certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "key_file")]
    pub cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
    /// The user, for basic authentication
    #[arg(long, value_name = "NAME", requires = "password_file")]
    pub user: Option<String>,
    /// A file that holds the user's password
    #[arg(long, value_name = "FILE", requires = "user")]
    pub password_file: Option<PathBuf>,
    /// A file that holds a bearer token
    #[arg(long, value_name = "FILE", conflicts_with = "user")]
    pub token_file: Option<PathBuf>,
}

impl Credentials {
    pub fn has_tls(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some() || self.server_name.is_some()
    }
}

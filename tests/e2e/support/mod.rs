//! What the end-to-end tests, the lab, the benchmarks and the demo share.

mod addresses;
mod allocation;
mod commands;
mod dashboards;
mod deadlines;
mod exporter;
mod fabric;
mod http;
mod jobs;
mod kubelet;
mod monitoring;
mod nodes;
mod results;
pub mod scrapes;
pub mod soak;
mod tls;
mod waiting;

pub use addresses::*;
pub use allocation::*;
pub use commands::*;
pub use dashboards::*;
pub use deadlines::*;
pub use exporter::*;
pub use fabric::*;
pub use http::*;
pub use jobs::*;
pub use kubelet::*;
pub use linkpulse_sim::{Driver, Effect, Job, Node, Opener, Scenario};
pub use monitoring::*;
pub use nodes::*;
pub use results::*;
pub use serde_json::{Value, json};
pub use tls::*;
pub use waiting::*;

/// The root of the repository.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The binary under test. The lab's guest is emulated and too slow for a debug build, so the
/// targets that run there take the packaged binary.
pub const LINKPULSE: &str = match env!("CARGO_CRATE_NAME").as_bytes() {
    b"lab_guest" | b"bench_rdma" => concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../target/packages/linkpulse/bin/linkpulse"
    ),
    _ => env!("CARGO_BIN_EXE_linkpulse"),
};

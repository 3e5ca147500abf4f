//! A simulated GPU node: a shared library with the vendors' entry points and a generated sysfs tree,
//! both driven by a [`Scenario`] that can change while linkpulse runs.
//!
//! It computes its sums and moves its bytes for real, and reports times modelled from link rates
//! without sleeping. It proves linkpulse's logic, not the vendors' behaviour.

mod node;
mod scenario;
mod sysfs;
mod vendor;

pub use node::Node;
pub use scenario::{Driver, Effect, Gpu, Job, Scenario, Trap};

/// Names the node's directory for the library.
const NODE_VARIABLE: &str = "SIMULATED_NODE";
const SCENARIO_FILE: &str = "scenario.json";
const TRACE_FILE: &str = "trace";

//! A simulated GPU node: a shared library with the vendors' entry points and a generated sysfs tree,
//! both driven by a [`Scenario`] that can change while linkpulse runs.
//!
//! It computes its sums and moves its bytes for real, and reports times modelled from link rates
//! without sleeping. It proves linkpulse's logic, not the vendors' behaviour.

mod amdgpu;
pub mod knem;
mod node;
mod scenario;
mod sysfs;

pub use node::Node;
pub use scenario::{Adapter, Driver, Effect, Gpu, Job, Opener, Scenario, Trap};

/// Names the node's directory for the library.
pub const NODE_VARIABLE: &str = "SIMULATED_NODE";
pub const SCENARIO_FILE: &str = "scenario.json";
/// An unkillable worker can die once this file exists.
pub const RELEASE_FILE: &str = "release";
pub const TRACE_FILE: &str = "trace";

//! The real binary on the simulated node. Tests that need Prometheus are `#[ignore]`d, and run by `make test`.

mod alerting;
mod baselines;
mod diagnosis;
mod door;
mod endurance;
mod exporter;
mod guard;
mod knem;
mod kubelet;
mod pauses;
mod probes;
mod rdma;
mod state;
mod support;
mod topology;
mod workers;
mod yielding;

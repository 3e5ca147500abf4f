//! The real binary on the simulated node. Tests that need Prometheus are `#[ignore]`d, and run by `make test`.

mod alerting;
mod baselines;
mod diagnosis;
mod exporter;
mod guard;
mod knem;
mod probes;
mod rdma;
mod support;
mod topology;
mod workers;

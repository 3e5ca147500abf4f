//! The real binary on the simulated node. Tests that need Prometheus are `#[ignore]`d, and run by `make test`.

mod alerting;
mod baselines;
mod exporter;
mod guard;
mod knem;
mod probes;
mod rdma;
mod support;
mod workers;

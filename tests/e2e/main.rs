//! The real binary on the simulated node. Tests that need Prometheus or MPI are `#[ignore]`d, and run by `make test`;
//! those in `lab` by `make test-lab`.

mod across_nodes;
mod alerting;
mod baselines;
mod bench;
mod dashboards;
mod diagnosis;
mod door;
mod endurance;
mod examples;
mod exporter;
mod fleet_scale;
mod guard;
mod imports;
mod knem;
mod kubelet;
mod lab;
mod pauses;
mod probes;
mod rdma;
mod state;
mod support;
mod topology;
mod workers;
mod yielding;

//! What the RDMA probes share: addressing a port, marking packets, making and timing writes, and noticing others' traffic.

pub(in crate::probes) mod marking;
pub(in crate::probes) mod route;
pub(in crate::probes) mod timing;
pub(in crate::probes) mod traffic;
pub(in crate::probes) mod writes;

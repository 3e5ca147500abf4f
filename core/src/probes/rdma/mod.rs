//! InfiniBand and RoCE.

pub(super) mod adapters;
pub(super) mod loopback;
pub(super) mod ports;

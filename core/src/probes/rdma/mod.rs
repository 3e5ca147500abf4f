//! InfiniBand and RoCE.

pub(super) mod adapters;
pub(super) mod ports;

//! Readers of other programs' output. They take text and do no I/O.

pub(crate) mod kernel_log;
pub(crate) mod knem;
pub(crate) mod nccl_conf;
pub(crate) mod nccl_log;
mod topo;
mod topo_matrix;
mod topo_xml;

//! Readers of other programs' output. They open no file.

pub(crate) mod benchmarks;
pub(crate) mod ibstat;
pub(crate) mod kernel_log;
pub(crate) mod knem;
pub(crate) mod lldp;
pub(crate) mod nccl_conf;
pub(crate) mod nccl_list;
pub(crate) mod nccl_log;
pub(crate) mod nvidia_smi;
pub(crate) mod nvlink_status;
mod omniperf;
mod patterns;
pub mod saved;
mod topo;
mod topo_amd;
mod topo_matrix;
mod topo_xml;

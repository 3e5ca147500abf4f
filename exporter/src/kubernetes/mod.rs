//! What the exporter knows of Kubernetes.

mod condition;
mod event;
mod init_containers;
mod kubelet;
mod node;
mod pod_resources;
pub mod quarantine;

pub use kubelet::PodResources;
pub use node::report_condition;

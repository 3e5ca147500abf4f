//! GPUs by the index that `nvidia-smi` gives them, which is their order on the bus.

use linkpulse_core::Target;
use linkpulse_core::hardware::Topology;

/// The GPUs' addresses, in order of index.
#[derive(Default)]
pub struct GpuNames(Vec<String>);

impl GpuNames {
    /// Without a topology, no GPU has an index.
    pub fn of(topology: Option<&Topology>) -> Self {
        let gpus = topology.iter().flat_map(|topology| &topology.gpus);
        Self(gpus.map(|gpu| gpu.device().to_owned()).collect())
    }

    pub fn by_address(in_order_of_index: Vec<String>) -> Self {
        Self(in_order_of_index)
    }

    /// The indexes of a target's GPUs, such as `1`, `1->2` or `0+1`. `None` if it names none that is known.
    pub fn indexes(&self, target: &str) -> Option<String> {
        let (gpus, glue) = match Target::parse(target) {
            Target::Gpu(gpu) | Target::GpuToPort { gpu, .. } => (vec![gpu], ""),
            Target::GpuPair { from, to } => (vec![from, to], "->"),
            Target::GpuSet(gpus) => (gpus, "+"),
            _ => return None,
        };
        let index = |gpu: &String| Some(self.0.iter().position(|known| known == gpu)?.to_string());
        let indexes: Option<Vec<_>> = gpus.iter().map(index).collect();
        Some(indexes?.join(glue))
    }

    /// Such as `0000:2a:00.0 (GPU 1)`.
    pub fn describe(&self, target: &str) -> String {
        match self.indexes(target) {
            Some(indexes) => format!("{target} (GPU {indexes})"),
            None => target.to_owned(),
        }
    }
}

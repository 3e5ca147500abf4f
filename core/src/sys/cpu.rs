//! Where this thread runs. Memory that it touches first comes from the same NUMA node.

use rustix::thread::CpuSet;

/// The CPUs that the calling thread may run on.
pub(crate) fn allowed() -> Vec<usize> {
    let set = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|cpu| set.is_set(*cpu))
        .collect()
}

/// Confines the calling thread to `cpus`. False, and nothing changes, if its cpuset has none of them.
pub(crate) fn run_on(cpus: &[usize]) -> bool {
    let mut set = CpuSet::new();
    for cpu in cpus.iter().filter(|cpu| **cpu < CpuSet::MAX_CPU) {
        set.set(*cpu);
    }
    rustix::thread::sched_setaffinity(None, &set).is_ok()
}

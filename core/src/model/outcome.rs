//! How a run ended, and why.

use super::codes;

codes! {
    /// How a run ended. Later values are worse, so one absent part does not hide that others were measured.
    pub enum Outcome {
        /// The node has nothing for this probe to measure.
        Unsupported,
        /// Measured and verified.
        Ok,
        /// There is something to measure, but not now.
        Skipped,
        /// The measurement was tried and did not work.
        Failed,
    }
}

codes! {
    /// Why a run ended as it did.
    #[non_exhaustive]
    pub enum Reason {
        /// The transfer ran and its data was right.
        Measured,
        /// The node has no GPU.
        NoGpu,
        /// One GPU has no link to another.
        SingleGpu,
        /// NVSHMEM is not installed, or the GPUs are not NVIDIA's.
        NoNvshmem,
        /// The node has no RDMA adapter.
        NoAdapter,
        /// The port is not active, and has never been seen to be.
        PortInactive,
        /// The adapter has no reliable connections that a process can join by itself.
        NoReliableConnections,
        /// The adapter cannot reach GPU memory, and never could.
        NoGpudirect,
        /// The knem module is not loaded.
        NoKnem,
        /// This user may not open the knem device.
        KnemForbidden,
        /// The kernel log is absent, or this user may not read it.
        NoKernelLog,
        /// The program was built without this probe.
        NotBuilt,
        /// The probe has not had its first turn.
        NotYetRun,
        /// The settings turn the probe off.
        Disabled,
        /// A GPU is on the bus, but its driver is absent, not loaded or mismatched.
        DriverMissing,
        /// A vendor library could not be loaded, or is too old.
        LibraryMissing,
        /// A process, used memory or utilisation shows that a GPU is taken.
        GpuBusy,
        /// The scheduler has given the GPU to a job.
        GpuAllocated,
        /// A pause holds the GPU or the node.
        Paused,
        /// The driver or the scheduler would not say whether the GPU is free.
        GpuStateUnknown,
        /// The GPU is split into MIG instances, or into AMD's compute partitions.
        MigEnabled,
        /// The GPU's compute mode admits at most one process, so a probe could lock a job out.
        ExclusiveMode,
        /// A job is on the node or the port, so at most a liveness write was made.
        PortBusy,
        /// The process may not lock enough memory to register it.
        MemlockTooLow,
        /// The process may not open the adapter's device file, or has none.
        NoDeviceAccess,
        /// The RoCE port has no address that this process can use.
        NoGid,
        /// A job appeared during the run, so the run was ended or its sample discarded.
        JobArrived,
        /// Another linkpulse process was probing this node.
        OtherProbeRunning,
        /// The monitor stopped during the run.
        Stopped,
        /// A benchmark was to take one path, and NCCL took another.
        PathNotTaken,
        /// An imported log could be read in more than one way, or not at all.
        Unreadable,
        /// Data arrived changed.
        WrongData,
        /// The worker did not finish before its deadline.
        Timeout,
        /// The worker died.
        Crashed,
        /// The worker outgrew its limit of host memory.
        MemoryLimit,
        /// An earlier worker on this device survived being killed.
        WorkerStuck,
        /// The worker could not start, is of another version, or sent nonsense.
        WorkerBroken,
        /// The GPU has left the bus, or the driver has lost it or wants it reset.
        GpuLost,
        /// A port that has been up is down.
        PortDown,
        /// An adapter that has been up is gone.
        AdapterMissing,
        /// The adapter could reach GPU memory before, and now cannot.
        GpudirectLost,
        /// Another process of a benchmark is missing, or has died.
        PeerLost,
        /// A vendor library returned an error.
        VendorError,
        /// A system call failed.
        SystemError,
        /// The GPU is in confidential computing mode, whose encrypted transfers say nothing of its links.
        ConfidentialComputing,
        /// The GPU is a vGPU, which other guests may be using unseen.
        VirtualGpu,
        /// NCCL's settings name a file that it needs, and that this process does not have.
        NcclFileMissing,
        /// The port has no way to address itself: it has no GID table, or is a full member of no partition.
        NotAddressable,
        /// RDMA writes on this path fail, and none has ever worked.
        NeverConnected,
        /// No peer has had a turn with this node.
        NoPeers,
        _ => Unknown,
    }
}

impl Reason {
    /// The outcome that this reason stands for.
    pub fn outcome(self) -> Outcome {
        use Reason::*;
        match self {
            Measured => Outcome::Ok,
            NoGpu
            | SingleGpu
            | NoNvshmem
            | NoAdapter
            | PortInactive
            | NoReliableConnections
            | NoGpudirect
            | NotAddressable
            | NeverConnected
            | NoPeers
            | NoKnem
            | KnemForbidden
            | NoKernelLog
            | NotBuilt => Outcome::Unsupported,
            NotYetRun | Disabled | DriverMissing | LibraryMissing | GpuBusy | GpuStateUnknown
            | MigEnabled | ExclusiveMode | PortBusy | MemlockTooLow | NoDeviceAccess | NoGid
            | JobArrived | OtherProbeRunning | GpuAllocated | Paused | Stopped | PathNotTaken
            | Unreadable | Unknown => Outcome::Skipped,
            ConfidentialComputing | VirtualGpu | NcclFileMissing => Outcome::Skipped,
            WrongData | Timeout | Crashed | MemoryLimit | WorkerStuck | WorkerBroken | GpuLost
            | PortDown | AdapterMissing | GpudirectLost | PeerLost | VendorError | SystemError => {
                Outcome::Failed
            }
        }
    }

    /// Whether someone else has the device.
    pub(crate) fn is_occupied(self) -> bool {
        matches!(self, Self::GpuBusy | Self::GpuAllocated | Self::Paused)
    }

    /// Whether linkpulse itself is in trouble, which says nothing about the node.
    pub(crate) fn is_own_trouble(self) -> bool {
        matches!(
            self,
            Self::SystemError | Self::WorkerBroken | Self::MemoryLimit
        )
    }

    /// Whether this is a failure of the node. A busy GPU or linkpulse's own trouble is none.
    pub(crate) fn speaks_against_node(self) -> bool {
        self.outcome() == Outcome::Failed && !self.is_own_trouble()
    }

    /// The first reason of the worst outcome.
    pub(crate) fn worst(reasons: impl DoubleEndedIterator<Item = Self>) -> Self {
        let worst = reasons.rev().max_by_key(|reason| reason.outcome());
        worst.unwrap_or(Self::NotYetRun)
    }
}

#[cfg(test)]
mod tests {
    use super::Reason::{self, *};

    #[test]
    fn the_worst_reason_is_the_first_of_the_worst_outcome() {
        let worst = |reasons: &[Reason]| Reason::worst(reasons.iter().copied());
        assert_eq!(worst(&[Measured, Timeout, GpuBusy, Crashed]), Timeout);
        assert_eq!(worst(&[Measured, GpuBusy]), GpuBusy);
        assert_eq!(worst(&[NoGpu, Measured]), Measured);
        assert_eq!(worst(&[]), NotYetRun);
    }
}

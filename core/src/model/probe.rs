use super::{Unit, codes};

codes! {
    /// One way of looking at the node.
    #[non_exhaustive]
    pub enum Probe {
        /// An NCCL or RCCL sum over all GPUs.
        Allreduce,
        /// Pinned copies between the host and each GPU.
        Pcie,
        /// Copies from GPU to GPU.
        PeerCopy,
        /// Puts and barriers between NVSHMEM's processing elements.
        Nvshmem,
        /// RDMA writes from each port to itself, from host and from GPU memory.
        RdmaLoopback,
        /// Copies between two processes, within a CPU socket and between sockets.
        HostCopy,
        /// NVLink and xGMI state and errors, fabric state, PCIe replays and AER counters.
        GpuLinks,
        /// The state, rate and counters of each RDMA port.
        RdmaPorts,
        /// The knem module's request counters.
        Knem,
        /// The inventory, compared with the accepted one.
        Topology,
        /// Xid, SXid, AER, mlx5 and amdgpu events.
        KernelLog,
        /// Results that were imported from a benchmark. It is never run.
        Import,
    }
}

impl Probe {
    /// What this probe can measure, the main measure first.
    pub fn measures(self) -> &'static [Measure] {
        use Measure::*;
        match self {
            Self::Allreduce => &[BusBandwidth, Latency],
            Self::Pcie => &[HostToDeviceBandwidth, DeviceToHostBandwidth],
            Self::PeerCopy => &[Bandwidth],
            Self::Nvshmem => &[PutBandwidth, Latency],
            Self::RdmaLoopback => &[WriteBandwidth, Latency],
            Self::HostCopy => &[CmaBandwidth, SharedMemoryBandwidth, KnemBandwidth],
            Self::Import => &[BusBandwidth, Bandwidth, Latency],
            Self::GpuLinks | Self::RdmaPorts | Self::Knem | Self::Topology | Self::KernelLog => &[],
        }
    }

    /// A passive probe only reads, so it runs beside jobs and beside other probes.
    pub fn is_passive(self) -> bool {
        self.measures().is_empty()
    }

    /// Whether it calls a vendor library or moves data, and so runs in a worker.
    pub(crate) fn needs_worker(self) -> bool {
        !matches!(self, Self::RdmaPorts | Self::Knem | Self::KernelLog)
    }

    /// False where the probe shares its hardware with everything else, so a low reading proves nothing.
    pub(crate) fn can_degrade(self) -> bool {
        self != Self::HostCopy
    }
}

codes! {
    /// A quantity that a probe measures.
    #[non_exhaustive]
    pub enum Measure {
        /// Bus bandwidth as nccl-tests defines it.
        BusBandwidth,
        /// Time for one operation on a tiny message, or for one barrier.
        Latency,
        /// Copies from pinned host memory to a GPU.
        HostToDeviceBandwidth,
        /// Copies from a GPU to pinned host memory.
        DeviceToHostBandwidth,
        /// Single copies between processes by cross-memory attach.
        CmaBandwidth,
        /// Copies into and out of a shared segment.
        SharedMemoryBandwidth,
        /// Single copies between processes by the knem module.
        KnemBandwidth,
        /// RDMA writes of large messages.
        WriteBandwidth,
        /// One-sided writes from every GPU to the next at once.
        PutBandwidth,
        /// Copies from one GPU to another, or what an imported benchmark calls so.
        Bandwidth,
    }
}

impl Measure {
    /// The base unit of this measure's values.
    pub fn unit(self) -> Unit {
        match self {
            Self::Latency => Unit::Seconds,
            _ => Unit::BytesPerSecond,
        }
    }
}

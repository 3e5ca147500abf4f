//! Plain data that every other module speaks. Nothing here does I/O.

mod benchmark;
mod boards;
mod cabling;
mod codes;
mod conditions;
mod counters;
mod difference;
mod digest;
mod fabric;
pub(crate) mod fair_share;
mod finding;
pub mod host_list;
mod invalid;
mod job;
mod job_report;
pub(crate) mod kernel_messages;
mod knem;
mod later_codes;
mod metric;
mod occupancy;
mod outcome;
mod pci;
mod plan;
mod probe;
mod probe_error;
mod rdma;
mod report;
mod review;
mod sample;
pub mod settings;
mod snapshot;
mod survey;
mod suspect;
mod target;
mod telemetry;
pub(crate) mod text;
mod topology;
mod turn;
pub(crate) mod units;
mod wire;

pub use benchmark::{Collective, InPlace, Row, Run, Spread};
pub(crate) use boards::{Board, Wiring};
pub(crate) use cabling::{Cabling, SwitchQuery};
pub(crate) use codes::codes;
pub use conditions::{Conditions, GpuCondition, Throttle, Transport};
pub use counters::{C2cLinks, FabricProblem};
pub use counters::{EventClass, EventSource, GpuLinks, KernelEvent, PcieErrors, RasErrors};
pub use difference::{Difference, DriftKind};
pub(crate) use digest::Digest;
pub use fabric::{Direction, FabricBandwidth, FabricPort, Locality};
pub use finding::{Cause, Finding, Level};
pub(crate) use finding::{NODE, RECENT};
pub use invalid::InvalidInput;
pub use job::{Job, JobCollective, JobCommunicator, JobRank, JobState, OperationKind};
pub(crate) use job_report::{CollectiveReport, Hang, JobReport, Lateness, RankReport, Workload};
pub use knem::Knem;
pub(crate) use metric::{Catalogue, Emit, EmitSeries, MetricSpec};
pub use occupancy::{Allocation, Pause};
pub(crate) use occupancy::{Newcomer, Occupancy};
pub use outcome::{Outcome, Reason};
pub use pci::{Hop, Iommu, LinkState, PciDevice, PcieLink};
pub(crate) use pci::{PciPlace, card_of, is_address, is_spelling_of};
pub(crate) use plan::{Depth, Hardware, PlannedTarget, PortPath, Priority};
pub use probe::{Measure, Probe};
pub(crate) use probe_error::{ProbeError, VendorError};
#[cfg(feature = "rdma")]
pub(crate) use rdma::PACKET_COUNTERS;
pub use rdma::{AdapterKind, LinkLayer, RdmaPort};
pub(crate) use rdma::{Interface, PortId, UnlistedFunction, interface_counter};
pub(crate) use report::FeedTerms;
pub use report::{ProbeReport, TargetReport};
pub(crate) use review::{Blame, Review};
pub use sample::Sample;
pub(crate) use sample::{Participant, Setup, SiblingClass};
pub use snapshot::{ProbeStatus, Reading, Snapshot, Status, Storage, TargetStatus, Verdict};
pub use survey::NodeInfo;
pub(crate) use survey::{CpuSocket, Gpu, GpuModes, GpuProcess, GpuUsage, Survey, is_named_among};
pub(crate) use suspect::Suspect;
pub(crate) use target::Device;
pub use target::{PortName, Target};
pub(crate) use telemetry::{Inventory, InventorySource, LoggedEvents, Telemetry};
pub(crate) use topology::{Connection, NvshmemInfo, OmniperfInfo, ProbeSetUp, SWITCH};
pub use topology::{
    ExpectedPath, Fabric, Gid, GpuInfo, Host, NicInfo, NvLink, PortInfo, SwitchPort, Topology,
    Vendor,
};
pub(crate) use turn::{
    BySize, Mailbox, Network, OpenPort, PathReport, PortOffer, Tally, TurnReport, WithOthers,
    Writes,
};
pub use units::{Timestamp, Unit};
#[cfg(feature = "rdma")]
pub(crate) use wire::RemoteBuffer;
pub(crate) use wire::{QueueAddress, WriteOffer};

/// Declares plain data of which any field may be absent in a file.
macro_rules! records {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident $fields:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        $visibility struct $name $fields
    )*};
}
use records;

//! The kernel's messages that are known: how each is recognised, and what it means.
//!
//! Xids follow NVIDIA's Xid catalogue and `nverror.h` of driver 595. Phrases are those of that
//! driver and of Linux 6.12.

use super::EventClass::{self, Application, Corrected, Device, Link};
use super::EventSource::{self, Aer, Amdgpu, Mlx5, Xid};
use super::{Cause, KernelEvent, Level};

/// One kind of event.
pub(crate) struct KernelMessage {
    pub source: EventSource,
    pub code: &'static str,
    pub class: EventClass,
    /// Any one of these identifies it. An Xid is also known by its number, and needs none.
    pub phrases: &'static [&'static str],
    /// `None` if it is only counted.
    pub concern: Option<Concern>,
}

/// The finding that an event makes.
#[derive(Clone, Copy)]
pub(crate) struct Concern {
    pub cause: Cause,
    pub level: Level,
    /// What happened, for people.
    pub meaning: &'static str,
}

/// The code of a GPU that the driver cannot start. It says so at each attempt.
pub(crate) const INIT_FAILED: &str = "init_failed";
/// The code of a failure whose message names no GPU.
pub(crate) const LINK_DETECTION_FAILED: &str = "link_detection_failed";

const NVLINK5_FAILED: &str = "an NVLink had a fatal error";
const NVLINK_ENCRYPTION_FAILED: &str = "NVLink's encryption failed";

/// The first row that matches a line wins. An Xid without a row has the class `Device`.
#[rustfmt::skip]
pub(crate) const KERNEL_MESSAGES: &[KernelMessage] = &[
    row(Xid, "8", Application),
    row(Xid, "11", Application),
    row(Xid, "13", Application),
    row(Xid, "25", Application),
    row(Xid, "31", Application),
    row(Xid, "43", Application),
    row(Xid, "45", Application),
    // The parser gives it this class where it names one of 144 to 150 as its cause.
    row(Xid, "45", Link).warning(Cause::NvlinkErrors, "an NVLink error has ended a job"),
    row(Xid, "69", Application),
    row(Xid, "74", Link).warning(Cause::NvlinkErrors, "an NVLink failed"),
    // The driver leaves out the Xid if the GPU is gone when it loads.
    row(Xid, "79", Link)
        .phrases(&["GPU has fallen off the bus", "fallen off the bus"])
        .fault(Cause::GpuLost, "the GPU has fallen off the bus"),
    row(Xid, "121", Corrected).warning(Cause::C2cDegraded, "the C2C link to the CPU has corrected errors"),
    row(Xid, "136", Link).warning(Cause::NvlinkErrors, "an NVLink failed to train"),
    // It sounds like NVLink, but is a program's illegal access to a peer.
    row(Xid, "137", Application),
    // The parser gives these the class `Corrected` where they say `Nonfatal`.
    row(Xid, "144", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "145", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "146", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "147", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "148", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "149", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "150", Link).warning(Cause::NvlinkErrors, NVLINK5_FAILED),
    row(Xid, "155", Link).warning(Cause::NvlinkErrors, "software took an NVLink down"),
    row(Xid, "166", Link).warning(Cause::NvlinkErrors, NVLINK_ENCRYPTION_FAILED),
    row(Xid, "167", Link).warning(Cause::PcieErrors, "a fatal PCIe timeout"),
    row(Xid, "170", Link).warning(Cause::NvlinkErrors, NVLINK_ENCRYPTION_FAILED),
    row(Xid, "173", Link).warning(Cause::C2cDegraded, "the C2C link to the CPU failed"),
    row(Xid, "176", Corrected).warning(Cause::PcieErrors, "the GPU reports correctable PCIe errors"),
    row(Xid, INIT_FAILED, Device)
        .phrases(&["RmInitAdapter failed"])
        .fault(Cause::GpuLost, "the driver cannot start the GPU"),
    row(Xid, LINK_DETECTION_FAILED, Link)
        .phrases(&["Failed to update Rx Detect Link mask", "postRxDetLinkMask failed"])
        .warning(Cause::NvlinkErrors, "the driver cannot detect a GPU's NVLinks"),

    row(Aer, "correctable", Corrected).phrases(&["PCIe Bus Error: severity=Correct"]),
    // Where the firmware handles errors first, only an uncorrectable one has `aer_uncor_severity`.
    row(Aer, "nonfatal", Link)
        .phrases(&[
            "PCIe Bus Error: severity=Uncorrected (Non-Fatal)",
            "PCIe Bus Error: severity=Uncorrectable (Non-Fatal)",
            "aer_uncor_severity:",
        ])
        .warning(Cause::PcieErrors, "an uncorrectable PCIe error"),
    row(Aer, "fatal", Link)
        .phrases(&["PCIe Bus Error: severity="])
        .warning(Cause::PcieErrors, "a fatal PCIe error"),
    row(Aer, "contained", Link)
        .phrases(&["DPC: containment event"])
        .warning(Cause::PcieErrors, "the port took its link down to contain an error"),

    row(Mlx5, "high_temperature", Device)
        .phrases(&["High temperature"])
        .warning(Cause::AdapterError, "it is too hot"),
    // Ports that are turned off for lack of power are reported as this too.
    row(Mlx5, "cable_error", Link)
        .phrases(&["Cable error"])
        .warning(Cause::AdapterError, "a cable or its module failed"),
    // Ports that were never cabled say so at every boot.
    row(Mlx5, "cable_unplugged", Link).phrases(&["Cable unplugged"]),
    row(Mlx5, "insufficient_power", Device)
        .phrases(&["insufficient power"])
        .info(Cause::AdapterError, "its slot advertises too little power, as many healthy ones do at boot"),
    row(Mlx5, "health_compromised", Device)
        .phrases(&["health compromised"])
        .warning(Cause::AdapterError, "its firmware has stopped"),
    row(Mlx5, "fatal_error", Device)
        .phrases(&["): Fatal error ", "PCI slot is unavailable", "health recovery failed"])
        .warning(Cause::AdapterError, "it had a fatal error"),
    // The firmware grades its reports as syslog does. These are below an error.
    row(Mlx5, "health_report", Corrected)
        .phrases(&["severity(4) ", "severity(5) ", "severity(6) ", "severity(7) "]),
    // Older kernels print only the syndrome.
    row(Mlx5, "health_report", Device)
        .phrases(&["Health issue observed", ": synd 0x"])
        .warning(Cause::AdapterError, "its firmware has reported an error"),
    row(Mlx5, "command_timeout", Device)
        .phrases(&[
            "No done completion",
            "timeout. Will cause a leak of a command resource",
            "canceled on out of queue timeout",
            "timeout while waiting for command semaphore",
        ])
        .warning(Cause::AdapterError, "its firmware did not answer a command"),
    row(Mlx5, "queue_timeout", Device)
        .phrases(&["TX timeout detected", "TX timeout on queue", "RX timeout on channel"])
        .warning(Cause::AdapterError, "one of its queues stalled"),
    // Mostly a monitor asking for a register that the firmware lacks.
    row(Mlx5, "command_failed", Application).phrases(&["mlx5_cmd_out_err"]),

    row(Amdgpu, "xgmi_uncorrectable", Link)
        .phrases(&["uncorrectable hardware errors detected in xgmi"])
        .warning(Cause::NvlinkErrors, "an xGMI link had an uncorrectable error"),
    row(Amdgpu, "xgmi_correctable", Corrected).phrases(&["correctable hardware errors detected in xgmi"]),
    row(Amdgpu, "uncorrectable", Device)
        .phrases(&["uncorrectable hardware errors detected in", "uncorrectable hardware error("]),
    row(Amdgpu, "machine_check", Device).phrases(&["Accelerator Check Architecture events"]),
    row(Amdgpu, "reset", Device).phrases(&["GPU reset begin"]),
    row(Amdgpu, "lost", Link)
        .phrases(&["device lost from bus"])
        .fault(Cause::GpuLost, "the GPU has fallen off the bus"),
    row(Amdgpu, "ring_timeout", Application).phrases(&["timeout, signaled seq"]),
    row(Amdgpu, "page_fault", Application).phrases(&["page fault (src_id"]),
];

const fn row(source: EventSource, code: &'static str, class: EventClass) -> KernelMessage {
    KernelMessage {
        source,
        code,
        class,
        phrases: &[],
        concern: None,
    }
}

impl KernelMessage {
    const fn phrases(self, phrases: &'static [&'static str]) -> Self {
        Self { phrases, ..self }
    }

    const fn info(self, cause: Cause, meaning: &'static str) -> Self {
        self.finding(Level::Info, cause, meaning)
    }

    const fn warning(self, cause: Cause, meaning: &'static str) -> Self {
        self.finding(Level::Warning, cause, meaning)
    }

    const fn fault(self, cause: Cause, meaning: &'static str) -> Self {
        self.finding(Level::Fault, cause, meaning)
    }

    const fn finding(mut self, level: Level, cause: Cause, meaning: &'static str) -> Self {
        self.concern = Some(Concern {
            cause,
            level,
            meaning,
        });
        self
    }
}

impl KernelEvent {
    /// The finding that an event of this kind can make.
    pub(crate) fn concern(&self) -> Option<Concern> {
        concern_of(self.source, &self.code, self.class)
    }
}

pub(crate) fn concern_of(source: EventSource, code: &str, class: EventClass) -> Option<Concern> {
    let known = KERNEL_MESSAGES
        .iter()
        .find(|known| known.source == source && known.code == code && known.class == class);
    if let Some(known) = known {
        return known.concern;
    }
    // SXids state their own severity, and a stored event may be of another release's table.
    let (cause, meaning) = match (source, class) {
        (Xid | EventSource::Sxid | Amdgpu, Link) => (Cause::NvlinkErrors, "a link failed"),
        (Aer, Link) => (Cause::PcieErrors, "an uncorrectable PCIe error"),
        (Mlx5, Link | Device) => (Cause::AdapterError, "it had an error"),
        _ => return None,
    };
    Some(Concern {
        cause,
        level: Level::Warning,
        meaning,
    })
}

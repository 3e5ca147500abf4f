//! Which RDMA ports a probe may use.

use crate::model::settings::Settings;
use crate::model::{AdapterKind, ProbeError, RdmaPort, Reason};

/// A virtual function belongs to whichever pod has it, unless it is set aside for us.
pub(in crate::probes) fn is_ours(port: &RdmaPort, settings: &Settings) -> bool {
    port.kind != AdapterKind::VirtualFunction || settings.rdma.reserves(&port.device, port.port)
}

pub(in crate::probes) fn require_usable(port: &RdmaPort) -> Result<(), ProbeError> {
    if port.lacks_reliable_connections {
        let detail = format!("{} is an EFA or iWARP adapter", port.device);
        return Err(Reason::NoReliableConnections.because(detail));
    }
    let Some(is_active) = port.is_active() else {
        let detail = format!("cannot read the state of {}", port.target());
        return Err(Reason::VendorError.because(detail));
    };
    if !is_active {
        return Err(Reason::PortInactive.because(port.describe_state()));
    }
    if port.is_switchdev_uplink {
        let detail = format!(
            "{} is in switchdev mode; name one of its virtual functions in rdma.reserved",
            port.device
        );
        return Err(Reason::NotAddressable.because(detail));
    }
    Ok(())
}

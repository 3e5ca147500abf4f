//! Marks our packets as the jobs' are, so that they take the same queues through the switches.

use crate::hardware::nccl_settings;
use crate::model::Vendor;
use crate::model::settings::Settings;
use crate::sys::verbs::Marking;

const FLOW_LABEL_BITS: u32 = 20;

/// With a new flow label each time. On RoCE that picks the UDP port, and so one of the fabric's paths.
pub(in crate::probes) fn of_jobs(settings: &Settings) -> Marking {
    let own = &settings.probes.rdma_fabric;
    let mut nccl = nccl_settings::read(Vendor::Amd);
    nccl.extend(nccl_settings::read(Vendor::Nvidia));
    let of_nccl = |name: &str| parse_as_nccl(nccl.get(name)?);
    with_new_flow(Marking {
        traffic_class: own.traffic_class.or(of_nccl("NCCL_IB_TC")).unwrap_or(0),
        service_level: own.service_level.or(of_nccl("NCCL_IB_SL")).unwrap_or(0),
        flow_label: 0,
    })
}

/// NCCL reads its numbers as C does: `0x` begins a hexadecimal one, and `0` an octal one.
fn parse_as_nccl(text: &str) -> Option<u8> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None if text.starts_with('0') => u8::from_str_radix(&text, 8).ok(),
        None => text.parse().ok(),
    }
}

pub(in crate::probes) fn with_new_flow(marking: Marking) -> Marking {
    Marking {
        flow_label: fastrand::u32(1..1 << FLOW_LABEL_BITS),
        ..marking
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traffic_class_is_read_in_each_base_that_nccl_takes() {
        assert_eq!(["106", "0x6A", "0152"].map(parse_as_nccl), [Some(106); 3]);
        assert_eq!(["0", "-1"].map(parse_as_nccl), [Some(0), None]);
    }
}

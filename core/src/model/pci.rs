//! Where a device sits on the PCI bus, and how wide the way to it is.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Connection, codes};

/// A device and the way down to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PciDevice {
    /// As sysfs spells it: `0000:18:00.0`.
    pub address: String,
    /// Such as `pci0000:00`.
    pub host_bridge: Option<String>,
    /// Each bridge from the root port down, then the device itself.
    pub hops: Vec<Hop>,
    /// The bridges on the card itself, as AMD's have. They are not among the hops.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub own_bridges: Vec<String>,
    /// The NUMA node that it hangs on.
    pub numa_node: Option<u32>,
    /// The physical slot's name.
    pub slot: Option<String>,
    /// What the IOMMU does to its transfers.
    pub iommu: Option<Iommu>,
}

/// One function on the way to a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Hop {
    /// Its PCI address.
    pub address: String,
    /// What its link is trained to. An idle GPU's drops to save power.
    pub link: Option<PcieLink>,
    /// The most that it can do.
    pub capability: Option<PcieLink>,
    /// Whether ACS sends peer traffic through the root complex. Reading it takes CAP_SYS_ADMIN.
    pub acs_redirect: Option<bool>,
}

/// A PCIe speed and width.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PcieLink {
    /// 32e9 is Gen5.
    pub transfers_per_second: f64,
    /// The width.
    pub lanes: u32,
}

/// One link of a path, named by its lower end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkState {
    /// The PCI address of the device or switch below the link.
    pub address: String,
    /// What it is trained to.
    pub link: PcieLink,
    /// The most that both ends can do.
    pub capability: PcieLink,
}

codes! {
    /// What the IOMMU does to a device's transfers.
    #[non_exhaustive]
    pub enum Iommu {
        /// There is none.
        Off,
        /// Addresses pass unchanged.
        Passthrough,
        /// Every address is translated, which slows or breaks peer traffic.
        Translating,
        _ => Unknown,
    }
}

impl PcieLink {
    /// From texts such as `16.0 GT/s PCIe` and `16`. Switch ports in a guest say `Unknown` and 0.
    pub(crate) fn parse(speed: &str, width: &str) -> Option<Self> {
        let gigatransfers: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
        let lanes = width.trim().parse().ok()?;
        if !(1.0..1000.0).contains(&gigatransfers) || !(1..=32).contains(&lanes) {
            return None;
        }
        Some(Self {
            transfers_per_second: gigatransfers * 1e9,
            lanes,
        })
    }

    /// One way, after encoding.
    pub fn bytes_per_second(self) -> f64 {
        let efficiency = match self.transfers_per_second {
            // Gen1 and Gen2: 8b/10b.
            ..8e9 => 0.8,
            // Gen3 to Gen5: 128b/130b.
            ..64e9 => 128.0 / 130.0,
            // From Gen6 on: flits.
            _ => 242.0 / 256.0,
        };
        self.transfers_per_second * efficiency * f64::from(self.lanes) / 8.0
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{} GT/s x{}",
            self.transfers_per_second / 1e9,
            self.lanes
        )
    }
}

impl LinkState {
    /// The link between two functions; `None` unless both can be read.
    fn between(upper: &Hop, lower: &Hop) -> Option<Self> {
        let upper_most = upper.capability?;
        let lower_most = lower.capability?;
        let capability = PcieLink {
            transfers_per_second: upper_most
                .transfers_per_second
                .min(lower_most.transfers_per_second),
            lanes: upper_most.lanes.min(lower_most.lanes),
        };
        Some(Self {
            address: lower.address.clone(),
            link: lower.link?,
            capability,
        })
    }

    pub(crate) fn is_downtrained(&self) -> bool {
        self.link.bytes_per_second() < self.capability.bytes_per_second()
    }

    pub(crate) fn is_narrow(&self) -> bool {
        self.link.lanes < self.capability.lanes
    }

    /// The rate of the slowest link as it is trained, in bytes a second.
    pub(crate) fn slowest_rate(links: &[Self]) -> Option<f64> {
        links
            .iter()
            .map(|state| state.link.bytes_per_second())
            .reduce(f64::min)
    }
}

impl PciDevice {
    /// Whether its transfers pass the function at `address`.
    pub(crate) fn passes(&self, address: &str) -> bool {
        self.hops
            .iter()
            .map(|hop| &hop.address)
            .chain(&self.own_bridges)
            .any(|own| own == address)
    }

    /// The links whose two ends can both be read, the device's own first.
    pub(crate) fn links(&self) -> Vec<LinkState> {
        // Between a switch's own ports there is no link, so each hop is an end of only one.
        self.hops
            .rchunks_exact(2)
            .filter_map(|ends| LinkState::between(&ends[0], &ends[1]))
            .collect()
    }

    /// The hops above the device itself.
    pub(crate) fn bridges(&self) -> &[Hop] {
        match self.hops.split_last() {
            Some((_device, bridges)) => bridges,
            None => &[],
        }
    }

    pub(crate) fn place(&self) -> PciPlace {
        let bridges = self.bridges().iter().map(|hop| hop.address.clone());
        let upstream = self.host_bridge.iter().cloned().chain(bridges).collect();
        PciPlace {
            address: self.address.clone(),
            upstream,
            numa_node: self.numa_node,
        }
    }
}

/// The part of [`PciDevice`] that is known without reading any register.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PciPlace {
    pub address: String,
    /// The host bridge, such as `pci0000:00`, then each bridge down to the device.
    pub upstream: Vec<String>,
    pub numa_node: Option<u32>,
}

/// How near two devices are on the bus. Greater is nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nearness {
    /// The host bridge and the bridges that both are behind.
    shared_hops: usize,
    same_numa_node: bool,
}

impl PciPlace {
    pub fn nearness(&self, other: &Self) -> Nearness {
        let shared = self
            .upstream
            .iter()
            .zip(&other.upstream)
            .take_while(|(ours, theirs)| ours == theirs);
        Nearness {
            shared_hops: shared.count(),
            same_numa_node: self.numa_node == other.numa_node,
        }
    }

    /// Whether both reach the host through one root port.
    pub fn shares_uplink(&self, other: &Self) -> bool {
        // The first hop is the host bridge, and the second the root port.
        self.nearness(other).shared_hops >= 2
    }

    /// How the two are joined over PCIe.
    pub fn connection(&self, other: &Self) -> Connection {
        let Nearness {
            shared_hops,
            same_numa_node,
        } = self.nearness(other);
        let longest_path = self.upstream.len().max(other.upstream.len());
        match shared_hops {
            0 if same_numa_node => Connection::NumaNode,
            0 => Connection::AcrossSockets,
            1 => Connection::HostBridge,
            _ if longest_path <= shared_hops + 1 => Connection::OneSwitch,
            _ => Connection::SeveralSwitches,
        }
    }
}

/// Whether `name` is spelt like `0000:18:00.0`. The domain can have more digits.
pub(crate) fn is_address(name: &str) -> bool {
    let parts: Vec<_> = name.split([':', '.']).collect();
    let [domain, bus, device, function] = parts[..] else {
        return false;
    };
    let is_hex = parts
        .iter()
        .all(|part| part.chars().all(|c| c.is_ascii_hexdigit()));
    is_hex
        && (4..=8).contains(&domain.len())
        && bus.len() == 2
        && device.len() == 2
        && function.len() == 1
}

/// Whether `name` stands for `address`. The domain may be left out, or have eight digits as NVIDIA's tools write it.
pub(crate) fn is_spelling_of(name: &str, address: &str) -> bool {
    name == address
        || address.strip_prefix("0000:") == Some(name)
        || name.strip_prefix("0000") == Some(address)
}

/// A PCI address without its function.
pub(crate) fn card_of(address: &str) -> Option<String> {
    address.rsplit_once('.').map(|(card, _)| card.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_rates_are_after_encoding() {
        let rate = |speed| {
            PcieLink::parse(speed, "16").map(|link| (link.bytes_per_second() / 1e9).round())
        };
        assert_eq!(
            ["2.5 GT/s", "8 GT/s", "32.0 GT/s PCIe", "64.0 GT/s PCIe"].map(rate),
            [4.0, 16.0, 63.0, 121.0].map(Some)
        );
        assert_eq!([rate("Unknown"), rate("NaN GT/s")], [None; 2]);
        assert_eq!(PcieLink::parse("8 GT/s", "255"), None);
    }

    #[test]
    fn relations_are_those_of_nvidia_smi() {
        let place = |path: &str, numa| PciPlace {
            address: String::new(),
            upstream: path.split(' ').map(Into::into).collect(),
            numa_node: Some(numa),
        };
        let gpu = place("host port switch a", 0);
        let others = [
            ("host port switch b", 0),
            ("host port switch b inner c", 0),
            ("host other", 0),
            ("far", 0),
            ("far", 1),
        ];
        assert_eq!(
            others.map(|(path, numa)| gpu.connection(&place(path, numa)).to_string()),
            ["PIX", "PXB", "PHB", "NODE", "SYS"]
        );
    }
}

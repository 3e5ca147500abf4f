//! RDMA ports, as sysfs shows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{PciPlace, PortName, codes, is_address};

/// One port of an InfiniBand or RoCE adapter. What could not be read is `None` or absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RdmaPort {
    /// The adapter's kernel name, such as `mlx5_0`.
    pub device: String,
    /// The port's number, from 1.
    pub port: u8,
    /// What kind of function the adapter is.
    pub kind: AdapterKind,
    /// The chip, such as `MT4129`.
    pub model: String,
    /// What the port speaks.
    pub link_layer: LinkLayer,
    /// The logical state: 1 down, 2 initialising, 3 armed, 4 active.
    pub state: Option<u8>,
    /// The physical state: 2 polling, 3 disabled, 5 link up, 6 recovering.
    pub physical_state: Option<u8>,
    /// The negotiated rate.
    pub rate_bytes_per_second: Option<f64>,
    /// The files of `counters/` and `hw_counters/` by name, as the kernel gives them. An Ethernet
    /// port also has its interface's counts of CRC errors, FEC and link-downs.
    pub counters: BTreeMap<String, u64>,
    /// How often the link has gone down since the monitor started, also between two reads.
    pub link_downs: u64,
    pub(crate) pci: Option<PciPlace>,
    pub(crate) guid: Option<String>,
    /// True for EFA and iWARP, where two queue pairs cannot simply be joined.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lacks_reliable_connections: bool,
    /// True for the uplink of a card in switchdev mode. Its state and counters are its interface's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_switchdev_uplink: bool,
    /// The network interfaces on its cables: one for an Ethernet port, and a bond's members.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) interfaces: Vec<Interface>,
    /// The function through which a ConnectX-8 reaches its GPU, in another PCI tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) data_direct: Option<PciPlace>,
    /// The link-downs that did not come from reconfiguring its interface.
    #[serde(skip)]
    pub(crate) flaps: u64,
}

/// The network interface of one cable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interface {
    pub name: String,
    /// False if it has been set down.
    pub is_enabled: bool,
    /// False if it is known to have no link.
    pub has_link: bool,
}

/// A network card's function that is on the bus, and shows this process no RDMA port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UnlistedFunction {
    pub address: String,
    /// A pod or a virtual machine may have it.
    pub is_lent: bool,
}

/// Our names for the counters that come from an Ethernet port's interface.
pub(crate) mod interface_counter {
    pub const CRC_ERRORS: &str = "rx_crc_errors";
    pub const LINK_DOWN_EVENTS: &str = "link_down_events";
    pub const FEC_CORRECTED_BLOCKS: &str = "fec_corrected_blocks";
    pub const FEC_CORRECTED_BITS: &str = "fec_corrected_bits";
    pub const FEC_UNCORRECTABLE_BLOCKS: &str = "fec_uncorrectable_blocks";
}

codes! {
    /// What kind of function an adapter is.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum AdapterKind {
        /// A physical function, or anything that looks like one from here.
        #[default]
        Physical,
        /// An SR-IOV function. These come and go with the pods that own them.
        VirtualFunction,
        /// Several ports shown as one.
        Bond,
        _ => Unknown,
    }
}

codes! {
    /// What a port speaks.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum LinkLayer {
        /// InfiniBand or Omni-Path.
        Infiniband,
        /// RoCE or iWARP.
        Ethernet,
        /// Anything else, such as EFA.
        #[default]
        #[serde(other)]
        Unspecified,
    }
}

/// What stays the same about a port when its adapter is renamed, or replaced by its like.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PortId {
    /// The adapter's PCI address; off the bus, its GUID or else its name.
    pub place: String,
    pub port: u8,
}

/// The width in bits of the counters that stick at their maximum.
const NARROW_COUNTERS: &[(&str, u32)] = &[
    ("local_link_integrity_errors", 4),
    ("excessive_buffer_overrun_errors", 4),
    ("link_downed", 8),
    ("link_error_recovery", 8),
    ("port_rcv_constraint_errors", 8),
    ("port_xmit_constraint_errors", 8),
    ("symbol_error", 16),
    ("port_rcv_errors", 16),
    ("port_rcv_remote_physical_errors", 16),
    ("port_rcv_switch_relay_errors", 16),
    ("port_xmit_discards", 16),
    ("VL15_dropped", 16),
    ("port_xmit_wait", 32),
    ("port_xmit_data", 32),
    ("port_rcv_data", 32),
    ("port_xmit_packets", 32),
    ("port_rcv_packets", 32),
];

// What the standard, EFA and Soft-RoCE call their counters of packets.
const PACKETS_SENT: [&str; 3] = ["port_xmit_packets", "tx_pkts", "sent_pkts"];
const PACKETS_RECEIVED: [&str; 3] = ["port_rcv_packets", "rx_pkts", "rcvd_pkts"];
// Intel's irdma counts the two versions of IP apart.
const IP_PACKETS_SENT: [&str; 2] = ["ip4OutPkts", "ip6OutPkts"];
const IP_PACKETS_RECEIVED: [&str; 2] = ["ip4InPkts", "ip6InPkts"];
const IP_BYTES_SENT: [&str; 2] = ["ip4OutOctets", "ip6OutOctets"];
const IP_BYTES_RECEIVED: [&str; 2] = ["ip4InOctets", "ip6InOctets"];
#[cfg(feature = "rdma")]
pub(crate) const PACKET_COUNTERS: [&[&str]; 4] = [
    &PACKETS_SENT,
    &PACKETS_RECEIVED,
    &IP_PACKETS_SENT,
    &IP_PACKETS_RECEIVED,
];

/// The standard counters of data count in units of this many bytes.
const DATA_UNIT_BYTES: u64 = 4;

/// The values of [`RdmaPort::state`].
mod logical {
    pub const DOWN: u8 = 1;
    pub const INITIALISING: u8 = 2;
    pub const ARMED: u8 = 3;
    pub const ACTIVE: u8 = 4;
    /// An active port that is riding out errors.
    pub const ACTIVE_DEFER: u8 = 5;
}

/// The values of [`RdmaPort::physical_state`].
mod physical {
    pub const POLLING: u8 = 2;
    pub const DISABLED: u8 = 3;
    pub const TRAINING: u8 = 4;
    pub const LINK_UP: u8 = 5;
    pub const RECOVERING: u8 = 6;
}

impl RdmaPort {
    /// `device:port`.
    pub fn target(&self) -> String {
        self.name().to_string()
    }

    pub(crate) fn name(&self) -> PortName {
        PortName::new(&self.device, self.port)
    }

    /// Whether it can carry traffic; `None` if its state could not be read.
    pub fn is_active(&self) -> Option<bool> {
        Some(matches!(
            self.state?,
            logical::ACTIVE | logical::ACTIVE_DEFER
        ))
    }

    pub(crate) fn bytes_sent(&self) -> Option<u64> {
        self.bytes("port_xmit_data", "tx_bytes")
            .or_else(|| self.sum(IP_BYTES_SENT))
    }

    pub(crate) fn bytes_received(&self) -> Option<u64> {
        self.bytes("port_rcv_data", "rx_bytes")
            .or_else(|| self.sum(IP_BYTES_RECEIVED))
    }

    /// The bytes by the standard counter of data, or else by a counter that is in bytes.
    fn bytes(&self, standard: &str, in_bytes: &str) -> Option<u64> {
        match self.counter(standard) {
            Some(units) => Some(units.saturating_mul(DATA_UNIT_BYTES)),
            None => self.counter(in_bytes),
        }
    }

    pub(crate) fn packets_sent(&self) -> Option<u64> {
        let packets = PACKETS_SENT.iter().find_map(|name| self.counter(name));
        packets.or_else(|| self.sum(IP_PACKETS_SENT))
    }

    pub(crate) fn packets_received(&self) -> Option<u64> {
        let packets = PACKETS_RECEIVED.iter().find_map(|name| self.counter(name));
        packets.or_else(|| self.sum(IP_PACKETS_RECEIVED))
    }

    /// The sum of those of the counters that it has.
    fn sum(&self, names: [&str; 2]) -> Option<u64> {
        let counts = names.into_iter().filter_map(|name| self.counter(name));
        counts.reduce(u64::saturating_add)
    }

    /// Takes its state from its interfaces, as the kernel does for an Ethernet port.
    pub(crate) fn follow_interfaces(&mut self) {
        let (state, physical_state) = if self.interfaces.iter().any(|interface| interface.has_link)
        {
            (logical::ACTIVE, physical::LINK_UP)
        } else if self.interfaces.iter().any(|interface| interface.is_enabled) {
            (logical::DOWN, physical::POLLING)
        } else {
            (logical::DOWN, physical::DISABLED)
        };
        self.state = Some(state);
        self.physical_state = Some(physical_state);
    }

    /// Whether it stands for a cable of this node, which a virtual function's port does not.
    pub(crate) fn has_cables(&self) -> bool {
        self.kind.has_cables()
    }

    pub(crate) fn interface_names(&self) -> Vec<String> {
        let interfaces = self.interfaces.iter();
        interfaces.map(|interface| interface.name.clone()).collect()
    }

    /// Where its transfers to and from a GPU enter the bus.
    pub(crate) fn place_towards_gpus(&self) -> Option<&PciPlace> {
        self.data_direct.as_ref().or(self.pci.as_ref())
    }

    /// The counters that are stuck at their maximum, and so hide further events.
    pub fn saturated(&self) -> impl Iterator<Item = &'static str> {
        NARROW_COUNTERS
            .iter()
            .filter(|(name, bits)| self.counter(name) == Some((1 << bits) - 1))
            .map(|(name, _)| *name)
    }

    /// A counter's value. Old kernels keep a 64-bit twin beside a 32-bit counter, which is used
    /// where that one is full or absent.
    fn counter(&self, name: &str) -> Option<u64> {
        let value = self.counters.get(name).copied();
        if value.is_some_and(|value| value != u64::from(u32::MAX)) {
            return value;
        }
        let twin = self.counters.get(&format!("{name}_64")).copied();
        twin.or(value)
    }

    pub(crate) fn identity(&self) -> PortId {
        let place = match (&self.pci, &self.guid) {
            (Some(pci), _) => &pci.address,
            (None, Some(guid)) => guid,
            (None, None) => &self.device,
        };
        PortId {
            place: place.clone(),
            port: self.port,
        }
    }

    pub(crate) fn describe_state(&self) -> String {
        let logical = match self.state {
            Some(logical::DOWN) => "down",
            Some(logical::INITIALISING) => "waiting for a subnet manager",
            Some(logical::ARMED) => "armed",
            Some(logical::ACTIVE | logical::ACTIVE_DEFER) => "active",
            _ => "in an unknown state",
        };
        let physical = match self.physical_state {
            Some(physical::POLLING) => " and has no link partner",
            Some(physical::DISABLED) => " and disabled",
            Some(physical::TRAINING) => " and training",
            Some(physical::RECOVERING) => " and recovering from errors",
            _ => "",
        };
        format!("{} is {logical}{physical}", self.target())
    }
}

#[cfg(test)]
impl RdmaPort {
    pub(crate) fn example(device: &str, state: u8, counters: &[(&str, u64)]) -> Self {
        let counters = counters
            .iter()
            .map(|(name, value)| ((*name).to_owned(), *value))
            .collect();
        Self {
            device: device.to_owned(),
            port: 1,
            state: Some(state),
            counters,
            ..Self::default()
        }
    }
}

impl AdapterKind {
    pub(crate) fn has_cables(self) -> bool {
        matches!(self, Self::Physical | Self::Bond)
    }
}

impl PortId {
    /// Follows its adapter to a new address. False if another adapter has moved into its place.
    pub(crate) fn readdress(&mut self, new_places: &BTreeMap<String, String>) -> bool {
        // The port of a software device is not known by its card's address.
        let mut moves = new_places.iter().filter(|(old, _)| is_address(old));
        if let Some((_, new)) = moves.clone().find(|(old, _)| **old == self.place) {
            self.place.clone_from(new);
            return true;
        }
        !moves.any(|(_, new)| *new == self.place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_is_in_bytes_whatever_the_adapter_counts() {
        let bytes = |counters| {
            let port = RdmaPort::example("a", 4, counters);
            [port.bytes_sent(), port.bytes_received()]
        };
        assert_eq!(
            bytes(&[("port_xmit_data", 10), ("port_xmit_data_64", 0)]),
            [Some(40), None]
        );
        assert_eq!(
            bytes(&[
                ("port_rcv_data", 4_294_967_295),
                ("port_rcv_data_64", 1 << 40)
            ]),
            [None, Some(1 << 42)]
        );
        assert_eq!(
            bytes(&[("tx_bytes", 7), ("rx_bytes", 9)]),
            [Some(7), Some(9)]
        );
        assert_eq!(
            bytes(&[("ip4OutOctets", 7), ("ip6OutOctets", 1), ("ip4InOctets", 9)]),
            [Some(8), Some(9)]
        );
    }

    #[test]
    fn only_a_counter_at_exactly_its_maximum_is_saturated() {
        let counters = [
            ("link_downed", 255),
            ("symbol_error", 255),
            ("port_xmit_wait", 1 << 33),
        ];
        assert_eq!(
            RdmaPort::example("a", 4, &counters)
                .saturated()
                .collect::<Vec<_>>(),
            ["link_downed"]
        );
    }
}

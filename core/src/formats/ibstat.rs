//! The output of `ibstat`. Its keys are all different, so the indentation is not needed.

use crate::model::units::BYTES_PER_GIGABIT;
use crate::model::{LinkLayer, text};

const MAX_PORTS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Port {
    /// The kernel's name of its adapter.
    pub adapter: String,
    /// The chip, such as `MT4129`.
    pub model: String,
    /// The same for all functions of one card.
    pub card: String,
    pub number: u8,
    /// Such as `Active` or `Initializing`.
    pub state: String,
    /// Such as `LinkUp` or `Polling`.
    pub physical_state: String,
    pub rate_bytes_per_second: Option<f64>,
    pub link_layer: LinkLayer,
}

/// Every port that has a state. Of a port that is listed twice, the later entry counts.
pub(crate) fn ports(pasted: &str) -> Vec<Port> {
    let mut ports: Vec<Port> = Vec::new();
    let mut adapter = Port::default();
    // The lines of an adapter come before those of its ports.
    let mut is_in_port = false;
    for line in pasted.lines().map(str::trim) {
        if let Some(name) = adapter_name(line) {
            adapter = Port {
                adapter: text::one_line(name),
                ..Port::default()
            };
            is_in_port = false;
        } else if let Some(number) = port_number(line) {
            is_in_port = !adapter.adapter.is_empty() && ports.len() < MAX_PORTS;
            if is_in_port {
                ports.retain(|port| port.adapter != adapter.adapter || port.number != number);
                ports.push(Port {
                    number,
                    ..adapter.clone()
                });
            }
        } else if let Some((key, value)) = line.split_once(':') {
            match ports.last_mut() {
                Some(port) if is_in_port => port.set(key, value.trim()),
                _ => adapter.set(key, value.trim()),
            }
        }
    }
    ports.retain(|port| !port.state.is_empty());
    ports
}

/// From `CA 'mlx5_0'`, or `CA: 'mlx5_0'` when one port was asked for.
fn adapter_name(line: &str) -> Option<&str> {
    let quoted = line.strip_prefix("CA")?.trim_start_matches([':', ' ']);
    quoted.strip_prefix('\'')?.strip_suffix('\'')
}

fn port_number(line: &str) -> Option<u8> {
    line.strip_prefix("Port ")?.strip_suffix(':')?.parse().ok()
}

impl Port {
    fn set(&mut self, key: &str, value: &str) {
        match key {
            "CA type" => self.model = text::one_line(value),
            "System image GUID" => self.card = text::one_line(value),
            "State" => self.state = text::one_line(value),
            "Physical state" => self.physical_state = text::one_line(value),
            "Rate" => self.rate_bytes_per_second = rate(value),
            "Link layer" if value == "Ethernet" => self.link_layer = LinkLayer::Ethernet,
            "Link layer" if matches!(value, "InfiniBand" | "IB") => {
                self.link_layer = LinkLayer::Infiniband
            }
            _ => {}
        }
    }
}

/// From `400`, `2.5` or `40 (FDR10)`.
fn rate(value: &str) -> Option<f64> {
    let gigabits: f64 = value.split(' ').next()?.parse().ok()?;
    gigabits.is_finite().then_some(gigabits * BYTES_PER_GIGABIT)
}

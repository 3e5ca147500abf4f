//! The metrics of `rdma_ports`.

use crate::model::{Catalogue, Emit, RdmaPort, interface_counter};

// Vendors have hundreds of counters. These are exported; the JSON has them all.
const ERRORS: &[&str] = &[
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors",
    "port_rcv_constraint_errors",
    "port_xmit_constraint_errors",
    "VL15_dropped",
    "req_cqe_error",
    "resp_cqe_error",
    "rx_icrc_encapsulated",
    "req_transport_retries_exceeded",
    "retry_exceeded_err",
    "unresponsive_remote_events",
    "impaired_remote_conn_events",
    "rdma_read_wr_err",
    "rdma_write_wr_err",
    "rx_roce_errors",
    "tx_roce_errors",
    "max_retry_exceeded",
    interface_counter::CRC_ERRORS,
    interface_counter::FEC_UNCORRECTABLE_BLOCKS,
];
const CONGESTION: &[&str] = &[
    "port_xmit_wait",
    "port_xmit_discards",
    "port_rcv_discards",
    "out_of_buffer",
    "np_cnp_sent",
    "np_ecn_marked_roce_packets",
    "rp_cnp_handled",
    "rx_drops",
    "rx_roce_discards",
    "tx_roce_discards",
    "rx_cnp_pkts",
    "rx_ecn_marked_pkts",
];
const RETRANSMISSIONS: &[&str] = &[
    "local_ack_timeout_err",
    "packet_seq_err",
    "out_of_sequence",
    "implied_nak_seq_err",
    "duplicate_request",
    "rnr_nak_retry_err",
    "roce_adp_retrans",
    "completer_retry_err",
    "retrans_pkts",
    "retrans_timeout_events",
    "to_retransmits",
    "seq_err_naks_rcvd",
    "oos_drop_count",
];

impl RdmaPort {
    /// Those of its counters that count errors.
    #[doc(hidden)]
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ERRORS
            .iter()
            .filter_map(|name| Some((*name, *self.counters.get(*name)?)))
    }
}

pub(super) fn declare_metrics(metrics: &mut Catalogue) {
    declare_state(metrics);
    declare_traffic(metrics);
    declare_trouble(metrics);
}

fn declare_state(metrics: &mut Catalogue) {
    add_per_port(
        metrics,
        "info",
        &["link_layer", "kind"],
        "What kind of port it is.",
        |port, emit| emit(&[port.link_layer.code(), port.kind.code()], 1.0),
    );
    add_value(
        metrics,
        "state",
        "1 down, 2 initialising, 3 armed, 4 active.",
        |port| port.state.map(f64::from),
    );
    add_value(
        metrics,
        "physical_state",
        "2 polling, 3 disabled, 5 link up, 6 recovering.",
        |port| port.physical_state.map(f64::from),
    );
    add_value(
        metrics,
        "rate_bytes_per_second",
        "The negotiated rate.",
        |port| port.rate_bytes_per_second,
    );
}

fn declare_traffic(metrics: &mut Catalogue) {
    add_value(metrics, "transmitted_bytes_total", "Bytes sent.", |port| {
        Some(port.bytes_sent()? as f64)
    });
    add_value(metrics, "received_bytes_total", "Bytes received.", |port| {
        Some(port.bytes_received()? as f64)
    });
    add_value(
        metrics,
        "transmitted_packets_total",
        "Packets sent.",
        |port| Some(port.packets_sent()? as f64),
    );
    add_value(
        metrics,
        "received_packets_total",
        "Packets received.",
        |port| Some(port.packets_received()? as f64),
    );
}

fn declare_trouble(metrics: &mut Catalogue) {
    add_value(
        metrics,
        "link_downs_total",
        "Times that the link went down, also between two reads.",
        |port| Some(port.link_downs as f64),
    );
    add_counters(
        metrics,
        "errors_total",
        "Link and transport errors, by the kernel's name for the counter.",
        ERRORS,
    );
    add_counters(
        metrics,
        "congestion_total",
        "Waits, drops and congestion marks, by the kernel's name for the counter.",
        CONGESTION,
    );
    add_counters(
        metrics,
        "retransmissions_total",
        "Signs of resent packets, by the kernel's name for the counter.",
        RETRANSMISSIONS,
    );
    add_per_port(
        metrics,
        "saturated",
        &["counter"],
        "1 for a counter that is stuck at its maximum.",
        |port, emit| {
            for counter in port.saturated() {
                emit(&[counter], 1.0);
            }
        },
    );
}

/// Declares a metric with one series for each port that has a `value`.
fn add_value(metrics: &mut Catalogue, name: &str, help: &str, value: fn(&RdmaPort) -> Option<f64>) {
    add_per_port(metrics, name, &[], help, move |port, emit| {
        if let Some(value) = value(port) {
            emit(&[], value);
        }
    });
}

/// Declares a metric with one series for each of these counters that a port has.
fn add_counters(metrics: &mut Catalogue, name: &str, help: &str, counters: &'static [&str]) {
    add_per_port(metrics, name, &["counter"], help, move |port, emit| {
        for &counter in counters {
            if let Some(count) = port.counters.get(counter) {
                emit(&[counter], *count as f64);
            }
        }
    });
}

/// Declares `rdma_port_<name>`, whose first labels name the port. `series` gives the other labels.
fn add_per_port(
    metrics: &mut Catalogue,
    name: &str,
    other_labels: &[&str],
    help: &str,
    series: impl Fn(&RdmaPort, Emit) + Send + Sync + 'static,
) {
    let name = format!("rdma_port_{name}");
    let labels = [&["device", "port"], other_labels].concat();
    metrics.add(&name, &labels, help, move |snapshot, emit| {
        for port in &snapshot.rdma_ports {
            let number = port.port.to_string();
            series(port, &mut |others, value| {
                emit(&[&[port.device.as_str(), &number], others].concat(), value);
            });
        }
    });
}

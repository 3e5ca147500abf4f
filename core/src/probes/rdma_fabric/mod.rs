//! `rdma_fabric`: datagrams and writes between this node's ports and its peers'.
//!
//! This is the worker's side, which moves the data. [`crate::fabric`] finds the peers, leads the
//! worker through a turn, and judges the results.

#[cfg(feature = "rdma")]
mod bandwidth;
#[cfg(feature = "rdma")]
mod datagram;
#[cfg(feature = "rdma")]
mod lane;
mod metrics;
pub(crate) mod orders;
#[cfg(feature = "rdma")]
mod trickle;

use self::orders::{Coordinator, Part};
use super::kit::context::WorkerContext;
use super::spec::{
    DataPath, Exports, Observer, Passive, ProbeSpec, RunsIn, Scope, Source, TargetSeries,
};
use crate::model::settings::Settings;
use crate::model::{Depth, ProbeError, Reason, Sample, Telemetry};

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[],
    source: Source::Passive(Passive {
        runs_in: RunsIn::Turns,
        observer: || Box::new(WithoutPeerPort),
    }),
    scope: Scope::Node,
    path: DataPath::None,
    can_degrade: false,
    floor: None,
    rerun_after_drop: &[],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: Some(metrics::declare),
    },
};

/// What the probe does anywhere but in a periodic monitor.
struct WithoutPeerPort;

impl Observer for WithoutPeerPort {
    fn observe(
        &mut self,
        _: &Settings,
        _: Depth,
        _: &mut dyn FnMut(Telemetry),
    ) -> Result<Vec<Sample>, ProbeError> {
        Err(Reason::NoPeers.because("only a running exporter meets peers"))
    }
}

/// A worker's side of one part of a turn.
#[cfg(feature = "rdma")]
pub(crate) fn serve(
    context: &WorkerContext,
    part: Part,
    coordinator: &mut impl Coordinator,
) -> Result<(), ProbeError> {
    match part {
        Part::Datagrams => trickle::serve(&context.settings, coordinator),
        Part::Writes => bandwidth::serve(&context.settings, coordinator),
    }
}

#[cfg(not(feature = "rdma"))]
pub(crate) fn serve(
    _: &WorkerContext,
    _: Part,
    _: &mut impl Coordinator,
) -> Result<(), ProbeError> {
    Err(Reason::NotBuilt.because("this build lacks the rdma feature"))
}

//! `import`: results that another program measured, read from its log. It is fed, and never run.

mod figure;
mod floor;
mod origins;
mod report;
mod series;

pub use self::origins::{Beside, LowResult};
pub(crate) use self::report::{KnownSeries, report};
pub use self::series::{Imported, Imports};
use super::spec::{DataPath, Exports, Fed, ProbeSpec, Scope, Source, TargetSeries};
use crate::model::Measure;

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[Measure::BusBandwidth, Measure::Bandwidth, Measure::Latency],
    source: Source::Fed(Fed {
        expiry: |settings| settings.baseline.import_expiry,
    }),
    scope: Scope::Workload,
    path: DataPath::None,
    can_degrade: true,
    floor: None,
    rerun_after_drop: &[],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: None,
    },
};

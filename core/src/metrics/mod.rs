//! From a snapshot to Prometheus metric families.

mod catalogue;
mod knem;
mod links;
mod rdma;

use std::sync::{Arc, LazyLock};

use prometheus::core::{Collector as _, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts};

use crate::model::Snapshot;

type Source = Arc<dyn Fn() -> Arc<Snapshot> + Send + Sync>;

/// A monitor's metrics, for a [`prometheus::Registry`]. Collecting reads a snapshot and no device.
#[derive(Clone)]
pub struct Collector(Source);

impl Collector {
    pub(crate) fn new(source: impl Fn() -> Arc<Snapshot> + Send + Sync + 'static) -> Self {
        Self(Arc::new(source))
    }

    /// The snapshot that the metrics are made from. It is a new one only when something has changed.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        (self.0)()
    }
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Collector").finish_non_exhaustive()
    }
}

impl prometheus::core::Collector for Collector {
    fn desc(&self) -> Vec<&Desc> {
        METRICS.iter().map(|metric| &metric.desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let snapshot = self.snapshot();
        let families = METRICS.iter().flat_map(|metric| metric.family(&snapshot)).flatten();
        families.filter(|family| !family.get_metric().is_empty()).collect()
    }
}

static METRICS: LazyLock<Vec<Metric>> = LazyLock::new(|| {
    let mut catalogue = Catalogue::default();
    catalogue::declare(&mut catalogue);
    links::declare(&mut catalogue);
    rdma::declare(&mut catalogue);
    knem::declare(&mut catalogue);
    catalogue.0
});

/// Takes one series: its label values and its value.
type Emit<'a> = &'a mut dyn FnMut(&[&str], f64);
type Series = Box<dyn Fn(&Snapshot, Emit) + Send + Sync>;

#[derive(Default)]
struct Catalogue(Vec<Metric>);

impl Catalogue {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    fn add(
        &mut self,
        name: &str,
        labels: &[&str],
        help: &str,
        series: impl Fn(&Snapshot, Emit) + Send + Sync + 'static,
    ) {
        let labels = labels.iter().map(|label| (*label).to_owned()).collect();
        let desc = Desc::new(format!("linkpulse_{name}"), help.to_owned(), labels, Default::default());
        debug_assert!(desc.is_ok(), "{name}: {desc:?}");
        self.0.extend(desc.map(|desc| Metric { desc, series: Box::new(series) }));
    }
}

struct Metric {
    desc: Desc,
    series: Series,
}

impl Metric {
    /// Built anew each time, so that what has left the snapshot leaves the scrape.
    fn family(&self, snapshot: &Snapshot) -> prometheus::Result<Vec<MetricFamily>> {
        let options = Opts::new(&self.desc.fq_name, &self.desc.help);
        let labels: Vec<_> = self.desc.variable_labels.iter().map(String::as_str).collect();
        if self.desc.fq_name.ends_with("_total") {
            let counters = CounterVec::new(options, &labels)?;
            (self.series)(snapshot, &mut |labels, value| counters.with_label_values(labels).inc_by(value));
            Ok(counters.collect())
        } else {
            let gauges = GaugeVec::new(options, &labels)?;
            (self.series)(snapshot, &mut |labels, value| gauges.with_label_values(labels).set(value));
            Ok(gauges.collect())
        }
    }
}

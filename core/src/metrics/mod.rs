//! From a snapshot to Prometheus metric families.

mod catalogue;
mod knem;
mod links;
mod rdma;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use prometheus::core::Desc;
use prometheus::proto::{self, MetricFamily, MetricType};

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
        METRICS.iter().filter_map(|metric| metric.family(&snapshot)).collect()
    }
}

static METRICS: LazyLock<Vec<Metric>> = LazyLock::new(|| {
    let mut catalogue = Catalogue::default();
    catalogue::declare(&mut catalogue);
    links::declare(&mut catalogue);
    rdma::declare(&mut catalogue);
    knem::declare(&mut catalogue);
    catalogue.0.sort_by(|a, b| a.desc.fq_name.cmp(&b.desc.fq_name));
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
    /// Built anew each time, so that what has left the snapshot leaves the scrape. A `GaugeVec` would be
    /// most of a scrape's time.
    fn family(&self, snapshot: &Snapshot) -> Option<MetricFamily> {
        let is_counter = self.desc.fq_name.ends_with("_total");
        let mut names: Vec<_> = self.desc.variable_labels.iter().enumerate().collect();
        names.sort_by_key(|(_, name)| *name);
        let mut all = BTreeMap::<Vec<String>, f64>::new();
        (self.series)(snapshot, &mut |labels, value| {
            let known = all.entry(names.iter().map(|(index, _)| labels[*index].to_owned()).collect()).or_default();
            *known = if is_counter { *known + value } else { value };
        });
        let series = all.into_iter().map(|(labels, value)| {
            let pairs = names.iter().zip(labels).map(|((_, name), label)| pair(name, label));
            with_value(proto::Metric::from_label(pairs.collect()), is_counter, value)
        });

        let mut family = MetricFamily::default();
        family.set_name(self.desc.fq_name.clone());
        family.set_help(self.desc.help.clone());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(series.collect());
        (!family.get_metric().is_empty()).then_some(family)
    }
}

fn pair(name: &str, value: String) -> proto::LabelPair {
    let mut pair = proto::LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value);
    pair
}

fn with_value(mut series: proto::Metric, is_counter: bool, value: f64) -> proto::Metric {
    if is_counter {
        let mut counter = proto::Counter::default();
        counter.set_value(value);
        series.set_counter(counter);
    } else {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        series.set_gauge(gauge);
    }
    series
}

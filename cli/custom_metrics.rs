//! The measurements of workflows' `metrics` outputs, each under its own name.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Mutex, PoisonError, atomic::AtomicU64},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
};
use wf_proto::measure::MetricKind;

/// A tag with a new value for every item must not fill a worker's memory.
const MOST_SERIES: usize = 10_000;

type Labels = Vec<(String, String)>;

#[derive(Debug)]
enum Series {
    Counter(Family<Labels, Counter<f64, AtomicU64>>),
    Gauge(Family<Labels, Gauge<f64, AtomicU64>>),
    Histogram(Family<Labels, Histogram, fn() -> Histogram>),
}

#[derive(Debug, Default)]
pub struct Custom(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    metrics: BTreeMap<String, Series>,
    series: HashSet<(String, Labels)>,
}

/// As Prometheus allows it.
fn plain(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { plain } else { format!("n{plain}") }
}

impl Custom {
    pub fn record(&self, name: &str, kind: MetricKind, value: f64, tags: Labels) {
        let escape = |text: String| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels = Vec::from_iter(
            tags.into_iter().map(|(name, value)| (plain(&name), escape(value))).collect::<BTreeMap<_, _>>(),
        );
        let name = plain(if kind == MetricKind::Counter { name.trim_end_matches("_total") } else { name });
        let (Known { metrics, series }, key) =
            (&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), (name.clone(), labels.clone()));
        if series.len() >= MOST_SERIES && !series.contains(&key) {
            return tracing::warn!("the metric `{name}` gets no new series: a worker keeps {MOST_SERIES}");
        }
        series.insert(key);
        let new = || match kind {
            MetricKind::Counter => Series::Counter(Family::default()),
            MetricKind::Gauge => Series::Gauge(Family::default()),
            MetricKind::Histogram => Series::Histogram(Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 16))
            })),
        };
        match (metrics.entry(name.clone()).or_insert_with(new), kind) {
            (Series::Counter(all), MetricKind::Counter) => _ = all.get_or_create(&labels).inc_by(value),
            (Series::Gauge(all), MetricKind::Gauge) => _ = all.get_or_create(&labels).set(value),
            (Series::Histogram(all), MetricKind::Histogram) => all.get_or_create(&labels).observe(value),
            _ => tracing::warn!("the metric `{name}` has another type already"),
        }
    }
}

impl Collector for Custom {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).metrics.iter().try_for_each(|(name, series)| {
            let metric: &dyn EncodeMetric = match series {
                Series::Counter(all) => all,
                Series::Gauge(all) => all,
                Series::Histogram(all) => all,
            };
            metric.encode(encoder.encode_descriptor(
                name,
                "From a workflow's `metrics` output",
                None,
                metric.metric_type(),
            )?)
        })
    }
}

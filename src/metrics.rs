//! Builds the metric families that each part of the library gives a scrape.

use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

/// A series' labels: names and values.
pub type Labels = Vec<(&'static str, String)>;

/// Adds the series of one part of the library, such as the pools, to a scrape.
pub type Collector = fn(&mut Families);

/// The metric families of one scrape.
#[derive(Default)]
pub struct Families {
    pub all: Vec<MetricFamily>,
    /// The loops that the watch reported in this scrape, in the form that [`loop_label`] takes.
    /// A collector with a series for each loop uses these, so that all series have the same labels.
    pub loops: Vec<Option<usize>>,
}

impl Families {
    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.add(name, help, MetricType::COUNTER, series, |metric, value| {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        });
    }

    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.add(name, help, MetricType::GAUGE, series, |metric, value| {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        });
    }

    pub fn add<V>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels, V)>,
        set: fn(&mut Metric, V),
    ) {
        let metric = |(labels, value): (Labels, V)| {
            let mut metric = Metric::default();
            metric.set_label(labels.into_iter().map(label).collect());
            set(&mut metric, value);
            metric
        };
        let metrics: Vec<_> = series.into_iter().map(metric).collect();
        // The encoder refuses an empty family.
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.all.push(family);
        }
    }
}

/// Escapes control characters in a label. The encoder escapes only quotes and line feeds, and would
/// pass a terminal's escape sequences through.
fn label((name, value): (&'static str, String)) -> LabelPair {
    let is_active = |c: char| c.is_control() && c != '\n';
    let escape =
        |c: char| if is_active(c) { c.escape_default().to_string() } else { c.to_string() };
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(if value.contains(is_active) {
        value.chars().map(escape).collect()
    } else {
        value
    });
    pair
}

/// Makes the `loop` label. `None` stands for all the loops beyond those that have a label of their
/// own.
pub fn loop_label(number: Option<usize>) -> Labels {
    vec![("loop", number.map_or_else(|| "other".to_owned(), |number| number.to_string()))]
}

//! The values of metrics at one moment: what `/metrics` prints, and what `leat top` is sent.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::Distribution;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    /// A histogram of microseconds, which is shown in seconds.
    Times,
    Sizes,
}

/// A metric with `N` labels.
#[derive(Clone, Copy)]
pub struct Metric<const N: usize> {
    pub name: &'static str,
}

/// The values of a metric's labels, in its order.
pub type Labels = Vec<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Number(f64),
    Distribution(Box<Distribution>),
}

/// Metrics travel by name, so a release can read the readings of another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readings(BTreeMap<Cow<'static, str>, BTreeMap<Labels, Value>>);

impl Readings {
    /// Adds to whatever the series holds.
    pub fn add<const N: usize>(
        &mut self,
        metric: Metric<N>,
        labels: [&str; N],
        value: impl Into<Value>,
    ) {
        self.add_sample(
            metric.name.into(),
            labels.map(String::from).into(),
            value.into(),
        );
    }

    pub fn add_sample(&mut self, name: Cow<'static, str>, labels: Labels, value: Value) {
        match self.0.entry(name).or_default().entry(labels) {
            Entry::Vacant(entry) => _ = entry.insert(value),
            Entry::Occupied(entry) => match (entry.into_mut(), value) {
                (Value::Number(total), Value::Number(more)) => *total += more,
                (Value::Distribution(total), Value::Distribution(more)) => total.add(&more),
                (total, other) => *total = other,
            },
        }
    }

    pub fn into_samples(self) -> impl Iterator<Item = (Cow<'static, str>, Labels, Value)> {
        self.0.into_iter().flat_map(|(name, series)| {
            let series = series.into_iter();
            series.map(move |(labels, value)| (name.clone(), labels, value))
        })
    }

    pub fn series(&self, name: &str) -> impl Iterator<Item = (&Labels, &Value)> + use<'_> {
        self.0.get(name).into_iter().flatten()
    }

    pub fn numbers<const N: usize>(
        &self,
        metric: Metric<N>,
    ) -> impl Iterator<Item = (&[String; N], f64)> {
        self.series(metric.name)
            .filter_map(|(labels, value)| match value {
                Value::Number(number) => Some((labels.as_slice().try_into().ok()?, *number)),
                Value::Distribution(_) => None,
            })
    }

    /// Zero if there is no such series.
    pub fn number<const N: usize>(&self, metric: Metric<N>, labels: [&str; N]) -> f64 {
        match self.get(metric, labels) {
            Some(Value::Number(number)) => *number,
            _ => 0.0,
        }
    }

    /// Empty if there is no such series.
    pub fn distribution<const N: usize>(
        &self,
        metric: Metric<N>,
        labels: [&str; N],
    ) -> Distribution {
        match self.get(metric, labels) {
            Some(Value::Distribution(distribution)) => (**distribution).clone(),
            _ => Distribution::default(),
        }
    }

    fn get<const N: usize>(&self, metric: Metric<N>, labels: [&str; N]) -> Option<&Value> {
        self.0.get(metric.name)?.get(&labels.map(String::from)[..])
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number as f64)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Number(number as f64)
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Number(truth.into())
    }
}

impl From<&super::Counter> for Value {
    fn from(counter: &super::Counter) -> Self {
        counter.get().into()
    }
}

impl From<&super::Histogram> for Value {
    fn from(histogram: &super::Histogram) -> Self {
        Self::Distribution(Box::new(histogram.read()))
    }
}

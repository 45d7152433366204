//! Histograms whose buckets end at the powers of two, so that finding one takes no search.

use std::cell::Cell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Bucket `n` takes the values up to 2^n that no earlier one does, and the last takes the rest.
const BUCKETS: usize = 26;

#[derive(Default)]
pub struct Histogram {
    counts: [Cell<u64>; BUCKETS],
    sum: Cell<u64>,
}

impl Histogram {
    pub fn observe(&self, value: u64) {
        let bucket = (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize;
        self.counts[bucket.min(BUCKETS - 1)].update(|count| count + 1);
        self.sum.update(|sum| sum.wrapping_add(value));
    }

    /// In microseconds.
    pub fn observe_time(&self, from: Duration, until: Duration) {
        self.observe(until.saturating_sub(from).as_micros() as u64);
    }

    pub fn read(&self) -> Distribution {
        Distribution {
            counts: self.counts.each_ref().map(Cell::get),
            sum: self.sum.get(),
        }
    }
}

/// A histogram at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    counts: [u64; BUCKETS],
    pub sum: u64,
}

impl Distribution {
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's upper bound and count. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<u64>, u64)> {
        let bounds = (0..BUCKETS).map(|bucket| (bucket < BUCKETS - 1).then_some(1 << bucket));
        bounds.zip(self.counts)
    }

    pub fn add(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.sum = self.sum.wrapping_add(other.sum);
    }

    /// What has been observed since `earlier` was read.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at].saturating_sub(earlier.counts[at])),
            sum: self.sum.saturating_sub(earlier.sum),
        }
    }

    /// Interpolates within a bucket, as Prometheus does. `None` if nothing was observed.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let (mut rank, mut lower) = (fraction * self.count() as f64, 0.0);
        for (bound, count) in self.buckets() {
            let (upper, count) = (bound.map_or(lower, |bound| bound as f64), count as f64);
            if count > 0.0 && rank <= count {
                return Some(lower + (upper - lower) * rank / count);
            }
            (rank, lower) = (rank - count, upper);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = u64>) -> Distribution {
        let histogram = Histogram::default();
        values.into_iter().for_each(|it| histogram.observe(it));
        histogram.read()
    }

    #[test]
    fn a_value_falls_in_the_first_bucket_that_reaches_it() {
        let top = 1 << 24;
        let rows = [(0, 1), (1, 1), (2, 2), (3, 4), (4, 4), (5, 8), (top, top)];
        let rows = rows.map(|(value, bound)| (value, Some(bound)));
        for (value, bound) in rows.into_iter().chain([(top + 1, None), (u64::MAX, None)]) {
            let filled: Vec<_> = of([value]).buckets().filter(|it| it.1 > 0).collect();
            assert_eq!(filled, [(bound, 1)], "{value}");
        }
    }

    #[test]
    fn quantiles_of_an_even_spread_are_exact_and_ignore_what_came_earlier() {
        let recent = of([9999].into_iter().chain(1..=1024)).since(&of([9999]));
        assert_eq!(recent.quantile(0.75), Some(768.0));
        assert_eq!(recent.quantile(1.0), Some(1024.0));
        assert_eq!(of([]).quantile(0.5), None);
    }
}

//! HdrHistogram's two text formats, which its plotters and log tools read.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;

use crate::loadgen::outcome::{Outcome, total};
use crate::loadgen::timeline::{Interval, Sample};

type Flow = fn(&Interval) -> &Sample;

pub const FLOWS: [(&str, Flow); 2] = [
    ("produce", |interval| &interval.produced),
    ("end-to-end", |interval| &interval.consumed),
];
const NANOS_PER_MS: f64 = 1e6;
const TICKS_PER_HALF_DISTANCE: u32 = 5;

/// An `.hgrm` file: the whole run's percentiles, in milliseconds.
pub fn percentiles(outcome: &Outcome, flow: Flow) -> String {
    let histogram = total(&outcome.intervals, flow);
    let mut text = "       Value     Percentile TotalCount 1/(1-Percentile)\n\n".to_owned();
    let mut below = 0;
    for step in histogram
        .iter_quantiles(TICKS_PER_HALF_DISTANCE)
        .filter(|_| !histogram.is_empty())
    {
        below += step.count_since_last_iteration();
        let (ms, quantile) = (
            step.value_iterated_to() as f64 / NANOS_PER_MS,
            step.quantile_iterated_to(),
        );
        text += &format!("{ms:12.3} {quantile:.12} {below:10}");
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text += "\n";
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|ns| ns / NANOS_PER_MS);
    text += &format!("#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n");
    text + &format!(
        "#[Max     = {max:12.3}, Total count    = {:12}]\n",
        histogram.len()
    )
}

/// An `.hlog` file: each interval's histogram, in nanoseconds.
pub fn log(outcome: &Outcome, flow: Flow) -> Result<Vec<u8>> {
    let start = UNIX_EPOCH + Duration::from_millis(outcome.started_unix_ms as u64);
    let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment(
            "Latency in nanoseconds, from when each record was due. Maxima are in milliseconds.",
        )
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(NANOS_PER_MS)
        .begin_log_with(&mut bytes, &mut serializer)?;
    for interval in &outcome.intervals {
        let [start, end] = [interval.start_ns, interval.end_ns].map(Duration::from_nanos);
        let written =
            writer.write_histogram(&flow(interval).latency.unpack(), start, end - start, None);
        written.map_err(|cause| anyhow!("cannot encode a histogram: {cause}"))?;
    }
    Ok(bytes)
}

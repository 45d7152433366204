//! `/metrics`: the broker's readings in Prometheus's format. The text is made on this thread.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use super::Shards;
use crate::broker::Caller;
use crate::metrics::{Distribution, Kind, Readings, Value, names};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Shorter times share the first bucket.
const FIRST_BOUND_MICROSECONDS: u64 = 32;

pub fn routes() -> Router<Shards> {
    let turn = Arc::new(Mutex::new(()));
    Router::new().route(
        "/metrics",
        get(move |shards, caller| scrape(shards, caller, turn)),
    )
}

/// Scrapes wait for their turn here, where one whose client hangs up leaves the queue.
async fn scrape(
    State(shards): State<Shards>,
    Extension(caller): Extension<Caller>,
    turn: Arc<Mutex<()>>,
) -> Response {
    let turn = turn.lock_owned().await;
    let (readings, _turn) = shards
        .run(async move |broker| (broker.readings(&caller).await, turn))
        .await;
    let readings = match readings {
        Ok(readings) => readings,
        Err(refusal) => return (StatusCode::FORBIDDEN, format!("{refusal}\n")).into_response(),
    };
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(readings));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response()
}

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for metric in names::ALL {
            let metric_type = match metric.kind {
                Kind::Counter => MetricType::Counter,
                Kind::Gauge => MetricType::Gauge,
                Kind::Times | Kind::Sizes => MetricType::Histogram,
            };
            // The encoder puts it back.
            let name = metric.name.trim_end_matches("_total");
            let mut family = encoder.encode_descriptor(name, metric.help, None, metric_type)?;
            for (values, value) in self.series(metric.name) {
                let labels: Vec<_> = metric.labels.iter().copied().zip(values).collect();
                match labels.is_empty() {
                    true => encode_value(&mut family, metric.kind, value)?,
                    false => encode_value(&mut family.encode_family(&labels)?, metric.kind, value)?,
                }
            }
        }
        Ok(())
    }
}

fn encode_value(encoder: &mut MetricEncoder, kind: Kind, value: &Value) -> fmt::Result {
    match (value, kind) {
        (Value::Number(total), Kind::Counter) => {
            encoder.encode_counter::<NoLabelSet, _, u64>(total, None)
        }
        (Value::Number(level), _) => encoder.encode_gauge(level),
        (Value::Distribution(times), Kind::Times) => {
            encode_histogram(encoder, times, FIRST_BOUND_MICROSECONDS, 1e6)
        }
        (Value::Distribution(sizes), _) => encode_histogram(encoder, sizes, 1, 1.0),
    }
}

fn encode_histogram(
    encoder: &mut MetricEncoder,
    distribution: &Distribution,
    first_bound: u64,
    per_unit: f64,
) -> fmt::Result {
    let (mut buckets, mut carried) = (Vec::new(), 0);
    for (bound, count) in distribution.buckets() {
        carried += count;
        if bound.is_none_or(|bound| bound >= first_bound) {
            // The encoder's way to say +Inf.
            let bound = bound.map_or(f64::MAX, |bound| bound as f64 / per_unit);
            buckets.push((bound, std::mem::take(&mut carried)));
        }
    }
    let sum = distribution.sum as f64 / per_unit;
    encoder.encode_histogram::<NoLabelSet>(sum, distribution.count(), &buckets, None)
}

//! `/healthz` and `/readyz`: whether to restart this broker, and whether to count on it.

use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::time::{Instant, timeout_at};

use super::Shards;

const SHARD_PATIENCE: Duration = Duration::from_secs(5);

pub fn liveness() -> Router<Shards> {
    Router::new().route("/healthz", get(healthz))
}

pub fn readiness() -> Router<Shards> {
    Router::new().route("/readyz", get(readyz))
}

pub async fn once_started(State(shards): State<Shards>, request: Request, next: Next) -> Response {
    match shards.count() {
        0 => unavailable("the broker is starting: it is recovering, or waiting for its cluster"),
        _ => next.run(request).await,
    }
}

/// A broker that is starting is healthy: a restart would only make it begin again.
async fn healthz(State(shards): State<Shards>) -> Response {
    let deadline = Instant::now() + SHARD_PATIENCE;
    for shard in 0..shards.count() {
        let answer = shards.run_on(shard, async |_| ());
        if timeout_at(deadline, answer).await.is_err() {
            return unavailable(&format!("shard {shard} does not answer"));
        }
    }
    "ok\n".into_response()
}

async fn readyz(State(shards): State<Shards>) -> Response {
    match shards.run(async |broker| broker.check_ready()).await {
        Ok(()) => "ok\n".into_response(),
        Err(cause) => unavailable(cause),
    }
}

fn unavailable(cause: &str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")).into_response()
}

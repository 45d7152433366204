//! The memory and time that HTTP requests may take.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::body::Body;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub const BODY_BYTES_MAX: usize = 2 << 20;
/// From the end of a request's headers to the start of its reply.
pub const REQUEST_TIME_MAX: Duration = Duration::from_secs(30);
const ALL_BODIES_BYTES_MAX: usize = 4 * BODY_BYTES_MAX;

pub fn body_room() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(ALL_BODIES_BYTES_MAX))
}

/// Reserves memory for a body before it is read. A request without one never waits.
pub async fn bounded(State(room): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let stated_bytes = request.body().size_hint().upper();
    let bytes = stated_bytes.unwrap_or(BODY_BYTES_MAX as u64);
    if bytes > BODY_BYTES_MAX as u64 {
        let cause = format!("a body has at most {} MiB\n", BODY_BYTES_MAX >> 20);
        return (StatusCode::PAYLOAD_TOO_LARGE, cause).into_response();
    }
    let answer = async {
        let _reserved = room.acquire_many(bytes as u32).await;
        next.run(request).await
    };
    timeout(REQUEST_TIME_MAX, answer).await.unwrap_or_else(|_| {
        let cause = "the request took too long, and may or may not have had its effect\n";
        (StatusCode::GATEWAY_TIMEOUT, cause).into_response()
    })
}

//! HTTP: axum on one ordinary thread, whose handlers send their work to the shards.

mod connections;
mod health;
mod limits;
mod shards;

use std::io;
use std::net::TcpListener;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};

pub use self::connections::CONNECTIONS_MAX;
pub use self::shards::Shards;

/// What needs a broker that has started. Until then, each of these answers 503.
fn broker_routes() -> Router<Shards> {
    Router::new().merge(health::readiness())
}

/// Serves on a thread of its own, for as long as the process lives.
pub fn start(listener: TcpListener, shards: Shards, connections_max: usize) -> io::Result<()> {
    let once_started = middleware::from_fn_with_state(shards.clone(), health::once_started);
    let bounded = middleware::from_fn_with_state(limits::body_room(), limits::bounded);
    let router = broker_routes()
        .route_layer(once_started)
        .merge(health::liveness())
        .layer(DefaultBodyLimit::max(limits::BODY_BYTES_MAX))
        .layer(bounded)
        .with_state(shards);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(1).build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let serve = move || runtime.block_on(connections::accept(listener, router, connections_max));
    let thread = std::thread::Builder::new().name("http".into());
    thread.spawn(serve).map(drop)
}

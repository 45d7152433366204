//! HTTP: axum on one ordinary thread, whose handlers send their work to the shards.

mod connections;
mod health;
mod hosts;
mod limits;
mod login;
mod metrics;
mod registry;
mod shards;

use std::io;
use std::net::TcpListener;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};

pub use self::connections::{CONNECTIONS_MAX, Terms};
pub use self::shards::Shards;

/// What needs a broker that has started. Until then, each of these answers 503. With
/// authentication on they need a login, and a handler learns whose from `Extension<Caller>`.
fn broker_routes() -> Router<Shards> {
    Router::new()
        .merge(metrics::routes())
        .merge(registry::routes())
}

/// Serves on a thread of its own, for as long as the process lives.
pub fn start(listener: TcpListener, shards: Shards, terms: Terms) -> io::Result<()> {
    let once_started = middleware::from_fn_with_state(shards.clone(), health::once_started);
    let bounded = middleware::from_fn_with_state(limits::body_room(), limits::bounded);
    let identify = middleware::from_fn_with_state(shards.clone(), login::identify);
    let trusts_loopback = terms.authentication.is_none()
        && terms.certificates.is_none()
        && listener.local_addr()?.ip().to_canonical().is_loopback();
    let local_names_only = middleware::from_fn_with_state(trusts_loopback, hosts::local_names_only);
    // The last layer runs first, so no memory is set aside for a stranger's body.
    let router = broker_routes()
        .layer(DefaultBodyLimit::max(limits::BODY_BYTES_MAX))
        .layer(bounded)
        .layer(identify)
        .layer(local_names_only)
        .merge(health::readiness())
        .layer(once_started)
        .merge(health::liveness())
        .with_state(shards);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(1).build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let serve = move || runtime.block_on(connections::accept(listener, router, terms));
    let thread = std::thread::Builder::new().name("http".into());
    thread.spawn(serve).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_has_a_row_in_the_access_table() {
        let table = include_str!("../../tests/operations/http.py");
        let router = broker_routes()
            .merge(health::readiness())
            .merge(health::liveness());
        // A router lists its paths nowhere else.
        let shown = format!("{router:?}");
        let paths = shown
            .split('"')
            .filter(|it| it.starts_with('/') && !it.contains("fallback"));
        let paths = Vec::from_iter(
            paths
                .map(|it| it.trim_end_matches('/'))
                .filter(|it| !it.is_empty()),
        );
        assert!(paths.contains(&"/metrics"), "{shown}");
        for path in paths {
            assert!(table.contains(&format!(" {path}\"")), "{path} has no row");
        }
    }
}

//! Keeping web pages out of a port that trusts whoever reaches it over loopback.
//!
//! A browser holds pages of other origins off by itself, as no reply here invites them. But a page
//! can make its own name resolve to 127.0.0.1, and then only the Host header gives it away.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::schema::{Code, Error};

pub async fn local_names_only(
    State(trusts_loopback): State<bool>,
    request: Request,
    next: Next,
) -> Response {
    // A request without the header is no browser's.
    let host = request.headers().get(HOST).filter(|_| trusts_loopback);
    if host.is_some_and(|host| !is_beyond_dns(host.as_bytes())) {
        let cause = "a broker without logins answers on loopback only to localhost or an IP address: put one in the URL";
        return Error::new(Code::FORBIDDEN, cause).into_response();
    }
    next.run(request).await
}

fn is_beyond_dns(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

//! The schema registry, with the paths, shapes and error codes of Confluent's REST API.

mod call;
mod schemas;
mod settings;
mod subjects;

use std::sync::Arc;

use axum::Router;
use axum::routing::{any, get, post};
use serde_json::json;

use self::call::{Answer, reply};
use super::Shards;
use crate::schema::{Code, Error, Format};

pub fn routes() -> Router<Shards> {
    let cache = Arc::default();
    let by_id = move |call, id| schemas::by_id(Arc::clone(&cache), call, id);
    let config = get(settings::config)
        .put(settings::set_config)
        .delete(settings::reset_config);
    let mode = get(settings::mode)
        .put(settings::set_mode)
        .delete(settings::reset_mode);
    let subject = post(subjects::look_up).delete(subjects::delete);
    let versions = get(subjects::versions).post(subjects::register);
    let version = get(subjects::version).delete(subjects::delete_version);
    let (subject_path, check_path) = ("/subjects/{subject}", "/compatibility/subjects/{subject}");
    let version_path = format!("{subject_path}/versions/{{version}}");
    let mut router = Router::new().route("/", get(async || reply(json!({}))));
    for (path, methods) in [
        ("/schemas", get(schemas::list)),
        ("/schemas/types", get(async || reply(Format::NAMES))),
        ("/schemas/ids/{id}", get(by_id)),
        ("/schemas/ids/{id}/schema", get(schemas::text)),
        ("/schemas/ids/{id}/subjects", get(schemas::subjects)),
        ("/schemas/ids/{id}/versions", get(schemas::versions)),
        ("/subjects", get(subjects::list)),
        (subject_path, subject),
        (&format!("{subject_path}/versions"), versions),
        (&version_path, version),
        (&format!("{version_path}/schema"), get(subjects::text)),
        (
            &format!("{version_path}/referencedby"),
            get(subjects::referrers),
        ),
        (&format!("{check_path}/versions"), post(subjects::check)),
        (
            &format!("{check_path}/versions/{{version}}"),
            post(subjects::check),
        ),
        ("/config", config.clone()),
        ("/config/{subject}", config),
        ("/mode", mode.clone()),
        ("/mode/{subject}", mode),
        ("/contexts", get(async || reply(["."]))),
    ] {
        // Some clients end a path with a slash.
        router = (router.route(&format!("{path}/"), methods.clone())).route(path, methods);
    }
    router
        .route("/associations/{*rest}", any(unsupported))
        .route("/schemas/guids/{guid}", any(unsupported))
}

/// Serializers that ask for associations take a 404 to mean that there are none.
async fn unsupported() -> Answer {
    let cause = "Leat's schema registry has no associations or GUIDs";
    Err(Error::new(Code::NO_SUCH_PATH, cause))
}

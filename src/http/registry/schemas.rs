//! `/schemas`: schemas by id.

use std::sync::Arc;

use axum::extract::Path;
use serde_json::json;
use tokio::sync::OnceCell;

use super::call::{Answer, Call, reply, reply_with_text};
use crate::broker::SchemaCache;
use crate::schema::{Code, Error, SchemaId, Selector};

const LISTED_MAX: usize = 1000;

/// What every consumer calls, so a schema that this broker knows is served on this thread.
pub async fn by_id(
    cache: Arc<OnceCell<Arc<SchemaCache>>>,
    call: Call,
    Path(id): Path<String>,
) -> Answer {
    let (id, shards) = (parse_id(&id)?, &call.shards);
    let find_cache = || shards.run(async |broker| broker.schema_cache().await);
    let cache = cache.get_or_init(find_cache).await;
    if cache.claim_refresh() {
        (shards.run(async |broker| broker.refresh_schemas().await)).await;
    }
    match cache.schema(&call.caller, id) {
        Some(known) if known.references.is_empty() || !call.options.wants_resolved() => {
            reply(known)
        }
        _ => {
            call.read(move |access, options| reply(options.format(&access, access.schema(id)?)?))
                .await
        }
    }
}

pub async fn text(call: Call, Path(id): Path<String>) -> Answer {
    let id = parse_id(&id)?;
    call.read(move |access, options| {
        reply_with_text(options.format(&access, access.schema(id)?)?.schema)
    })
    .await
}

pub async fn subjects(call: Call, Path(id): Path<String>) -> Answer {
    let id = parse_id(&id)?;
    call.read(move |access, options| {
        access.schema(id)?;
        let mut subjects = Vec::from_iter(access.holders(id, options.showing()).map(|it| it.0));
        subjects.dedup();
        options.reply_with_page(subjects)
    })
    .await
}

pub async fn versions(call: Call, Path(id): Path<String>) -> Answer {
    let id = parse_id(&id)?;
    call.read(move |access, options| {
        access.schema(id)?;
        let holders = access.holders(id, options.showing());
        options.reply_with_page(holders.map(|it| json!({"subject": it.0, "version": it.1})))
    })
    .await
}

pub async fn list(call: Call) -> Answer {
    call.read(|access, options| {
        let showing = options.showing();
        let subjects = access.subjects(options.prefix(), showing);
        let versions = subjects.flat_map(|subject| {
            let mut versions = access.versions(subject, showing).unwrap_or_default();
            if options.has("latestOnly") {
                versions = Vec::from_iter(versions.pop());
            }
            versions.into_iter().map(move |version| (subject, version))
        });
        let page = options.page(versions)?.take(LISTED_MAX);
        let page = page.map(|it| access.version(it.0, Selector::Exactly(it.1), showing));
        reply(page.collect::<Result<Vec<_>, _>>()?)
    })
    .await
}

fn parse_id(text: &str) -> Result<SchemaId, Error> {
    let cause = |_| {
        Error::new(
            Code::SCHEMA_NOT_FOUND,
            format!("{text:?} is not a schema's id"),
        )
    };
    text.parse().map_err(cause)
}

//! The group APIs, one to a file, and the conversions that they share.
//!
//! Whatever a coordinator keeps is copied out of the request, whose frame must not stay pinned.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;
mod txn_offset_commit;

use std::collections::HashSet;
use std::hash::Hash;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Session;
use super::codec::Call;
use crate::broker::{Access, Right};
use crate::cluster::Catalog;
use crate::error::ErrorCode;
use crate::groups::{Claimant, Client, Name};

pub(super) fn name(text: &StrBytes) -> Name {
    text.as_str().into()
}

fn text(text: impl AsRef<str>) -> StrBytes {
    super::translate::text(text.as_ref())
}

fn code<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().map_or_else(ErrorCode::code, |_| 0)
}

/// `None` if negative, which means "not given".
fn millis(ms: i32) -> Option<Duration> {
    u64::try_from(ms).ok().map(Duration::from_millis)
}

fn caller(member_id: &StrBytes, instance_id: &Option<StrBytes>, epoch: i32) -> Claimant {
    Claimant {
        member_id: name(member_id),
        instance_id: instance_id.as_ref().map(name),
        epoch,
    }
}

fn client(call: &Call, session: &Session) -> Client {
    let id = call.client_id();
    Client {
        // Repairing bad UTF-8 can make an id too long to send back.
        id: id[..id.floor_char_boundary(i16::MAX as usize)].into(),
        // Java prints an address so, and tools expect it.
        host: format!("/{}", session.caller.address.ip()),
    }
}

/// The id that a request gives, or else that of the topic it names. The nil id, which no topic
/// has, if there is no such topic.
fn topic_id(catalog: &Catalog, name: &str, id: Option<Uuid>) -> Uuid {
    id.or_else(|| Some(catalog.topic(name)?.id))
        .unwrap_or_default()
}

/// Why the caller cannot use the topic that it names, or gives the id of. The broker's operations
/// go by id, and so cannot tell a caller who may know that a name is unused from one who may not.
fn topic_error<R: Right>(access: &Access, name: &str, id: Option<Uuid>) -> Option<ErrorCode> {
    let topic = match id {
        Some(id) => access.topic_by_id::<R>(id),
        None => access.topic::<R>(name),
    };
    topic.err().map(|refusal| refusal.code)
}

/// The code for one partition, with [`topic_error`] in the place of a plain miss.
fn partition_code(result: Result<(), ErrorCode>, topic_error: Option<ErrorCode>) -> i16 {
    code(&result.map_err(|code| match code {
        ErrorCode::UnknownTopicOrPartition => topic_error.unwrap_or(code),
        _ => code,
    }))
}

/// Drops repeats, so that a small request cannot ask for a huge reply.
pub(super) fn distinct<T, K: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

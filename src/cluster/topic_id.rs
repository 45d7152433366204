//! Topic ids. They are UUIDs of version 7, so each tells a mirror when its topic was created.

use uuid::{Builder, Uuid};

/// In URL-safe base64 it never starts with `-`, which Kafka's tools would take for a flag.
pub fn new_topic_id(now_ms: i64) -> Uuid {
    let random = Uuid::new_v4().into_bytes();
    let random = random.last_chunk().expect("an id is longer");
    Builder::from_unix_timestamp_millis(now_ms as u64, random).into_uuid()
}

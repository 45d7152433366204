//! Cutting a fetch's wait short while its consumer is still finding where its partitions start.
//!
//! librdkafka asks for each partition's offset in a request of its own, and fetches as soon as it
//! has some answers. Kafka is slow enough for it to have them all by then. Here it would fetch its
//! first few partitions alone, and leave the others unread for the whole of `fetch.wait.max.ms`.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use super::Session;
use super::fetch_session::FetchSession;
use crate::link::Inbound;
use crate::runtime::Condition;
use crate::storage::GroupId;

/// How long after a request for one partition's offset its consumer counts as starting.
const WINDOW: Duration = Duration::from_millis(100);
/// Time for the consumer to act on the answers that it has.
const WAIT: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct StartUp {
    /// The partition last asked about, and when.
    asked: Cell<Option<(GroupId, Duration)>>,
    /// Another request waits behind the fetch.
    is_followed: Cell<bool>,
    changed: Condition,
}

impl Session {
    pub(super) fn note_lone_offset(&self, group: GroupId) {
        let now = self.broker.clock().now();
        self.start_up.asked.set(Some((group, now)));
    }

    /// Call it before each fetch, and run the result beside it.
    pub(super) fn begin_fetch(&self) -> impl AsyncFnOnce(&Inbound) {
        let (start_up, clock) = (&self.start_up, self.broker.clock());
        start_up.is_followed.set(false);
        async move |inbound| {
            if self.starting_partition().is_some()
                && clock.timeout(WINDOW, inbound.has_more()).await.is_some()
            {
                start_up.is_followed.set(true);
                start_up.changed.notify();
            }
        }
    }

    /// Yields when a fetch of the partitions in `session` should give up waiting.
    pub(super) fn impatience(&self, session: &FetchSession) -> impl Future<Output = ()> + use<'_> {
        let is_left_out = |group| {
            let catalog = self.broker.catalog();
            (catalog.require_group(group)).is_ok_and(|(topic, number)| !session.has(topic, number))
        };
        let (start_up, leaves_out) = (&self.start_up, self.starting_partition().map(is_left_out));
        async move {
            match leaves_out {
                None => pending().await,
                Some(true) => {}
                Some(false) => start_up.changed.until(|| start_up.is_followed.get()).await,
            }
            self.broker.clock().sleep(WAIT).await;
        }
    }

    /// The partition last asked about, while the consumer is starting.
    fn starting_partition(&self) -> Option<GroupId> {
        let (group, asked_at) = self.start_up.asked.get()?;
        (self.broker.clock().now() - asked_at < WINDOW).then_some(group)
    }
}

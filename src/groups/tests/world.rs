//! A coordinator with a log, a catalog and a clock, and the makings of its clients' requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as OwnedTopic;
use kafka_protocol::messages::{ConsumerProtocolSubscription, TopicName};
use kafka_protocol::protocol::{Encodable, StrBytes};
use uuid::Uuid;

use crate::cluster::{Catalog, Command, Layout, TopicKey};
use crate::groups::records::RecordStore;
use crate::groups::*;

pub const GROUP: &str = "g";

pub struct World {
    pub coordinator: Coordinator,
    pub catalog: Arc<Catalog>,
    pub replies: Vec<(Ticket, Deferred)>,
    pub evictions: Vec<Eviction>,
    /// What a replica has made of the log.
    replica: Store,
    settings: Settings,
    bytes_max: usize,
    elapsed: Duration,
    random: fastrand::Rng,
}

fn now(elapsed: Duration) -> Now {
    Now {
        monotonic: elapsed,
        unix_ms: 1_800_000_000_000 + elapsed.as_millis() as i64,
    }
}

impl World {
    pub fn new(bytes_max: usize) -> Self {
        let (settings, catalog) = (Settings::default(), Arc::new(Catalog::lone()));
        let (start, store) = (now(Duration::ZERO), Store::default());
        Self {
            coordinator: Coordinator::new(
                store,
                settings.clone(),
                bytes_max,
                0,
                start,
                catalog.clone(),
            ),
            catalog,
            replies: Vec::new(),
            evictions: Vec::new(),
            replica: Store::default(),
            settings,
            bytes_max,
            elapsed: Duration::ZERO,
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// Logs the coordinator's records, and checks that they tell the whole of its state.
    pub fn flush(&mut self) {
        let effects = self.coordinator.take_effects();
        self.replica.replay(&effects.records).unwrap();
        self.replies.extend(effects.replies);
        self.evictions.extend(effects.evictions);
        let (live, bytes) = self.coordinator.state();
        assert_eq!(
            self.replica.to_records(),
            live.to_records(),
            "replay differs from the live state"
        );
        let groups = self.replica.groups.iter();
        assert_eq!(
            bytes,
            groups.map(|(name, it)| it.bytes(name)).sum::<usize>()
        );
    }

    /// Wakes the coordinator only when it has asked to be, so that a missing timer shows.
    pub fn wait(&mut self, delay: Duration) {
        let until = self.elapsed + delay;
        while let Some(at) = self.coordinator.wake_at().filter(|&at| at <= until) {
            self.elapsed = self.elapsed.max(at);
            self.advance();
        }
        self.elapsed = until;
        self.advance();
    }

    fn advance(&mut self) {
        self.coordinator
            .advance(now(self.elapsed), self.catalog.clone());
        self.flush();
    }

    /// Starts again from a snapshot. Parked requests get no reply.
    pub fn restart(&mut self) {
        let snapshot = std::mem::take(&mut self.replica).to_records();
        self.replica.replay(&snapshot).unwrap();
        self.coordinator = Coordinator::new(
            self.replica.clone(),
            self.settings.clone(),
            self.bytes_max,
            self.random.u64(..),
            now(self.elapsed),
            self.catalog.clone(),
        );
        self.flush();
    }

    /// Creates or grows a topic or, given no partitions, deletes it. Never shrinks one.
    pub fn set_topic(&mut self, name: &str, partitions: i32) {
        let topic = TopicKey::Name(name.into());
        let command = match (self.catalog.topic(name), partitions) {
            (_, 0) => Command::DeleteTopic { topic },
            (Some(old), total) => Command::AddPartitions {
                topic,
                total,
                layout: Layout::lone(total - old.partitions.len() as i32),
            },
            (None, _) => Command::CreateTopic {
                name: name.into(),
                id: Uuid::from_u64_pair(name.as_bytes()[0].into(), self.random.u64(..)),
                layout: Layout::lone(partitions),
                settings: Vec::new(),
            },
        };
        let mut catalog = Catalog::clone(&self.catalog);
        if catalog.apply(command).is_ok() {
            self.catalog = Arc::new(catalog);
            self.advance();
        }
    }

    /// A classic consumer's offer to follow protocol `name`.
    pub fn protocol(&self, name: &str, topics: &[&str], owned: &Partitions) -> Protocol {
        let text = |text: &str| StrBytes::from_string(text.into());
        let owned = TopicPartition::by_topic(owned.iter().copied()).into_iter();
        let owned = owned.filter_map(|(id, indexes)| {
            let topic = TopicName(text(&self.catalog.topic_by_id(id)?.name));
            Some(
                OwnedTopic::default()
                    .with_topic(topic)
                    .with_partitions(indexes),
            )
        });
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().copied().map(text).collect())
            .with_owned_partitions(owned.collect());
        let mut metadata = BytesMut::new();
        metadata.put_i16(1);
        subscription.encode(&mut metadata, 1).unwrap();
        Protocol {
            name: name.into(),
            metadata: metadata.freeze(),
        }
    }

    pub fn committed(&self, offset: i64, metadata: &str) -> Committed {
        Committed {
            offset,
            leader_epoch: -1,
            metadata: metadata.into(),
            committed_at_ms: now(self.elapsed).unix_ms,
            expires_at_ms: None,
        }
    }
}

/// A join with a session of 10 seconds and a rebalance timeout of a minute.
pub fn join(caller: &Claimant, protocols: Vec<Protocol>) -> Join {
    Join {
        member_id: caller.member_id.clone(),
        protocol_type: "consumer".into(),
        profile: ClassicProfile {
            instance_id: caller.instance_id.clone(),
            client: Client::default(),
            session_timeout: Duration::from_secs(10),
            rebalance_timeout: Duration::from_secs(60),
            protocols,
        },
        accepts_invitation: false,
        can_skip_assignment: true,
    }
}

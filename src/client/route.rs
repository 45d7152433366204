//! Finds the connection that a partition's records must travel on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::metadata::no_such_partition;
use super::retry::within;
use super::{Client, ClientOptions, Error, Protocol, Result, lock, native};
use crate::native::{Handle, Placement};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        let topic = topic.into();
        Self { topic, partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic {:?}", self.partition, self.topic)
    }
}

/// Gathers partition numbers under their topics.
pub fn by_topic<'a>(
    names: impl IntoIterator<Item = &'a TopicPartition>,
) -> BTreeMap<Arc<str>, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        topics
            .entry(name.topic.clone())
            .or_default()
            .push(name.partition);
    }
    topics
}

/// The far end of a data connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub address: String,
    /// The native protocol has a connection to each shard. `None` means Kafka's protocol.
    pub shard: Option<u16>,
}

/// Where a partition is served.
#[derive(Clone, Debug)]
pub struct Location {
    pub endpoint: Endpoint,
    pub handle: Handle,
}

/// Kafka's protocol has no use for a handle, and a partition that is not located has none yet.
pub const NO_HANDLE: Handle = Handle(u64::MAX);

impl Client {
    /// Where each of a topic's partitions is served now, indexed by partition.
    pub(super) async fn locate(&self, name: &str, create: bool) -> Result<Vec<Result<Location>>> {
        let (cluster, topic) = self.fetch_topic(name, create).await?;
        if topic.partitions.is_empty() {
            return Err(no_such_partition(name, 0, 0));
        }
        let partitions = 0..topic.partitions.len() as i32;
        let leaders: Vec<_> = partitions
            .clone()
            .map(|index| cluster.leader_of(&topic, index))
            .collect();
        let mut placements = BTreeMap::new();
        if self.protocol() == Protocol::Native {
            for leader in BTreeSet::from_iter(leaders.iter().flatten()) {
                let resolved = self.unless_dropped(leader, self.resolve(leader, name));
                placements.insert(leader.clone(), resolved.await);
            }
        }
        let locations = partitions.zip(leaders).map(|(partition, leader)| {
            let address = leader?;
            let (shard, handle) = match placements.get(&address) {
                None => (None, NO_HANDLE),
                Some(Err(error)) => return Err(error.clone()),
                Some(Ok(all)) => {
                    let missing = || no_such_partition(name, partition, all.len());
                    let placement = all.get(partition as usize).ok_or_else(missing)?;
                    (Some(placement.shard), placement.handle)
                }
            };
            let endpoint = Endpoint { address, shard };
            Ok(Location { endpoint, handle })
        });
        Ok(locations.collect())
    }

    async fn resolve(&self, address: &str, topic: &str) -> Result<Vec<Placement>> {
        within(self.options().request_timeout, address, async {
            native::Connection::open(address, None, self.options())
                .await?
                .resolve(topic)
                .await
        })
        .await
    }

    /// Settles [`Protocol::Auto`], or checks [`Protocol::Native`], by greeting a broker that is up.
    pub(super) async fn choose_protocol(&self) -> Result<Protocol> {
        /// Kafka hangs up on the greeting at once, but another server might wait for more.
        const GUESS_TIMEOUT: Duration = Duration::from_secs(2);
        let ClientOptions {
            protocol,
            request_timeout,
            ..
        } = *self.options();
        let limit = match protocol {
            Protocol::Kafka => return Ok(protocol),
            Protocol::Native => request_timeout,
            Protocol::Auto => request_timeout.min(GUESS_TIMEOUT),
        };
        let address = lock(&self.0.addresses)[0].clone();
        match within(
            limit,
            &address,
            native::Connection::open(&address, None, self.options()),
        )
        .await
        {
            Ok(_) => Ok(Protocol::Native),
            Err(_) if protocol == Protocol::Auto => Ok(Protocol::Kafka),
            Err(Error::Connection { cause, .. }) => {
                let problem = format!("does not speak the native protocol ({cause}): use Kafka's");
                Err(Error::incompatible(&address, problem))
            }
            Err(error) => Err(error),
        }
    }
}

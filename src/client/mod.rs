//! The Rust client, for Leat and for any other broker that speaks Kafka's protocol.
//!
//! ```no_run
//! use leat::client::{Client, Message, Seek};
//!
//! # async fn example() -> leat::client::Result<()> {
//! let client = Client::connect("127.0.0.1:9092", Default::default()).await?;
//!
//! let producer = client.producer(Default::default()).await?;
//! let orders = producer.topic("orders").await?;
//! orders.send(Message::new(b"2 loaves").with_key(b"ada")).await?;
//! producer.flush().await?;
//!
//! let mut consumer = client.consumer(Default::default());
//! consumer.assign_all("orders", Seek::Start).await?;
//! for record in consumer.recv().await?.records() {
//!     println!("{:?}", record?.value);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! It runs on tokio, with I/O and time enabled. Programs without a runtime use [`blocking`].

mod admin;
pub mod blocking;
mod consumer;
mod coordinator;
mod error;
mod failover;
mod group;
#[cfg(feature = "cli")]
mod https;
mod kafka;
mod metadata;
mod native;
mod offsets;
#[cfg(feature = "cli")]
mod private;
mod producer;
mod profile;
#[cfg(feature = "cli")]
pub mod registry;
mod request;
mod retry;
mod route;
mod security;
mod socket;
mod transport;
mod users;

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

pub use self::admin::{NewTopic, Setting};
pub use self::consumer::{Batch, Consumer, ConsumerOptions, OutOfRange, Seek};
#[cfg(feature = "cli")]
pub(crate) use self::error::explain;
pub use self::error::{Error, Result, check};
pub use self::group::{
    GroupConsumer, GroupDescription, GroupMember, GroupOptions, GroupProtocol, GroupSummary,
};
pub use self::metadata::{Broker, Cluster, Partition, Topic};
pub use self::offsets::{Found, OffsetAt};
pub use self::producer::{
    BatchReport, Batching, Delivered, Delivery, Message, Murmur2, OnBatch, Partitioner, Producer,
    ProducerOptions, Route, TopicWriter, TransactionalProducer,
};
pub use self::profile::Profile;
pub use self::request::Destination;
pub use self::route::TopicPartition;
pub use self::security::{Credentials, Security, Tls};
pub use self::users::User;
#[cfg(feature = "cli")]
pub(crate) use self::{
    group::Commit,
    kafka::{Line, millis, topic_name},
    private::{CopyPartition, Mirroring, Origin, Stretch, Tip},
    producer::now_ms,
};
pub use crate::record::{Compression, Isolation, Offset, Record, RecordHeader};
pub use crate::security::{Mechanism, Password};

/// What a timeout or an interval may be.
pub(crate) const PERIODS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(24 * 3600);

/// How records travel. Administration always uses Kafka's protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// The native protocol if the broker speaks it, and Kafka's if not.
    #[default]
    Auto,
    Native,
    Kafka,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Native => "native",
            Self::Kafka => "kafka",
        })
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Auto, Self::Native, Self::Kafka].into_iter();
        all.find(|protocol| protocol.to_string() == name)
            .ok_or_else(|| Error::Invalid("the protocols are auto, native and kafka".into()))
    }
}

#[derive(Clone, Debug)]
pub struct ClientOptions {
    pub protocol: Protocol,
    /// Names this program in the broker's logs and in descriptions of its groups.
    pub client_id: String,
    /// How long a broker may take to answer, and how long a failing call keeps retrying.
    pub request_timeout: Duration,
    /// TLS and a login. A [`Profile`] reads them from a file.
    pub security: Security,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            protocol: Protocol::Auto,
            client_id: "leat".into(),
            request_timeout: Duration::from_secs(30),
            security: Security::default(),
        }
    }
}

/// A handle on a cluster: administers it, and makes producers and consumers. Cheap to clone.
///
/// Its connections belong to the runtime that opened them, so make one client for each runtime.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: ClientOptions,
    protocol: OnceLock<Protocol>,
    runtime: Handle,
    bootstrap: Vec<String>,
    /// The bootstrap addresses and the cluster's own, the likeliest to answer first.
    addresses: Mutex<Vec<String>>,
    doubts_informant: AtomicBool,
    idle: Mutex<FxHashMap<(String, Protocol), Vec<kafka::Connection>>>,
}

impl Client {
    /// Connects through any of the comma-separated `HOST:PORT` addresses in `bootstrap`, and
    /// fails at once if none answers.
    pub async fn connect(bootstrap: &str, options: ClientOptions) -> Result<Self> {
        let bootstrap = bootstrap.split(',').map(parse_address);
        let bootstrap = bootstrap.collect::<Result<Vec<_>>>()?;
        require(
            PERIODS.contains(&options.request_timeout),
            "request_timeout must be between a millisecond and a day",
        )?;
        options.security.check()?;
        let client = Self(Arc::new(Shared {
            options,
            protocol: OnceLock::new(),
            runtime: Handle::current(),
            addresses: Mutex::new(bootstrap.clone()),
            bootstrap,
            doubts_informant: AtomicBool::new(false),
            idle: Mutex::default(),
        }));
        client.fetch_cluster().await?;
        let protocol = client.choose_protocol().await?;
        client.0.protocol.get_or_init(|| protocol);
        Ok(client)
    }

    /// The protocol in use, which is never [`Protocol::Auto`].
    pub fn protocol(&self) -> Protocol {
        *self.0.protocol.get().expect("it is chosen on connecting")
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.0.runtime.spawn(task).abort_handle()
    }

    fn options(&self) -> &ClientOptions {
        &self.0.options
    }
}

fn parse_address(address: &str) -> Result<String> {
    let address = address.trim();
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.into()),
        _ => Err(Error::Invalid(format!(
            "{address:?} is not a broker's address: write HOST:PORT, such as 127.0.0.1:9092"
        ))),
    }
}

fn require(condition: bool, complaint: &str) -> Result<()> {
    condition
        .then_some(())
        .ok_or_else(|| Error::Invalid(complaint.into()))
}

/// A panic in a user's partitioner or callback leaves our state whole, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! `leat mirror`: copies topics, group offsets and schemas from any Kafka-compatible cluster to Leat.
//!
//! It stores nothing itself. A copy's end says where to go on, and the broker takes an append only
//! at that very offset, so any number of mirrors may start and stop at any moment.
//!
//! Everything runs on one thread. [`topics`] finds what there is to copy, and makes a [`Stream`] of
//! each partition. [`routing`] gives each stream to the [`lane`] between its two leaders, which
//! copies it until either fails, and then hands it back.

mod appender;
mod cursor;
mod exposure;
mod fetcher;
mod groups;
mod lane;
mod notices;
mod routing;
mod schemas;
mod settings;
mod status;
mod stream;
mod topics;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use regex::Regex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

pub use self::schemas::{Registries, promote_registry};
pub use self::status::{TopicStatus, copies, status};

use self::groups::Groups;
use self::notices::Notices;
use self::schemas::Schemas;
use self::stream::Stream;
use self::topics::Followed;
use crate::client::{Client, OffsetAt};

/// Records that have been fetched, and not yet stored.
const IN_FLIGHT_BYTES_MAX: usize = 32 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a source must take no record before its producers are believed to have stopped.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

pub struct Options {
    pub topics: Regex,
    pub groups: Regex,
    pub registries: Option<Registries>,
    /// Waits for the offsets of transactions that are under way, instead of taking earlier ones.
    pub awaits_offsets: bool,
    /// The pause between looks at topics, settings, groups and schemas.
    pub interval: Duration,
    /// How long [`Mirror::catch_up`] bears with a failure.
    pub patience: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub partitions: usize,
    /// Partitions that have stopped for good, or are failing.
    pub stalled: usize,
    /// By how many offsets the copies are behind, as last heard.
    pub lag: u64,
    /// Stored by this mirror.
    pub records: u64,
    pub bytes: u64,
}

pub struct Mirror {
    source: Client,
    target: Client,
    options: Options,
    notices: Notices,
    topics: RefCell<BTreeMap<String, Followed>>,
    /// Told when there are streams without a lane.
    unrouted: Notify,
    in_flight: Semaphore,
    stored_records: Cell<u64>,
    stored_bytes: Cell<u64>,
}

impl Mirror {
    /// `tell` is given, once, each thing that an operator should know.
    pub fn new(source: Client, target: Client, options: Options, tell: fn(&str)) -> Self {
        Self {
            source,
            target,
            options,
            notices: Notices::new(tell),
            topics: RefCell::default(),
            unrouted: Notify::new(),
            in_flight: Semaphore::new(IN_FLIGHT_BYTES_MAX),
            stored_records: Cell::new(0),
            stored_bytes: Cell::new(0),
        }
    }

    /// Copies until none of the chosen topics is left to copy, and outlasts any outage.
    pub async fn run(&self) -> Result<()> {
        self.check_clusters().await?;
        let (mut groups, mut schemas) = (Groups::default(), Schemas::default());
        let surveys = async {
            loop {
                match self.survey_topics().await {
                    Ok(survey) if survey.is_over() => return survey.verdict(),
                    Ok(survey) if survey.chosen == 0 => {
                        (self.notices).inform("--topics", "no topic of the source matches yet");
                    }
                    outcome => self.notices.weigh("topics", outcome),
                }
                sleep(self.options.interval).await;
            }
        };
        tokio::select! {
            verdict = surveys => verdict,
            never = self.repeat("records", async || self.check_flow()) => match never {},
            never = self.route() => match never {},
            never = self.repeat("group offsets", async || groups.follow(self).await) => match never {},
            never = self.repeat("schemas", async || schemas.follow(self).await) => match never {},
        }
    }

    /// Copies what the source holds now, and fails if any of it could not be copied.
    pub async fn catch_up(&self) -> Result<()> {
        self.check_clusters().await?;
        if self.survey_topics().await?.chosen == 0 {
            bail!("no topic of the source matches --topics");
        }
        tokio::select! {
            outcome = self.until_finished() => outcome?,
            never = self.route() => match never {},
        }
        Groups::default().follow(self).await?;
        Schemas::default().follow(self).await?;
        if self.notices.has_warned() {
            bail!("not everything could be copied, as said above");
        }
        Ok(())
    }

    /// Catches up, and fails unless the source has then come to rest, as it must for a promotion.
    pub async fn complete(&self) -> Result<()> {
        self.catch_up().await?;
        sleep(QUIET_PERIOD).await;
        for status in status(Some(&self.source), &self.target, &self.options.topics).await? {
            let (topic, Some(lag)) = (&status.topic, status.lag) else {
                continue;
            };
            if lag > 0 {
                bail!("the source is still taking records for {topic}; stop its producers first");
            }
            // Even one that has been committed, whose markers are on their way.
            let offsets = |at| self.target.offsets(topic, at);
            if offsets(OffsetAt::Stable).await? != offsets(OffsetAt::End).await? {
                bail!("a transaction is open in {topic}; wait until it ends or times out");
            }
        }
        Ok(())
    }

    pub fn progress(&self) -> Progress {
        let streams = self.streams();
        Progress {
            partitions: streams.len(),
            stalled: streams.iter().filter(|it| it.is_stalled()).count(),
            lag: streams.iter().map(|it| it.lag()).sum(),
            records: self.stored_records.get(),
            bytes: self.stored_bytes.get(),
        }
    }

    /// Fails if the streams that are not finished make no headway for too long.
    async fn until_finished(&self) -> Result<()> {
        let (mut before, mut moved_at) = (Vec::new(), Instant::now());
        loop {
            let mut streams = self.streams();
            streams.retain(|stream| !stream.is_finished());
            let Some(first) = streams.first() else {
                return Ok(());
            };
            let ends = Vec::from_iter(streams.iter().map(|stream| stream.copied.get()));
            if ends != before {
                (before, moved_at) = (ends, Instant::now());
            } else if moved_at.elapsed() > self.options.patience + stream::GRACE {
                let silent = || format!("{}: the source gives no more of it", first.name);
                let cause = streams.iter().find_map(|it| it.stall(Duration::ZERO));
                bail!(cause.unwrap_or_else(silent));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn streams(&self) -> Vec<Rc<Stream>> {
        let topics = self.topics.borrow();
        topics.values().flat_map(|it| it.streams.clone()).collect()
    }

    /// One line stands for all the partitions that fail, since they mostly share their cause.
    fn check_flow(&self) -> Result<()> {
        let streams = self.streams();
        let stall = streams.iter().find_map(|it| it.stall(stream::GRACE));
        stall.map_or(Ok(()), |cause| bail!(cause))
    }

    /// A long round is followed by a longer pause, so that it never takes most of the time.
    async fn repeat(&self, what: &str, mut round: impl AsyncFnMut() -> Result<()>) -> Infallible {
        loop {
            let began = Instant::now();
            let outcome = round().await;
            let busy = outcome
                .as_ref()
                .map_or(Duration::ZERO, |()| began.elapsed());
            self.notices.weigh(what, outcome);
            sleep(self.options.interval.max(2 * busy)).await;
        }
    }
}

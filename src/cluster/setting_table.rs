//! Every topic setting of Kafka 4.4: its legal values, its default, and what it does here.

use std::ops::RangeInclusive;

use Support::{DefaultOnly, Effective, Meaningless};
use ValueType::{Boolean, Int, Long, Policies, Ratio, Replicas, Word};

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    /// The value on a topic that does not set it.
    pub default: &'static str,
    pub value_type: ValueType,
    pub support: Support,
}

/// What a setting does in Leat. Each variant carries the sentence that users are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It takes effect.
    Effective(&'static str),
    /// It is checked, stored and reported, but tunes machinery that Leat does not have.
    Meaningless(&'static str),
    /// Any value but the default would be a promise that Leat does not keep, and is refused.
    DefaultOnly(&'static str),
}

#[derive(Debug)]
pub enum ValueType {
    Boolean,
    Int(RangeInclusive<i32>),
    /// A 64-bit integer no less than this.
    Long(i64),
    /// A number from 0 to 1.
    Ratio,
    /// One of these words.
    Word(&'static [&'static str]),
    /// A list of cleanup policies.
    Policies,
    /// A list of `PARTITION:BROKER`, or `*`.
    Replicas,
}

impl ValueType {
    pub fn is_list(&self) -> bool {
        matches!(self, Policies | Replicas)
    }
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Setting> {
        let index = SETTINGS.binary_search_by_key(&name, |setting| setting.name);
        Some(&SETTINGS[index.ok()?])
    }

    /// One or two sentences on what the setting does in Leat.
    pub fn documentation(&self) -> String {
        match self.support {
            Effective(effect) => format!("Takes effect: {effect}."),
            Meaningless(reason) => format!("No effect: {reason}."),
            DefaultOnly(reason) => format!("Only the default is accepted: {reason}."),
        }
    }
}

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

const NO_RECOMPRESSION: Support = Meaningless("batches are stored as the producer compressed them");
const ALWAYS_SYNCED: Support = Meaningless("every record is synced before it is acknowledged");
const NO_THROTTLE: Support = Meaningless("catch-up has a fixed throttle");
const OWN_INDEXES: Support = Meaningless("the broker sizes its own indexes");
const NO_TIERS: Support = Meaningless("it applies only to tiered storage");

const fn setting(
    name: &'static str,
    default: &'static str,
    value_type: ValueType,
    support: Support,
) -> Setting {
    Setting {
        name,
        default,
        value_type,
        support,
    }
}

/// In order of name.
#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    setting("cleanup.policy", "delete", Policies,
        Effective("`delete`, `compact` or both; an empty list keeps everything")),
    setting("compression.gzip.level", "-1", Int(-1..=9), NO_RECOMPRESSION),
    setting("compression.lz4.level", "9", Int(1..=17), NO_RECOMPRESSION),
    setting("compression.type", "producer", Word(CODECS),
        Meaningless("batches are stored as they arrive, so choose the codec in the producer")),
    setting("compression.zstd.level", "3", Int(-131_072..=22), NO_RECOMPRESSION),
    setting("delete.retention.ms", "86400000", Long(0),
        Effective("how long compaction keeps a tombstone")),
    setting("errors.deadletterqueue.group.enable", "false", Boolean,
        DefaultOnly("there are no share groups")),
    setting("file.delete.delay.ms", "60000", Long(0),
        Meaningless("the broker paces its own deletions")),
    setting("flush.messages", NEVER, Long(1), ALWAYS_SYNCED),
    setting("flush.ms", NEVER, Long(0), ALWAYS_SYNCED),
    setting("follower.replication.throttled.replicas", "", Replicas, NO_THROTTLE),
    setting("index.interval.bytes", "4096", Int(0..=i32::MAX), OWN_INDEXES),
    setting("leader.replication.throttled.replicas", "", Replicas, NO_THROTTLE),
    setting("local.retention.bytes", "-2", Long(-2), NO_TIERS),
    setting("local.retention.ms", "-2", Long(-2), NO_TIERS),
    setting("max.compaction.lag.ms", NEVER, Long(1),
        Effective("the longest that a record waits to be compacted")),
    setting("max.decompressed.message.bytes", "2147483639", Int(1..=2_147_483_639),
        DefaultOnly("decompression is limited for each request, not for each record")),
    setting("max.message.bytes", "1048588", Int(0..=i32::MAX),
        Effective("the largest batch accepted, as compressed")),
    setting("message.timestamp.after.max.ms", "3600000", Long(0),
        Effective("how far a record's timestamp may be ahead of the broker's clock")),
    setting("message.timestamp.before.max.ms", NEVER, Long(0),
        Effective("how far a record's timestamp may be behind the broker's clock")),
    setting("message.timestamp.type", "CreateTime", Word(&["CreateTime", "LogAppendTime"]),
        Effective("whether the producer (`CreateTime`) or the broker (`LogAppendTime`) sets timestamps")),
    setting("min.cleanable.dirty.ratio", "0.5", Ratio,
        Effective("the share of uncompacted bytes at which compaction starts")),
    setting("min.compaction.lag.ms", "0", Long(0),
        Effective("how long a new record is safe from compaction")),
    setting("min.insync.replicas", "1", Int(1..=i32::MAX),
        Effective("with fewer replicas in sync, `acks=all` is refused; capped at the number of replicas")),
    setting("preallocate", "false", Boolean,
        Meaningless("the broker decides how its files are allocated")),
    setting("remote.copy.lag.bytes", "-1", Long(-1), NO_TIERS),
    setting("remote.copy.lag.ms", "0", Long(-1), NO_TIERS),
    setting("remote.log.copy.disable", "false", Boolean, NO_TIERS),
    setting("remote.log.delete.on.disable", "false", Boolean, NO_TIERS),
    setting("remote.storage.enable", "false", Boolean, DefaultOnly("there is no tiered storage")),
    setting("retention.bytes", "-1", Long(i64::MIN),
        Effective("the size of a partition above which its oldest segments go; -1 is no limit")),
    setting("retention.ms", WEEK_MS, Long(-1),
        Effective("the age, by record timestamps, at which a segment goes; -1 is no limit")),
    setting("segment.bytes", "1073741824", Int(1 << 20..=i32::MAX),
        Effective("the size at which a new segment starts")),
    setting("segment.index.bytes", "10485760", Int(4..=i32::MAX), OWN_INDEXES),
    setting("segment.jitter.ms", "0", Long(0),
        Meaningless("segments roll at `segment.ms`, without jitter")),
    setting("segment.ms", WEEK_MS, Long(1), Effective("the age at which a new segment starts")),
    setting("unclean.leader.election.enable", "false", Boolean,
        DefaultOnly("a replica that lacks acknowledged records is never elected")),
];

//! What an operator may tune, with Kafka's defaults, and the limits that bound memory.

use std::time::Duration;

pub const GROUP_MEMBERS_MAX: usize = 5_000;
/// The longest string that every version of Kafka's protocol can carry back.
pub const NAME_BYTES_MAX: usize = i16::MAX as usize;
pub const OFFSET_METADATA_BYTES_MAX: usize = 4096;
/// Each different pattern is matched against every topic when the group's membership changes.
pub const GROUP_PATTERNS_MAX: usize = 32;

/// What an entry of a map is taken to cost, apart from the strings and bytes that it owns.
pub const ENTRY_BYTES: usize = 96;
pub const MEMBER_BYTES: usize = 512;
pub const GROUP_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How long an empty classic group waits for more members before its first rebalance.
    pub initial_rebalance_delay: Duration,
    /// Bounds on the session timeout that a classic member may ask for.
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    /// The consumer protocol leaves these two to the broker.
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub offset_retention: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            initial_rebalance_delay: Duration::from_secs(3),
            session_timeout_min: Duration::from_secs(6),
            session_timeout_max: Duration::from_mins(30),
            consumer_session_timeout: Duration::from_secs(45),
            consumer_heartbeat_interval: Duration::from_secs(5),
            offset_retention: Duration::from_hours(7 * 24),
        }
    }
}

impl Settings {
    /// How often expired offsets and abandoned groups are looked for.
    pub(super) fn sweep_interval(&self) -> Duration {
        self.offset_retention
            .clamp(Duration::from_secs(1), Duration::from_mins(10))
    }
}

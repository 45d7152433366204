//! The flags of `leat serve` that concern consumer groups.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::parse::timeout;
use crate::cli::values::duration;
use crate::groups::Settings;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Consumer groups")]
pub struct GroupFlags {
    /// How long an empty classic group waits after each new member for another
    #[arg(long, env = "LEAT_GROUP_INITIAL_REBALANCE_DELAY", default_value = "3s")]
    #[arg(value_name = "DURATION", value_parser = timeout)]
    group_initial_rebalance_delay: Duration,

    /// The shortest session that a classic member may ask for
    #[arg(long, env = "LEAT_GROUP_MIN_SESSION_TIMEOUT", default_value = "6s")]
    #[arg(value_name = "DURATION", value_parser = timeout)]
    group_min_session_timeout: Duration,

    /// The longest session that a classic member may ask for
    #[arg(long, env = "LEAT_GROUP_MAX_SESSION_TIMEOUT", default_value = "30m")]
    #[arg(value_name = "DURATION", value_parser = timeout)]
    group_max_session_timeout: Duration,

    /// How long a member of the consumer protocol may be silent
    #[arg(
        long,
        env = "LEAT_GROUP_CONSUMER_SESSION_TIMEOUT",
        default_value = "45s"
    )]
    #[arg(value_name = "DURATION", value_parser = timeout)]
    group_consumer_session_timeout: Duration,

    /// How often a member of the consumer protocol calls once its group has settled
    #[arg(
        long,
        env = "LEAT_GROUP_CONSUMER_HEARTBEAT_INTERVAL",
        default_value = "5s"
    )]
    #[arg(value_name = "DURATION", value_parser = timeout)]
    group_consumer_heartbeat_interval: Duration,

    /// How long a committed offset is kept once no member reads its topic
    #[arg(long, env = "LEAT_OFFSET_RETENTION", default_value = "7d")]
    #[arg(value_name = "DURATION", value_parser = duration)]
    offset_retention: Duration,
}

impl GroupFlags {
    pub fn settings(&self) -> Result<Settings> {
        let least = Duration::from_millis(1);
        ensure!(
            (least..=self.group_max_session_timeout).contains(&self.group_min_session_timeout),
            "--group-min-session-timeout must be from 1ms up to --group-max-session-timeout"
        );
        ensure!(
            (least..self.group_consumer_session_timeout)
                .contains(&self.group_consumer_heartbeat_interval),
            "--group-consumer-heartbeat-interval must be at least 1ms, and less than --group-consumer-session-timeout"
        );
        ensure!(
            self.offset_retention >= Duration::from_secs(1),
            "--offset-retention must be at least 1s; to keep offsets for ever, write 1000years"
        );
        Ok(Settings {
            initial_rebalance_delay: self.group_initial_rebalance_delay,
            session_timeout_min: self.group_min_session_timeout,
            session_timeout_max: self.group_max_session_timeout,
            consumer_session_timeout: self.group_consumer_session_timeout,
            consumer_heartbeat_interval: self.group_consumer_heartbeat_interval,
            offset_retention: self.offset_retention,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn settings(flags: &str) -> Result<Settings> {
        let command = GroupFlags::augment_args(Command::new("serve").no_binary_name(true));
        let matches = command.try_get_matches_from(flags.split_whitespace())?;
        GroupFlags::from_arg_matches(&matches)?.settings()
    }

    #[test]
    fn the_flags_default_to_the_coordinators_own_settings() {
        assert_eq!(settings("").unwrap(), Settings::default());
    }

    #[test]
    fn settings_under_which_no_group_could_work_are_refused() {
        for flags in [
            "--group-min-session-timeout 31m",
            "--group-min-session-timeout 0s",
            "--group-consumer-heartbeat-interval 45s",
            "--group-consumer-session-timeout 25d",
            "--group-initial-rebalance-delay 3000",
            "--offset-retention 0s",
        ] {
            assert!(settings(flags).is_err(), "{flags}");
        }
        assert!(
            settings("--offset-retention 1000years --group-initial-rebalance-delay 0s").is_ok()
        );
    }
}

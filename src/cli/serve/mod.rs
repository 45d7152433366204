//! `leat serve`: gathers the broker's settings, starts logging, and runs it.

mod config_file;
mod group_flags;
mod logging;
mod parse;
mod security_flags;

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args as _, FromArgMatches, value_parser};
use tracing::Level;

use self::group_flags::GroupFlags;
use self::logging::Format;
pub use self::parse::cores;
use self::parse::{CORES_MAX, Cores, Seeds};
use self::security_flags::SecurityFlags;
use super::values;
use crate::cluster::TOPIC_PARTITIONS_MAX;
use crate::server::{self, HttpListen, Settings, ZeroCopy};

/// Each flag is also a key of the configuration file: see [`config_file`].
#[derive(clap::Args, Debug)]
pub struct Args {
    /// A TOML file whose keys are the names of these flags
    #[arg(long, env = "LEAT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where records are kept; created if missing
    #[arg(
        long,
        env = "LEAT_DATA_DIR",
        value_name = "DIR",
        default_value = "leat-data"
    )]
    pub(super) data_dir: PathBuf,

    /// The address for clients of both protocols; port 0 picks a free one
    #[arg(
        long,
        env = "LEAT_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9092"
    )]
    #[arg(value_parser = parse::listen_address)]
    listen: SocketAddr,

    /// The address that clients are told to connect to [default: that of --listen]
    #[arg(long, env = "LEAT_ADVERTISE", value_name = "HOST:PORT", value_parser = parse::host_and_port)]
    advertise: Option<(String, u16)>,

    /// The address for metrics, health checks and schemas, or off [default: 127.0.0.1:8081, if free]
    #[arg(long, env = "LEAT_HTTP_LISTEN", value_name = "HOST:PORT", value_parser = parse::http_listen)]
    http_listen: Option<HttpListen>,

    /// Listen beyond loopback without logins, where anyone who reaches the port may do anything
    #[arg(
        long,
        env = "LEAT_ALLOW_ANONYMOUS",
        value_name = "BOOL",
        default_value = "false"
    )]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_anonymous: bool,

    /// The cores to run on, such as 0,2-5 [default: all that the process may use]
    #[arg(long, env = "LEAT_CORES", value_name = "LIST", value_parser = parse::cores)]
    pub(super) cores: Option<Cores>,

    /// The number of shards [default: one on each core]
    #[arg(long, env = "LEAT_SHARDS", value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=CORES_MAX as i64))]
    pub(super) shards: Option<u16>,

    /// The memory budget, such as 2GiB [default: a quarter of what the process may use]
    #[arg(long, env = "LEAT_MEMORY", value_name = "SIZE", value_parser = parse::size)]
    memory: Option<u64>,

    /// This broker's id, as clients see it
    #[arg(long, env = "LEAT_NODE_ID", value_name = "N", default_value = "1")]
    #[arg(value_parser = value_parser!(i32).range(0..=i32::MAX.into()))]
    node_id: i32,

    /// The address for other brokers; without it this broker stays alone
    #[arg(long, env = "LEAT_PEER_LISTEN", value_name = "HOST:PORT", value_parser = parse::listen_address)]
    peer_listen: Option<SocketAddr>,

    /// The address that other brokers are told to connect to [default: that of --peer-listen]
    #[arg(long, env = "LEAT_PEER_ADVERTISE", value_name = "HOST:PORT", value_parser = parse::host_and_port)]
    peer_advertise: Option<(String, u16)>,

    /// The peer addresses of the brokers to form a cluster with, or of some that have one
    #[arg(long, env = "LEAT_SEEDS", value_name = "HOST:PORT,...", value_parser = parse::seeds)]
    seeds: Option<Seeds>,

    /// A file with the secret that brokers prove to each other; needed beyond loopback, or with logins
    #[arg(long, env = "LEAT_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,

    /// This broker's rack or zone; a partition's replicas are spread over racks
    #[arg(long, env = "LEAT_RACK", value_name = "NAME", value_parser = parse::rack)]
    rack: Option<String>,

    /// Rejoin with an empty --data-dir even if some partitions then stay offline for good
    #[arg(
        long,
        env = "LEAT_ABANDON_LOST_DATA",
        value_name = "BOOL",
        default_value = "false"
    )]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    abandon_lost_data: bool,

    /// Create a topic when a client first asks for it
    #[arg(
        long,
        env = "LEAT_AUTO_CREATE_TOPICS",
        value_name = "BOOL",
        default_value = "true"
    )]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    auto_create_topics: bool,

    /// The longest transaction.timeout.ms that a producer may ask for
    #[arg(long, env = "LEAT_TRANSACTION_MAX_TIMEOUT", default_value = "15m")]
    #[arg(value_name = "DURATION", value_parser = parse::timeout)]
    transaction_max_timeout: Duration,

    /// The partitions of a topic that is created without a count
    #[arg(
        long,
        env = "LEAT_DEFAULT_PARTITIONS",
        value_name = "N",
        default_value = "1"
    )]
    #[arg(value_parser = value_parser!(i32).range(1..=TOPIC_PARTITIONS_MAX as i64))]
    default_partitions: i32,

    /// When large replies use io_uring's zero-copy send; auto is where the kernel avoids the copy
    #[arg(
        long,
        env = "LEAT_ZERO_COPY",
        value_name = "WHEN",
        default_value = "auto"
    )]
    #[arg(value_parser = PossibleValuesParser::new(["auto", "always", "never"]).map(parse::zero_copy))]
    zero_copy: ZeroCopy,

    /// How often all stored records are read and checked in the background; 0 for never
    #[arg(long, env = "LEAT_SCRUB_PERIOD", default_value = "7d")]
    #[arg(value_name = "DURATION", value_parser = values::duration)]
    scrub_period: Duration,

    /// The least severe messages to write to standard error
    #[arg(
        long,
        env = "LEAT_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    #[arg(value_parser = PossibleValuesParser::new(["error", "warn", "info", "debug"])
        .try_map(|level| level.parse::<Level>()))]
    log_level: Level,

    /// Lines of text, or one JSON object to a line
    #[arg(
        long,
        env = "LEAT_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,

    #[command(flatten)]
    security: SecurityFlags,

    #[command(flatten)]
    groups: GroupFlags,
}

impl Args {
    /// The settings that a broker started with these flags would have.
    pub(super) fn resolve<const N: usize>(
        flags: [(&str, Option<&OsStr>); N],
    ) -> anyhow::Result<Self> {
        let words = flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.as_ref(), value?]));
        let command = Self::augment_args(clap::Command::new("serve").no_binary_name(true));
        let given = command.try_get_matches_from(words.flatten())?;
        Self::from_arg_matches(&given)?.completed(&given)
    }

    fn completed(self, given: &clap::ArgMatches) -> anyhow::Result<Self> {
        config_file::check_variables()?;
        match &self.config {
            Some(path) => config_file::complete(path, given),
            None => Ok(self),
        }
    }
}

/// `given` is what `args` was parsed from.
pub fn run(args: Args, given: &clap::ArgMatches) -> anyhow::Result<()> {
    let args = args.completed(given)?;
    let format = args.log_format;
    logging::start(args.log_level, format);
    let outcome = settings(args).and_then(|settings| Ok(server::run(settings)?));
    // Whatever reads the log would not understand the usual last line.
    if let (Err(cause), Format::Json) = (&outcome, format) {
        tracing::error!("{cause:#}");
        std::process::exit(1);
    }
    outcome
}

/// Reads the password and the TLS files that `args` name.
pub(super) fn settings(args: Args) -> anyhow::Result<Settings> {
    Ok(Settings {
        data_dir: std::path::absolute(args.data_dir)?,
        listen: args.listen,
        advertise: args.advertise,
        http_listen: args.http_listen.unwrap_or(HttpListen::IfFree),
        cores: args.cores.map(|cores| cores.0),
        shards: args.shards.map(usize::from),
        memory_bytes: args.memory,
        node_id: args.node_id,
        peer_listen: args.peer_listen,
        peer_advertise: args.peer_advertise,
        seeds: args.seeds.map(|seeds| seeds.0).unwrap_or_default(),
        cluster_secret_file: args.cluster_secret_file,
        rack: args.rack,
        abandon_lost_data: args.abandon_lost_data,
        allow_anonymous: args.allow_anonymous,
        authentication: args.security.authentication()?,
        certificates: args.security.certificates()?,
        auto_create_topics: args.auto_create_topics,
        default_partitions: args.default_partitions,
        zero_copy: args.zero_copy,
        scrub_period: Some(args.scrub_period).filter(|period| !period.is_zero()),
        transaction_timeout_max: args.transaction_max_timeout,
        groups: args.groups.settings()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_a_variable_and_a_row_in_the_manual() {
        let manual = include_str!("../../../docs/configuration.md");
        for flag in Args::augment_args(clap::Command::new("serve")).get_arguments() {
            let variable = format!("LEAT_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
            let row = format!("| `--{}", flag.get_long().unwrap());
            assert!(manual.contains(&row), "{row}");
        }
    }
}

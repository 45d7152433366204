//! The command line: one module per subcommand. A failure is one line on stderr and a non-zero exit.

mod acl;
mod bench;
mod cluster;
mod connect;
mod consume;
mod doctor;
mod generate;
mod group;
mod json_line;
mod log;
mod mirror;
mod offsets;
mod output;
mod produce;
mod quota;
mod schema;
mod serve;
mod signals;
mod top;
mod topic;
mod user;
mod values;

use std::io;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::complain;

const USAGE_EXIT_CODE: u8 = 2;

/// A message broker that speaks Kafka's protocol and syncs every record.
#[derive(Parser)]
#[command(name = "leat", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(Box<serve::Args>),
    /// Send lines, or other records, from standard input to a topic
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Create, list, describe, alter and delete topics
    Topic(topic::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// Register, check, show and delete schemas
    Schema(schema::Args),
    /// Show the cluster, and drain and remove its brokers
    Cluster(cluster::Args),
    /// Allow and deny users the use of topics, groups and the cluster
    Acl(acl::Args),
    /// Limit how fast users and clients produce and consume
    Quota(quota::Args),
    /// Verify, dump and salvage a stopped broker's data
    Log(log::Args),
    /// Create, list and delete users, and change their passwords
    User(user::Args),
    /// Watch the shards, latency, topics and lag of a cluster
    Top(top::Args),
    /// Check that this machine suits a broker, and that a cluster's addresses can be reached
    Doctor(doctor::Args),
    /// Make a configuration file, shell completions or man pages
    Generate(generate::Args),
    /// Copy topics from another cluster, of Leat or Kafka, with their offsets
    Mirror(Box<mirror::Args>),
    /// Measure the throughput and latency of any Kafka-compatible broker
    Bench(Box<bench::Args>),
}

impl Command {
    fn run(self, given: &ArgMatches) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args, given),
            Self::Produce(args) => produce::run(args),
            Self::Consume(args) => consume::run(args),
            Self::Topic(args) => topic::run(args),
            Self::Group(args) => group::run(args),
            Self::Schema(args) => schema::run(args),
            Self::Cluster(args) => cluster::run(args),
            Self::Acl(args) => acl::run(args),
            Self::Quota(args) => quota::run(args),
            Self::Log(args) => log::run(args),
            Self::User(args) => user::run(args),
            Self::Top(args) => top::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Generate(args) => generate::run(args),
            Self::Mirror(args) => mirror::run(*args),
            Self::Bench(args) => bench::run(*args),
        }
    }
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    // Ahead of the parser, which would leave its allocations scattered over several huge pages.
    if std::env::args_os().nth(1).is_some_and(|it| it == "serve") {
        crate::runtime::spare_huge_pages();
    }
    let ran = Cli::command().try_get_matches().and_then(|matches| {
        let (_, given) = matches.subcommand().expect("a subcommand is required");
        Ok(Cli::from_arg_matches(&matches)?.command.run(given))
    });
    match ran {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            complain(&format!("{error:#}"));
            ExitCode::FAILURE
        }
        Err(error) => explain_usage(&error),
    }
}

/// Whether the reader of a stream of records or views has all it wants, as `head` soon does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn explain_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    // Clap's message is paragraphs: the cause, any tips, and then generalities.
    let text = error.to_string();
    let mut parts: Vec<_> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
        .map(str::trim)
        .collect();
    parts.push("see --help");
    complain(&parts.join("; "));
    ExitCode::from(USAGE_EXIT_CODE)
}

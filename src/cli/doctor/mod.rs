//! `leat doctor`: whether this machine suits a broker, and what to change where it does not.

mod addresses;
mod disk;
mod placement;
mod system;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde::Serialize;

use super::connect::BrokerArgs;
use super::output::{counted, print_json, print_line};
use super::serve;
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    /// The broker's configuration file, which is checked too
    #[arg(long, env = "LEAT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where records are or will be kept [default: as for `leat serve`]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The cores that the broker is to run on [default: as for `leat serve`]
    #[arg(long, value_name = "LIST", value_parser = |text: &str| serve::cores(text).map(|_| text.to_owned()))]
    cores: Option<String>,

    /// Check the cluster's addresses and not this machine, as on a client's host
    #[arg(long, conflicts_with_all = ["data_dir", "cores"])]
    addresses_only: bool,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// A broker will run, but slower or with less room than it might.
    Warn,
    /// A broker will not start, cannot be reached, or may lose records.
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    found: String,
    change: Option<String>,
}

impl Finding {
    fn new(check: &'static str, found: impl ToString) -> Self {
        Self {
            check,
            verdict: Verdict::Ok,
            found: found.to_string(),
            change: None,
        }
    }

    /// For an error of the broker's own, which gives its cure after a colon.
    fn refusal(check: &'static str, error: &server::ServeError) -> Self {
        let text = error.to_string();
        let (cause, cure) = text.split_once(": ").unwrap_or((&text, "mend that"));
        Self::new(check, cause).fail(cure)
    }

    fn warn_if(self, is_so: bool, change: impl ToString) -> Self {
        self.judge(is_so, Verdict::Warn, change)
    }

    fn fail(self, change: impl ToString) -> Self {
        self.fail_if(true, change)
    }

    fn fail_if(self, is_so: bool, change: impl ToString) -> Self {
        self.judge(is_so, Verdict::Fail, change)
    }

    /// The first fault stands, so name the worst first.
    fn judge(self, is_so: bool, verdict: Verdict, change: impl ToString) -> Self {
        match is_so && self.verdict == Verdict::Ok {
            true => Self {
                verdict,
                change: Some(change.to_string()),
                ..self
            },
            false => self,
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut findings = Vec::new();
    if !args.addresses_only {
        findings = check_machine(&args)?;
    }
    if args.addresses_only || args.broker.is_given() {
        findings.extend(addresses::check(&args.broker));
    }
    match args.json {
        true => print_json(&findings)?,
        false => findings.iter().try_for_each(print)?,
    }
    match findings
        .iter()
        .filter(|it| it.verdict == Verdict::Fail)
        .count()
    {
        0 => Ok(()),
        failed => bail!(
            "{} failed; the report says what to change",
            counted(failed, "check")
        ),
    }
}

fn check_machine(args: &Args) -> Result<Vec<Finding>> {
    let settings = serve::Args::resolve([
        ("--config", args.config.as_ref().map(|it| it.as_os_str())),
        (
            "--data-dir",
            args.data_dir.as_ref().map(|it| it.as_os_str()),
        ),
        ("--cores", args.cores.as_ref().map(|it| it.as_ref())),
    ])?;
    let chosen = settings.cores.as_ref().map(|cores| &cores.0[..]);
    let cores = server::choose_cores(chosen, settings.shards.map(usize::from));
    let dir = std::path::absolute(&settings.data_dir)?;
    // The broker would create it there.
    let dir = dir.ancestors().find(|it| it.exists()).unwrap_or(&dir);

    let mut findings = vec![system::kernel(), system::io_uring()];
    findings.extend(system::limits());
    findings.extend(disk::check(dir));
    let shard_count = cores.as_ref().map_or(1, Vec::len);
    match cores {
        Ok(cores) => findings.extend(placement::check(
            Path::new("/"),
            &cores.into_iter().collect(),
            dir,
        )),
        Err(error) => findings.push(Finding::refusal("cores", &error)),
    }
    findings.push(
        check_settings(settings, shard_count).unwrap_or_else(|error| {
            Finding::new("settings", format!("{error:#}"))
                .fail("the broker will not start until that is mended")
        }),
    );
    Ok(findings)
}

/// What a start would refuse, the files that the settings name included.
fn check_settings(args: serve::Args, shard_count: usize) -> Result<Finding> {
    let settings = serve::settings(args)?;
    server::check_settings(&settings)?;
    let share = ByteSize(server::share_memory(settings.memory_bytes, shard_count)?);
    let state = |is_on| if is_on { "on" } else { "off" };
    let found = format!(
        "{} of {share}, logins {}, TLS {}",
        counted(shard_count, "shard"),
        state(settings.authentication.is_some()),
        state(settings.certificates.is_some())
    );
    Ok(Finding::new("settings", found))
}

fn print(finding: &Finding) -> Result<()> {
    let verdict = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Warn => "WARN",
        Verdict::Fail => "FAIL",
    };
    let (check, found) = (finding.check, &finding.found);
    print_line(&format!("{verdict:<6}{check:<15}{found}"))?;
    match &finding.change {
        Some(change) => print_line(&format!("{:<21}-> {change}", "")),
        None => Ok(()),
    }
}

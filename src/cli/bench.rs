//! `leat bench`: measures any Kafka-compatible broker.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::connect::DataArgs;
use super::output::{print_json, print_line, printable};
use crate::loadgen::{Bench, Grid, Options, Progress, Span, Workload, report};

const PROGRESS_STEPS: u64 = 1000;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Try batch sizes and lingers at several rates, beside adaptive batching
    Sweep(Box<SweepArgs>),
    /// Overlay saved runs in one page
    Report {
        /// Directories written by --out, or their result.json files
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// The page to write
        #[arg(long, value_name = "FILE", default_value = "report.html")]
        out: PathBuf,
    },
}

#[derive(clap::Args)]
struct RunArgs {
    /// An OpenMessaging Benchmark workload file; flags override it
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Write the report and its data into this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Threads, pinned to the last cores that the process may use [default: half of them]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    data: DataArgs,
}

#[derive(clap::Args)]
#[command(
    mut_arg("rate", |arg| arg.hide(true)),
    mut_arg("in_flight", |arg| arg.hide(true)),
    mut_arg("transaction", |arg| arg.hide(true)),
    mut_arg("abort_every", |arg| arg.hide(true)),
    mut_arg("linger", |arg| arg.hide(true)),
    mut_arg("duration", |arg| arg.help("How long to measure each point [default: 3s]")),
    mut_arg("warmup", |arg| arg.help("How long to run before each point [default: 1s]")),
)]
struct SweepArgs {
    /// Name the fastest setting whose p99 is within this
    #[arg(long, value_name = "TIME", default_value = "10ms")]
    p99: Span,
    /// The batch sizes to try
    #[arg(
        long,
        value_name = "SIZES",
        value_delimiter = ',',
        default_value = "16KiB,1MB"
    )]
    batch_sizes: Vec<ByteSize>,
    /// The lingers to try with each batch size
    #[arg(
        long,
        value_name = "TIMES",
        value_delimiter = ',',
        default_value = "0s,1ms,5ms"
    )]
    lingers: Vec<Span>,
    /// The rates to try, in records a second [default: five, from 1% to 85% of the flat-out rate]
    #[arg(long, value_name = "RATES", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    rates: Vec<u64>,
    #[command(flatten)]
    run: RunArgs,
}

pub fn run(args: Args) -> Result<()> {
    // Faulting memory back in would be charged to the broker as latency.
    crate::runtime::keep_freed_memory();
    match args.command {
        None => measure(&args.run),
        Some(Command::Sweep(args)) => sweep(*args),
        Some(Command::Report { runs, out }) => {
            report::overlay(&runs, &out)?;
            announce(&out)
        }
    }
}

fn measure(args: &RunArgs) -> Result<()> {
    let workload = args.workload()?;
    let outcome = args.with_bench(async |bench| bench.run(&workload).await)?;
    args.present(&outcome, report::summary, report::save)
}

fn sweep(mut args: SweepArgs) -> Result<()> {
    let options = &mut args.run.options;
    ensure!(
        options.rate.is_none() && options.in_flight.is_none() && options.linger.is_none(),
        "a sweep sets the pace and the linger itself: use --rates and --lingers"
    );
    // A workload file's own length is meant for one run, not for each of dozens.
    options.duration.get_or_insert(Span::seconds(3));
    options.warmup.get_or_insert(Span::seconds(1));
    let workload = args.run.workload()?;
    ensure!(
        workload.transaction.is_none(),
        "a sweep keeps to rates, which transactions do not: leave out --transaction"
    );
    let grid = Grid {
        batch_bytes: args
            .batch_sizes
            .iter()
            .map(|size| size.0 as usize)
            .collect(),
        lingers: args.lingers,
        rates: args.rates,
        p99: args.p99,
    };
    let sweep = args
        .run
        .with_bench(async |bench| bench.sweep(&workload, &grid).await)?;
    args.run
        .present(&sweep, report::sweep_summary, report::save_sweep)
}

impl RunArgs {
    fn workload(&self) -> Result<Workload> {
        let file = self
            .workload
            .as_deref()
            .map(Options::from_file)
            .transpose()?;
        self.options
            .clone()
            .over(file.unwrap_or_default())
            .resolve()
    }

    fn cores(&self) -> Result<Vec<usize>> {
        let allowed = core_affinity::get_core_ids().context("cannot list this process's cores")?;
        let threads = self
            .threads
            .map_or(allowed.len().div_ceil(2), NonZeroUsize::get);
        ensure!(
            threads <= allowed.len(),
            "--threads is {threads}, but the process may use only {} cores",
            allowed.len()
        );
        Ok(allowed[allowed.len() - threads..]
            .iter()
            .map(|core| core.id)
            .collect())
    }

    fn with_bench<T>(&self, work: impl AsyncFnOnce(&mut Bench) -> Result<T>) -> Result<T> {
        let cores = self.cores()?;
        self.data.run(async |client| {
            // Before the run, so that no measurement is lost to a bad path.
            if let Some(out) = &self.out {
                std::fs::create_dir_all(out)
                    .with_context(|| format!("cannot create {}", out.display()))?;
            }
            let (address, options) = &self.data.broker.resolve(client.protocol())?;
            work(&mut Bench::new(
                client,
                address,
                options.clone(),
                cores,
                progress_line()?,
            )?)
            .await
        })
    }

    fn present<T: serde::Serialize>(
        &self,
        result: &T,
        summary: fn(&T) -> String,
        save: fn(&T, &Path) -> Result<()>,
    ) -> Result<()> {
        // Each way of keeping the result is tried, whatever becomes of the other.
        let saved = self.out.as_ref().map(|out| save(result, out).map(|()| out));
        let printed = match self.json {
            true => print_json(result),
            false => summary(result).lines().try_for_each(print_line),
        };
        match (saved.transpose()?, printed?) {
            (Some(out), ()) if !self.json => announce(&out.join("report.html")),
            _ => Ok(()),
        }
    }
}

fn announce(page: &Path) -> Result<()> {
    print_line(&format!("The report is in {}", page.display()))
}

/// Draws on stderr when that is a terminal, and is wiped when dropped.
fn progress_line() -> Result<impl Fn(Progress) + 'static> {
    let bar = ProgressBar::new(PROGRESS_STEPS)
        .with_style(ProgressStyle::with_template(
            "{prefix} {bar:12} {wide_msg}",
        )?)
        .with_finish(ProgressFinish::AndClear);
    Ok(move |progress: Progress| {
        bar.set_prefix(printable(progress.name));
        bar.set_position((progress.share_done * PROGRESS_STEPS as f64) as u64);
        bar.set_message(progress.status);
    })
}

//! `leat top`: the cluster's shards, latency, topics and lag, from its brokers' readings.

mod screen;
mod summary;
mod view;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use self::screen::Screen;
use self::summary::Summary;
use super::connect::BrokerArgs;
use super::values::duration_within;
use crate::client::{Broker, Client};
use crate::metrics::Readings;

/// Longer than a broker takes to give up on its peers, and short enough to keep the view alive.
const BROKER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The time between readings, over which rates and latencies are taken
    #[arg(short, long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,

    /// Print this many views as plain text [default: live on a terminal, and otherwise 1]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Print each view as a line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    duration_within(text, allowed).ok_or("write a time from 100ms to 1h, such as 2s")
}

pub fn run(args: Args) -> Result<()> {
    let is_live = io::stdout().is_terminal() && args.count.is_none() && !args.json;
    args.broker.run(async |client| {
        let mut watcher = Watcher::start(client, args.interval).await?;
        if is_live {
            return Screen::open()?.show(async || watcher.next().await).await;
        }
        for number in 0..args.count.unwrap_or(1) {
            let summary = watcher.next().await;
            let text = match args.json {
                true => serde_json::to_string(&summary)?,
                false => view::lines(&summary, view::Order::Busiest, usize::MAX).join("\n"),
            };
            let gap = if number > 0 && !args.json { "\n" } else { "" };
            writeln!(io::stdout(), "{gap}{text}")?;
        }
        Ok(())
    })
}

/// One broker's readings, and when they came.
struct Sample {
    readings: Readings,
    at: Instant,
}

/// Each broker's sample, or why there is none.
type Round = BTreeMap<i32, Result<Sample>>;

struct Watcher {
    client: Client,
    interval: Duration,
    /// Those that have ever been listed, so that one that dies stays in view.
    brokers: BTreeMap<i32, Broker>,
    last: Round,
}

impl Watcher {
    /// Fails if no broker gives its readings.
    async fn start(client: Client, interval: Duration) -> Result<Self> {
        let (brokers, last) = Default::default();
        let mut watcher = Self {
            client,
            interval,
            brokers,
            last,
        };
        watcher.last = watcher.ask_all().await;
        if watcher.last.values().any(Result::is_ok) {
            return Ok(watcher);
        }
        let failure = watcher.last.into_values().find_map(Result::err);
        Err(failure.unwrap_or_else(|| anyhow!("the cluster lists no broker")))
    }

    async fn next(&mut self) -> Summary {
        sleep(self.interval).await;
        let round = self.ask_all().await;
        let summary = Summary::between(&self.last, &round);
        self.last = round;
        summary
    }

    async fn ask_all(&mut self) -> Round {
        if let Ok(Ok(cluster)) = timeout(BROKER_PATIENCE, self.client.cluster()).await {
            self.brokers
                .extend(cluster.brokers.into_iter().map(|it| (it.id, it)));
        }
        let ask = async |broker: &Broker| {
            let address = broker.address();
            let answer = timeout(BROKER_PATIENCE, self.client.readings_at(&address)).await;
            let readings = answer.map_err(|_| anyhow!("{address} does not answer"))??;
            Ok(Sample {
                readings,
                at: Instant::now(),
            })
        };
        let samples = join_all(self.brokers.values().map(ask)).await;
        self.brokers.keys().copied().zip(samples).collect()
    }
}

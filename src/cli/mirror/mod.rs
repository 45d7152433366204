//! `leat mirror`: copies topics from another cluster, shows how far it has got, and promotes them.

mod output;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use regex::Regex;

use self::output::{print_partitions, print_progress, print_topics, show_progress};
use super::connect::{block_on, read_profile};
use super::output::{complain, counted, print_json, print_line};
use super::signals::stop_request;
use super::values::period;
use crate::client::registry::Registry;
use crate::client::{Client, ClientOptions, Error, Protocol};
use crate::mirror::{self, Mirror, Options, Registries};

const EVERYTHING: &str = ".*";
const CONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// The source: a broker of Leat or Kafka, or several with commas between
    #[arg(long, global = true, value_name = "HOST:PORT")]
    from: Option<String>,

    /// The destination: a broker of Leat, or several with commas between
    #[arg(long, global = true, value_name = "HOST:PORT")]
    to: Option<String>,

    /// A TOML file that says how to connect to the source: broker, user, password and TLS
    #[arg(long, global = true, value_name = "FILE")]
    from_profile: Option<PathBuf>,

    /// The same for the destination
    #[arg(long, global = true, value_name = "FILE")]
    to_profile: Option<PathBuf>,

    /// The topics whose whole names match [default: all but internal ones]
    #[arg(long, global = true, value_name = "REGEX", value_parser = whole_name)]
    topics: Option<Regex>,

    /// The groups whose offsets are copied; '' for none
    #[arg(long, global = true, value_name = "REGEX", value_parser = whole_name)]
    #[arg(default_value = EVERYTHING)]
    groups: Regex,

    /// The source's schema registry, to copy schemas too
    #[arg(long, global = true, value_name = "URL")]
    from_registry: Option<String>,

    /// The destination's schema registry: the --http-listen of one of its brokers
    #[arg(long, global = true, value_name = "URL")]
    to_registry: Option<String>,

    /// The subjects that are copied, along with those that they refer to
    #[arg(long, global = true, value_name = "REGEX", value_parser = whole_name)]
    #[arg(default_value = EVERYTHING)]
    subjects: Regex,

    /// Copy what the source holds now, and exit
    #[arg(long)]
    once: bool,

    /// How often to look for new topics, settings, group offsets and schemas
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    interval: Duration,

    /// How long a broker may take to answer, and any but a continuous mirror keeps trying
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = period)]
    timeout: Duration,
}

#[derive(Subcommand)]
enum Action {
    /// Show the destination's copies and, with --from, how far behind they are
    Status {
        /// A line for each partition
        #[arg(long)]
        partitions: bool,

        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Hand copies over to producers for good; with --from, only once they are complete
    Promote,
}

fn whole_name(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?s:{pattern})$")))
}

pub fn run(args: Args) -> Result<()> {
    block_on(async {
        match args.action {
            None => args.copy().await,
            Some(Action::Promote) => args.promote().await,
            Some(Action::Status { partitions, json }) => {
                let (source, target) = (args.source().await?, args.target().await?);
                let statuses = mirror::status(source.as_ref(), &target, &args.topics()).await?;
                match json {
                    true => print_json(&statuses),
                    false if partitions => print_partitions(&statuses),
                    false => print_topics(&statuses),
                }
            }
        }
    })
}

impl Args {
    async fn copy(&self) -> Result<()> {
        let missing = "name the source with --from HOST:PORT";
        let source = self.source().await?.context(missing)?;
        let mirror = self.mirror(source, self.target().await?, self.topics())?;
        let stop_request = stop_request()?;
        let (began, mut is_cut_short) = (Instant::now(), true);
        let work = async {
            let outcome = match self.once {
                true => mirror.catch_up().await,
                false => mirror.run().await,
            };
            is_cut_short = false;
            outcome
        };
        tokio::select! {
            outcome = work => outcome?,
            outcome = show_progress(&mirror) => outcome?,
            () = stop_request => {}
        }
        print_progress(mirror.progress(), 0, began.elapsed())?;
        ensure!(!(self.once && is_cut_short), "interrupted before the end");
        Ok(())
    }

    async fn promote(&self) -> Result<()> {
        let missing = "promotion cannot be undone, so name the topics with --topics REGEX";
        let names = self.topics.as_ref().context(missing)?;
        let target = self.target().await?;
        let copies = mirror::copies(&target, names).await?;
        ensure!(!copies.is_empty(), "no copy matches --topics");
        if let Some(source) = self.source().await?
            && copies.iter().any(|(_, mirroring)| !mirroring.is_promoted)
        {
            let mirror = self.mirror(source, target.clone(), names.clone())?;
            mirror.complete().await.context("nothing was promoted")?;
        }
        for (topic, _) in mirror::copies(&target, names).await? {
            let (name, promoted) = (topic.name, target.promote_copy(topic.id));
            let failed =
                || format!("cannot promote {name}; to finish, run this without the source");
            print_line(&match promoted.await.with_context(failed)? {
                0 => format!("promoted {name}"),
                count => format!(
                    "promoted {name}, and aborted {} in its partitions",
                    counted(count, "open transaction")
                ),
            })?;
        }
        if let Some(url) = &self.to_registry {
            mirror::promote_registry(&self.registry(url, self.to_profile.as_ref())?)?;
            print_line("promoted the schema registry")?;
        }
        Ok(())
    }

    fn mirror(&self, source: Client, target: Client, topics: Regex) -> Result<Mirror> {
        let registries = match (&self.from_registry, &self.to_registry) {
            (None, None) => None,
            (Some(from), Some(to)) => Some(Registries {
                source: self.registry(from, self.from_profile.as_ref())?,
                target: self.registry(to, self.to_profile.as_ref())?,
                subjects: self.subjects.clone(),
            }),
            _ => bail!("to copy schemas, give both --from-registry and --to-registry"),
        };
        let options = Options {
            topics,
            groups: self.groups.clone(),
            registries,
            awaits_offsets: matches!(self.action, Some(Action::Promote)),
            interval: self.interval,
            patience: self.timeout,
        };
        Ok(Mirror::new(source, target, options, complain))
    }

    fn topics(&self) -> Regex {
        let all = || whole_name(EVERYTHING).expect("a sound pattern");
        self.topics.clone().unwrap_or_else(all)
    }

    async fn source(&self) -> Result<Option<Client>> {
        let source = self.connect(&self.from, self.from_profile.as_ref());
        source.await.context("the source")
    }

    async fn target(&self) -> Result<Client> {
        let target = self.connect(&self.to, self.to_profile.as_ref());
        let target = target.await.context("the destination")?;
        target.context("name the destination with --to HOST:PORT")
    }

    async fn connect(
        &self,
        address: &Option<String>,
        profile: Option<&PathBuf>,
    ) -> Result<Option<Client>> {
        let is_named = profile.is_some();
        let profile = read_profile(profile)?;
        let Some(address) = address.clone().or(profile.broker) else {
            ensure!(!is_named, "its profile names no broker");
            return Ok(None);
        };
        let options = ClientOptions {
            protocol: Protocol::Kafka,
            client_id: "leat-mirror".into(),
            request_timeout: self.timeout,
            security: profile.security,
        };
        // A continuous mirror may well be started during an outage, which it is meant to outlast.
        let is_patient = self.action.is_none() && !self.once;
        let (deadline, mut has_complained) = (Instant::now() + self.timeout, false);
        loop {
            match Client::connect(&address, options.clone()).await {
                Err(error @ Error::Connection { .. })
                    if is_patient && Instant::now() < deadline =>
                {
                    if !std::mem::replace(&mut has_complained, true) {
                        complain(&format!("{error}; trying again"));
                    }
                    tokio::time::sleep(CONNECT_PAUSE).await;
                }
                outcome => return Ok(Some(outcome?)),
            }
        }
    }

    fn registry(&self, url: &str, profile: Option<&PathBuf>) -> Result<Registry> {
        Ok(Registry::new(
            url,
            self.timeout,
            &read_profile(profile)?.security,
        )?)
    }
}

//! `leat log`: looks into a stopped broker's data directory, and salvages what is damaged there.

mod dump;
mod salvage;
mod verify;

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::cluster::{
    COORDINATORS, FIRST_PARTITION_GROUP, METADATA_GROUP, SCHEMA_GROUP, TRANSACTION_COORDINATORS,
};
use crate::record::Offset;
use crate::server::{Access, AtRest, at_rest};
use crate::storage::{Diagnosis, Log, Loss, Origin, Store};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check every byte that the broker has stored, and change nothing
    Verify(verify::Args),
    /// List the logs, or print a partition's batches or records
    Dump(dump::Args),
    /// Give up the damaged records of partitions that have no other copy, to serve the rest
    Salvage(salvage::Args),
}

pub fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Verify(args) => {
            let dir = args.logs.dir.clone();
            at_rest(&dir, Access::Read, async |opened| args.run(opened).await)?
        }
        Action::Dump(args) => {
            let dir = args.logs.dir.clone();
            at_rest(&dir, Access::Read, async |opened| args.run(opened).await)?
        }
        Action::Salvage(args) => {
            let dir = args.logs.dir.clone();
            at_rest(&dir, args.access(), async |opened| args.run(opened).await)?
        }
    }
}

#[derive(clap::Args)]
struct Selection {
    /// The data directory of a broker that is not running
    dir: PathBuf,

    /// Only this topic
    #[arg(long)]
    topic: Option<String>,

    /// Only this partition of it
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<i32>,
}

impl Selection {
    fn logs(&self, opened: &AtRest) -> Result<Vec<Stored>> {
        let of_store = |store: &Rc<Store>| {
            let logs = store.groups().into_iter().filter_map(|it| store.log(it));
            logs.map(|log| Stored::new(opened, store, log))
                .collect::<Vec<_>>()
        };
        let mut logs: Vec<_> = opened.stores.iter().flat_map(of_store).collect();
        logs.sort_by_key(|it| it.log.group);
        if let Some(topic) = &self.topic {
            logs.retain(|it| {
                it.name.topic.as_ref() == Some(topic)
                    && (self.partition.is_none() || self.partition == it.name.partition)
            });
            let what = self
                .partition
                .map_or("replica".into(), |it| format!("partition {it}"));
            ensure!(
                !logs.is_empty(),
                "this directory has no {what} of topic {topic}: leat log dump lists what it has"
            );
        }
        Ok(logs)
    }
}

struct Stored {
    store: Rc<Store>,
    log: Rc<Log>,
    name: Name,
    /// Whether the catalog places it on other brokers too.
    has_peers: bool,
    /// `None` if the catalog does not know it, or places it elsewhere too.
    origin: Option<Origin>,
}

#[derive(Clone, Serialize)]
struct Name {
    log: u64,
    topic: Option<String>,
    partition: Option<i32>,
}

impl Stored {
    fn new(opened: &AtRest, store: &Rc<Store>, log: Rc<Log>) -> Self {
        let (catalog, group) = (&opened.catalog, log.group);
        let (topic, partition) = catalog.require_group(group).ok().unzip();
        let placement = catalog.roster().placement(group);
        let members: Vec<_> = placement
            .iter()
            .flat_map(|it| it.wanted.members())
            .collect();
        let has_peers = placement.is_some_and(|it| it.holders().count() > 1);
        // Skipping a change to any other log could reuse an id, or tear a transaction.
        let can_skip = group >= FIRST_PARTITION_GROUP || COORDINATORS.contains(&group.0);
        let origin = members.first().filter(|_| can_skip && !has_peers);
        Self {
            store: store.clone(),
            name: Name {
                log: group.0,
                topic: topic.map(|topic| topic.name.clone()),
                partition,
            },
            has_peers,
            origin: origin.map(|&id| Origin {
                id,
                has_offsets: group >= FIRST_PARTITION_GROUP,
            }),
            log,
        }
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        Ok(self.store.diagnose(&self.log, self.origin.as_ref()).await?)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (&self.topic, self.partition, self.log) {
            (Some(topic), Some(partition), _) => write!(formatter, "{topic}/{partition}"),
            (.., log) if log == METADATA_GROUP.0 => formatter.write_str("(metadata)"),
            (.., log) if log == SCHEMA_GROUP.0 => formatter.write_str("(schemas)"),
            (.., log) if COORDINATORS.contains(&log) => write!(formatter, "(groups {log})"),
            (.., log) if TRANSACTION_COORDINATORS.contains(&log) => {
                write!(formatter, "(transactions {log})")
            }
            (.., log) => write!(formatter, "(log {log})"),
        }
    }
}

/// One piece of damage, as it is shown.
#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    name: Option<Name>,
    /// The first and the last offset that cannot be read.
    lost: Option<(i64, i64)>,
    cause: String,
}

impl Finding {
    fn new(name: &Name, loss: &Loss) -> Self {
        let Range::<Offset> { start, end } = loss.offsets;
        Self {
            name: Some(name.clone()),
            lost: (start < end).then(|| (start.0, end.0 - 1)),
            cause: loss.cause.to_string(),
        }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(name) = &self.name {
            write!(formatter, "{name}: ")?;
        }
        match self.lost {
            Some((first, last)) if first == last => write!(formatter, "offset {first} is lost: ")?,
            Some((first, last)) => write!(formatter, "offsets {first} to {last} are lost: ")?,
            None => {}
        }
        formatter.write_str(&self.cause)
    }
}

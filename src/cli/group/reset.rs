//! `leat group reset`: moves a stopped group's offsets, to read again or to skip.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use serde::Serialize;

use crate::cli::offsets::ranges;
use crate::cli::output::{cell, print_json, print_line, print_table};
use crate::cli::values::{self, Place};
use crate::client::{Client, Offset, OffsetAt, TopicPartition};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub struct Args {
    group: String,

    /// A topic to reset; may be repeated [default: wherever the group has offsets]
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    /// Reset only these partitions of the topic
    #[arg(
        short,
        long = "partition",
        value_name = "N,N",
        value_delimiter = ',',
        requires = "topics"
    )]
    partitions: Vec<i32>,

    /// Go to start, end, an offset, or -N for N before the end
    #[arg(long, value_name = "PLACE", value_parser = values::place, group = "destination")]
    #[arg(allow_negative_numbers = true)]
    to: Option<Place>,

    /// Go to a time: 2025-06-01T12:00:00Z, milliseconds since 1970, or an age such as 15m
    #[arg(long, value_name = "TIME", value_parser = values::time_ms, group = "destination")]
    since: Option<i64>,

    /// Go this many offsets on from the committed one, or back if negative
    #[arg(
        long,
        value_name = "N",
        allow_negative_numbers = true,
        group = "destination"
    )]
    shift: Option<i64>,

    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: i32,
    old_offset: Option<Offset>,
    new_offset: Offset,
}

type Offsets = BTreeMap<TopicPartition, Offset>;

impl Args {
    pub async fn run(self, client: &Client) -> Result<()> {
        let old = client.group_offsets(&self.group).await?;
        let mut new = Offsets::new();
        for (topic, partitions) in self.chosen(client, &old).await? {
            new.extend(
                self.plan(client, &topic, &Vec::from_iter(partitions), &old)
                    .await?,
            );
        }
        if !self.dry_run {
            client.set_group_offsets(&self.group, &new).await?;
        }
        let moves = new.into_iter().map(|(name, new_offset)| Move {
            topic: name.topic.to_string(),
            partition: name.partition,
            old_offset: old.get(&name).copied(),
            new_offset,
        });
        if self.json {
            return print_json(&Vec::from_iter(moves));
        }
        let rows = moves.map(|it| {
            [
                it.topic,
                it.partition.to_string(),
                cell(it.old_offset),
                it.new_offset.to_string(),
            ]
        });
        print_table(["TOPIC", "PARTITION", "OLD", "NEW"], rows)?;
        if self.dry_run {
            print_line("nothing was changed: this is a dry run")?;
        }
        Ok(())
    }

    /// The partitions to reset, by topic.
    async fn chosen(
        &self,
        client: &Client,
        old: &Offsets,
    ) -> Result<BTreeMap<String, BTreeSet<i32>>> {
        let mut chosen = BTreeMap::<String, BTreeSet<i32>>::new();
        if self.topics.is_empty() {
            let group = &self.group;
            ensure!(
                !old.is_empty(),
                "group {group:?} has no offsets; name a topic with --topic"
            );
            for name in old.keys() {
                chosen
                    .entry(name.topic.to_string())
                    .or_default()
                    .insert(name.partition);
            }
        }
        for topic in &self.topics {
            let all = 0..client.topic(topic).await?.partitions.len() as i32;
            let partitions = chosen.entry(topic.clone()).or_default();
            partitions.extend(&self.partitions);
            if self.partitions.is_empty() {
                partitions.extend(all);
            }
        }
        Ok(chosen)
    }

    async fn plan(
        &self,
        client: &Client,
        topic: &str,
        partitions: &[i32],
        old: &Offsets,
    ) -> Result<Offsets> {
        let ranges = ranges(client, topic, partitions).await?;
        let at_time = match self.since {
            Some(time_ms) => {
                client
                    .find_offsets(topic, partitions, OffsetAt::Time(time_ms))
                    .await?
            }
            None => vec![None; partitions.len()],
        };
        let mut new = Offsets::new();
        for ((&partition, (start, end)), at_time) in partitions.iter().zip(ranges).zip(at_time) {
            let name = TopicPartition::new(topic, partition);
            let offset = match (self.to, self.shift) {
                (Some(place), _) => place.resolve(start, end),
                (_, Some(shift)) => {
                    let cure = "use --to, or choose partitions with --partition";
                    let old = old
                        .get(&name)
                        .with_context(|| format!("{name} has no offset to shift; {cure}"))?;
                    Offset(old.0.saturating_add(shift)).clamp(start, end)
                }
                (None, None) => at_time.map_or(end, |found| found.offset),
            };
            ensure!(
                (start..=end).contains(&offset),
                "offset {offset} is not in {name}, which starts at {start} and ends at {end}; \
                 change --to, or choose partitions with --partition"
            );
            new.insert(name, offset);
        }
        Ok(new)
    }
}

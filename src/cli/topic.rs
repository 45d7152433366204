//! `leat topic`: creates, lists, describes, alters and deletes topics.

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand, value_parser};
use serde::Serialize;

use super::connect::BrokerArgs;
use super::offsets::ranges;
use super::output::{cell, counted, print_json, print_line, print_table};
use super::values;
use crate::client::{Client, NewTopic, Topic};
use crate::error::ErrorCode;
use crate::record::Offset;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Create a topic
    Create(Create),
    /// List the topics
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe(Describe),
    /// Change a topic's settings or replication factor, or add partitions
    Alter(Alter),
    /// Delete topics with all their records
    Delete {
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,

        /// Succeed if a topic does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(clap::Args)]
struct Create {
    topic: String,

    /// How many partitions [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many brokers keep each partition [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,

    /// A setting, such as retention.ms=86400000; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair)]
    set: Vec<(String, String)>,

    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
struct Describe {
    topic: String,

    /// Also show the settings that are at their defaults
    #[arg(short, long)]
    all: bool,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    topic: String,

    /// Grow to this many partitions, which moves most keys to another
    #[arg(short, long, value_name = "N", group = "change")]
    partitions: Option<i32>,

    /// Keep each partition on this many brokers; the replicas move in the background
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..), group = "change")]
    replication_factor: Option<i16>,

    /// A setting, such as retention.ms=86400000; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair, group = "change")]
    set: Vec<(String, String)>,

    /// Return a setting to its default; may be repeated
    #[arg(long, value_name = "NAME", group = "change")]
    reset: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    args.broker.run(async |client| match args.action {
        Action::Create(create) => create.run(&client).await,
        Action::List { json } => list(&client, json).await,
        Action::Describe(describe) => describe.run(&client).await,
        Action::Alter(alter) => alter.run(&client).await,
        Action::Delete { topics, if_exists } => delete(&client, &topics, if_exists).await,
    })
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let topic = NewTopic {
            name: self.topic,
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            settings: self.set,
        };
        let exists = Some(ErrorCode::TopicAlreadyExists);
        match client.create_topic(&topic).await {
            Ok(()) => print_line(&format!("created {}", topic.name)),
            Err(error) if self.if_not_exists && error.code() == exists => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Alter {
    async fn run(self, client: &Client) -> Result<()> {
        let topic = &self.topic;
        let set = self
            .set
            .iter()
            .map(|(name, value)| (&**name, Some(&**value)));
        let reset = self.reset.iter().map(|name| (&**name, None));
        let changes: Vec<_> = set.chain(reset).collect();
        // Settings go first: they are the likelier to be refused, and partitions cannot be taken back.
        if !changes.is_empty() {
            client.alter_topic(topic, &changes).await?;
            print_line(&format!(
                "changed {} of {topic}",
                counted(changes.len(), "setting")
            ))?;
        }
        if let Some(factor) = self.replication_factor {
            client
                .set_replication_factor(topic, factor)
                .await
                .with_context(|| format!("cannot change the replicas of {topic}"))?;
            print_line(&format!(
                "set the replication factor of {topic} to {factor}; `leat cluster status` shows what is still moving"
            ))?;
        }
        if let Some(total) = self.partitions {
            client.add_partitions(topic, total).await?;
            print_line(&format!("grew {topic} to {total} partitions"))?;
        }
        Ok(())
    }
}

async fn delete(client: &Client, topics: &[String], if_exists: bool) -> Result<()> {
    let missing = Some(ErrorCode::UnknownTopicOrPartition);
    for topic in topics {
        match client.delete_topic(topic).await {
            Ok(()) => print_line(&format!("deleted {topic}"))?,
            Err(error) if if_exists && error.code() == missing => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Summary {
    name: String,
    partitions: usize,
    replication_factor: usize,
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let summarise = |topic: Topic| Summary {
        name: topic.name,
        partitions: topic.partitions.len(),
        replication_factor: topic
            .partitions
            .first()
            .map_or(0, |first| first.replicas.len()),
    };
    let topics: Vec<_> = client.topics().await?.into_iter().map(summarise).collect();
    if json {
        return print_json(&topics);
    }
    let rows = topics.into_iter().map(|topic| {
        [
            topic.name,
            topic.partitions.to_string(),
            topic.replication_factor.to_string(),
        ]
    });
    print_table(["TOPIC", "PARTITIONS", "REPLICAS"], rows)
}

#[derive(Serialize)]
struct Description {
    name: String,
    id: String,
    partitions: Vec<PartitionRow>,
    settings: Vec<SettingRow>,
}

/// A partition without a leader has no offsets to show.
#[derive(Serialize)]
struct PartitionRow {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    start_offset: Option<Offset>,
    end_offset: Option<Offset>,
}

#[derive(Serialize)]
struct SettingRow {
    name: String,
    value: Option<String>,
    overridden: bool,
}

impl Describe {
    async fn run(self, client: &Client) -> Result<()> {
        let topic = client.topic(&self.topic).await?;
        let settings = client.topic_settings(&self.topic).await?.into_iter();
        let settings = settings.filter(|setting| setting.overridden || self.all);
        let settings = settings.map(|setting| SettingRow {
            name: setting.name,
            value: setting.value,
            overridden: setting.overridden,
        });
        let description = Description {
            id: topic.id.to_string(),
            partitions: partition_rows(client, topic).await?,
            name: self.topic,
            settings: settings.collect(),
        };
        if self.json {
            return print_json(&description);
        }
        description.print()
    }
}

async fn partition_rows(client: &Client, topic: Topic) -> Result<Vec<PartitionRow>> {
    let rows = (0..)
        .zip(topic.partitions)
        .map(|(partition, state)| PartitionRow {
            partition,
            leader: state.leader,
            replicas: state.replicas,
            in_sync: state.in_sync,
            start_offset: None,
            end_offset: None,
        });
    let mut rows: Vec<_> = rows.collect();
    let led: Vec<_> = rows
        .iter()
        .filter_map(|row| row.leader.and(Some(row.partition)))
        .collect();
    let ranges = ranges(client, &topic.name, &led).await?;
    for (partition, (start, end)) in led.into_iter().zip(ranges) {
        let row = &mut rows[partition as usize];
        (row.start_offset, row.end_offset) = (Some(start), Some(end));
    }
    Ok(rows)
}

impl Description {
    fn print(self) -> Result<()> {
        print_line(&format!("{} (id {})", self.name, self.id))?;
        print_line("")?;
        let rows = self.partitions.into_iter().map(|row| {
            [
                row.partition.to_string(),
                cell(row.leader),
                cell(row.replicas),
                cell(row.in_sync),
                cell(row.start_offset),
                cell(row.end_offset),
            ]
        });
        print_table(
            ["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"],
            rows,
        )?;
        if self.settings.is_empty() {
            return Ok(());
        }
        print_line("")?;
        let rows = self.settings.into_iter().map(|row| {
            let source = if row.overridden { "topic" } else { "default" };
            [row.name, cell(row.value), source.into()]
        });
        print_table(["SETTING", "VALUE", "SOURCE"], rows)
    }
}

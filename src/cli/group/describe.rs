//! `leat group describe`: who reads each partition, and how far behind it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::Summary;
use crate::cli::offsets::ranges;
use crate::cli::output::{cell, counted, print_json, print_line, print_table};
use crate::client::{
    self, Client, ConsumerOptions, GroupMember, Isolation, Offset, Topic, TopicPartition, now_ms,
};
use crate::error::ErrorCode;

/// Only one record is wanted from each partition.
const PEEK_BYTES: usize = 64 << 10;
/// A partition that stays silent this long is shown without an age.
const PEEK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    group: String,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    summary: Summary,
    assignor: String,
    partitions: Vec<PartitionRow>,
    members: Vec<MemberRow>,
}

#[derive(Default, Serialize)]
struct PartitionRow {
    topic: String,
    partition: i32,
    committed_offset: Option<Offset>,
    end_offset: Option<Offset>,
    /// Offsets that are still in the log and after the commit.
    lag_records: Option<i64>,
    /// The age of the first of those records.
    lag_seconds: Option<f64>,
    member: Option<String>,
}

#[derive(Serialize)]
struct MemberRow {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    partition_count: usize,
}

type Rows = BTreeMap<TopicPartition, PartitionRow>;

impl Args {
    pub async fn run(self, client: &Client) -> Result<()> {
        let group = client.group(&self.group).await?;
        let mut rows = Rows::new();
        for (name, offset) in client.group_offsets(&self.group).await? {
            rows.entry(name).or_default().committed_offset = Some(offset);
        }
        for member in &group.members {
            for name in &member.partitions {
                rows.entry(name.clone()).or_default().member = Some(member.id.clone());
            }
        }
        for topic in client.topics().await? {
            let unread = measure_records(client, &topic, &mut rows).await?;
            match measure_seconds(client, &mut rows, unread).await {
                // Only the age takes the right to read, which whoever watches a group may well lack.
                Err(error) if error.code() == Some(ErrorCode::TopicAuthorizationFailed) => {}
                measured => measured?,
            }
        }

        let partitions = rows.into_iter().map(|(name, row)| PartitionRow {
            topic: name.topic.to_string(),
            partition: name.partition,
            ..row
        });
        let description = Description {
            summary: group.summary.into(),
            assignor: group.assignor,
            partitions: partitions.collect(),
            members: group.members.into_iter().map(MemberRow::from).collect(),
        };
        if self.json {
            print_json(&description)
        } else {
            description.print()
        }
    }
}

/// Fills in a topic's ends and lags, and returns the first unread offset of each partition that has one.
async fn measure_records(
    client: &Client,
    topic: &Topic,
    rows: &mut Rows,
) -> Result<BTreeMap<TopicPartition, Offset>> {
    // A member may still hold partitions that are gone, and others may be offline.
    let led = (0..)
        .zip(&topic.partitions)
        .filter(|(_, it)| it.leader.is_some());
    let names = led.map(|(index, _)| TopicPartition::new(topic.name.as_str(), index));
    let names: Vec<_> = names.filter(|name| rows.contains_key(name)).collect();
    let mut unread = BTreeMap::new();
    if names.is_empty() {
        return Ok(unread);
    }
    let indexes: Vec<_> = names.iter().map(|name| name.partition).collect();
    let ranges = ranges(client, &topic.name, &indexes).await?;
    for (name, (start, end)) in names.into_iter().zip(ranges) {
        let row = rows.entry(name.clone()).or_default();
        row.end_offset = Some(end);
        match row.committed_offset.map(|committed| committed.max(start)) {
            Some(next) if next < end => {
                row.lag_records = Some(end - next);
                unread.insert(name, next);
            }
            Some(_) => (row.lag_records, row.lag_seconds) = (Some(0), Some(0.0)),
            None => {}
        }
    }
    Ok(unread)
}

/// Reads the first unread record of each partition, for its timestamp.
async fn measure_seconds(
    client: &Client,
    rows: &mut Rows,
    unread: BTreeMap<TopicPartition, Offset>,
) -> client::Result<()> {
    let mut consumer = client.consumer(ConsumerOptions {
        partition_bytes_max: PEEK_BYTES,
        isolation: Isolation::ReadUncommitted,
        ..ConsumerOptions::default()
    });
    for (name, &offset) in &unread {
        consumer.seek(&name.topic, name.partition, offset);
    }
    let mut waiting = BTreeSet::from_iter(unread.into_keys());
    while !waiting.is_empty() {
        let Ok(first) = tokio::time::timeout(PEEK_TIMEOUT, consumer.recv()).await else {
            break;
        };
        // Unassigning discards all that has arrived, so that is looked at first.
        let (mut next, mut done) = (Some(first?), Vec::new());
        while let Some(batch) = next {
            let name = TopicPartition::new(batch.topic(), batch.partition());
            let row = rows.entry(name.clone()).or_default();
            let record = batch.records().next().transpose()?;
            let at_end = Some(batch.next_offset()) >= row.end_offset;
            if (record.is_some() || at_end) && waiting.remove(&name) {
                row.lag_seconds = record.map_or(Some(0.0), |it| age_seconds(it.timestamp));
                done.push(name);
            }
            next = consumer.try_recv()?;
        }
        for name in done {
            consumer.unassign(&name.topic, name.partition);
        }
    }
    Ok(())
}

/// `None` for a record without a timestamp.
fn age_seconds(timestamp_ms: i64) -> Option<f64> {
    (timestamp_ms >= 0).then(|| (now_ms() - timestamp_ms).max(0) as f64 / 1000.0)
}

impl From<GroupMember> for MemberRow {
    fn from(member: GroupMember) -> Self {
        Self {
            id: member.id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.host,
            partition_count: member.partitions.len(),
        }
    }
}

impl Description {
    fn print(self) -> Result<()> {
        let Summary {
            name,
            protocol,
            state,
        } = self.summary;
        let members = counted(self.members.len(), "member");
        let lag = self.partitions.iter().filter_map(|row| row.lag_records);
        let lag = counted(lag.sum::<i64>() as usize, "record");
        print_line(&format!(
            "{name}: {state}, {protocol} protocol, {members}, {lag} behind"
        ))?;
        if !self.partitions.is_empty() {
            print_line("")?;
            let rows = self.partitions.into_iter().map(|row| {
                [
                    row.topic,
                    row.partition.to_string(),
                    cell(row.committed_offset),
                    cell(row.end_offset),
                    cell(row.lag_records),
                    cell(row.lag_seconds.map(|seconds| format!("{seconds:.1}"))),
                    cell(row.member),
                ]
            });
            print_table(
                [
                    "TOPIC",
                    "PARTITION",
                    "COMMITTED",
                    "END",
                    "LAG",
                    "LAG-SECONDS",
                    "MEMBER",
                ],
                rows,
            )?;
        }
        if !self.members.is_empty() {
            print_line("")?;
            let rows = self.members.into_iter().map(|row| {
                let count = row.partition_count.to_string();
                [
                    row.id,
                    cell(row.instance_id),
                    cell([row.client_id]),
                    row.host,
                    count,
                ]
            });
            print_table(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"], rows)?;
        }
        Ok(())
    }
}

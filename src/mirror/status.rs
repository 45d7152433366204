//! How far each copy has got, as the two clusters tell it. It needs no running mirror.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::Regex;
use serde::Serialize;

use crate::client::{Client, Mirroring, OffsetAt, Topic};

#[derive(Serialize)]
pub struct TopicStatus {
    pub topic: String,
    pub source_cluster: String,
    /// `mirrored`, `promoted`, or `orphaned` if the source lacks the topic that it is a copy of.
    pub state: &'static str,
    /// `None` unless the source was asked, as in each partition.
    pub lag: Option<i64>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Serialize)]
pub struct PartitionStatus {
    pub partition: usize,
    pub end: i64,
    pub source_end: Option<i64>,
    /// Negative if the source has lost records.
    pub lag: Option<i64>,
}

/// The topics with such `names` that are, or were, copies.
pub async fn copies(target: &Client, names: &Regex) -> Result<Vec<(Topic, Mirroring)>> {
    let mut copies = target.copies().await?;
    let topics = target.topics().await?.into_iter();
    let topics = topics.filter(|topic| names.is_match(&topic.name));
    Ok(Vec::from_iter(topics.filter_map(|topic| {
        copies.remove(&topic.id).map(|it| (topic, it))
    })))
}

pub async fn status(
    source: Option<&Client>,
    target: &Client,
    names: &Regex,
) -> Result<Vec<TopicStatus>> {
    let mut originals = BTreeMap::new();
    if let Some(source) = source {
        let cluster_id = source.cluster().await?.id.unwrap_or_default();
        let topics = source.topics().await?.into_iter();
        originals.extend(topics.map(|it| ((cluster_id.clone(), it.name, it.id), source)));
    }
    let mut statuses = Vec::new();
    for (Topic { name, .. }, mirroring) in copies(target, names).await? {
        let (origin, copied) = (mirroring.origin, ends(target, &name).await?);
        let original = originals.get(&(origin.cluster_id.clone(), name.clone(), origin.topic_id));
        let (state, source_ends) = match original {
            _ if mirroring.is_promoted => ("promoted", Vec::new()),
            Some(source) => ("mirrored", ends(source, &name).await?),
            None if source.is_some() => ("orphaned", Vec::new()),
            None => ("mirrored", Vec::new()),
        };
        let partitions = (0..copied.len().max(source_ends.len())).map(|partition| {
            let end = copied.get(partition).copied().unwrap_or(0);
            let source_end = source_ends.get(partition).copied();
            PartitionStatus {
                partition,
                end,
                source_end,
                lag: source_end.map(|source_end| source_end - end),
            }
        });
        let partitions: Vec<_> = partitions.collect();
        let lags = partitions.iter().filter_map(|it| it.lag);
        statuses.push(TopicStatus {
            topic: name,
            source_cluster: origin.cluster_id,
            state,
            lag: lags.map(|lag| lag.max(0)).reduce(i64::saturating_add),
            partitions,
        });
    }
    Ok(statuses)
}

async fn ends(client: &Client, topic: &str) -> Result<Vec<i64>> {
    let ends = client.offsets(topic, OffsetAt::End).await?.into_iter();
    Ok(ends.map(|end| end.map_or(0, |it| it.offset.0)).collect())
}

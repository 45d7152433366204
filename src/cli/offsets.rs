//! Where partitions start and end.

use anyhow::{Context, Result};

use crate::client::{Client, Offset, OffsetAt};

/// For each partition, in order. `at` is a place that every partition has, and so not a time.
pub async fn find(
    client: &Client,
    topic: &str,
    partitions: &[i32],
    at: OffsetAt,
) -> Result<Vec<Offset>> {
    let found = client.find_offsets(topic, partitions, at).await?;
    let offsets = found.into_iter().map(|found| Some(found?.offset));
    Option::from_iter(offsets).context("the broker did not say where a partition starts or ends")
}

/// The start and end of each partition, in order.
pub async fn ranges(
    client: &Client,
    topic: &str,
    partitions: &[i32],
) -> Result<Vec<(Offset, Offset)>> {
    let starts = find(client, topic, partitions, OffsetAt::Start).await?;
    let ends = find(client, topic, partitions, OffsetAt::End).await?;
    Ok(starts.into_iter().zip(ends).collect())
}

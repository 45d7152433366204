//! The topics of a run: created before it, and deleted after it unless they were already there.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::workload::Workload;
use crate::client::{Client, NewTopic, OffsetAt};
use crate::error::ErrorCode;
use crate::record::Offset;

pub struct Topic {
    pub name: String,
    /// What each partition held when the run began.
    pub contents: Vec<Range<Offset>>,
}

/// Adds a topic's name to `made` before asking for it, so that an interrupted run can clean up.
pub async fn prepare(
    client: &Client,
    workload: &Workload,
    run_id: u64,
    made: &mut Vec<String>,
) -> Result<Vec<Topic>> {
    if let Some(name) = &workload.topic {
        match client.topic(name).await {
            Ok(_) => return Ok(vec![existing(client, name, workload).await?]),
            Err(error) if is_missing(&error) && !workload.is_replay() => {}
            Err(error) => return Err(error).context(format!("cannot use topic {name:?}")),
        }
    }
    let mut topics = Vec::new();
    for index in 0..workload.topics {
        let generated = || format!("leat-bench-{:08x}-{index}", run_id as u32);
        let name = workload.topic.clone().unwrap_or_else(generated);
        let request = NewTopic {
            replication_factor: workload.replication_factor,
            settings: workload.topic_config.clone().into_iter().collect(),
            ..NewTopic::new(&name, workload.partitions as i32)
        };
        made.push(name.clone());
        if let Err(error) = client.create_topic(&request).await {
            // A refused name may be somebody else's topic.
            made.pop_if(|_| error.code().is_some());
            return Err(error).context(format!("cannot create topic {name:?}"));
        }
        // Kafka answers before it has made the partitions. Asking for their offsets waits for that.
        topics.push(existing(client, &name, workload).await?);
    }
    Ok(topics)
}

async fn contents(client: &Client, name: &str) -> Result<Vec<Range<Offset>>> {
    let starts = client.offsets(name, OffsetAt::Start).await?;
    let ends = client.offsets(name, OffsetAt::End).await?;
    let ranges = starts.iter().zip(&ends);
    let contents = ranges.map(|(start, end)| Some(start.as_ref()?.offset..end.as_ref()?.offset));
    (contents.collect::<Option<_>>())
        .with_context(|| format!("the broker gave no offsets for topic {name:?}"))
}

async fn existing(client: &Client, name: &str, workload: &Workload) -> Result<Topic> {
    let contents = contents(client, name).await?;
    ensure!(
        !workload.is_replay() || contents.iter().any(|range| !range.is_empty()),
        "topic {name:?} is empty: fill it first, with --topic, --total and --keep-topics"
    );
    Ok(Topic {
        name: name.to_owned(),
        contents,
    })
}

/// How many offsets the topics have gained since the run began.
pub async fn growth(client: &Client, topics: &[Topic]) -> Result<i64> {
    let ends = |contents: &[Range<Offset>]| contents.iter().map(|range| range.end.0).sum::<i64>();
    let mut gained = 0;
    for topic in topics {
        gained += ends(&contents(client, &topic.name).await?) - ends(&topic.contents);
    }
    Ok(gained)
}

pub async fn delete(client: &Client, names: &[String]) -> Result<()> {
    for name in names {
        match client.delete_topic(name).await {
            Err(error) if !is_missing(&error) => {
                return Err(error).context(format!("topic {name:?} is left behind"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_missing(error: &crate::client::Error) -> bool {
    error.code() == Some(ErrorCode::UnknownTopicOrPartition)
}

//! Long-polling Fetch requests, in a session so that each names only the partitions that moved.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::{Connection, millis, topic_name};
use crate::client::error::explain;
use crate::client::transport::{Chunk, Cursor};
use crate::client::{ClientOptions, ConsumerOptions, Result, check};
use crate::error::ErrorCode;
use crate::record::{self, Aborted, Isolation, Offset};

/// The last version that names topics.
const VERSION_MAX: i16 = 12;
const WAIT_MAX: Duration = Duration::from_millis(500);

pub struct Fetches {
    connection: Connection,
    request: FetchRequest,
    partition_bytes_max: i32,
    /// The cursors that have moved since the last request.
    moved: Vec<usize>,
    /// Without a session the broker fills a reply in our order, so we vary who goes first.
    first: usize,
}

impl Fetches {
    pub async fn open(
        address: &str,
        client: &ClientOptions,
        options: &ConsumerOptions,
    ) -> Result<Self> {
        Ok(Self {
            connection: Connection::open(address, client).await?,
            request: FetchRequest::default()
                .with_max_wait_ms(millis(WAIT_MAX.min(client.request_timeout / 2)))
                .with_min_bytes(1)
                .with_isolation_level((options.isolation == Isolation::ReadCommitted).into())
                .with_max_bytes(options.buffer_bytes_max as i32)
                .with_session_epoch(0),
            partition_bytes_max: options.partition_bytes_max as i32,
            moved: Vec::new(),
            first: 0,
        })
    }

    pub async fn read(&mut self, cursors: &mut [Cursor], chunks: &mut Vec<Chunk>) -> Result<()> {
        self.list_partitions(cursors);
        let response = self.connection.call(&self.request, VERSION_MAX).await?;
        check(response.error_code)?;
        self.request.session_id = response.session_id;
        self.request.session_epoch = match response.session_id {
            0 => 0,
            _ => self.request.session_epoch.checked_add(1).unwrap_or(1),
        };
        let mut failure = Ok(());
        for topic in response.responses {
            for answer in topic.partitions {
                let name = (topic.topic.as_str(), answer.partition_index);
                let index = cursors
                    .binary_search_by(|it| (&*it.name.topic, it.name.partition).cmp(&name))
                    .map_err(|_| self.connection.malformed("it has an unknown partition"))?;
                let cursor = &mut cursors[index];
                cursor.out_of_range = answer.error_code == ErrorCode::OffsetOutOfRange.code();
                failure = failure.and(explain(answer.error_code, None, &cursor.name));
                let Some(batches) = answer.records.filter(|batches| !batches.is_empty()) else {
                    continue;
                };
                let end = match self.request.isolation_level {
                    0 => answer.high_watermark,
                    _ => answer.last_stable_offset,
                };
                let aborted = answer
                    .aborted_transactions
                    .iter()
                    .flatten()
                    .map(|it| Aborted {
                        producer_id: it.producer_id.0,
                        first_offset: Offset(it.first_offset),
                    });
                let count = chunks.len();
                for batches in record::empty_aborted(vec![batches], aborted.collect()) {
                    chunks.extend(cursor.advance(batches, Offset(end)));
                }
                self.moved.extend((chunks.len() > count).then_some(index));
            }
        }
        failure
    }

    fn list_partitions(&mut self, cursors: &[Cursor]) {
        if self.request.session_id == 0 {
            self.first = self.moved.last().map_or(self.first, |last| last + 1);
            self.moved = (self.first..cursors.len()).chain(0..self.first).collect();
        } else {
            self.moved.sort_unstable();
        }
        let topics = self
            .moved
            .chunk_by(|&a, &b| cursors[a].name.topic == cursors[b].name.topic);
        let topics = topics.map(|indexes| {
            let partitions = indexes.iter().map(|&index| {
                FetchPartition::default()
                    .with_partition(cursors[index].name.partition)
                    .with_fetch_offset(cursors[index].offset.0)
                    .with_partition_max_bytes(self.partition_bytes_max)
            });
            FetchTopic::default()
                .with_topic(topic_name(&cursors[indexes[0]].name.topic))
                .with_partitions(partitions.collect())
        });
        self.request.topics = topics.collect();
        self.moved.clear();
    }
}

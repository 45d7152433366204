//! The path of every record: choosing its partition and writing it into a batch.

use std::time::Instant;

use super::{Buffer, Lane, Topic};
use crate::client::metadata::no_such_partition;
use crate::client::producer::batch::Batch;
use crate::client::transport::Slot;
use crate::client::{Delivery, Error, Message, Result, Route};
use crate::error::ErrorCode;
use crate::record::{BatchBuilder, Compression, HEADER_BYTES};

impl Buffer {
    #[inline]
    pub fn admit(
        &mut self,
        topic: usize,
        message: &Message<'_>,
        timestamp: i64,
    ) -> Result<Delivery> {
        let entry = &mut self.topics[topic];
        let count = entry.partitions.len();
        let route = match message.partition {
            Some(partition) => Route::Partition(partition),
            None => self
                .options
                .partitioner
                .route(&entry.name, message, count as i32),
        };
        let (partition, sticky) = match route {
            Route::Any => (entry.sticky, true),
            Route::Partition(index) if (index as usize) < count => (index as usize, false),
            Route::Partition(index) => return Err(no_such_partition(&entry.name, index, count)),
            Route::Reject(reason) => return Err(Error::Invalid(reason)),
        };
        let size_max = self.options.batch_bytes_max.min(entry.message_bytes_max);
        let room = self.options.buffer_bytes_max - self.used_bytes;
        let mut slot = Slot { topic, partition };
        let mut appended = entry.partitions[partition]
            .queue
            .append(message, timestamp, size_max, room);
        if appended.is_none() && sticky {
            self.close_batch(slot);
            let entry = &mut self.topics[topic];
            slot.partition = entry.move_sticky();
            appended = entry.partitions[slot.partition]
                .queue
                .append(message, timestamp, size_max, room);
        }
        let (delivery, bytes) = match appended {
            Some(appended) => appended,
            None => self.open_batch(slot, message, timestamp, size_max)?,
        };
        self.used_bytes += bytes;
        if delivery.index_in_batch() + 1 >= self.options.batch_records_max {
            self.close_batch(slot);
        }
        Ok(delivery)
    }

    fn close_batch(&mut self, slot: Slot) {
        if self.partition(slot).queue.close() {
            self.offer(slot, Instant::now());
        }
    }

    fn open_batch(
        &mut self,
        slot: Slot,
        message: &Message<'_>,
        timestamp: i64,
        size_max: usize,
    ) -> Result<(Delivery, usize)> {
        if self.stopped {
            return Err(Error::Stopped);
        }
        if self.is_between_transactions {
            return Err(Error::Invalid(
                "no transaction is open: call `begin` first".into(),
            ));
        }
        let topic = &self.topics[slot.topic];
        let room = self.options.buffer_bytes_max - self.used_bytes;
        let room = room.saturating_sub(Batch::OVERHEAD_BYTES);
        // A good guess means that the batch is never moved. A bad one must not starve the others.
        let guess = topic.batch_bytes_hint + topic.batch_bytes_hint / 4;
        let reserved_bytes = guess.min(size_max).min(room / 4);
        // Only the broker can tell whether a record fits once it is compressed.
        let record_bytes_max = match self.options.compression {
            Compression::None => topic.message_bytes_max,
            _ => usize::MAX,
        };
        let mut builder = BatchBuilder::with_capacity(reserved_bytes);
        let Message {
            key,
            value,
            headers,
            ..
        } = *message;
        if !builder.push_within(room.min(record_bytes_max), timestamp, key, value, headers) {
            return Err(self.refuse(slot, message, room, record_bytes_max));
        }
        // No room is left for another record, so there is nothing to wait for.
        let is_full = builder.size() + (builder.size() - HEADER_BYTES) > size_max;
        let now = Instant::now();
        self.has_transaction_records = true;
        let queue = &mut self.partition(slot).queue;
        let opened = queue.open(builder, reserved_bytes, now);
        if is_full {
            queue.close();
        }
        self.offer(slot, now);
        Ok(opened)
    }

    #[cold]
    fn refuse(
        &mut self,
        slot: Slot,
        message: &Message<'_>,
        room: usize,
        record_bytes_max: usize,
    ) -> Error {
        let payload_bytes = message.payload_bytes();
        let limit = if record_bytes_max <= room.max(payload_bytes) {
            let topic = &self.topics[slot.topic].name;
            format!(
                "the {record_bytes_max} bytes that topic {topic:?} allows: raise its max.message.bytes"
            )
        } else if self.used_bytes == 0 || payload_bytes > self.options.buffer_bytes_max {
            let buffer_bytes = self.options.buffer_bytes_max;
            format!("the producer's buffer of {buffer_bytes} bytes: raise buffer_bytes_max")
        } else {
            if !std::mem::replace(&mut self.blocked, true) {
                self.lanes.iter_mut().for_each(Lane::wake);
            }
            return Error::BufferFull;
        };
        let cause = format!("a record of {payload_bytes} bytes, with its framing, exceeds {limit}");
        Error::refused(ErrorCode::MessageTooLarge, cause)
    }
}

impl Topic {
    /// Moves on to the next partition, passing over stalled ones if any other is left.
    fn move_sticky(&mut self) -> usize {
        let count = self.partitions.len();
        let mut candidates = (1..=count).map(|step| (self.sticky + step) % count);
        let healthy = candidates.find(|&index| !self.partitions[index].queue.is_stalled());
        self.sticky = healthy.unwrap_or((self.sticky + 1) % count);
        self.sticky
    }
}

//! A batch as the application receives it.

use bytes::Bytes;

use crate::client::{Error, Result, TopicPartition};
use crate::error::ErrorCode;
use crate::record::{self, Compression, Header, Offset, Record, Records};

/// Consecutive records of one partition, checked against their CRC.
///
/// Unless they were compressed they are still in the buffer that the socket was read into, and
/// holding the batch keeps that buffer.
#[derive(Clone, Debug)]
pub struct Batch {
    name: TopicPartition,
    bytes: Bytes,
    decompressed: Option<Vec<u8>>,
    from: Offset,
    high_watermark: Offset,
}

impl Batch {
    /// `bytes` is one whole batch, of which the records from offset `from` are wanted.
    pub(super) fn new(
        name: TopicPartition,
        bytes: Bytes,
        from: Offset,
        high_watermark: Offset,
    ) -> Result<Self> {
        let mut batch = Self {
            name,
            bytes,
            decompressed: None,
            from,
            high_watermark,
        };
        if !record::crc_matches(&batch.bytes) {
            return Err(batch.damaged("it fails its CRC"));
        }
        if batch.header().compression() != Some(Compression::None) {
            let mut plain = Vec::new();
            record::records(&batch.bytes, &mut plain)
                .map_err(|cause| batch.damaged(&cause.message))?;
            batch.decompressed = Some(plain);
        }
        Ok(batch)
    }

    fn header(&self) -> Header<'_> {
        Header::parse(&self.bytes).expect("the batch was cut out by its header")
    }

    fn damaged(&self, cause: &str) -> Error {
        let (name, start, end) = (&self.name, self.header().base_offset(), self.next_offset());
        let message = format!(
            "cannot read the batch at offset {start} in {name}: {cause}; seek to {end} to skip it"
        );
        Error::refused(ErrorCode::CorruptMessage, message)
    }

    pub fn name(&self) -> &TopicPartition {
        &self.name
    }

    pub fn topic(&self) -> &str {
        &self.name.topic
    }

    pub fn partition(&self) -> i32 {
        self.name.partition
    }

    /// Where to seek to receive these records again.
    pub fn start_offset(&self) -> Offset {
        self.from.max(self.header().base_offset())
    }

    /// The offset after this batch: where to resume, and what to commit.
    pub fn next_offset(&self) -> Offset {
        self.header().end_offset()
    }

    /// The end of the partition when the batch was read. For a reader of committed records that
    /// is the last stable offset.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// There may be none: a transaction's marker, or an aborted or compacted batch,
    /// only moves the offset on.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'_>>> {
        let header = self.header();
        let plain = self
            .decompressed
            .as_deref()
            .unwrap_or(&self.bytes[record::HEADER_BYTES..]);
        let from = if header.is_control() {
            header.end_offset()
        } else {
            self.from
        };
        Records::new(header, plain).filter_map(move |record| match record {
            Ok(record) => (record.offset >= from).then_some(Ok(record)),
            Err(cause) => Some(Err(self.damaged(&cause.message))),
        })
    }
}

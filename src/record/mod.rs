//! Record batches in Kafka's format (magic 2): the one form in which records travel and are stored.
//!
//! A batch is a fixed [`Header`] and then its records, compressed as a whole or not at all.
//! Producers make one with [`BatchBuilder`], the broker admits it with [`check`] and places it with
//! [`stamp`], and consumers read it with [`records`].

mod aborted;
mod builder;
mod check;
mod compression;
mod header;
mod ids;
mod layout;
mod marker;
mod mirrored;
mod placeholder;
mod read;
mod scan;
mod snappy;
#[cfg(test)]
mod tests;
mod thin;

pub use aborted::{AbortFilter, Aborted, Isolation, empty_aborted};
pub use builder::{BatchBuilder, Sequence, resequence};
pub use check::{Rules, check};
pub use compression::{Compression, INFLATED_BYTES_MAX};
#[cfg(all(any(test, feature = "fuzz"), feature = "server"))]
pub(crate) use header::seal;
pub use header::{HEADER_BYTES, Header, batches, crc_matches, stamp};
pub use ids::{LeaderEpoch, Offset};
pub use layout::{put_varint, take_varint};
pub use marker::{Control, Marker};
pub use mirrored::{
    SKIPPED_OFFSETS_MAX, can_be_mirrored, check_mirrored, is_mirrored_producer, is_same_batch,
    mirrored_header,
};
pub use placeholder::placeholders;
pub use read::{Record, RecordHeader, RecordHeaders, Records, records};
pub use scan::{first_at_or_after, visit_times};
pub use thin::Thinned;

use crate::error::{ErrorCode, Refusal};

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

#[cold]
fn invalid(cause: impl Into<std::borrow::Cow<'static, str>>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRecord, cause)
}

#[cold]
fn malformed() -> Refusal {
    invalid("the batch's records do not match their stated lengths and count")
}

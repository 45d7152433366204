//! What takes the place of records that a salvage gives up.

use std::ops::Range;

use bytes::Bytes;

use crate::record::{self, Offset};
use crate::storage::Log;

pub fn stand_ins(_log: &Log) -> impl Fn(Range<Offset>) -> Vec<Bytes> + use<> {
    |offsets| record::placeholders(offsets).collect()
}

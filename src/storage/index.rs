//! A segment's sparse index, by offset and by time at once.
//!
//! Recent points are in memory. When there are enough, they are written into the segment as a
//! page, and memory keeps only the page's first point. A damaged page is rebuilt from the
//! headers of the runs that it covers.

use serde::{Deserialize, Serialize};

use crate::record::Offset;

/// The start of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub position: u64,
    /// Where the batches before it end.
    pub offset: Offset,
    /// The latest timestamp before it in the segment. This never falls, so it can be searched.
    pub timestamp_before: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Page {
    pub first: Point,
    /// Where the page is, which is also where the runs that it covers end.
    pub position: u64,
    pub length: u32,
}

impl Page {
    /// The points in the page's `body`, if they are in order and belong to it.
    pub fn points(&self, body: &[u8]) -> Option<Vec<Point>> {
        let points: Vec<Point> = postcard::from_bytes(body).ok()?;
        let precedes = |left: &Point, right: &Point| {
            left.position < right.position
                && left.offset <= right.offset
                && left.timestamp_before <= right.timestamp_before
        };
        let belong = *points.first()? == self.first && points.last()?.position < self.position;
        (belong && points.is_sorted_by(precedes)).then_some(points)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Key {
    Offset(Offset),
    /// The first batch with a timestamp this late.
    Time(i64),
}

impl Key {
    /// Whether nothing before `point` matches.
    pub fn is_past(self, point: &Point) -> bool {
        match self {
            Self::Offset(offset) => point.offset <= offset,
            Self::Time(timestamp) => point.timestamp_before < timestamp,
        }
    }
}

/// The position in `points` of the last one that `is_past` holds for, or else of the first.
pub fn last_point<T>(points: &[T], is_past: impl FnMut(&T) -> bool) -> usize {
    points.partition_point(is_past).saturating_sub(1)
}

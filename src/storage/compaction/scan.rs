//! Reading a whole segment in order, checked, and past the caches.

use std::ops::Range;
use std::rc::Rc;

use futures::{Stream, StreamExt, stream};

use crate::record::Offset;
use crate::storage::error::Result;
use crate::storage::load::Span;
use crate::storage::run::Run;
use crate::storage::segment::Segment;
use crate::storage::{Log, Store};

/// The disk works on the next reads while the processor works on the last.
const READS_IN_FLIGHT: usize = 3;

impl Store {
    /// The runs of `segment`, in reads of about `read_bytes`. A read is left out unless
    /// `is_wanted` holds for its offsets.
    pub(super) async fn scan<'a>(
        &'a self,
        log: &'a Rc<Log>,
        segment: &Segment,
        read_bytes: usize,
        is_wanted: impl Fn(Range<Offset>) -> bool,
    ) -> Result<impl Stream<Item = Result<Vec<Run>>> + Unpin + 'a> {
        let mut spans = self.spans(log, segment, read_bytes as u64).await?;
        spans.retain(|span| is_wanted(span.offsets.clone()));
        let reads = stream::iter(spans).map(async |span| {
            log.check_open()?;
            let (lead, blocks) = Span::blocks(&span.positions);
            let buffer = self.read_blocks(log, span.segment, blocks).await?.freeze();
            Ok((span, buffer.slice(lead.min(buffer.len())..)))
        });
        // Checking each only when its turn comes keeps the slices of work short.
        let check = |read: Result<_>| read.and_then(|(span, it)| self.check_runs(log, span, it));
        Ok(Box::pin(reads.buffered(READS_IN_FLIGHT).map(check)))
    }

    async fn spans(&self, log: &Rc<Log>, segment: &Segment, span_bytes: u64) -> Result<Vec<Span>> {
        let mut spans = Vec::<Span>::new();
        for page in segment.pages.iter().map(Some).chain([None]) {
            let (points, end) = match page {
                Some(page) => (
                    self.index_page(log, segment.id, *page).await?,
                    page.position,
                ),
                None => (segment.points[..].into(), segment.bytes),
            };
            let mut next_position = 0;
            for point in points.iter().take_while(|it| it.offset < segment.end) {
                if point.position < next_position {
                    continue;
                }
                if let Some(previous) = spans.last_mut() {
                    previous.positions.end = previous.positions.end.min(point.position);
                    previous.offsets.end = point.offset;
                }
                spans.push(Span {
                    segment: segment.id,
                    positions: point.position..end,
                    offsets: point.offset..segment.end,
                });
                next_position = point.position + span_bytes * 3 / 4;
            }
        }
        Ok(spans)
    }
}

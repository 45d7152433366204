//! A lane: the streams between one broker of the source and one of the destination.
//!
//! The next fetch is under way while earlier ones are being stored.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::time::Instant;

use futures::future::join;
use tokio::sync::mpsc::{Sender, channel};

use super::Mirror;
use super::appender::append_all;
use super::cursor::{Cursor, START_OVER};
use super::fetcher::{Cargo, EARLIEST, Fetcher, LATEST};
use super::stream::{GRACE, Seat};
use crate::client::{Line, Offset, Result, Tip, now_ms};
use crate::record::Header;

const FETCH_BYTES_MAX: usize = 2 << 20;
/// Room in a request for what it says of each partition.
const STRETCH_BYTES_MAX: usize = 64;

pub struct Lane<'a> {
    mirror: &'a Mirror,
    source_address: String,
    target_address: String,
    newcomers: RefCell<Vec<Rc<Seat<'a>>>>,
    /// Everyone who is to hear of a failure.
    seats: RefCell<Vec<Weak<Seat<'a>>>>,
}

impl<'a> Lane<'a> {
    pub fn new(mirror: &'a Mirror, source_address: String, target_address: String) -> Rc<Self> {
        Rc::new(Self {
            mirror,
            source_address,
            target_address,
            newcomers: RefCell::default(),
            seats: RefCell::default(),
        })
    }

    pub fn add(&self, seat: Rc<Seat<'a>>) {
        let mut seats = self.seats.borrow_mut();
        if seats.len() == seats.capacity() {
            seats.retain(|seat| seat.strong_count() > 0);
        }
        seats.push(Rc::downgrade(&seat));
        self.newcomers.borrow_mut().push(seat);
    }

    /// Ends when a connection fails, or no stream is left.
    pub async fn run(self: Rc<Self>) {
        let mirror = self.mirror;
        let opened = async {
            let fetcher = Fetcher::open(mirror, &self.source_address).await?;
            Ok((fetcher, mirror.target.line(&self.target_address).await?))
        };
        let Some((mut fetcher, line)) = self.unless_failed(opened.await) else {
            return;
        };
        let (departures, arrivals) = channel(1);
        // What was fetched from a source that has just died is still stored.
        let fetching = self.fetch_all(&mut fetcher, departures);
        let appending = async { self.unless_failed(append_all(mirror, line, arrivals).await) };
        let (fetched, _) = join(fetching, appending).await;
        self.unless_failed(fetched);
    }

    fn unless_failed<T>(&self, outcome: Result<T>) -> Option<T> {
        let tell_all = |cause| {
            let seats = self.seats.take();
            (seats.iter().filter_map(Weak::upgrade)).for_each(|seat| seat.leave(&cause));
        };
        outcome.map_err(tell_all).ok()
    }

    async fn fetch_all(
        &self,
        fetcher: &mut Fetcher<'a>,
        departures: Sender<Cargo<'a>>,
    ) -> Result<()> {
        let mut request_bytes_max = 0;
        while let Ok(departure) = departures.reserve().await {
            let newcomers = self.newcomers.take();
            for seats in newcomers.chunks(Line::TIPS_MAX) {
                request_bytes_max = self.admit(fetcher, seats).await?;
            }
            if !fetcher.tidy() {
                break;
            }
            let bytes_max = FETCH_BYTES_MAX.min(request_bytes_max / 4);
            let mut cargo = fetcher.fetch(bytes_max).await?;
            let room_bytes =
                request_bytes_max.saturating_sub(STRETCH_BYTES_MAX * (cargo.loads.len() + 1));
            for (seat, load) in &cargo.loads {
                if load.size_bytes > room_bytes {
                    seat.stop(format_args!(
                        "the batch after offset {} is above the destination's limit of \
                         {request_bytes_max} bytes for a request; raise its --memory",
                        load.offsets.start
                    ));
                }
            }
            cargo.loads.retain(|(seat, _)| seat.is_taken());
            if !cargo.loads.is_empty() {
                departure.send(cargo);
            }
        }
        Ok(())
    }

    /// Finds where each stream goes on, and gives the destination's limit for a request.
    /// The copy is asked first, so that a sound source is never the shorter.
    async fn admit(&self, fetcher: &mut Fetcher<'a>, seats: &[Rc<Seat<'a>>]) -> Result<usize> {
        let mut line = self.mirror.target.line(&self.target_address).await?;
        let copies = seats.iter().map(|it| it.stream.copy);
        let found = line.find_tips(copies.collect()).await?;
        let starts = fetcher.find_offsets(seats, EARLIEST).await?;
        let ends = fetcher.find_offsets(seats, LATEST).await?;
        let sources = starts.into_iter().zip(ends);
        for ((seat, tip), (start, end)) in seats.iter().zip(found.tips).zip(sources) {
            let tip = tip.map_err(|refusal| seat.refused(refusal));
            if let (Ok(tip), Some(start), Some(end)) = (tip, start, end)
                && let Some(cursor) = self.resume(seat, tip, start..end)
            {
                fetcher.add(seat.clone(), cursor);
            }
        }
        Ok(found.request_bytes_max)
    }

    fn resume(&self, seat: &Seat, tip: Tip, source: Range<Offset>) -> Option<Cursor> {
        let (stream, copied) = (&seat.stream, tip.offsets.end);
        stream.is_joined.set(false);
        stream.copy_start.set(tip.offsets.start);
        stream.copied.set(Some(copied));
        stream.source_end.set(Some(source.end));
        let short_since = stream.short_since.take().unwrap_or_else(Instant::now);
        if source.end < copied {
            // A leader that has just been elected, or deposed, may not know its end.
            stream.short_since.set(Some(short_since));
            let cause = format!(
                "the source ends at offset {} and the copy at {copied}, so the source has lost records",
                source.end
            );
            match short_since.elapsed() > GRACE {
                true => seat.stop(format_args!("{cause}; {START_OVER}")),
                false => seat.leave(cause),
            }
            return None;
        }
        if source.start > copied && !stream.is_new.get() {
            let last = source.start + -1;
            let text = format_args!(
                "offsets {copied} to {last} were deleted from the source before they could be copied"
            );
            self.mirror.notices.warn(&stream.name, text);
        }
        if tip.offsets.start.max(source.start) >= copied {
            stream.exposure.borrow_mut().note_safe(now_ms());
        } else if let Some(last) = tip.last_header.as_deref().and_then(Header::parse) {
            (stream.exposure.borrow_mut()).note_last_timestamp(last.max_timestamp());
        }
        let cursor = Cursor::new(tip, source.start);
        stream
            .goal
            .update(|goal| goal.or(Some([source.start, source.end])));
        if cursor.is_joined() {
            stream.note_joined();
        }
        Some(cursor)
    }
}

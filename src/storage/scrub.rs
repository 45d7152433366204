//! The scrub: reading cold data now and then, so that damage is found while other copies are sound.

use std::rc::Rc;
use std::time::Duration;

use super::error::{Result, StorageError};
use super::inspect::Piece;
use super::segment::Segment;
use super::{Log, Store};

/// A start has enough to do.
const FIRST_ROUND_DELAY: Duration = Duration::from_mins(10);
const BYTES_PER_SECOND_MIN: f64 = (1 << 20) as f64;
const BYTES_PER_SECOND_MAX: f64 = (64 << 20) as f64;
/// Pauses shorter than this are saved up.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const REPAIR_POLL: Duration = Duration::from_millis(100);
const REPAIR_PATIENCE: Duration = Duration::from_mins(10);

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scrubbed {
    pub bytes: u64,
    pub damaged_segments: u64,
}

impl Store {
    pub fn scrubbed(&self) -> Scrubbed {
        self.scrubbed.get()
    }

    /// Checks every segment about once a `period`, at the slowest pace that does so.
    pub async fn keep_scrubbing(self: Rc<Self>, period: Duration) {
        let clock = &self.env.clock;
        clock.sleep(period.min(FIRST_ROUND_DELAY)).await;
        loop {
            let (began, mut groups) = (clock.now(), self.groups());
            let logs = groups.iter().filter_map(|&group| self.log(group));
            let bytes: u64 = logs.map(|log| log.size_bytes()).sum();
            let rate = (bytes as f64 / period.as_secs_f64())
                .clamp(BYTES_PER_SECOND_MIN, BYTES_PER_SECOND_MAX);
            // Otherwise a broker that restarts often would never reach the last ones.
            fastrand::shuffle(&mut groups);
            for log in groups.into_iter().filter_map(|group| self.log(group)) {
                self.scrub(&log, rate).await;
                clock.next_turn().await;
            }
            clock
                .sleep(period.saturating_sub(clock.now() - began))
                .await;
        }
    }

    async fn scrub(&self, log: &Log, bytes_per_second: f64) {
        let ids = Segment::ids(&log.state().segments);
        for id in ids {
            let Some(segment) = log.live_segment(id) else {
                continue;
            };
            let outcome = self.find_damage(log, &segment, bytes_per_second).await;
            match outcome {
                // Its file may have been removed in mid-read.
                _ if log.live_segment(id).is_none() => {}
                Ok(None) => {}
                Ok(Some(damage)) => self.report_damage(log, &segment, damage).await,
                Err(error) => tracing::warn!("cannot scrub log {}: {error}", log.group),
            }
        }
    }

    async fn find_damage(
        &self,
        log: &Log,
        segment: &Segment,
        bytes_per_second: f64,
    ) -> Result<Option<StorageError>> {
        let (mut inspection, mut paid_for) = (self.inspect(log, segment), 0);
        loop {
            let piece = inspection.next().await?;
            let bytes = inspection.position - paid_for;
            let pause = Duration::from_secs_f64(bytes as f64 / bytes_per_second);
            if pause >= PAUSE_MIN || piece.is_none() {
                paid_for += bytes;
                self.scrubbed.update(|total| Scrubbed {
                    bytes: total.bytes + bytes,
                    ..total
                });
                self.env.clock.sleep(pause).await;
            }
            match piece {
                Some(Piece::Sound(_)) => {}
                Some(Piece::Lost(loss)) => return Ok(Some(loss.cause)),
                None => return Ok(None),
            }
        }
    }

    async fn report_damage(&self, log: &Log, segment: &Segment, damage: StorageError) {
        self.scrubbed.update(|total| Scrubbed {
            damaged_segments: total.damaged_segments + 1,
            ..total
        });
        if !log.has_peers() {
            // It stays in service: these records may well expire before anyone asks for them.
            return tracing::error!(
                "{damage}; there is no other copy: see leat log salvage --help"
            );
        }
        // A log repairs one segment at a time.
        let (clock, began) = (&self.env.clock, self.env.clock.now());
        while log.needs_repair() && clock.now() - began < REPAIR_PATIENCE {
            clock.sleep(REPAIR_POLL).await;
        }
        if log.live_segment(segment.id).is_some() {
            log.note_damage(segment, &damage);
        }
    }
}

//! Sending on a schedule: a thread's producers take its records in turn, as they fall due.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use tokio::task::yield_now;

use super::sender::{Sender, burst_records};
use crate::loadgen::clock::Alarm;
use crate::loadgen::meter::{Meter, record};
use crate::loadgen::schedule::Schedule;
use crate::loadgen::worker::Worker;

/// Records that fall due closer together than this are sent together.
const TICK_NS: u64 = 25_000;
/// An idle core wakes late. Where records are sparse, the pacer wakes this early and watches the
/// clock, so that the delay is not charged to the broker.
const WAKE_EARLY_NS: u64 = 100_000;
/// The longest wait before the pacer looks again at when the run ends.
const SLEEP_MAX_NS: u64 = 100_000_000;
/// How long overdue records may go on being sent after the window, as a share of its length.
const OVERTIME_DIVISOR: u64 = 2;

/// Sends up to `quota` records, at these senders' share of `rate`, until the window ends.
pub async fn run(worker: &Worker, senders: &[Rc<Sender>], rate: u64, mut quota: u64) -> Result<()> {
    let shared = &worker.shared;
    let (workload, clock) = (&shared.workload, shared.clock);
    let start_ns = shared.window().start - workload.warmup.nanos();
    let all = workload.topics * workload.producers;
    let mut schedule = Schedule::new(start_ns, rate, senders.len(), all, worker.rank);
    let mut turns = senders.iter().cycle();
    let alarm = Alarm::new()?;
    // A turn takes longer the more connections there are, and each has to catch up after it.
    let burst = burst_records(workload) * senders.len() as u64;
    let overtime_ns = workload.duration.nanos() / OVERTIME_DIVISOR;
    // Set while catching up after a full buffer, when being late is the broker's doing.
    let mut held_back = false;
    loop {
        let (now_ns, window) = (clock.now_ns(), shared.window());
        if quota == 0 || schedule.due_ns() >= window.end {
            return Ok(());
        }
        if schedule.due_ns() > now_ns {
            held_back = false;
            wait(worker, &alarm, &schedule, now_ns).await?;
            continue;
        }
        if now_ns > window.end.saturating_add(overtime_ns) {
            let (meter, receivers) = (&mut *worker.meter(), workload.receivers() as u64);
            abandon(meter, schedule, quota, receivers, now_ns, window);
            return Ok(());
        }
        let mut blocked = None;
        {
            let (meter, due_max_ns) = (&mut *worker.meter(), now_ns.min(window.end - 1));
            for sender in turns.by_ref().take(burst.min(quota) as usize) {
                let due_ns = schedule.due_ns();
                schedule.advance();
                quota -= 1;
                if !held_back && due_ns >= window.start {
                    record(&mut meter.lateness, now_ns - due_ns, 1);
                }
                blocked = sender
                    .offer(meter, due_ns)?
                    .err()
                    .map(|waiting| (sender, waiting));
                if blocked.is_some() || schedule.due_ns() > due_max_ns {
                    break;
                }
            }
        }
        if let Some((sender, waiting)) = blocked {
            held_back = true;
            sender.insist(waiting).await?;
        } else if schedule.gap_ns() > TICK_NS || schedule.due_ns() <= now_ns {
            yield_now().await;
        }
    }
}

async fn wait(worker: &Worker, alarm: &Alarm, schedule: &Schedule, now_ns: u64) -> Result<()> {
    let (clock, left_ns) = (worker.shared.clock, schedule.due_ns() - now_ns);
    if schedule.gap_ns() < 2 * WAKE_EARLY_NS {
        alarm.sleep(left_ns.max(TICK_NS)).await?;
    } else if left_ns > WAKE_EARLY_NS {
        alarm
            .sleep((left_ns - WAKE_EARLY_NS).min(SLEEP_MAX_NS))
            .await?;
    } else {
        while clock.now_ns() < schedule.due_ns() {
            yield_now().await;
        }
        worker.meter().spin_ns += left_ns;
    }
    Ok(())
}

/// Gives up on the rest of the schedule. Each record counts with the time that it has waited so
/// far: leaving them out would hide the worst latencies of the run.
fn abandon(
    meter: &mut Meter,
    schedule: Schedule,
    quota: u64,
    receivers: u64,
    now_ns: u64,
    window: Range<u64>,
) {
    const SLICES: u64 = 1000;
    let count_before = |end_ns| schedule.count_before(end_ns).min(quota);
    meter.unsent = count_before(window.end);
    let from_ns = schedule.due_ns().max(window.start);
    let edge = |slice| from_ns + (window.end - from_ns) * slice / SLICES;
    for slice in 0..SLICES {
        let count = count_before(edge(slice + 1)) - count_before(edge(slice));
        let waited_ns = now_ns - edge(slice + 1);
        for (flow, count) in [
            (&mut meter.produced, count),
            (&mut meter.consumed, count * receivers),
        ] {
            if count > 0 {
                record(&mut flow.latency, waited_ns, count);
            }
        }
    }
}

//! Decides when a connection sends the records that are waiting for it.
//!
//! Adaptive batching is clocked by acknowledgements, since a round trip can be far shorter than a
//! timer's step. Requests overlap while that is free. Once round trips stretch, more requests would
//! only wait in line at the broker, so records wait here instead, where they can share a batch.

use std::time::{Duration, Instant};

use super::Batching;

/// Tokio's timers fire up to this late.
const TIMER_STEP: Duration = Duration::from_millis(1);

pub struct Pacer {
    batching: Batching,
    in_flight_max: usize,
    /// How many requests may be in flight before records are held back. At least one.
    window: usize,
    /// About the shortest recent round trip: what the path costs with no queue on it.
    round_trip_floor: Duration,
}

/// What is waiting for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backlog {
    pub since: Instant,
    /// Waiting would gain nothing: a batch is full or being retried, or a caller is blocked.
    pub urgent: bool,
}

impl Pacer {
    pub fn new(batching: Batching, in_flight_max: usize) -> Self {
        Self {
            batching,
            in_flight_max,
            window: 1,
            round_trip_floor: Duration::from_secs(3600),
        }
    }

    /// When to send the backlog. `None` means not before an acknowledgement.
    pub fn due(&self, backlog: Backlog, in_flight: usize) -> Option<Instant> {
        let hold = match self.batching {
            _ if in_flight >= self.in_flight_max => return None,
            _ if backlog.urgent => Duration::ZERO,
            Batching::Fixed { linger } => linger,
            Batching::Adaptive { .. } if in_flight < self.window => Duration::ZERO,
            Batching::Adaptive { latency_budget } => latency_budget.saturating_sub(TIMER_STEP),
        };
        backlog.since.checked_add(hold)
    }

    pub fn observe(&mut self, round_trip: Duration) {
        // The floor drifts up, so that it follows a path that has become slower for good.
        let drifted = self.round_trip_floor + self.round_trip_floor / 1024;
        self.round_trip_floor = drifted.min(round_trip);
        self.window = if round_trip <= self.round_trip_floor * 2 {
            (self.window + 1).min(self.in_flight_max)
        } else {
            (self.window - 1).max(1)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn hold(pacer: &Pacer, in_flight: usize, urgent: bool) -> Option<Duration> {
        let since = Instant::now();
        Some(pacer.due(Backlog { since, urgent }, in_flight)? - since)
    }

    #[test]
    fn adaptive_batching_overlaps_requests_only_while_round_trips_stay_short() {
        let mut pacer = Pacer::new(
            Batching::Adaptive {
                latency_budget: 10 * MS,
            },
            5,
        );
        (0..10).for_each(|_| pacer.observe(MS));
        assert_eq!(hold(&pacer, 1, false), Some(Duration::ZERO));

        (0..10).for_each(|_| pacer.observe(5 * MS));
        assert_eq!(hold(&pacer, 0, false), Some(Duration::ZERO));
        assert_eq!(hold(&pacer, 1, false), Some(10 * MS - TIMER_STEP));
        assert_eq!(hold(&pacer, 4, true), Some(Duration::ZERO));
        assert_eq!(hold(&pacer, 5, true), None);
    }

    #[test]
    fn a_linger_holds_even_an_idle_connection_unless_waiting_is_pointless() {
        let pacer = Pacer::new(Batching::Fixed { linger: 3 * MS }, 2);
        assert_eq!(hold(&pacer, 0, false), Some(3 * MS));
        assert_eq!(hold(&pacer, 1, true), Some(Duration::ZERO));
        assert_eq!(hold(&pacer, 2, true), None);
    }
}

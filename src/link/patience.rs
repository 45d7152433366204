//! How long a slow client may keep memory that has been set aside for it.

use std::io;
use std::pin::pin;
use std::time::Duration;

use crate::runtime::{Clock, Lease};

/// While others wait for the memory, a transfer may pause for this long, and must on the whole
/// move at this rate.
pub const GRACE: Duration = Duration::from_secs(1);
const BYTES_PER_SECOND_MIN: f64 = (256 << 10) as f64;
/// With nobody waiting, a connection may be silent for Kafka's `connections.max.idle.ms`.
pub const SILENCE_MAX: Duration = Duration::from_secs(600);

const HOGGING_BYTES: usize = 64 << 10;

/// Yields once the waiting request that holds `lease` keeps much memory from others.
pub async fn hogging(clock: &Clock, lease: &Lease) -> io::Error {
    loop {
        clock.sleep(GRACE).await;
        if lease.amount() > HOGGING_BYTES && lease.is_contended() {
            let cause = "its large request kept waiting while memory was short";
            return io::Error::new(io::ErrorKind::TimedOut, cause);
        }
    }
}

/// The moving of one frame or reply.
pub struct Transfer<'a> {
    clock: &'a Clock,
    started: Duration,
}

impl<'a> Transfer<'a> {
    pub fn start(clock: &'a Clock) -> Self {
        Self {
            clock,
            started: clock.now(),
        }
    }

    /// Awaits the next step, after `moved_bytes`, unless the client is too slow to wait for.
    pub async fn step<T>(
        &self,
        moved_bytes: usize,
        in_the_way: impl Fn() -> bool,
        step: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let (mut step, began) = (pin!(step), self.clock.now());
        let allowed = GRACE + Duration::from_secs_f64(moved_bytes as f64 / BYTES_PER_SECOND_MIN);
        let mut too_slow = began - self.started > allowed;
        while !(too_slow && in_the_way()) && self.clock.now() - began < SILENCE_MAX {
            match self.clock.timeout(GRACE, &mut step).await {
                Some(outcome) => return outcome,
                None => too_slow = true,
            }
        }
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "it stalled while holding memory",
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_silent_client_has_ten_minutes_or_a_second_if_it_is_in_the_way() {
        for (is_in_the_way, allowed_seconds) in [(false, 600), (true, 1)] {
            let clock = Clock::default();
            let transfer = Transfer::start(&clock);
            let mut step = pin!(transfer.step::<()>(0, || is_in_the_way, pending()));
            let given_up_at = (0..1000).find(|seconds| {
                clock.advance(Duration::from_secs(*seconds), 0);
                step.as_mut().now_or_never().is_some()
            });
            assert_eq!(given_up_at, Some(allowed_seconds));
        }
    }
}

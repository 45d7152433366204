//! The run's clock, in nanoseconds, and an alarm finer than tokio's millisecond timers.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Monotonic and shared by all threads, so that one can time what another stamped.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    origin_unix_ns: u64,
}

impl Clock {
    pub fn start() -> Self {
        let since_epoch = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            origin: Instant::now(),
            origin_unix_ns: since_epoch.as_nanos() as u64,
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn unix_ms(&self, time_ns: u64) -> i64 {
        ((self.origin_unix_ns + time_ns) / 1_000_000) as i64
    }

    /// Coarse: up to two milliseconds late.
    pub async fn sleep_until(&self, time_ns: u64) {
        tokio::time::sleep_until((self.origin + Duration::from_nanos(time_ns)).into()).await;
    }
}

/// A timerfd, which the kernel fires without slack.
pub struct Alarm(AsyncFd<OwnedFd>);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        #[allow(
            deprecated,
            reason = "sound for an OwnedFd, and its successor is unsafe"
        )]
        AsyncFd::with_interest(timer, Interest::READABLE).map(Self)
    }

    pub async fn sleep(&self, length_ns: u64) -> io::Result<()> {
        // Zero would disarm the timer.
        let length = Duration::from_nanos(length_ns.max(1));
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec::try_from(length).map_err(io::Error::other)?,
        };
        // Arming resets the count of expiries, so each one is a fresh edge and needs no read.
        rustix::time::timerfd_settime(self.0.get_ref(), TimerfdTimerFlags::empty(), &once)?;
        self.0.readable().await?.clear_ready();
        Ok(())
    }
}

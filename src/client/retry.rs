//! Waiting: for an answer, between attempts, and when to give up.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::{Sleep, sleep, sleep_until};

use super::{Error, Result};

/// Pauses that grow, with jitter so that clients do not return to a restarted broker in step.
#[derive(Default)]
pub struct Backoff {
    last_pause: Duration,
    failing_since: Option<Instant>,
}

impl Backoff {
    const PAUSE_MIN: Duration = Duration::from_millis(5);
    /// Pauses double up to here and then creep, so that a fail-over is noticed soon after it ends.
    const STEEP_UNTIL: Duration = Duration::from_millis(50);
    const PAUSE_MAX: Duration = Duration::from_millis(500);

    pub fn next_pause(&mut self) -> Duration {
        let doubled = (self.last_pause * 2).min(Self::STEEP_UNTIL);
        let grown = doubled.max(self.last_pause.mul_f32(1.03));
        self.last_pause = grown.clamp(Self::PAUSE_MIN, Self::PAUSE_MAX);
        self.last_pause.mul_f32(0.75 + fastrand::f32() / 2.0)
    }

    /// Notes a failure. Gives it back if it is final, or if failures have lasted for `limit`.
    pub fn tolerate(&mut self, error: Error, limit: Duration) -> Result<()> {
        let failing_for = self
            .failing_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let patience = error.patience(limit);
        if failing_for < patience {
            tracing::debug!(%error, "retrying");
            return Ok(());
        }
        self.failing_since = None;
        Err(if patience == limit {
            error.timed_out(limit)
        } else {
            error
        })
    }
}

/// Repeats `attempt` until it succeeds, fails for good, or has kept failing for `limit`.
pub async fn retry<T, F>(limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut backoff = Backoff {
        failing_since: Some(Instant::now()),
        ..Backoff::default()
    };
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => backoff.tolerate(error, limit)?,
        }
        sleep(backoff.next_pause()).await;
    }
}

/// A timer that is cheap to keep setting. Deadlines mostly move later, and then it is left alone
/// until it has rung early, so a request costs no registration with the runtime.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let deadline = deadline.into();
        let sleep = self
            .0
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        while sleep.as_mut().poll(cx).is_ready() {
            if sleep.deadline() == deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
        Poll::Pending
    }

    /// Treats a broker that stays silent for `limit` as a broken connection.
    pub async fn within<T>(
        &mut self,
        limit: Duration,
        address: &str,
        exchange: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut exchange, deadline) = (pin!(exchange), Instant::now() + limit);
        poll_fn(|cx| match exchange.as_mut().poll(cx) {
            Poll::Pending => self
                .poll(cx, deadline)
                .map(|()| Err(silence(address, limit))),
            ready => ready,
        })
        .await
    }
}

/// [`Alarm::within`], for a single use.
pub async fn within<T>(
    limit: Duration,
    address: &str,
    exchange: impl Future<Output = Result<T>>,
) -> Result<T> {
    Alarm::default().within(limit, address, exchange).await
}

pub fn silence(address: &str, limit: Duration) -> Error {
    Error::connection(address, format_args!("no answer within {limit:?}"))
}

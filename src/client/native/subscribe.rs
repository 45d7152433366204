//! Batches that the broker pushes, for as long as it has credit.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::Connection;
use crate::client::retry::Alarm;
use crate::client::transport::{Chunk, Cursor};
use crate::client::{ConsumerOptions, Isolation, Result};
use crate::error::ErrorCode;
use crate::native::{Push, Reply, Request, Subscription};

pub struct Subscriptions {
    connection: Connection,
    window_bytes: usize,
    /// Received, and not yet given back as credit.
    spent_bytes: usize,
    /// Silence is normal here, so after this much of it we ask for a sign of life.
    ping_after: Duration,
    alarm: Alarm,
}

impl Subscriptions {
    /// A subscription's id is its cursor's position in `cursors`.
    pub fn new(
        mut connection: Connection,
        cursors: &[Cursor],
        options: &ConsumerOptions,
        ping_after: Duration,
    ) -> Self {
        let subscriptions = (0..).zip(cursors).map(|(id, cursor)| Subscription {
            id,
            handle: cursor.handle,
            offset: cursor.offset,
            push_bytes_max: options.partition_bytes_max as u32,
        });
        let subscribe = match options.isolation {
            Isolation::ReadCommitted if connection.has_transactions => Request::SubscribeCommitted,
            _ => Request::Subscribe,
        };
        connection.send(&subscribe(subscriptions.collect()));
        Self {
            connection,
            window_bytes: options.buffer_bytes_max,
            spent_bytes: options.buffer_bytes_max,
            ping_after,
            alarm: Alarm::default(),
        }
    }

    pub async fn read(&mut self, cursors: &mut [Cursor], chunks: &mut Vec<Chunk>) -> Result<()> {
        // Credit goes back in large pieces, so that most pushes cost no write.
        if self.spent_bytes > self.window_bytes / 4 {
            let bytes = std::mem::take(&mut self.spent_bytes) as u32;
            self.connection.send(&Request::Credit { bytes });
        }
        let mut ping_at = Some(Instant::now() + self.ping_after);
        poll_fn(|cx| {
            if ping_at.is_some_and(|time| self.alarm.poll(cx, time).is_ready()) {
                ping_at = None;
                self.connection.send(&Request::Ping { id: 0 });
            }
            self.poll_pushes(cx, cursors, chunks)
        })
        .await
    }

    /// Takes every frame that has come. The credit bounds how many that can be.
    fn poll_pushes(
        &mut self,
        cx: &mut Context<'_>,
        cursors: &mut [Cursor],
        chunks: &mut Vec<Chunk>,
    ) -> Poll<Result<()>> {
        let mut progress = Poll::Pending;
        while let Poll::Ready(reply) = self.connection.poll_reply(cx)? {
            match reply {
                Reply::Pushes(pushes) => {
                    let results = pushes
                        .into_iter()
                        .map(|push| self.accept(push, cursors, chunks));
                    // Every push is looked at, even after a refusal.
                    results.reduce(Result::and).transpose()?;
                }
                Reply::Pong { .. } => {}
                _ => return Poll::Ready(Err(self.connection.unexpected())),
            }
            progress = Poll::Ready(Ok(()));
        }
        progress
    }

    fn accept(
        &mut self,
        push: Push,
        cursors: &mut [Cursor],
        chunks: &mut Vec<Chunk>,
    ) -> Result<()> {
        let cursor = cursors
            .get_mut(push.id as usize)
            .ok_or_else(|| self.connection.unexpected())?;
        let pushed = push.outcome.inspect_err(|refusal| {
            cursor.out_of_range = refusal.code == ErrorCode::OffsetOutOfRange;
        })?;
        for batches in pushed.batches {
            self.spent_bytes += batches.len();
            chunks.extend(cursor.advance(batches, pushed.high_watermark));
        }
        Ok(())
    }
}

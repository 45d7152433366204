//! A session's control connection: heartbeats, notices, requests and replies.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::handshake::Card;
use super::registry::{News, Registry};
use super::wire::{self, MESSAGE_BYTES_MAX};
use crate::runtime::{Charge, Meter};
use crate::security::Stream;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// A peer that sends no whole message for this long is down.
const SILENCE_MAX: Duration = Duration::from_secs(2);
/// Messages are never dropped, so a peer that falls this far behind loses its session.
const UNSENT_BYTES_MAX: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Heartbeat,
    Notice(Bytes),
    Request(u64, Bytes),
    /// Without content if the request was dropped unanswered.
    Reply(u64, Option<Bytes>),
}

/// A frame to send, or the reason to stop.
type Order = io::Result<(Bytes, Charge)>;
pub struct Orders(mpsc::UnboundedReceiver<Order>);

pub struct Session {
    pub id: Uuid,
    /// The peer's.
    pub card: Card,
    /// The node id of whichever broker dialled.
    pub dialler: i32,
    orders: mpsc::UnboundedSender<Order>,
    unsent: Meter,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    last_number: u64,
    waiting: HashMap<u64, oneshot::Sender<Bytes>>,
    closed: bool,
}

impl Session {
    pub fn new(id: Uuid, card: Card, dialler: i32) -> (Arc<Self>, Orders) {
        let (orders, queue) = mpsc::unbounded_channel();
        let session = Self {
            id,
            card,
            dialler,
            orders,
            unsent: Meter::default(),
            calls: Mutex::default(),
        };
        (Arc::new(session), Orders(queue))
    }

    pub fn node_id(&self) -> i32 {
        self.card.identity.node_id
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().expect("a panic ends the process")
    }

    pub fn send(&self, message: &Message) {
        if self.unsent.bytes() > UNSENT_BYTES_MAX {
            return self.fail(io::Error::other("it has stopped reading"));
        }
        let frame = wire::encode(message);
        let charge = self.unsent.charge(frame.len());
        // If the session is over, its end is reported instead.
        let _ = self.orders.send(Ok((frame, charge)));
    }

    pub fn call(&self, request: Bytes) -> oneshot::Receiver<Bytes> {
        let (mut calls, (reply, replied)) = (self.calls(), oneshot::channel());
        if !calls.closed {
            calls.last_number += 1;
            let number = calls.last_number;
            calls.waiting.insert(number, reply);
            self.send(&Message::Request(number, request));
        }
        replied
    }

    /// Asks for the session to be ended, from any thread.
    pub fn fail(&self, cause: io::Error) {
        let _ = self.orders.send(Err(cause));
    }

    pub fn is_closed(&self) -> bool {
        self.calls().closed
    }

    pub async fn ended(&self) {
        self.orders.closed().await;
    }

    /// Fails the calls under way, and lets nothing more through.
    pub fn close(&self) {
        *self.calls() = Calls {
            closed: true,
            ..Calls::default()
        };
        self.fail(ErrorKind::ConnectionAborted.into());
    }

    /// Serves an admitted session to its end.
    pub async fn run(self: Arc<Self>, registry: Arc<Registry>, stream: Stream, orders: Orders) {
        let (reader, writer) = tokio::io::split(stream);
        let Err(cause) = tokio::select! {
            ended = self.listen(&registry, BufReader::new(reader)) => ended,
            ended = speak(writer, orders) => ended,
        };
        registry.end(&self, &cause);
    }

    async fn listen(
        self: &Arc<Self>,
        registry: &Registry,
        mut reader: impl AsyncRead + Unpin,
    ) -> io::Result<Infallible> {
        loop {
            let frame =
                wire::within(SILENCE_MAX, wire::read(&mut reader, MESSAGE_BYTES_MAX)).await?;
            let news = match wire::decode(&frame)? {
                Message::Heartbeat => continue,
                Message::Notice(notice) => News::Notice(self.node_id(), notice),
                Message::Request(number, request) => {
                    News::Request(self.card.identity.clone(), request, self.reply_to(number))
                }
                Message::Reply(number, content) => {
                    if let Some((caller, reply)) = self.calls().waiting.remove(&number).zip(content)
                    {
                        // The caller may have given up.
                        let _ = caller.send(reply);
                    }
                    continue;
                }
            };
            let room = registry.room_for(&frame).await;
            // Nothing of a session may be heard after its end, which happens on this thread.
            if !self.is_closed() {
                registry.report(news, room);
            }
        }
    }

    fn reply_to(self: &Arc<Self>, number: u64) -> oneshot::Sender<Bytes> {
        let (session, (reply, replied)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move { session.send(&Message::Reply(number, replied.await.ok())) });
        reply
    }
}

async fn speak(
    mut writer: impl AsyncWrite + Unpin,
    Orders(mut orders): Orders,
) -> io::Result<Infallible> {
    loop {
        let (frame, _charge) = match tokio::time::timeout(HEARTBEAT_INTERVAL, orders.recv()).await {
            Ok(order) => {
                let (frame, charge) = order.expect("the session holds a sender")?;
                (frame, Some(charge))
            }
            Err(_) => (wire::encode(&Message::Heartbeat), None),
        };
        // A peer that speaks and never reads must not hold the session open.
        wire::within(SILENCE_MAX * 5, wire::write(&mut writer, &frame)).await?;
    }
}

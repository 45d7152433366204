//! The broker's end of a native connection.
//!
//! One task does it all: it reads requests, pushes to [`subscriptions`], and writes the [`outbox`].
//! None of these waits for another, except that reading pauses while too much is unanswered or unsent.

mod greeting;
mod operations;
mod outbox;
mod subscriptions;

use std::cell::RefCell;
use std::convert::Infallible;
use std::fmt::Display;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures::future::{Either, LocalBoxFuture, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

pub use self::greeting::{log_in, peek_hello, welcome};
use self::outbox::Outbox;
use self::subscriptions::Subscriptions;
use super::request::kind;
use super::{Ack, Append, Reply, Request, RequestId, Subscription};
use crate::access::Direction;
use crate::broker::{Broker, Caller, Throttle};
use crate::error::{ErrorCode, Refusal};
use crate::link::{Frame, Inbound, Link, Outbound, hogging};
use crate::record::Isolation;
use crate::runtime::{Condition, Lease};

const PRODUCE_BYTES_MAX: usize = 100 << 20;
const OTHER_FRAME_BYTES_MAX: usize = 1 << 20;

const UNANSWERED_PRODUCES_MAX: usize = 1024;
/// Few, because a JoinGroup can hold its memory for minutes.
const UNANSWERED_GROUP_REQUESTS_MAX: usize = 8;

/// What tracking one batch takes until it is acknowledged, however small the batch.
const APPEND_BYTES: usize = 1 << 10;

type Unanswered<T> = RefCell<FuturesUnordered<LocalBoxFuture<'static, T>>>;

struct Connection<'a> {
    broker: &'a Rc<Broker>,
    caller: Caller,
    throttle: Throttle,
    /// Each holds its request's memory until the batches are committed.
    produces: Unanswered<Ack>,
    group_requests: Unanswered<io::Result<Reply>>,
    answered: Condition,
    subscriptions: Subscriptions,
    outbox: Outbox,
}

/// Serves a connection that has been welcomed until it ends, and says why it did.
pub async fn serve(broker: &Rc<Broker>, link: &mut Link, caller: Caller) -> io::Error {
    let connection = Connection {
        broker,
        throttle: Throttle::new(broker.clone(), &caller),
        caller,
        produces: Unanswered::default(),
        group_requests: Unanswered::default(),
        answered: Condition::default(),
        subscriptions: Subscriptions::new(broker),
        outbox: Outbox::new(broker),
    };
    let Err(ending) = connection.run(&mut link.inbound, &link.outbound).await;
    link.outbound.shut_down();
    let produces = connection.produces.take();
    drop(connection);
    produces.count().await;
    ending
}

impl Connection<'_> {
    async fn run(&self, inbound: &mut Inbound, outbound: &Outbound) -> io::Result<Infallible> {
        let converse = async {
            let Err(ending) = self.converse(inbound).await;
            self.wind_down(&ending).await;
            Err(ending)
        };
        let write = self.outbox.send_all(outbound);
        select(pin!(converse), pin!(write)).await.factor_first().0
    }

    async fn converse(&self, inbound: &mut Inbound) -> io::Result<Infallible> {
        let mut read = pin!(self.read_requests(inbound));
        let mut push = pin!(self.subscriptions.push_all(
            self.broker,
            &self.caller,
            &self.throttle,
            &self.outbox
        ));
        poll_fn(|context| {
            // Reading comes first, because what it starts wakes nobody until it has been polled.
            let _: Poll<Infallible> = read.as_mut().poll(context)?;
            self.collect_acks(context);
            self.collect_group_replies(context)?;
            push.as_mut().poll(context).map(Ok)
        })
        .await
    }

    /// Acknowledges the batches that came before the end, and says what the client did wrong.
    async fn wind_down(&self, ending: &io::Error) {
        self.group_requests.borrow_mut().clear();
        let mut produces = self.produces.take();
        while let Some(ack) = produces.next().await {
            self.outbox.add(&Reply::Acks(vec![ack]));
        }
        if ending.kind() == ErrorKind::InvalidData {
            let why = Refusal::new(ErrorCode::InvalidRequest, ending.to_string());
            self.outbox.add(&Reply::Goodbye(why));
        }
        self.outbox.sent().await;
    }

    async fn read_requests(&self, inbound: &mut Inbound) -> io::Result<Infallible> {
        loop {
            let room = pin!(self.room_for_a_request());
            if let Either::Right(_) = select(room, pin!(inbound.closed())).await {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if self.throttle.is_in_force() {
                inbound.await_quota(&self.throttle, direction_of).await?;
            }
            self.start(inbound.frame(frame_bytes_max).await?).await?;
        }
    }

    async fn room_for_a_request(&self) {
        let has_room = || {
            self.produces.borrow().len() < UNANSWERED_PRODUCES_MAX
                && self.group_requests.borrow().len() < UNANSWERED_GROUP_REQUESTS_MAX
        };
        self.answered.until(has_room).await;
        self.outbox.room().await;
    }

    async fn start(&self, Frame { bytes, lease }: Frame) -> io::Result<()> {
        match Request::decode(bytes).map_err(violation)? {
            Request::Produce { id, appends } => self.produce(id, None, appends, lease),
            Request::ProduceInTransaction {
                id,
                transactional_id,
                appends,
            } => self.produce(id, Some(&transactional_id), appends, lease),
            Request::Group { id, request } => {
                let (broker, caller) = (self.broker.clone(), self.caller.clone());
                let reply = async move {
                    let reply = pin!(operations::ask_group(&broker, caller, id, request));
                    match select(reply, pin!(hogging(broker.clock(), &lease))).await {
                        Either::Left((reply, _)) => reply.map_err(violation),
                        Either::Right((ending, _)) => Err(ending),
                    }
                };
                self.group_requests.borrow().push(reply.boxed_local());
            }
            Request::Resolve { id, topic } => {
                self.broker.memory().reply_room().await;
                let outcome = operations::resolve(self.broker, &self.caller, &topic);
                self.outbox.add(&Reply::Resolved { id, outcome });
            }
            Request::Subscribe(new) => self.subscribe(&new, Isolation::ReadUncommitted)?,
            Request::SubscribeCommitted(new) => self.subscribe(&new, Isolation::ReadCommitted)?,
            Request::Unsubscribe(ids) => self.subscriptions.remove(&ids),
            Request::Credit { bytes } => self.subscriptions.grant(bytes),
            Request::Identify { client_id } => self.throttle.identify(&client_id),
            Request::Ping { id } => self.outbox.add(&Reply::Pong { id }),
        }
        Ok(())
    }

    fn produce(
        &self,
        id: RequestId,
        transactional_id: Option<&str>,
        appends: Vec<Append>,
        mut lease: Lease,
    ) {
        lease.resize(lease.amount() + appends.len() * APPEND_BYTES);
        let bytes = appends.iter().map(|append| append.batch.len()).sum();
        self.throttle.charge(Direction::Produce, bytes);
        let ack = operations::produce(self.broker, &self.caller, id, transactional_id, appends);
        self.produces
            .borrow()
            .push(ack.inspect(|_| drop(lease)).boxed_local());
    }

    fn subscribe(&self, new: &[Subscription], isolation: Isolation) -> io::Result<()> {
        self.subscriptions.add(new, isolation).map_err(violation)
    }

    /// This goes on while a send is stuck, so a client that does not read holds no request's memory.
    fn collect_acks(&self, context: &mut Context<'_>) {
        let mut acks = Vec::new();
        while let Poll::Ready(Some(ack)) = self.produces.borrow_mut().poll_next_unpin(context) {
            acks.push(ack);
        }
        if !acks.is_empty() {
            self.outbox.add(&Reply::Acks(acks));
            self.answered.notify();
        }
    }

    fn collect_group_replies(&self, context: &mut Context<'_>) -> io::Result<()> {
        let mut requests = self.group_requests.borrow_mut();
        while !requests.is_empty()
            && let Poll::Ready(Some(reply)) = requests.poll_next_unpin(context)
        {
            self.outbox.add(&reply?);
            self.answered.notify();
        }
        Ok(())
    }
}

fn frame_bytes_max(kind: i16) -> Option<usize> {
    match kind as u16 {
        kind::PRODUCE | kind::PRODUCE_IN_TRANSACTION => Some(PRODUCE_BYTES_MAX),
        kind::RESOLVE..=kind::PING | kind::SUBSCRIBE_COMMITTED | kind::IDENTIFY => {
            Some(OTHER_FRAME_BYTES_MAX)
        }
        _ => None,
    }
}

/// Pushes have their own pauses.
fn direction_of(kind: i16) -> Option<Direction> {
    matches!(kind as u16, kind::PRODUCE | kind::PRODUCE_IN_TRANSACTION)
        .then_some(Direction::Produce)
}

fn violation(cause: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

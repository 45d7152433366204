//! One Kafka connection. Replies leave in the order of their requests.
//!
//! Produce requests overlap, as a mirror's appends do, so that they can share a commit. Any other
//! request waits for those before it and is answered alone, as in Kafka.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Either, LocalBoxFuture, poll_fn, select};
use kafka_protocol::messages::ApiKey;

use super::sasl::Conversation;
use super::{Close, Session, frame_bytes_max, mirroring};
use crate::access::Direction;
use crate::broker::{Admission, Broker, Caller, Memory, Origin};
use crate::link::{BUFFER_BYTES, Frame, Inbound, Link, Outbound};
use crate::runtime::Condition;

/// Produce requests that one connection may have unanswered.
const PIPELINE_MAX: usize = 1024;

/// A large request other than Produce is mostly lists, which take this much more once decoded.
const DECODED_GROWTH: usize = 12;

const WIDE_REPLY_BYTES: usize = 64 << 10;

type Reply = Result<Vec<Bytes>, Close>;

#[derive(Default)]
struct Pipeline {
    /// Each holds its request's memory until the request is done with.
    replies: RefCell<VecDeque<LocalBoxFuture<'static, Reply>>>,
    /// Requests whose replies have not been sent yet.
    unanswered: Cell<usize>,
    submitted: Condition,
    answered: Condition,
}

/// Serves the connection until it ends, and says why it did.
pub async fn serve(broker: &Rc<Broker>, link: &mut Link, caller: Caller) -> io::Error {
    let (session, pipeline) = (Session::new(broker.clone(), caller), Pipeline::default());
    let login = link.admission.as_ref().map(|it| (it, link.origin()));
    let Err(error) = {
        let read = pin!(read_requests(
            &session,
            &pipeline,
            &mut link.inbound,
            &link.outbound,
            login
        ));
        let write = pin!(write_replies(broker.memory(), &pipeline, &link.outbound));
        match select(read, write).await {
            // The requests before a bad one still get their replies.
            Either::Left((ended, write)) => {
                select(pin!(pipeline.drained()), write).await;
                ended
            }
            Either::Right((ended, _)) => ended,
        }
    };
    link.outbound.shut_down();
    for reply in pipeline.replies.take() {
        drop(reply.await);
    }
    error
}

impl Pipeline {
    /// Yields when there is room for another.
    async fn add(&self, reply: LocalBoxFuture<'static, Reply>) {
        self.replies.borrow_mut().push_back(reply);
        self.unanswered.update(|count| count + 1);
        self.submitted.notify();
        (self.answered)
            .until(|| self.unanswered.get() < PIPELINE_MAX)
            .await;
    }

    async fn drained(&self) {
        self.answered.until(|| self.unanswered.get() == 0).await;
    }
}

async fn read_requests(
    session: &Session,
    pipeline: &Pipeline,
    inbound: &mut Inbound,
    outbound: &Outbound,
    login: Option<(&Admission, Origin)>,
) -> io::Result<Infallible> {
    loop {
        if session.throttle.is_in_force() {
            inbound.await_quota(&session.throttle, direction_of).await?;
        }
        let frame = inbound.frame(frame_bytes_max).await?;
        let is = |api: ApiKey| frame.bytes.starts_with(&(api as i16).to_be_bytes());
        if is(ApiKey::Produce) {
            let reply = session.produce(frame.bytes, frame.lease)?;
            pipeline.add(reply.boxed_local()).await;
        } else if (frame.bytes).starts_with(&mirroring::APPEND_API.key.to_be_bytes()) {
            let reply = mirroring::submit(&frame.bytes, session, Some(frame.lease))?;
            pipeline.add(reply.boxed_local()).await;
        } else if let Some((admission, origin)) = login.filter(|_| is(ApiKey::SaslHandshake)) {
            drop(frame.lease);
            pipeline.drained().await;
            let mut conversation = Conversation {
                broker: &session.broker,
                origin,
                inbound,
                outbound,
                admission: Some(admission),
            };
            admission.renew(Box::pin(conversation.run(&frame.bytes)).await?);
        } else if let Some((admission, _)) = login.filter(|_| is(ApiKey::AlterUserScramCredentials))
        {
            pipeline.drained().await;
            let answer = answer_alone(session, pipeline, inbound, outbound, frame);
            Box::pin(admission.sparing(answer)).await?;
        } else {
            answer_alone(session, pipeline, inbound, outbound, frame).await?;
        }
    }
}

fn direction_of(api_key: i16) -> Option<Direction> {
    match ApiKey::try_from(api_key) {
        Ok(ApiKey::Produce) => Some(Direction::Produce),
        Ok(ApiKey::Fetch) => Some(Direction::Consume),
        _ => None,
    }
}

async fn answer_alone(
    session: &Session,
    pipeline: &Pipeline,
    inbound: &mut Inbound,
    outbound: &Outbound,
    Frame { bytes, mut lease }: Frame,
) -> io::Result<()> {
    if bytes.len() > BUFFER_BYTES {
        lease.resize(lease.amount() * DECODED_GROWTH);
    }
    let is_fetch = bytes.starts_with(&(ApiKey::Fetch as i16).to_be_bytes());
    let watch_for_next_request = is_fetch.then(|| session.begin_fetch());
    let answer = Box::pin(async {
        pipeline.drained().await;
        session.broker.memory().reply_room().await;
        session.answer(bytes).await
    });
    let abandoned = async {
        if let Some(watch) = watch_for_next_request {
            watch(inbound).await;
        }
        inbound.abandoned(&lease).await
    };
    let reply = match select(answer, pin!(abandoned)).await {
        Either::Left((reply, _)) => reply,
        Either::Right((error, _)) => return Err(error),
    };
    drop(lease);
    outbound.send(reply?).await
}

async fn write_replies(
    memory: &Memory,
    pipeline: &Pipeline,
    outbound: &Outbound,
) -> io::Result<Infallible> {
    loop {
        pipeline
            .submitted
            .until(|| !pipeline.replies.borrow().is_empty())
            .await;
        // Every reply that is ready goes out in one send.
        let (mut slices, mut count, mut failure) = (Vec::new(), 0, None);
        poll_fn(|context| {
            let mut replies = pipeline.replies.borrow_mut();
            while let Some(Poll::Ready(reply)) =
                replies.front_mut().map(|reply| reply.poll_unpin(context))
            {
                replies.pop_front();
                count += 1;
                match reply {
                    Ok(reply) if slices.is_empty() => slices = reply,
                    Ok(reply) => slices.extend(reply),
                    Err(close) => {
                        failure = Some(close);
                        break;
                    }
                }
            }
            if count > 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        // The reply to a wide request stands in for it, so that the next waits until it has gone.
        let bytes: usize = slices.iter().map(Bytes::len).sum();
        let held = (bytes > WIDE_REPLY_BYTES).then(|| memory.large_requests.take(bytes));
        let holds_requests = || held.is_some() || !pipeline.replies.borrow().is_empty();
        outbound.send_holding(slices, holds_requests).await?;
        failure.map_or(Ok(()), Err)?;
        pipeline.unanswered.update(|unanswered| unanswered - count);
        pipeline.answered.notify();
    }
}

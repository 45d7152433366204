//! Accepting connections, dealing them out to the shards, and telling the protocols apart.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::broker::Broker;
use crate::link::{Accepted, Link};
use crate::runtime::{Mailbox, Meter};
use crate::{kafka, native};

/// However badly clients behave, each thread logs at most this many complaints a second.
const COMPLAINTS_PER_SECOND: u32 = 10;

/// Accepts on a thread of its own, so that a killed broker's port is free at once.
pub fn start(listener: TcpListener, shards: Arc<[Mailbox]>, connections_max: usize) {
    let connections = Meter::default();
    std::thread::spawn(move || {
        for shard in shards.iter().cycle() {
            match listener.accept() {
                Ok((_, peer)) if connections.bytes() >= connections_max => complain(format_args!(
                    "refused {peer}: {connections_max} connections are all that --memory and the open file limit allow"
                )),
                Ok((stream, peer)) => {
                    let accepted = Accepted {
                        fd: stream.into(),
                        peer,
                        unread: Vec::new(),
                        place: connections.charge(1),
                    };
                    shard.post(move || adopt(&Broker::current(), accepted));
                }
                Err(error) => {
                    complain(format_args!("cannot accept a connection: {error}"));
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        }
    });
}

fn adopt(broker: &Rc<Broker>, accepted: Accepted) {
    let (broker, mut link) = (broker.clone(), Link::new(broker, accepted));
    broker.clone().spawn(async move {
        let ending: io::Error = match native::peek_hello(&mut link.inbound).await {
            Ok(None) => kafka::serve(&broker, &mut link).await,
            Ok(Some(hello)) => match usize::from(hello.shard) {
                shard if shard != broker.shard() && shard < broker.shard_count() => {
                    return hand_over(&broker, link, shard).await;
                }
                _ => native::serve(&broker, &mut link, hello).await,
            },
            Err(_) => return link.outbound.shut_down(),
        };
        // Errors of our own making carry a cause. Hanging up is any client's right.
        if matches!(ending.kind(), ErrorKind::InvalidData | ErrorKind::TimedOut)
            && ending.get_ref().is_some()
        {
            complain(format_args!(
                "closed the connection from {}: {ending}",
                link.peer
            ));
        }
    });
}

/// Moves a connection to `shard`, which starts again from the bytes that were read here.
async fn hand_over(broker: &Rc<Broker>, link: Link, shard: usize) {
    let accepted = link.detach().expect("only a greeting has been read");
    let arrive = move |broker| {
        adopt(&broker, accepted);
        std::future::ready(())
    };
    broker.on_shard(shard, arrive).await;
}

fn complain(complaint: impl Display) {
    thread_local! {
        static THIS_SECOND: Cell<(Instant, u32)> = Cell::new((Instant::now(), 0));
    }
    let (began, count) = THIS_SECOND.get();
    let (began, count) = if began.elapsed() < Duration::from_secs(1) {
        (began, count)
    } else {
        (Instant::now(), 0)
    };
    THIS_SECOND.set((began, count + 1));
    if count < COMPLAINTS_PER_SECOND {
        tracing::warn!("{complaint}");
    }
}

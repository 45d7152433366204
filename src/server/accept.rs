//! Accepting connections, dealing them out to the shards, telling the protocols apart, and having
//! each connection log in before it is served.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::door::{Door, Entered};
use crate::broker::{Broker, Caller, Login};
use crate::link::{Accepted, Link, Lobby, Ticket};
use crate::native::Hello;
use crate::runtime::{Mailbox, Meter};
use crate::security::Stream;
use crate::{kafka, native};

/// How many connections may have been told to make room, and not have closed yet.
const LEAVING_MAX: usize = 16;

pub struct Entrance {
    pub connections_max: usize,
    pub requires_login: bool,
    /// With it, every client must use TLS.
    pub door: Option<Door>,
}

/// Accepts on a thread of its own, so that a killed broker's port is free at once.
pub fn start(listener: TcpListener, shards: Arc<[Mailbox]>, entrance: Entrance) {
    let (connections, lobby) = (Meter::default(), Lobby::default());
    let (connections_max, requires_login) = (entrance.connections_max, entrance.requires_login);
    std::thread::spawn(move || {
        for shard in shards.iter().cycle() {
            let (stream, peer) = match listener.accept() {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    std::thread::sleep(Duration::from_millis(10));
                    continue;
                }
            };
            if connections.bytes() >= connections_max && !lobby.evict() {
                tracing::warn!(
                    "refused {peer}: {connections_max} connections are all that --memory and the open file limit allow"
                );
                continue;
            }
            while connections.bytes() >= connections_max + LEAVING_MAX {
                std::thread::sleep(Duration::from_millis(1));
            }
            let (shard, place) = (shard.clone(), connections.charge(1));
            let deal = move |entered: Entered, ticket: Option<Ticket>| {
                let ticket = ticket.filter(|_| requires_login && entered.certified.is_none());
                let accepted = Accepted {
                    fd: entered.stream.into(),
                    tls: entered.tls,
                    certified: entered.certified,
                    peer,
                    unread: Vec::new(),
                    place,
                };
                shard.post(move || adopt(&Broker::current(), accepted, ticket));
            };
            match &entrance.door {
                Some(door) => {
                    door.open(
                        stream,
                        lobby.enter(peer.ip()),
                        move |entered, ticket| match entered {
                            Ok(entered) => deal(entered, Some(ticket)),
                            Err(ending) => report(peer, &ending),
                        },
                    )
                }
                None => {
                    let entered = Entered {
                        stream,
                        tls: None,
                        certified: None,
                    };
                    deal(entered, requires_login.then(|| lobby.enter(peer.ip())));
                }
            }
        }
    });
}

/// How a connection's opening ends.
enum Opened {
    Here(Option<Hello>, Option<Login>),
    /// A native client has asked for this other shard, and will log in there.
    Elsewhere(usize),
}

fn adopt(broker: &Rc<Broker>, accepted: Accepted, mut ticket: Option<Ticket>) {
    let (broker, mut link) = (broker.clone(), Link::new(broker, accepted));
    broker.clone().spawn(async move {
        let _counted = broker.count_connection();
        let opening = Box::pin(open(&broker, &mut link));
        let opened = match &mut ticket {
            Some(ticket) => ticket.on_shard(broker.clock(), opening).await,
            None => opening.await,
        };
        let ending = match opened {
            Ok(Opened::Elsewhere(shard)) => return hand_over(&broker, link, ticket, shard).await,
            Ok(Opened::Here(hello, login)) => {
                drop(ticket);
                let caller = match login {
                    Some(login) => link.admit(&broker, login),
                    None => Caller::unchecked(link.peer),
                };
                match hello {
                    None => kafka::serve(&broker, &mut link, caller).await,
                    Some(_) => native::serve(&broker, &mut link, caller).await,
                }
            }
            Err(ending) => {
                link.outbound.shut_down();
                ending
            }
        };
        report(link.peer, &ending);
    });
}

async fn open(broker: &Rc<Broker>, link: &mut Link) -> io::Result<Opened> {
    if link.inbound.peek().await? == [Stream::TLS_START, 3] {
        let cause = "it uses TLS, and this broker has no --tls-cert-file";
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    let hello = native::peek_hello(&mut link.inbound).await?;
    if let Some(hello) = hello {
        let shard = usize::from(hello.shard);
        if shard != broker.shard() && shard < broker.shard_count() {
            return Ok(Opened::Elsewhere(shard));
        }
        native::welcome(broker, link, hello).await?;
    }
    let login = match hello {
        _ if !broker.requires_login() => None,
        None => Some(kafka::log_in(broker, link).await?),
        Some(_) => Some(native::log_in(broker, link).await?),
    };
    Ok(Opened::Here(hello, login))
}

/// Moves a connection to `shard`, which starts again from the bytes that were read here.
async fn hand_over(broker: &Rc<Broker>, link: Link, ticket: Option<Ticket>, shard: usize) {
    let accepted = link.detach().expect("only a greeting has been read");
    let arrive = move |broker| {
        adopt(&broker, accepted, ticket);
        std::future::ready(())
    };
    broker.on_shard(shard, arrive).await;
}

/// Errors of our own making carry a cause. Hanging up is any client's right.
fn report(peer: SocketAddr, ending: &io::Error) {
    if matches!(ending.kind(), ErrorKind::InvalidData | ErrorKind::TimedOut)
        && ending.get_ref().is_some()
    {
        tracing::warn!(%peer, "closed the connection: {ending}");
    }
}

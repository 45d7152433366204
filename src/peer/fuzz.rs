//! For the fuzzer: no stream of bytes passes the handshake, and a session's messages round-trip.

use std::num::NonZeroU16;

use futures::executor::block_on;
use uuid::Uuid;

use super::handshake::{Card, Purpose, Verdict, as_acceptor, as_dialler};
use super::secret::Secret;
use super::session::Message;
use super::{Identity, PeerError};
use crate::fuzz::{Parser, serialized};

pub const PARSERS: &[Parser] = &[
    Parser {
        check: |input| is_refused(accept(input).0),
        seeds: || vec![overheard().0],
    },
    Parser {
        check: |input| is_refused(dial(input).0),
        seeds: || vec![overheard().1],
    },
    serialized::<Verdict>(),
    serialized::<Message>(),
];

/// How a handshake ended, and what this side sent.
type Attempt = (Result<(), PeerError>, Vec<u8>);

fn is_refused(outcome: Result<(), PeerError>) -> bool {
    let error = outcome.expect_err("a stranger was admitted");
    matches!(error, PeerError::Refused(_))
}

fn card() -> Card {
    Card {
        identity: Identity {
            node_id: 1,
            disk_id: Uuid::from_u128(2),
            cluster_id: Some("cluster".into()),
        },
        boot_id: 3,
        shard_count: NonZeroU16::MIN,
    }
}

fn secret() -> Secret {
    Secret(vec![7; 32])
}

fn accept(received: &[u8]) -> Attempt {
    let mut stream = tokio::io::join(received, Vec::new());
    let outcome = block_on(as_acceptor(&mut stream, &secret(), &card()));
    (outcome.map(drop), stream.into_inner().1)
}

fn dial(received: &[u8]) -> Attempt {
    let mut stream = tokio::io::join(received, Vec::new());
    let purpose = Purpose::Session(Uuid::from_u128(4));
    let outcome = block_on(as_dialler(&mut stream, &secret(), &card(), purpose));
    (outcome.map(drop), stream.into_inner().1)
}

/// What a dialler and an acceptor that hold the secret sent, in other handshakes.
fn overheard() -> (Vec<u8>, Vec<u8>) {
    let dialled = dial(&accept(&dial(&[]).1).1).1;
    let accepted = accept(&dialled).1;
    (dialled, accepted)
}

//! Leat's own protocol, as specified in `docs/native-protocol.md`.
//!
//! A connection opens with a [`Hello`] and a [`Welcome`]. After that the client sends [`Request`]
//! frames and the broker sends [`Reply`] frames, each whenever it has something to say.

mod frame;
mod handshake;
mod login;
mod reply;
mod request;
#[cfg(feature = "server")]
mod server;
#[cfg(test)]
mod tests;

pub use frame::{Encoder, LENGTH_BYTES, Malformed, split_frame};
pub use handshake::{ANY_SHARD, Hello, MAGIC, VERSION, VERSION_MIN, Welcome};
pub use login::{LoginReply, LoginRequest};
pub use reply::{Ack, Placement, Push, Pushed, Reply, Resolved, Stored};
pub use request::{Append, ENTRIES_MAX, Request, Subscription};
#[cfg(feature = "server")]
pub use server::{log_in, peek_hello, serve, welcome};

/// Stands for one partition of one topic. A cluster never gives it to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u64);

/// The client's name for a request, which the broker repeats in its answer.
pub type RequestId = u32;

/// The client's name for a subscription, which the broker repeats in every push.
pub type SubscriptionId = u32;

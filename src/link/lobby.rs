//! The connections that have not proved themselves yet.
//!
//! Each has little time, and gives up its place when the broker is full. The address with the
//! most of them loses its oldest, so a crowd displaces itself before it displaces anyone else.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::future::{Either, select};

use crate::runtime::{Clock, from_any_shard};

/// For the TLS handshake and the login together.
const STAY_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Lobby(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    arrivals: u64,
    /// By order of arrival. Dropping a sender evicts its connection.
    by_address: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    /// For each address: how many it has, and the inverse of its oldest's number.
    by_size: BTreeSet<(usize, u64, IpAddr)>,
}

/// A place in the lobby, given up when dropped. It may move between threads.
pub struct Ticket {
    lobby: Lobby,
    address: IpAddr,
    number: u64,
    deadline: Instant,
    evicted: oneshot::Receiver<()>,
}

impl Lobby {
    pub fn enter(&self, address: IpAddr) -> Ticket {
        let (mut waiting, (evict, evicted)) = (self.waiting(), oneshot::channel());
        waiting.arrivals += 1;
        let number = waiting.arrivals;
        waiting.change(address, |queue| drop(queue.insert(number, evict)));
        Ticket {
            lobby: self.clone(),
            address,
            number,
            deadline: Instant::now() + STAY_MAX,
            evicted,
        }
    }

    /// Tells one connection to close, if there is any.
    pub fn evict(&self) -> bool {
        let mut waiting = self.waiting();
        let crowd = waiting.by_size.last().map(|&(.., address)| address);
        crowd
            .inspect(|&address| waiting.change(address, |queue| drop(queue.pop_first())))
            .is_some()
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Waiting {
    fn change(
        &mut self,
        address: IpAddr,
        edit: impl FnOnce(&mut BTreeMap<u64, oneshot::Sender<()>>),
    ) {
        let rank = |queue: &BTreeMap<u64, _>| Some((queue.len(), !queue.keys().next()?, address));
        let mut queue = self.by_address.remove(&address).unwrap_or_default();
        if let Some(rank) = rank(&queue) {
            self.by_size.remove(&rank);
        }
        edit(&mut queue);
        if let Some(rank) = rank(&queue) {
            self.by_size.insert(rank);
            self.by_address.insert(address, queue);
        }
    }
}

impl Ticket {
    /// Awaits `work` on a shard, unless the connection must go first.
    pub async fn on_shard<T>(
        &mut self,
        clock: &Clock,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let evicted = from_any_shard(&mut self.evicted);
        in_time(clock.timeout(time_left, unless(evicted, work)).await)
    }

    /// The same, on tokio.
    pub async fn on_tokio<T>(
        &mut self,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let work = unless(&mut self.evicted, work);
        in_time(
            tokio::time::timeout_at(self.deadline.into(), work)
                .await
                .ok(),
        )
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let leave = |queue: &mut BTreeMap<_, _>| drop(queue.remove(&self.number));
        self.lobby.waiting().change(self.address, leave);
    }
}

async fn unless<T>(
    evicted: impl Future,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match select(pin!(evicted), pin!(work)).await {
        Either::Left(_) => Err(io::Error::new(
            ErrorKind::TimedOut,
            "it had not logged in, and a newer connection needed its place",
        )),
        Either::Right((outcome, _)) => outcome,
    }
}

fn in_time<T>(outcome: Option<io::Result<T>>) -> io::Result<T> {
    outcome.unwrap_or_else(|| {
        let cause = format!("it did not finish its handshake and login within {STAY_MAX:?}");
        Err(io::Error::new(ErrorKind::TimedOut, cause))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_crowd_loses_its_oldest_and_among_equals_the_oldest_goes() {
        let lobby = Lobby::default();
        let mut tickets = [1, 2, 2, 2, 3].map(|host| lobby.enter([10, 0, 0, host].into()));
        for expected in [1, 2, 0, 3, 4] {
            assert!(tickets[expected].evicted.try_recv().is_ok());
            assert!(lobby.evict());
            assert!(tickets[expected].evicted.try_recv().is_err());
        }
        drop(lobby.enter([10, 0, 0, 1].into()));
        assert!(!lobby.evict());
    }
}

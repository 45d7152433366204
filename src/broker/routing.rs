//! Running work on the shard that owns its data.

use std::cell::OnceCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, join_all};

use super::Broker;
use crate::runtime::from_any_shard;
use crate::storage::GroupId;

thread_local! {
    static CURRENT: OnceCell<Rc<Broker>> = const { OnceCell::new() };
}

impl Broker {
    pub(super) fn make_current(self: &Rc<Self>) {
        CURRENT
            .with(|current| assert!(current.set(self.clone()).is_ok(), "one broker to a thread"));
    }

    /// The broker of the shard that this is called on.
    pub fn current() -> Rc<Self> {
        CURRENT.with(|current| current.get().expect("not on a shard").clone())
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    pub fn shard_count(&self) -> usize {
        self.mailboxes.len()
    }

    pub fn shard_of(&self, group: GroupId) -> usize {
        group.shard(self.shard_count())
    }

    /// Calls `work` on `shard`, in the order of the calls from here, and awaits its future there.
    /// Dropping the result cancels that future only if the shard is this one.
    pub fn on_shard<W, F>(
        self: &Rc<Self>,
        shard: usize,
        work: W,
    ) -> impl Future<Output = F::Output> + use<W, F>
    where
        W: FnOnce(Rc<Self>) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + 'static,
    {
        if shard == self.shard {
            return Either::Left(work(self.clone()));
        }
        let (reply, outcome) = oneshot::channel();
        self.mailboxes[shard].post(move || {
            let broker = Self::current();
            broker.spawn(work(broker.clone()).map(|output| drop(reply.send(output))));
        });
        Either::Right(from_any_shard(outcome).map(|output| output.expect("a shard dropped a task")))
    }

    pub(super) async fn on_every_shard<W, F>(self: &Rc<Self>, work: W) -> Vec<F::Output>
    where
        W: FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
        F: Future<Output: Send + 'static> + 'static,
    {
        join_all((0..self.shard_count()).map(|shard| self.on_shard(shard, work.clone()))).await
    }

    /// Sends each shard its `items` in one message, and gathers a result for each, in order.
    /// An item without a group stays here.
    pub(super) fn scatter<T, R, G, W, F>(
        self: &Rc<Self>,
        items: Vec<T>,
        group_of: G,
        work: W,
    ) -> impl Future<Output = Vec<R>> + use<T, R, G, W, F>
    where
        T: Send + 'static,
        R: Send + 'static,
        G: Fn(&T) -> Option<GroupId>,
        W: FnOnce(Rc<Self>, Vec<T>) -> F + Clone + Send + 'static,
        F: Future<Output = Vec<R>> + 'static,
    {
        let owner = |item: &T| group_of(item).map_or(self.shard, |group| self.shard_of(group));
        let first = items.first().map_or(self.shard, owner);
        if self.shard_count() == 1 || items.iter().all(|item| owner(item) == first) {
            return Either::Left(self.on_shard(first, |broker| work(broker, items)));
        }
        // For each item, which of the shares it went to.
        let mut places = Vec::with_capacity(items.len());
        let mut shares: Vec<(usize, Vec<T>)> = Vec::new();
        for item in items {
            let shard = owner(&item);
            let place = shares
                .iter()
                .position(|share| share.0 == shard)
                .unwrap_or_else(|| {
                    shares.push((
                        shard,
                        Vec::with_capacity(places.capacity() / self.shard_count() + 1),
                    ));
                    shares.len() - 1
                });
            shares[place].1.push(item);
            places.push(place);
        }
        let calls = shares.into_iter().map(|(shard, share)| {
            let work = work.clone();
            self.on_shard(shard, |broker| work(broker, share))
        });
        Either::Right(join_all(calls).map(|results| {
            let mut results: Vec<_> = results.into_iter().map(Vec::into_iter).collect();
            places
                .into_iter()
                .map(|place| results[place].next().expect("a result for each item"))
                .collect()
        }))
    }
}

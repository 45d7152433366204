//! The way from the HTTP thread into the shards.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;

use crate::broker::Broker;
use crate::runtime::Mailbox;

/// Every handler's state. It is empty while the broker starts.
#[derive(Clone, Default)]
pub struct Shards(Arc<OnceLock<Arc<[Mailbox]>>>);

impl Shards {
    /// Says that the broker is ready for requests.
    pub fn open(&self, mailboxes: Arc<[Mailbox]>) {
        self.0.get_or_init(|| mailboxes);
    }

    /// Zero until the broker has started.
    pub(super) fn count(&self) -> usize {
        self.0.get().map_or(0, |mailboxes| mailboxes.len())
    }

    /// Runs `work` on some shard, to its end even if the client hangs up.
    pub async fn run<W, F>(&self, work: W) -> F::Output
    where
        W: FnOnce(Rc<Broker>) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + 'static,
    {
        self.run_on(fastrand::usize(..self.count()), work).await
    }

    pub(super) fn run_on<W, F>(&self, shard: usize, work: W) -> BoxFuture<'static, F::Output>
    where
        W: FnOnce(Rc<Broker>) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        self.0.get().expect("the broker has started")[shard].post(move || {
            let broker = Broker::current();
            broker.spawn(work(broker.clone()).map(|output| drop(reply.send(output))));
        });
        Box::pin(outcome.map(|output| output.expect("a shard dropped a task")))
    }
}

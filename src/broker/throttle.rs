//! Holding connections to their quotas.
//!
//! The connections that share an allowance share an account, on whichever shards they are. It is
//! one atomic number: the time by which all that they have moved will have been paid for. A
//! connection takes the ledger's lock only when the quotas or its client id change.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::num::NonZeroU64;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::{Broker, Caller};
use crate::access::{Allowance, Direction, NAME_BYTES_MAX, Quotas};

/// An idle client saves up its rate for this long.
const BURST: Duration = Duration::from_secs(1);
/// How soon a waiting connection notices that its quota has changed.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// Beyond this, accounts that no connection uses are forgotten even with a debt.
const ACCOUNTS_MAX: usize = 16_384;

/// A broker's accounts.
pub struct Ledger {
    origin: Instant,
    accounts: Mutex<HashMap<Allowance, Arc<Account>>>,
}

struct Account {
    bytes_per_second: NonZeroU64,
    paid_until_ns: AtomicU64,
}

/// One connection's place in the ledger.
pub struct Throttle {
    broker: Rc<Broker>,
    user: Box<str>,
    client: RefCell<Box<str>>,
    /// What `shares` was worked out from.
    quotas: RefCell<Weak<Quotas>>,
    /// By direction.
    shares: RefCell<[Option<Share>; 2]>,
}

struct Share {
    account: Arc<Account>,
    /// When this connection's own bytes are paid for. Waiting only for that makes the account a
    /// queue, in which no connection starves.
    resumes_at_ns: Cell<u64>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            accounts: Mutex::default(),
        }
    }
}

impl Ledger {
    /// Starts at [`BURST`], so that a new account has its savings.
    fn now_ns(&self) -> u64 {
        (self.origin.elapsed() + BURST).as_nanos() as u64
    }

    fn open(&self, allowance: Allowance) -> Arc<Account> {
        let mut accounts = self.accounts.lock().expect("a panic ends the process");
        // Sweeping only when the table is full, and leaving it half empty, spreads the cost.
        if accounts.len() == accounts.capacity() {
            let (now_ns, is_crowded) = (self.now_ns(), accounts.len() >= ACCOUNTS_MAX);
            accounts.retain(|_, it| {
                Arc::strong_count(it) > 1
                    || (!is_crowded && it.paid_until_ns.load(Relaxed) > now_ns)
            });
            let count = accounts.len();
            accounts.reserve(count);
        }
        let new = |allowance: &Allowance| Arc::new(Account::new(allowance.bytes_per_second));
        accounts.entry(allowance).or_insert_with_key(new).clone()
    }
}

impl Account {
    fn new(bytes_per_second: NonZeroU64) -> Self {
        Self {
            bytes_per_second,
            paid_until_ns: AtomicU64::new(0),
        }
    }

    /// Returns when these bytes will have been paid for.
    fn charge(&self, bytes: usize, now_ns: u64) -> u64 {
        let cost_ns = (bytes as u64).saturating_mul(1_000_000_000) / self.bytes_per_second;
        let saved_since_ns = now_ns - BURST.as_nanos() as u64;
        let add = |paid_until_ns: u64| paid_until_ns.max(saved_since_ns).saturating_add(cost_ns);
        let (Ok(before) | Err(before)) =
            (self.paid_until_ns).fetch_update(Relaxed, Relaxed, |it| Some(add(it)));
        add(before)
    }
}

impl Throttle {
    pub fn new(broker: Rc<Broker>, caller: &Caller) -> Self {
        Self {
            broker,
            user: caller.name().into(),
            client: RefCell::default(),
            quotas: RefCell::default(),
            shares: RefCell::default(),
        }
    }

    /// Without any quota in the cluster, nothing else here need be called.
    pub fn is_in_force(&self) -> bool {
        !self.broker.catalog.borrow().quotas().is_empty()
    }

    pub fn identify(&self, client_id: &str) {
        // A character more than a quota's name can have, so that a longer id matches none.
        let client_id = &client_id[..client_id.ceil_char_boundary(NAME_BYTES_MAX + 1)];
        if **self.client.borrow() != *client_id {
            self.client.replace(client_id.into());
            self.quotas.take();
        }
    }

    /// Counts bytes that have moved, and says how long the connection must now pause.
    pub fn charge(&self, direction: Direction, bytes: usize) -> Duration {
        let pause = self.with_share(direction, |share| {
            let now_ns = self.broker.ledger.now_ns();
            if bytes > 0 {
                share.resumes_at_ns.set(share.account.charge(bytes, now_ns));
            }
            share.pause(now_ns)
        });
        pause.unwrap_or_default()
    }

    /// What is left of the pause.
    pub fn pause(&self, direction: Direction) -> Duration {
        self.charge(direction, 0)
    }

    pub async fn wait(&self, direction: Direction) {
        loop {
            match self.pause(direction) {
                Duration::ZERO => return,
                pause => self.broker.clock().sleep(pause.min(REVIEW_INTERVAL)).await,
            }
        }
    }

    /// The most to read at once: a second's worth, so that a consumer's pauses stay short.
    pub fn fetch_bytes_max(&self) -> usize {
        let rate = self.with_share(Direction::Consume, |it| it.account.bytes_per_second);
        rate.map_or(usize::MAX, |rate| rate.get() as usize)
    }

    fn with_share<T>(&self, direction: Direction, act: impl FnOnce(&Share) -> T) -> Option<T> {
        let catalog = self.broker.catalog.borrow();
        let quotas = catalog.quotas();
        if quotas.is_empty() {
            return None;
        }
        if self.quotas.borrow().as_ptr() != Arc::as_ptr(quotas) {
            self.review(quotas);
        }
        self.shares.borrow()[direction as usize].as_ref().map(act)
    }

    /// A connection that joins an account waits out its debt, so reconnecting gains nothing.
    fn review(&self, quotas: &Arc<Quotas>) {
        let client = self.client.borrow();
        let share = |direction| {
            let allowance = quotas.allowance(&self.user, &client, direction)?;
            let account = self.broker.ledger.open(allowance);
            Some(Share {
                resumes_at_ns: account.paid_until_ns.load(Relaxed).into(),
                account,
            })
        };
        self.shares.replace(Direction::EVERY.map(share));
        self.quotas.replace(Arc::downgrade(quotas));
    }
}

impl Share {
    fn pause(&self, now_ns: u64) -> Duration {
        Duration::from_nanos(self.resumes_at_ns.get().saturating_sub(now_ns))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    proptest! {
        #[test]
        fn a_client_that_pauses_as_told_gets_its_rate_and_one_burst(
            rate in 1..1_000_000u64,
            sizes in prop::collection::vec(1..100_000usize, 1..200),
            idle_seconds in 1..1000u64,
        ) {
            let account = Account::new(rate.try_into()?);
            let start_ns = idle_seconds * SECOND_NS;
            let end_ns = (sizes.iter()).fold(start_ns, |now_ns, &it| account.charge(it, now_ns).max(now_ns));
            let expected_seconds = (sizes.iter().sum::<usize>() as f64 / rate as f64 - 1.0).max(0.0);
            prop_assert!(((end_ns - start_ns) as f64 / 1e9 - expected_seconds).abs() < 1e-3);
        }
    }

    #[test]
    fn ever_new_client_ids_fill_no_memory_and_evict_no_account_in_use() {
        let ledger = Ledger::default();
        let open = |client: usize| {
            ledger.open(Allowance {
                user: None,
                client: Some(client.to_string().into()),
                direction: Direction::Produce,
                bytes_per_second: NonZeroU64::MIN,
            })
        };
        let in_use = open(0);
        for client in 1..5 * ACCOUNTS_MAX {
            open(client).charge(1000, ledger.now_ns());
        }
        assert!(ledger.accounts.lock().unwrap().len() < 2 * ACCOUNTS_MAX);
        assert!(Arc::ptr_eq(&in_use, &open(0)));
    }
}

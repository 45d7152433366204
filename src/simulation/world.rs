//! Time, chance and the executor, and running a scenario over many seeds.

use std::cell::RefCell;
use std::fmt;
use std::ops::RangeBounds;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use futures::FutureExt;
use futures::executor::{LocalPool, LocalSpawner};
use futures::task::LocalSpawnExt;

use super::Reached;
use crate::runtime::Clock;

/// The calendar time at which every run starts.
const START_UNIX_MS: i64 = 1_700_000_000_000;
/// A scenario that is still running after this much virtual time is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const FAILURES_SHOWN: usize = 8;

pub struct World {
    pub clock: Rc<Clock>,
    pub reached: Reached,
    random: RefCell<fastrand::Rng>,
    spawner: LocalSpawner,
}

impl World {
    /// Runs one seed. An error is the message of the first panic.
    pub fn run<T: 'static>(
        seed: u64,
        reached: &Reached,
        scenario: impl AsyncFnOnce(Rc<World>) -> T + 'static,
    ) -> Result<T, String> {
        let _logging = tracing::subscriber::set_default(reached.clone());
        let mut pool = LocalPool::new();
        let world = Rc::new(Self {
            clock: Rc::default(),
            reached: reached.clone(),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            spawner: pool.spawner(),
        });
        let (clock, spawner) = (world.clock.clone(), pool.spawner());
        let outcome = spawner.spawn_local_with_handle(async move { scenario(world).await });
        let mut outcome = outcome.expect("a running executor");
        let drive = || {
            let mut now = Duration::ZERO;
            loop {
                clock.advance(now, START_UNIX_MS + now.as_millis() as i64);
                pool.run_until_stalled();
                if let Some(value) = (&mut outcome).now_or_never() {
                    return value;
                }
                let next = clock.next_deadline().filter(|next| *next < TIME_LIMIT);
                now = next.expect("the scenario is stuck");
            }
        };
        catch_unwind(AssertUnwindSafe(drive)).map_err(|panic| match panic.downcast::<String>() {
            Ok(message) => *message,
            Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"").to_string(),
        })
    }

    /// Starts a task that no crash ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        // This fails only while the executor is being dropped.
        let _ = self.spawner.spawn_local(task);
    }

    pub fn number(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn size(&self, range: impl RangeBounds<usize>) -> usize {
        self.random.borrow_mut().usize(range)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.number(..count) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.size(..choices.len())].clone()
    }

    /// Sleeps for a random time, mostly up to `usual` and now and then ten times that.
    pub async fn pause(&self, usual: Duration) {
        let longest = usual * if self.one_in(16) { 10 } else { 1 };
        let nanos = self.number(..=longest.as_nanos() as u64);
        self.clock.sleep(Duration::from_nanos(nanos)).await;
    }

    /// Prints a line if one seed is being replayed.
    pub fn trace(&self, line: fmt::Arguments) {
        if chosen_seed().is_some() {
            println!("{:>12.6} {line}", self.clock.now().as_secs_f64());
        }
    }

    /// Notes an event for [`Reached::assert_all`].
    pub fn reach(&self, event: &str) {
        self.trace(format_args!("{event}"));
        self.reached.note(event);
    }
}

/// Runs `scenario` on `count` seeds, or on those that the environment asks for.
pub fn for_each_seed(
    count: u64,
    scenario: impl AsyncFnOnce(Rc<World>) + Clone + 'static,
) -> Reached {
    let reached = Reached::default();
    let all = 0..variable("SIMULATION_SEEDS").map_or(count, |asked| asked.max(count));
    let failure = |seed| {
        let message = World::run(seed, &reached, scenario.clone()).err()?;
        Some(format!("SIMULATION_SEED={seed} replays: {message}"))
    };
    let seeds = chosen_seed().map_or(all, |seed| seed..seed + 1);
    let failures: Vec<_> = seeds.filter_map(failure).take(FAILURES_SHOWN).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    reached
}

pub(super) fn chosen_seed() -> Option<u64> {
    static SEED: LazyLock<Option<u64>> = LazyLock::new(|| variable("SIMULATION_SEED"));
    *SEED
}

fn variable(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?.parse();
    Some(value.unwrap_or_else(|_| panic!("{name} must be a number")))
}

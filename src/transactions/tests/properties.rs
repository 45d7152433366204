//! What must hold of any mixture of current and stale requests, time-outs and changes of leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;

use super::{ID, World};
use crate::storage::GroupId;
use crate::transactions::*;

/// What logs and producers have been told, by the serial of the transaction.
#[derive(Default)]
struct Told {
    admitted: BTreeMap<u64, BTreeSet<GroupId>>,
    verdicts: BTreeMap<u64, Delivery>,
}

impl Told {
    fn hear(&mut self, deliveries: Vec<Delivery>) {
        for delivery in deliveries {
            let first = self.verdicts.entry(delivery.verdict.serial);
            assert_eq!(*first.or_insert(delivery.clone()), delivery, "two verdicts");
        }
    }

    fn admit(&mut self, serial: u64, log: GroupId) {
        let open = self
            .admitted
            .keys()
            .find(|it| !self.verdicts.contains_key(it));
        assert!(open.is_none_or(|&it| it == serial), "two are open at once");
        assert!(!self.verdicts.contains_key(&serial), "it has ended");
        self.admitted.entry(serial).or_default().insert(log);
    }
}

proptest! {
    #[test]
    fn every_log_that_was_admitted_gets_one_verdict_before_the_next_transaction(
        first_epoch in prop::sample::select(vec![0, i16::MAX - 3]),
        steps in prop::collection::vec((0..12, 0..8usize, any::<bool>(), 0..3u64), 0..80),
    ) {
        let (mut world, mut told) = (World::new(usize::MAX), Told::default());
        world.ask(|it| it.init(ID, 60_000, None)).unwrap();
        let mut holders = vec![world.age_to(first_epoch)];
        for (kind, age, flag, log) in steps {
            // Mostly the latest holder, and now and then one of the two before it.
            let producer = holders[holders.len().saturating_sub(1 + age.saturating_sub(5))];
            let next = match kind {
                0 => world.ask(|it| it.init(ID, 60_000, flag.then_some(producer))).ok(),
                1..4 => {
                    let end = End { producer, is_commit: log > 0, bumps_epoch: flag };
                    world.ask(|it| it.end(ID, end)).ok()
                }
                _ => None,
            };
            holders.extend(next.filter(|it| holders.last() != Some(it)));
            match kind {
                4..8 => {
                    let enrolment = if kind == 4 { Enrolment::Verify } else { Enrolment::Add };
                    let logs = [GroupId(log)];
                    if let Ok(serial) = world.ask(|it| it.enrol(ID, producer, &logs, enrolment)) {
                        prop_assert_eq!(Some(&producer), holders.last());
                        told.admit(serial, logs[0]);
                    }
                }
                8 | 9 => told.hear(world.deliver()),
                10 => world.wait(Duration::from_secs(if flag { 1 } else { 45 })),
                11 => world.restart(),
                _ => {}
            }
        }
        for _ in 0..2 {
            world.wait(Duration::from_secs(60));
            told.hear(world.deliver());
        }
        for (serial, logs) in &told.admitted {
            prop_assert!(logs.iter().all(|it| told.verdicts[serial].logs.contains(it)));
        }
        prop_assert!(holders.is_sorted_by_key(|it| (it.id, it.epoch)));
        prop_assert!(holders.iter().all(|it| it.epoch < i16::MAX));
    }
}

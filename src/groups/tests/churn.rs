//! Seeded simulation: consumers of both protocols come, go, crash and lose replies, while topics
//! change and the coordinator restarts. No partition ever has two owners, the log always replays
//! to the live state, and once the trouble stops every partition finds an owner.

use std::collections::BTreeMap;
use std::time::Duration;

use super::world::{GROUP, World, join};
use crate::error::ErrorCode;
use crate::groups::embedded::{read_assignment, read_subscription, write_assignment};
use crate::groups::*;

const TOPICS: [&str; 3] = ["t", "u", "v"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Kind {
    #[default]
    Modern,
    /// Gives up everything before it joins.
    Eager,
    /// Keeps what it has until an assignment leaves it out.
    Cooperative,
}

#[derive(Debug, Default)]
enum Next {
    #[default]
    Join,
    Sync(Joined),
    Heartbeat,
    Parked,
}

#[derive(Debug, Default)]
struct Consumer {
    kind: Kind,
    caller: Claimant,
    topics: Vec<&'static str>,
    owned: Partitions,
    /// The last assignment of a modern consumer, which it may be slow to take up.
    assigned: Partitions,
    next: Next,
}

struct Simulation {
    world: World,
    random: fastrand::Rng,
    /// By ticket. Crashed consumers are `None`.
    consumers: Vec<Option<Consumer>>,
    kinds: &'static [Kind],
    troubled: bool,
}

impl Simulation {
    fn mishap(&mut self) -> bool {
        self.troubled && self.random.u8(..6) == 0
    }

    fn start_consumer(&mut self) {
        let instance_id = self
            .random
            .bool()
            .then(|| Name::from(self.random.u8(..3).to_string()));
        for slot in &mut self.consumers {
            slot.take_if(|it| instance_id.is_some() && it.caller.instance_id == instance_id);
        }
        let kind = self.kinds[self.random.usize(..self.kinds.len())];
        let name = format!("modern-{}", self.consumers.len());
        let caller = Claimant {
            member_id: if kind == Kind::Modern {
                name.into()
            } else {
                Name::default()
            },
            instance_id,
            epoch: 0,
        };
        // A classic static member's new subscription would wait for the next rebalance.
        let topics = if caller.instance_id.is_some() {
            2
        } else {
            self.random.usize(1..=3)
        };
        self.consumers.push(Some(Consumer {
            kind,
            caller,
            topics: TOPICS[..topics].to_vec(),
            ..Consumer::default()
        }));
    }

    fn stop(&mut self, mut consumer: Consumer) {
        let coordinator = &mut self.world.coordinator;
        if consumer.kind == Kind::Modern {
            consumer.caller.epoch = if consumer.caller.instance_id.is_some() {
                -2
            } else {
                -1
            };
            let beat = ConsumerHeartbeat {
                caller: consumer.caller,
                ..ConsumerHeartbeat::default()
            };
            coordinator.consumer_heartbeat(GROUP, beat).ok();
        } else {
            coordinator.leave(GROUP, &[consumer.caller]).unwrap();
        }
    }

    fn act(&mut self, index: usize) {
        let Some(mut consumer) = self.consumers[index].take() else {
            return;
        };
        match consumer.kind {
            Kind::Modern => self.act_modern(&mut consumer),
            _ => self.act_classic(&mut consumer, Ticket(index)),
        }
        self.consumers[index] = Some(consumer);
    }

    fn act_modern(&mut self, consumer: &mut Consumer) {
        consumer.owned.extend(&consumer.assigned);
        if !self.mishap() {
            consumer.owned = consumer.assigned.clone();
        }
        let beat = ConsumerHeartbeat {
            caller: consumer.caller.clone(),
            rebalance_timeout: Some(Duration::from_secs(20)),
            topics: Some(consumer.topics.iter().map(|&it| it.into()).collect()),
            assignor: (consumer.topics.len() == 1).then(|| "range".into()),
            owned: Some(consumer.owned.clone()),
            ..ConsumerHeartbeat::default()
        };
        match self.world.coordinator.consumer_heartbeat(GROUP, beat) {
            _ if self.mishap() => {}
            Ok(reply) => {
                consumer.caller.epoch = reply.epoch;
                consumer.assigned = reply.assignment.unwrap();
                consumer.owned.extend(&consumer.assigned);
            }
            Err(_) => {
                (consumer.caller.epoch, consumer.owned, consumer.assigned) = Default::default()
            }
        }
    }

    fn act_classic(&mut self, consumer: &mut Consumer, ticket: Ticket) {
        match std::mem::replace(&mut consumer.next, Next::Parked) {
            Next::Parked => {}
            Next::Join => {
                if consumer.kind == Kind::Eager {
                    consumer.owned.clear();
                }
                let protocol = self.world.protocol("p", &consumer.topics, &consumer.owned);
                let mut join = join(&consumer.caller, vec![protocol]);
                join.accepts_invitation = self.random.bool();
                self.world.coordinator.join(GROUP, ticket, join);
            }
            Next::Sync(joined) => {
                let sync = Sync {
                    caller: consumer.caller.clone(),
                    protocol_type: None,
                    protocol: None,
                    assignments: self.lead(&joined.members),
                };
                self.world.coordinator.sync(GROUP, ticket, sync);
            }
            Next::Heartbeat => match self.world.coordinator.heartbeat(GROUP, &consumer.caller) {
                Ok(()) => consumer.next = Next::Heartbeat,
                Err(code) => consumer.fail(code),
            },
        }
    }

    /// A leader's assignment: owners keep what they have, and the rest is dealt at random.
    fn lead(&mut self, members: &[MemberView]) -> BTreeMap<Name, bytes::Bytes> {
        let catalog = &self.world.catalog;
        let declared = members
            .iter()
            .map(|it| read_subscription(catalog, &it.metadata).unwrap());
        let declared: Vec<_> = declared.collect();
        let mut shares = vec![Partitions::new(); members.len()];
        for (name, at) in all_partitions(&self.world) {
            let owner = declared.iter().position(|it| it.owned.contains(&at));
            let takers =
                (0..members.len()).filter(|&it| declared[it].topics.contains(&name.into()));
            if let Some(member) = owner.or(self.random.choice(Vec::from_iter(takers))) {
                shares[member].insert(at);
            }
        }
        let shares = shares
            .into_iter()
            .map(|it| write_assignment(catalog, it.into_iter()));
        members
            .iter()
            .map(|it| it.member_id.clone())
            .zip(shares)
            .collect()
    }

    fn deliver(&mut self) {
        self.world.flush();
        for (Ticket(index), reply) in std::mem::take(&mut self.world.replies) {
            let lost = self.mishap();
            let Some(consumer) = &mut self.consumers[index] else {
                continue;
            };
            assert!(
                matches!(consumer.next, Next::Parked),
                "a second reply to one request"
            );
            match reply {
                _ if lost => consumer.next = Next::Join,
                Deferred::Join(Ok(joined)) => {
                    consumer.caller.member_id = joined.member_id.clone();
                    consumer.caller.epoch = joined.generation;
                    consumer.next = Next::Sync(joined);
                }
                Deferred::Join(Err(refused)) => {
                    consumer.caller.member_id = refused.member_id;
                    consumer.fail(refused.code);
                }
                Deferred::Sync(Ok(synced)) => {
                    let assigned =
                        read_assignment(&self.world.catalog, &synced.assignment).unwrap();
                    let revoked = !consumer.owned.is_subset(&assigned);
                    consumer.next = if revoked { Next::Join } else { Next::Heartbeat };
                    consumer.owned = assigned;
                }
                Deferred::Sync(Err(code)) => consumer.fail(code),
            }
        }
    }

    /// What the consumers own. One that the group has dropped is taken to have stopped reading,
    /// as a client does when it outlives its session.
    fn owned(&mut self) -> Partitions {
        let coordinator = &self.world.coordinator;
        let classic = coordinator
            .describe_classic(GROUP)
            .into_iter()
            .flat_map(|it| it.members);
        let modern = coordinator
            .describe_consumer(GROUP)
            .into_iter()
            .flat_map(|it| it.members);
        let ids: Vec<_> = classic
            .map(|it| it.member_id)
            .chain(modern.map(|it| it.member_id))
            .collect();
        for consumer in self.consumers.iter_mut().flatten() {
            if !ids.contains(&consumer.caller.member_id) {
                (consumer.owned, consumer.assigned) = Default::default();
            }
        }
        let mut owned = Partitions::new();
        for at in self.consumers.iter().flatten().flat_map(|it| &it.owned) {
            let deleted = self.world.catalog.topic_by_id(at.topic).is_none();
            assert!(
                deleted || owned.insert(*at),
                "{at:?} has two owners: {:?}",
                self.consumers
            );
        }
        owned
    }

    fn stir(&mut self) {
        let live = (0..self.consumers.len()).filter(|&it| self.consumers[it].is_some());
        let live = Vec::from_iter(live);
        match (self.random.u8(..100), self.random.choice(&live).copied()) {
            (0..8, _) | (_, None) if live.len() < 6 => self.start_consumer(),
            (8..10, Some(index)) => self.consumers[index] = None,
            (10..13, Some(index)) => {
                let consumer = self.consumers[index].take().unwrap();
                self.stop(consumer);
            }
            (13..15, _) => {
                self.world.restart();
                for consumer in self.consumers.iter_mut().flatten() {
                    if matches!(consumer.next, Next::Parked) {
                        consumer.next = Next::Join;
                    }
                }
            }
            // A classic leader would see to new partitions by watching metadata, as these do not.
            (15..18, _) if self.kinds == [Kind::Modern] => {
                let topic = TOPICS[self.random.usize(..TOPICS.len())];
                self.world.set_topic(topic, self.random.i32(0..8));
            }
            (18..28, _) => self
                .world
                .wait(Duration::from_millis(self.random.u64(..5000))),
            (_, index) => self.act(index.unwrap()),
        }
    }
}

impl Consumer {
    fn fail(&mut self, code: ErrorCode) {
        self.next = Next::Join;
        match code {
            ErrorCode::RebalanceInProgress | ErrorCode::MemberIdRequired => {}
            ErrorCode::IllegalGeneration => self.owned.clear(),
            _ => (self.caller.member_id, self.owned) = Default::default(),
        }
    }
}

fn all_partitions(world: &World) -> impl Iterator<Item = (&str, TopicPartition)> {
    world.catalog.topics().flat_map(|it| {
        let at = |partition| {
            (
                &*it.name,
                TopicPartition {
                    topic: it.id,
                    partition,
                },
            )
        };
        (0..it.partitions.len() as i32).map(at)
    })
}

fn simulate(kinds: &'static [Kind]) {
    let seeds = std::env::var("SEEDS").map_or(50, |it| it.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut simulation = Simulation {
            world: World::new(usize::MAX),
            random: fastrand::Rng::with_seed(seed),
            consumers: Vec::new(),
            kinds,
            troubled: true,
        };
        TOPICS
            .iter()
            .for_each(|topic| simulation.world.set_topic(topic, 3));
        for _ in 0..300 {
            simulation.stir();
            simulation.deliver();
            simulation.owned();
        }
        simulation.troubled = false;
        for _ in 0..50 {
            simulation.world.wait(Duration::from_secs(2));
            simulation.deliver();
            for index in 0..simulation.consumers.len() {
                if simulation.consumers[index].is_some() {
                    simulation.act(index);
                    simulation.deliver();
                    simulation.owned();
                }
            }
        }
        let owned = simulation.owned();
        let consumers = || simulation.consumers.iter().flatten();
        let wanted = all_partitions(&simulation.world);
        let wanted = wanted.filter(|(name, _)| consumers().any(|it| it.topics.contains(name)));
        assert_eq!(
            owned,
            wanted.map(|(_, at)| at).collect(),
            "the group did not settle"
        );
    }
}

#[test]
fn classic_groups_keep_one_owner_per_partition_and_settle() {
    simulate(&[Kind::Eager]);
    simulate(&[Kind::Cooperative]);
}

#[test]
fn consumer_groups_keep_one_owner_per_partition_and_settle() {
    simulate(&[Kind::Modern]);
}

#[test]
fn mixed_groups_keep_one_owner_per_partition_and_settle() {
    simulate(&[Kind::Modern, Kind::Eager, Kind::Cooperative]);
}

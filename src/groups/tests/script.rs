//! Runs the transcripts beside this file: each `> command` is followed by the replies it causes.
//!
//! A command is a verb, perhaps a member's nickname, and `key=value` options. Members remember
//! their id and epoch, as clients do. `t2` is partition 2 of topic `t`. Times are in seconds.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use super::world::{GROUP, World, join};
use crate::groups::embedded::{read_assignment, write_assignment};
use crate::groups::*;

struct Stage {
    world: World,
    callers: BTreeMap<String, Claimant>,
    /// The nickname behind each ticket.
    tickets: Vec<String>,
}

struct Line<'a> {
    subject: &'a str,
    options: BTreeMap<&'a str, &'a str>,
}

impl Line<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.options.get(key).copied()
    }

    fn number(&self, key: &str) -> Option<i32> {
        self.get(key).map(|it| it.parse().unwrap())
    }

    fn transaction(&self) -> Option<(Transaction, Authority)> {
        let transaction = Transaction {
            producer_id: self.number("producer")?.into(),
            serial: self.number("serial")? as u64,
        };
        let term = self.number("term").unwrap_or(1) as u64;
        Some((transaction, Authority { log: 17, term }))
    }

    fn list(&self, key: &str) -> Option<Vec<&str>> {
        self.get(key).map(|it| it.split_terminator(',').collect())
    }
}

fn outcome(result: Result<impl Sized, impl Debug>) -> String {
    result.map_or_else(|code| format!("{code:?}"), |_| "ok".into())
}

fn spaced(words: impl Iterator<Item = String>) -> String {
    let mut words: Vec<_> = words.collect();
    words.sort();
    words.join(" ")
}

impl Stage {
    fn run(&mut self, command: &str) -> Vec<String> {
        let mut words = command.split_whitespace();
        let verb = words.next().unwrap();
        let line = Line {
            subject: words.next().unwrap_or(""),
            options: words
                .map(|it| it.split_once('=').unwrap_or((it, "")))
                .collect(),
        };
        let mut output = Vec::from_iter(self.act(verb, &line));
        self.world.flush();
        let replies = std::mem::take(&mut self.world.replies);
        for (ticket, reply) in &replies {
            self.learn(*ticket, reply);
        }
        let mut replies: Vec<_> = replies
            .iter()
            .map(|(ticket, it)| self.show_reply(*ticket, it))
            .collect();
        for Eviction {
            member_id, cause, ..
        } in std::mem::take(&mut self.world.evictions)
        {
            output.push(format!("dropped {}: {cause}", self.nickname(&member_id)));
        }
        replies.sort();
        output.extend(replies);
        output
    }

    fn act(&mut self, verb: &str, line: &Line) -> Option<String> {
        let number = || line.subject.parse::<u64>().unwrap();
        let caller = self.caller(line);
        match verb {
            "memory" => self.world = World::new(number() as usize),
            "topic" => self
                .world
                .set_topic(line.subject, line.number("partitions").unwrap()),
            "delete-topic" => self.world.set_topic(line.subject, 0),
            "wait" => self.world.wait(Duration::from_secs(number())),
            "wait-days" => self.world.wait(Duration::from_hours(24 * number())),
            "restart" => self.world.restart(),
            "join" => self.join(line, &caller),
            "sync" => self.sync(line, caller),
            "beat" => return Some(self.beat(line, caller)),
            "commit" => return Some(self.commit(line, caller)),
            "offsets" => return Some(self.offsets()),
            "describe" => return Some(self.describe()),
            "heartbeat" => return Some(outcome(self.world.coordinator.heartbeat(GROUP, &caller))),
            "delete" => return Some(outcome(self.world.coordinator.delete(GROUP))),
            "conclude" => {
                let (transaction, authority) = line.transaction().unwrap();
                let is_commit = line.subject == "commit";
                self.world
                    .coordinator
                    .conclude(transaction, is_commit, authority);
            }
            "leave" => {
                let results = self.world.coordinator.leave(GROUP, &[caller]);
                return Some(outcome(results.and_then(|it| it[0])));
            }
            "delete-offset" => {
                let partitions = [self.partition(line.subject)];
                let results = self.world.coordinator.delete_offsets(GROUP, &partitions);
                return Some(outcome(results.and_then(|it| it[0])));
            }
            _ => panic!("no such command: {verb}"),
        }
        None
    }

    fn caller(&mut self, line: &Line) -> Claimant {
        let caller = self.callers.entry(line.subject.into()).or_default();
        if let Some(instance_id) = line.get("instance") {
            caller.instance_id = Some(instance_id.into());
        }
        Claimant {
            epoch: line.number("epoch").unwrap_or(caller.epoch),
            ..caller.clone()
        }
    }

    fn ticket(&mut self, line: &Line) -> Ticket {
        self.tickets.push(line.subject.into());
        Ticket(self.tickets.len() - 1)
    }

    fn join(&mut self, line: &Line, caller: &Claimant) {
        let topics = line.list("topics").unwrap_or(vec!["t"]);
        let owned = self.partitions(line.get("owned").unwrap_or(""));
        let names = line.list("protocols").unwrap_or(vec!["range"]).into_iter();
        let protocols = names.map(|name| self.world.protocol(name, &topics, &owned));
        let mut join = join(caller, protocols.collect());
        join.accepts_invitation = line.get("invitable").is_some();
        join.can_skip_assignment = line.get("cannot-skip").is_none();
        join.protocol_type = line.get("type").unwrap_or("consumer").into();
        join.profile.session_timeout =
            Duration::from_secs(line.number("session").unwrap_or(10) as u64);
        let ticket = self.ticket(line);
        self.world.coordinator.join(GROUP, ticket, join);
    }

    fn sync(&mut self, line: &Line, caller: Claimant) {
        let shares = line.options.iter().filter_map(|(&nickname, share)| {
            let id = self.callers.get(nickname)?.member_id.clone();
            Some((
                id,
                write_assignment(&self.world.catalog, self.partitions(share).into_iter()),
            ))
        });
        let sync = Sync {
            caller,
            protocol_type: None,
            protocol: line.get("protocol").map(Name::from),
            assignments: shares.collect(),
        };
        let ticket = self.ticket(line);
        self.world.coordinator.sync(GROUP, ticket, sync);
    }

    fn beat(&mut self, line: &Line, caller: Claimant) -> String {
        let joins = caller.epoch == 0;
        let owned = line.get("owned").or(joins.then_some(""));
        let beat = ConsumerHeartbeat {
            caller,
            rebalance_timeout: joins.then_some(Duration::from_secs(60)),
            topics: line
                .list("topics")
                .map(|it| it.into_iter().map(Name::from).collect()),
            pattern: line.get("pattern").map(Name::from),
            assignor: line.get("assignor").map(Name::from),
            owned: owned.map(|it| self.partitions(it)),
            ..ConsumerHeartbeat::default()
        };
        let reply = match self.world.coordinator.consumer_heartbeat(GROUP, beat) {
            Ok(reply) => reply,
            Err(refusal) => return format!("{:?}", refusal.code),
        };
        let caller = self.callers.get_mut(line.subject).unwrap();
        (caller.member_id, caller.epoch) = (reply.member_id, reply.epoch);
        let assignment = reply
            .assignment
            .map(|it| format!(" assigned={}", self.show(&it)));
        let (epoch, next) = (reply.epoch, reply.heartbeat_interval);
        format!(
            "epoch={epoch}{} next={next:?}",
            assignment.unwrap_or_default()
        )
    }

    fn commit(&mut self, line: &Line, mut caller: Claimant) -> String {
        if line.subject == "tool" {
            caller.epoch = -1;
        }
        let metadata = "m".repeat(line.number("metadata").unwrap_or(0) as usize);
        let offsets = line.options.iter().filter(|(key, _)| key.len() == 2);
        let offsets = offsets.map(|(at, offset)| {
            (
                self.partition(at),
                self.world.committed(offset.parse().unwrap(), &metadata),
            )
        });
        let commit = Commit {
            caller,
            knows_member_epochs: line.get("old").is_none(),
            offsets: offsets.collect(),
        };
        let coordinator = &mut self.world.coordinator;
        let results = match line.transaction() {
            None => Ok(coordinator.commit(GROUP, commit)),
            Some((transaction, by)) => coordinator.stage(GROUP, commit, transaction, by),
        };
        let results = results.unwrap_or_else(|code| vec![Err(code)]);
        Vec::from_iter(results.into_iter().map(outcome)).join(" ")
    }

    fn offsets(&self) -> String {
        let offsets = self.world.coordinator.offsets(GROUP, None, None).unwrap();
        let show = |(at, it): (&TopicPartition, &Committed)| {
            format!("{}={}", self.show_one(at), it.offset)
        };
        let unstable = Some(self.world.coordinator.unstable(GROUP)).filter(|it| !it.is_empty());
        let unstable = unstable.map(|it| format!(" unstable={}", self.show(&it)));
        format!(
            "[{}]{}",
            spaced(offsets.iter().map(show)),
            unstable.unwrap_or_default()
        )
    }

    fn describe(&self) -> String {
        let coordinator = &self.world.coordinator;
        let Some(Summary { kind, state, .. }) = coordinator.list().pop() else {
            return "no group".into();
        };
        let classic = coordinator
            .describe_classic(GROUP)
            .into_iter()
            .flat_map(|it| it.members);
        let classic = classic.map(|it| {
            let assigned = read_assignment(&self.world.catalog, &it.assignment);
            (it.member_id, assigned.unwrap())
        });
        let consumer = coordinator
            .describe_consumer(GROUP)
            .into_iter()
            .flat_map(|it| it.members);
        let members = classic.chain(consumer.map(|it| (it.member_id, it.assigned)));
        let members = members
            .map(|(id, assigned)| format!("{}={}", self.nickname(&id), self.show(&assigned)));
        format!("{kind} {state} {}", spaced(members))
            .trim_end()
            .into()
    }

    fn learn(&mut self, ticket: Ticket, reply: &Deferred) {
        let caller = self.callers.get_mut(&self.tickets[ticket.0]).unwrap();
        match reply {
            Deferred::Join(Ok(it)) => {
                (caller.member_id, caller.epoch) = (it.member_id.clone(), it.generation)
            }
            Deferred::Join(Err(refused)) => caller.member_id = refused.member_id.clone(),
            Deferred::Sync(_) => {}
        }
    }

    fn show_reply(&self, ticket: Ticket, reply: &Deferred) -> String {
        let text = match reply {
            Deferred::Join(Ok(joined)) => {
                let (generation, leader) = (joined.generation, self.nickname(&joined.leader));
                let mut text = format!(
                    "joined generation={generation} {} leader={leader}",
                    joined.protocol
                );
                if !joined.members.is_empty() {
                    let members = joined.members.iter().map(|it| self.nickname(&it.member_id));
                    text += &format!(" members=[{}]", spaced(members));
                }
                text + if joined.skip_assignment {
                    " skip-assignment"
                } else {
                    ""
                }
            }
            Deferred::Sync(Ok(synced)) => {
                let assigned = read_assignment(&self.world.catalog, &synced.assignment);
                format!("synced {}", self.show(&assigned.unwrap()))
            }
            Deferred::Join(Err(JoinRefused { code, .. })) | Deferred::Sync(Err(code)) => {
                format!("{code:?}")
            }
        };
        format!("{}: {text}", self.tickets[ticket.0])
    }

    fn nickname(&self, id: &str) -> String {
        let found = self
            .callers
            .iter()
            .find(|(_, it)| *it.member_id == *id && !id.is_empty());
        found.map_or("-".into(), |(nickname, _)| nickname.clone())
    }

    fn partition(&self, text: &str) -> TopicPartition {
        let topic = self.world.catalog.topic(&text[..1]);
        TopicPartition {
            topic: topic.map(|it| it.id).unwrap_or_default(),
            partition: text[1..].parse().unwrap(),
        }
    }

    fn partitions(&self, text: &str) -> Partitions {
        text.split_terminator(',')
            .map(|it| self.partition(it))
            .collect()
    }

    fn show_one(&self, at: &TopicPartition) -> String {
        let topic = self.world.catalog.topic_by_id(at.topic);
        format!("{}{}", topic.map_or("?", |it| &it.name), at.partition)
    }

    fn show(&self, partitions: &Partitions) -> String {
        format!(
            "[{}]",
            spaced(partitions.iter().map(|it| self.show_one(it)))
        )
    }
}

/// Each `== title` starts a scenario with a fresh coordinator and a topic `t` of four partitions.
fn check(name: &str) {
    let new_stage = || {
        let mut world = World::new(usize::MAX);
        world.set_topic("t", 4);
        Stage {
            world,
            callers: BTreeMap::new(),
            tickets: Vec::new(),
        }
    };
    let path = format!("src/groups/tests/transcripts/{name}.txt");
    crate::transcript::check(&path, new_stage, Stage::run);
}

#[test]
fn classic_groups_follow_their_transcript() {
    check("classic");
}

#[test]
fn consumer_groups_follow_their_transcript() {
    check("consumer");
}

#[test]
fn groups_change_protocol_as_their_transcript_says() {
    check("migration");
}

#[test]
fn offsets_follow_their_transcript() {
    check("offsets");
}

#[test]
fn transactional_offsets_follow_their_transcript() {
    check("transactions");
}

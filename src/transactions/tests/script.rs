//! Runs the transcript beside this file: each `> command` is followed by the replies it causes.
//!
//! `1/5` is producer id 1 at epoch 5. Times are in seconds, and transactions time out after 60.

use std::time::Duration;

use super::{ID, World};
use crate::storage::GroupId;
use crate::transactions::entry::ENTRY_BYTES;
use crate::transactions::*;

fn producer(text: &str) -> Producer {
    let (id, epoch) = text.split_once('/').unwrap();
    Producer {
        id: id.parse().unwrap(),
        epoch: epoch.parse().unwrap(),
    }
}

fn show(producer: Producer) -> String {
    format!("{}/{}", producer.id, producer.epoch)
}

fn show_logs(logs: &[GroupId]) -> String {
    format!("{:?}", Vec::from_iter(logs.iter().map(|it| it.0)))
}

fn show_delivery(Delivery { verdict, logs, .. }: Delivery) -> String {
    let outcome = if verdict.is_commit { "commit" } else { "abort" };
    let (serial, producer) = (verdict.serial, show(verdict.producer));
    format!("{outcome} #{serial} as {producer} to {}", show_logs(&logs))
}

fn run(world: &mut World, command: &str) -> Vec<String> {
    let words = Vec::from_iter(command.split_whitespace());
    let answer = match words[..] {
        ["init"] => world.ask(|it| it.init(ID, 60_000, None)).map(show),
        ["init-other", id] => world.ask(|it| it.init(id, 60_000, None)).map(show),
        ["init", own] => world
            .ask(|it| it.init(ID, 60_000, Some(producer(own))))
            .map(show),
        [verb @ ("add" | "verify"), own, ref logs @ ..] => {
            let logs = Vec::from_iter(logs.iter().map(|it| GroupId(it.parse().unwrap())));
            let enrolment = if verb == "add" {
                Enrolment::Add
            } else {
                Enrolment::Verify
            };
            let serial = world.ask(|it| it.enrol(ID, producer(own), &logs, enrolment));
            serial.map(|serial| format!("in #{serial}"))
        }
        [verb @ ("commit" | "abort"), own, protocol @ ("old" | "new")] => {
            let end = End {
                producer: producer(own),
                is_commit: verb == "commit",
                bumps_epoch: protocol == "new",
            };
            world.ask(|it| it.end(ID, end)).map(show)
        }
        ["deliver"] => return world.deliver().into_iter().map(show_delivery).collect(),
        ["list"] => {
            let line = |it: Status| {
                let (producer, logs) = (show(it.producer), show_logs(&it.logs));
                format!("{} {producer} {} {logs}", it.id, it.phase.name())
            };
            return world.coordinator.list().map(line).collect();
        }
        ["age-to", epoch] => Ok(show(world.age_to(epoch.parse().unwrap()))),
        _ => {
            let number = || words[1].parse::<u64>().unwrap();
            match words[0] {
                "restart" => world.restart(),
                "wait" => world.wait(Duration::from_secs(number())),
                "wait-hours" => world.wait(Duration::from_hours(number())),
                "memory-for" => *world = World::new(number() as usize * (ENTRY_BYTES + 16) * 4 / 3),
                _ => panic!("no such command: {command}"),
            }
            return Vec::new();
        }
    };
    vec![answer.unwrap_or_else(|halt| match halt {
        Halt::Refused(code) => format!("{code:?}"),
        halt => format!("{halt:?}"),
    })]
}

#[test]
fn the_coordinator_follows_its_transcript() {
    crate::transcript::check(
        "src/transactions/tests/transcript.txt",
        || World::new(usize::MAX),
        run,
    );
}

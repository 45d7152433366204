//! Drives the producer's buffer, from a seed, against a model of Kafka's sequence rules over a
//! network that loses answers and delivers requests from dead connections late.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Instant;

use bytes::Bytes;
use fastrand::Rng;

use super::batch::Finished;
use super::buffer::{Buffer, Turn};
use super::queue::Identity;
use super::{Delivery, Message, ProducerOptions};
use crate::client::route::{Endpoint, Location, NO_HANDLE};
use crate::client::transport::Parcel;
use crate::client::{Error, Result};
use crate::error::ErrorCode;
use crate::record::{self, Compression, Header, Offset};

const PARTITIONS: usize = 2;

#[derive(Default)]
struct Log {
    values: Vec<u32>,
    epoch: i16,
    /// The first and last sequence numbers and the offset of the last five batches.
    recent: VecDeque<(i32, i32, Offset)>,
}

impl Log {
    fn append(&mut self, batch: &[u8]) -> Result<Offset> {
        let header = Header::parse(batch).unwrap();
        let (epoch, first, last) = (
            header.producer_epoch(),
            header.base_sequence(),
            header.last_sequence(),
        );
        if let Some(&(_, newest, _)) = self.recent.back() {
            let repeat = self.recent.iter().find(|it| (it.0, it.1) == (first, last));
            match repeat {
                _ if epoch < self.epoch => return Err(refusal(ErrorCode::InvalidProducerEpoch)),
                _ if epoch > self.epoch && first == 0 => self.recent.clear(),
                Some(&(_, _, offset)) if epoch == self.epoch => return Ok(offset),
                _ if epoch == self.epoch && first == newest + 1 => {}
                _ => return Err(refusal(ErrorCode::OutOfOrderSequenceNumber)),
            }
        }
        let offset = Offset(self.values.len() as i64);
        self.epoch = epoch;
        self.recent.push_back((first, last, offset));
        self.recent.drain(..self.recent.len().saturating_sub(5));
        for record in record::records(batch, &mut Vec::new()).unwrap() {
            self.values.push(u32::from_be_bytes(
                record.unwrap().value.unwrap().try_into().unwrap(),
            ));
        }
        Ok(offset)
    }
}

fn refusal(code: ErrorCode) -> Error {
    Error::refused(code, code.to_string())
}

struct World {
    rng: Rng,
    buffer: Buffer,
    logs: [Log; PARTITIONS],
    is_connected: bool,
    requests: VecDeque<Vec<Parcel>>,
    answers: VecDeque<Vec<Parcel>>,
    /// Batches from connections that have been cut, which the broker may yet read.
    stragglers: VecDeque<(usize, Bytes)>,
    deliveries: Vec<Delivery>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let options = ProducerOptions {
            batch_records_max: rng.usize(1..4),
            request_bytes_max: rng.usize(1..300),
            buffer_bytes_max: rng.usize(1_000..10_000),
            ..Default::default()
        };
        let mut world = Self {
            rng,
            buffer: Buffer::new(
                options,
                Some(Identity {
                    producer_id: 1,
                    epoch: 0,
                    is_transactional: false,
                }),
            ),
            logs: Default::default(),
            is_connected: false,
            requests: VecDeque::new(),
            answers: VecDeque::new(),
            stragglers: VecDeque::new(),
            deliveries: Vec::new(),
        };
        world.repair();
        world
    }

    fn settle(&mut self, change: impl FnOnce(&mut Buffer, &mut Vec<Finished>)) {
        let mut finished = Vec::new();
        change(&mut self.buffer, &mut finished);
        self.buffer.release(&finished);
        finished
            .into_iter()
            .for_each(|batch| batch.outcome.publish(batch.result));
    }

    fn send(&mut self) {
        let value = (self.deliveries.len() as u32).to_be_bytes();
        let partition = Some(self.rng.usize(..PARTITIONS) as i32);
        match self.buffer.admit(
            0,
            &Message {
                partition,
                ..Message::new(&value)
            },
            0,
        ) {
            Ok(delivery) => self.deliveries.push(delivery),
            Err(error) => assert!(matches!(error, Error::BufferFull)),
        }
    }

    fn ship(&mut self) {
        let (mut batches, now) = (Vec::new(), Instant::now());
        if self.is_connected
            && let Turn::Send =
                self.buffer
                    .next_turn(0, now, |_| Some(now), Waker::noop(), &mut batches)
        {
            let parcels = batches
                .into_iter()
                .map(|batch| batch.seal(Compression::None));
            self.requests.push_back(parcels.collect());
        }
    }

    fn serve(&mut self, with_faults: bool) {
        let Some(mut parcels) = self.requests.pop_front() else {
            return;
        };
        for parcel in &mut parcels {
            let log = &mut self.logs[parcel.slot.partition];
            parcel.answer = Some(match self.rng.u8(..25) {
                0 if with_faults => Err(refusal(ErrorCode::InvalidRecord)),
                1 if with_faults => Err(refusal(ErrorCode::NotEnoughReplicas)),
                2 if with_faults => log
                    .append(&parcel.batch)
                    .and(Err(refusal(ErrorCode::RequestTimedOut))),
                _ => log.append(&parcel.batch),
            });
        }
        self.answers.push_back(parcels);
    }

    fn land(&mut self) {
        let parcels = self.answers.pop_front().into_iter().flatten();
        self.settle(|buffer, finished| buffer.land(parcels, Instant::now(), finished));
    }

    fn cut(&mut self) {
        let unread = self.requests.iter().flatten();
        self.stragglers
            .extend(unread.map(|parcel| (parcel.slot.partition, parcel.batch.clone())));
        let parcels = self
            .answers
            .drain(..)
            .chain(self.requests.drain(..))
            .flatten();
        let parcels = Vec::from_iter(parcels.map(|parcel| Parcel {
            answer: None,
            ..parcel
        }));
        let error = Error::connection("broker", "cut");
        self.settle(|buffer, finished| buffer.fail_lane(0, &error, parcels.into_iter(), finished));
        self.is_connected = false;
    }

    fn read_straggler(&mut self) {
        if let Some((partition, batch)) = self.stragglers.pop_front() {
            let _ = self.logs[partition].append(&batch);
        }
    }

    fn repair(&mut self) {
        let endpoint = Endpoint {
            address: "broker".into(),
            shard: None,
        };
        let locations = vec![
            Ok(Location {
                endpoint,
                handle: NO_HANDLE
            });
            PARTITIONS
        ];
        self.settle(|buffer, finished| _ = buffer.route("topic", locations, finished));
        self.is_connected |= !self.buffer.start_lanes().is_empty();
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..25 => self.send(),
            25..50 => self.ship(),
            50..65 => self.serve(true),
            65..80 => self.land(),
            80..90 => self.repair(),
            90..96 => self.read_straggler(),
            96..99 => self.cut(),
            _ => {
                let cause = refusal(ErrorCode::TopicAuthorizationFailed);
                self.settle(|buffer, finished| buffer.expire("topic", &cause, finished));
            }
        }
    }
}

#[test]
fn whatever_fails_no_record_is_repeated_or_reordered_and_every_result_is_true() {
    let (mut written, mut refused, mut in_doubt) = (0, 0, 0);
    for seed in 0..1_000 {
        let mut world = World::new(seed);
        (0..600).for_each(|_| world.step());
        world.buffer.close();
        for round in 0.. {
            if world.buffer.is_done() && world.stragglers.is_empty() {
                break;
            }
            assert!(round < 10_000, "seed {seed} is stuck");
            world.repair();
            world.ship();
            world.read_straggler();
            world.serve(false);
            world.land();
        }
        for log in &world.logs {
            assert!(
                log.values.is_sorted_by(|a, b| a < b),
                "seed {seed}: {:?}",
                log.values
            );
        }
        for (value, delivery) in (0..).zip(&world.deliveries) {
            let position = world.logs[delivery.partition() as usize]
                .values
                .binary_search(&value);
            match delivery.result().expect("the buffer is empty") {
                Ok(at) => {
                    assert_eq!(position, Ok(at.offset.0 as usize), "seed {seed}");
                    written += 1;
                }
                Err(Error::OutcomeUnknown(_)) => in_doubt += 1,
                Err(error) => {
                    assert!(
                        position.is_err(),
                        "seed {seed}: {value} was written, yet {error}"
                    );
                    refused += 1;
                }
            }
        }
    }
    assert!(
        written > refused + in_doubt && refused > 0 && in_doubt > 0,
        "{written} {refused} {in_doubt}"
    );
}

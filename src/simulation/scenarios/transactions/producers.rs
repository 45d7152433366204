//! Producers of both protocols, which end their transactions in every way that there is.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::history::POSITION;
use super::site::{Site, Writer};
use super::{CALL_PATIENCE, GROUP_LOG, PARTITIONS, Scene, TRANSACTION_LOG};
use crate::error::ErrorCode;
use crate::groups::{Claimant, Commit, Committed};
use crate::record::{BatchBuilder, Compression, Sequence};
use crate::storage::GroupId;
use crate::transactions::{End, Enrolment, Producer, TransactionalId};

pub const TIMEOUT: Duration = Duration::from_millis(1500);

/// One life of a producer, from its initialisation to its first lasting error.
struct Life {
    scene: Rc<Scene>,
    writer: Writer,
    sequences: BTreeMap<GroupId, i32>,
}

/// Runs one producer after another under `id`, for as long as the scene has clients.
pub async fn run(scene: Rc<Scene>, id: TransactionalId, enrolment: Enrolment) {
    let (world, mut last) = (&scene.world, None);
    while scene.has_clients.get() {
        let current = last.take().filter(|_| world.one_in(2));
        let Ok(mut life) = Life::begin(&scene, &id, enrolment, current).await else {
            continue;
        };
        while scene.has_clients.get() {
            last = Some(life.writer.producer);
            if world.one_in(6) {
                // Its successor's abort races its writes.
                world.spawn(async move { _ = life.write().await });
                world.pause(Duration::from_millis(40)).await;
                break;
            }
            let Ok(number) = life.write().await else {
                break;
            };
            let ended = match world.number(..16) {
                0 => {
                    // Its successor starts at once, and races it.
                    world.spawn(life.commit_late(number));
                    break;
                }
                1 if world.one_in(3) => {
                    world.clock.sleep(TIMEOUT).await;
                    life.end(number, true).await
                }
                1..5 => life.end(number, false).await,
                5..11 => {
                    // It dies unless the first answer is a success, so its successor aborts.
                    let commit = world.clock.timeout(CALL_PATIENCE, life.end(number, true));
                    commit.await.unwrap_or(Err(ErrorCode::RequestTimedOut))
                }
                _ => life.end(number, true).await,
            };
            if ended.is_err() {
                break;
            }
            world
                .pause(Duration::from_millis(world.pick(&[0, 200])))
                .await;
        }
    }
}

impl Life {
    async fn begin(
        scene: &Rc<Scene>,
        id: &TransactionalId,
        enrolment: Enrolment,
        current: Option<Producer>,
    ) -> Result<Self, ErrorCode> {
        let (own_id, timeout_ms) = (id.clone(), TIMEOUT.as_millis() as i32);
        let init = async move |site: Rc<Site>| {
            let seat = &site.transactions;
            seat.serve(&site, &own_id, |it| it.init(&own_id, timeout_ms, current))
                .await
        };
        let producer = insist(scene, TRANSACTION_LOG, true, init).await?;
        Ok(Self {
            scene: scene.clone(),
            writer: Writer {
                id: id.clone(),
                producer,
                enrolment,
            },
            sequences: BTreeMap::new(),
        })
    }

    /// Writes a transaction's number to two or three logs, and returns it.
    async fn write(&mut self) -> Result<u64, ErrorCode> {
        let (number, world) = (self.scene.next_number(), self.scene.world.clone());
        let mut logs = vec![PARTITIONS[0], PARTITIONS[1], GROUP_LOG];
        logs.sort_by_cached_key(|_| world.number(..));
        logs.truncate(world.size(2..=3));
        for &log in &logs {
            let mut writer = self.writer.clone();
            if !self.is_new_protocol() {
                writer.enrolment = Enrolment::Add;
                self.ask(TRANSACTION_LOG, async move |site| {
                    site.enrol_here(&writer, log).await
                })
                .await?;
            }
            match log {
                GROUP_LOG => self.stage(number).await?,
                _ => self.produce(log, number).await?,
            }
        }
        self.scene.history.note_written(number, logs);
        Ok(number)
    }

    async fn produce(&mut self, log: GroupId, number: u64) -> Result<(), ErrorCode> {
        let (writer, mut builder) = (self.writer.clone(), BatchBuilder::new());
        let now_ms = self.scene.world.clock.unix_ms();
        builder.push(now_ms, None, Some(&number.to_be_bytes()), &[]);
        let next = self.sequences.entry(log).or_default();
        let sequence = Sequence {
            producer_id: writer.producer.id,
            producer_epoch: writer.producer.epoch,
            base_sequence: std::mem::replace(next, *next + 1),
        };
        let batch = builder.finish_in_transaction(Compression::None, sequence);
        self.ask(log, async move |site| {
            site.produce(&writer, log, batch).await
        })
        .await
    }

    /// Each transaction has a group of its own, so that its offset is never overwritten.
    async fn stage(&self, number: u64) -> Result<(), ErrorCode> {
        let (writer, now_ms) = (self.writer.clone(), self.scene.world.clock.unix_ms());
        let commit = Commit {
            caller: Claimant {
                epoch: -1,
                ..Claimant::default()
            },
            knows_member_epochs: true,
            offsets: vec![(POSITION, Committed::new(number as i64, -1, None, now_ms))],
        };
        let stage =
            async move |site: Rc<Site>| site.stage(&writer, &number.to_string(), commit).await;
        self.ask(GROUP_LOG, stage).await
    }

    async fn end(&mut self, number: u64, is_commit: bool) -> Result<(), ErrorCode> {
        let (id, history) = (self.writer.id.clone(), &self.scene.history);
        let end = End {
            producer: self.writer.producer,
            is_commit,
            bumps_epoch: self.is_new_protocol(),
        };
        if is_commit {
            history.note_commit_asked(number);
        }
        let request = async move |site: Rc<Site>| {
            site.transactions
                .serve(&site, &id, |it| it.end(&id, end))
                .await
        };
        let next = self.ask(TRANSACTION_LOG, request).await?;
        if is_commit {
            history.note_committed(number);
        }
        if end.bumps_epoch {
            self.writer.producer = next;
            self.sequences.clear();
        }
        Ok(())
    }

    async fn commit_late(mut self, number: u64) {
        self.scene.world.pause(Duration::from_millis(30)).await;
        if self.end(number, true).await.is_err() {
            self.scene.world.reach("a replaced producer was refused");
        }
    }

    fn is_new_protocol(&self) -> bool {
        self.writer.enrolment == Enrolment::Add
    }

    /// Only the new protocol is safe from a producer's own delayed requests.
    async fn ask<T: 'static>(
        &self,
        log: GroupId,
        work: impl AsyncFnOnce(Rc<Site>) -> Result<T, ErrorCode> + Clone + 'static,
    ) -> Result<T, ErrorCode> {
        insist(&self.scene, log, self.is_new_protocol(), work).await
    }
}

/// Repeats a request until it has a lasting answer, or the clients are gone.
async fn insist<T: 'static>(
    scene: &Scene,
    log: GroupId,
    may_be_late: bool,
    work: impl AsyncFnOnce(Rc<Site>) -> Result<T, ErrorCode> + Clone + 'static,
) -> Result<T, ErrorCode> {
    use ErrorCode::*;
    loop {
        let delay = if may_be_late {
            scene.delay()
        } else {
            Default::default()
        };
        match scene.call(None, log, delay, work.clone()).await {
            Err(
                NotLeaderOrFollower
                | RequestTimedOut
                | CoordinatorNotAvailable
                | CoordinatorLoadInProgress
                | ConcurrentTransactions,
            ) if scene.has_clients.get() => scene.world.pause(Duration::from_millis(50)).await,
            answer => return answer,
        }
    }
}

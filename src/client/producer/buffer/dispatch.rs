//! Handing batches to the connections' tasks, and taking their answers back.

use std::task::Waker;
use std::time::Instant;

use super::{Buffer, LaneId, LaneStatus};
use crate::client::Error;
use crate::client::error::unanswered;
use crate::client::producer::batch::{Finished, Unsealed};
use crate::client::producer::pacer::Backlog;
use crate::client::transport::{Flight, Parcel, Slot};

pub enum Turn {
    /// A request's worth of batches has been handed over.
    Send,
    Wait {
        due: Option<Instant>,
    },
    Stop,
}

impl Buffer {
    /// Tells a partition's lane about the batch that it can send next, if it has one.
    pub(super) fn offer(&mut self, slot: Slot, now: Instant) {
        let partition = &mut self.topics[slot.topic].partitions[slot.partition];
        let Some(offered) = partition.queue.backlog(now) else {
            return;
        };
        let lane = &mut self.lanes[partition.lane];
        if partition.listed_in.replace(partition.lane) != Some(partition.lane) {
            lane.ready.push_back(slot);
        }
        let before = lane.backlog;
        lane.backlog = Some(before.map_or(offered, |before| Backlog {
            since: before.since.min(offered.since),
            urgent: before.urgent || offered.urgent,
        }));
        if lane.backlog != before || lane.due.is_some_and(|due| due <= now) {
            lane.wake();
        }
    }

    pub fn limit_requests(&mut self, id: LaneId, bytes_max: usize) {
        self.lanes[id].request_bytes_max = self.options.request_bytes_max.min(bytes_max);
    }

    /// Moves a request's worth of batches into `out` if `due` says that it is time.
    pub fn next_turn(
        &mut self,
        id: LaneId,
        now: Instant,
        due: impl Fn(Backlog) -> Option<Instant>,
        waker: &Waker,
        out: &mut Vec<Unsealed>,
    ) -> Turn {
        if self.is_done() {
            return Turn::Stop;
        }
        let lane = &mut self.lanes[id];
        lane.due = lane.backlog.and_then(|backlog| {
            let urgent = backlog.urgent || self.blocked;
            due(Backlog { urgent, ..backlog })
        });
        // The clock was read before the lock was taken, so a batch can be newer than `now`.
        let since = lane.backlog.map(|backlog| backlog.since);
        if lane.due.is_some_and(|due| due <= now || Some(due) == since) {
            (lane.due, lane.waker) = (None, None);
            self.take(id, now, out);
            if !out.is_empty() {
                return Turn::Send;
            }
        }
        let lane = &mut self.lanes[id];
        lane.waker.get_or_insert_with(|| waker.clone());
        Turn::Wait { due: lane.due }
    }

    fn take(&mut self, id: LaneId, now: Instant, out: &mut Vec<Unsealed>) {
        let mut room = self.lanes[id].request_bytes_max;
        while let Some(&slot) = self.lanes[id].ready.front()
            && out.len() < Flight::PARCELS_MAX
        {
            let topic = &mut self.topics[slot.topic];
            let partition = &mut topic.partitions[slot.partition];
            if partition.listed_in == Some(id) {
                if partition.lane == id && partition.queue.backlog(now).is_some() {
                    let bytes_max = if out.is_empty() { usize::MAX } else { room };
                    let Some(batch) = partition.queue.take(bytes_max) else {
                        break;
                    };
                    room = room.saturating_sub(batch.bytes);
                    topic.batch_bytes_hint = batch.bytes;
                    out.push(batch);
                }
                partition.listed_in = None;
            }
            self.lanes[id].ready.pop_front();
        }
        // What did not fit is overdue already.
        let lane = &mut self.lanes[id];
        lane.backlog = lane.backlog.filter(|_| !lane.ready.is_empty());
        for batch in out {
            self.offer(batch.slot, now);
        }
    }

    /// Takes back parcels that the broker has answered.
    pub fn land(
        &mut self,
        parcels: impl Iterator<Item = Parcel>,
        now: Instant,
        finished: &mut Vec<Finished>,
    ) {
        for mut parcel in parcels {
            let slot = parcel.slot;
            let answer = parcel.answer.take().unwrap_or_else(|| Err(unanswered()));
            let queue = &mut self.partition(slot).queue;
            queue.land(parcel, answer, now, finished);
            self.needs_attention |= queue.awaits_repair();
            self.offer(slot, now);
        }
    }

    /// Stalls every partition of a connection that has failed, and takes back its parcels.
    pub fn fail_lane(
        &mut self,
        id: LaneId,
        error: &Error,
        parcels: impl Iterator<Item = Parcel>,
        finished: &mut Vec<Finished>,
    ) {
        let lane = &mut self.lanes[id];
        (lane.status, lane.waker) = (LaneStatus::Unused, None);
        let partitions = self
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions);
        for partition in partitions.filter(|partition| partition.lane == id) {
            partition.queue.stall(error.clone());
        }
        let parcels = parcels.map(|mut parcel| {
            parcel.answer.get_or_insert_with(|| Err(error.clone()));
            parcel
        });
        self.land(parcels, Instant::now(), finished);
        self.needs_attention = true;
    }
}

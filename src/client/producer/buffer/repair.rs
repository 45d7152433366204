//! Applying what the cluster says about a topic: new partitions, and leaders for stalled ones.

use std::sync::Arc;
use std::time::Instant;

use super::{Buffer, Lane, LaneId, LaneStatus, Partition, Topic};
use crate::client::producer::batch::Finished;
use crate::client::producer::queue::{Identity, Queue};
use crate::client::route::{Endpoint, Location};
use crate::client::transport::Slot;
use crate::client::{Error, Result, TopicPartition};

impl Buffer {
    pub fn topic_names(&self) -> Vec<Arc<str>> {
        self.topics.iter().map(|topic| topic.name.clone()).collect()
    }

    pub fn stalled_topics(&self) -> Vec<Arc<str>> {
        let stalled = self.topics.iter().filter(|topic| {
            topic
                .partitions
                .iter()
                .any(|partition| partition.queue.awaits_repair())
        });
        stalled.map(|topic| topic.name.clone()).collect()
    }

    pub fn is_out_of_epochs(&self) -> bool {
        self.identity
            .is_some_and(|identity| identity.epoch == i16::MAX && !identity.is_transactional)
    }

    pub fn set_identity(&mut self, identity: Identity) {
        self.identity = Some(identity);
    }

    pub fn set_message_bytes_max(&mut self, topic: usize, bytes: usize) {
        self.topics[topic].message_bytes_max = bytes;
    }

    /// Takes in where a topic's partitions are served, and returns the topic's index.
    pub fn route(
        &mut self,
        name: &str,
        locations: Vec<Result<Location>>,
        finished: &mut Vec<Finished>,
    ) -> usize {
        let known = self.topics.iter().position(|topic| &*topic.name == name);
        let topic = known.unwrap_or_else(|| {
            self.topics.push(Topic {
                name: name.into(),
                partitions: Vec::new(),
                sticky: fastrand::usize(..locations.len()),
                message_bytes_max: usize::MAX,
                batch_bytes_hint: 0,
            });
            self.topics.len() - 1
        });
        for (partition, location) in locations.into_iter().enumerate() {
            let slot = Slot { topic, partition };
            if partition == self.topics[topic].partitions.len() {
                self.add_partition(slot, location);
            } else if self.partition(slot).queue.awaits_repair() {
                self.reroute(slot, location, finished);
            }
        }
        topic
    }

    fn add_partition(&mut self, slot: Slot, location: Result<Location>) {
        let name = TopicPartition::new(self.topics[slot.topic].name.clone(), slot.partition as i32);
        let mut queue = Queue::new(name, slot, self.identity);
        let lane = match location {
            Ok(location) => {
                queue.handle = location.handle;
                self.lane_to(location.endpoint)
            }
            Err(cause) => {
                queue.stall(cause);
                self.needs_attention = true;
                LaneId::MAX
            }
        };
        let listed_in = None;
        self.topics[slot.topic].partitions.push(Partition {
            queue,
            lane,
            listed_in,
        });
    }

    fn reroute(&mut self, slot: Slot, location: Result<Location>, finished: &mut Vec<Finished>) {
        let (timeout, now) = (self.options.delivery_timeout, Instant::now());
        self.partition(slot)
            .queue
            .expire(location.as_ref().err(), timeout, now, finished);
        let Ok(Location { endpoint, handle }) = location else {
            return;
        };
        let lane = self.lane_to(endpoint);
        let partition = &mut self.topics[slot.topic].partitions[slot.partition];
        (partition.lane, partition.queue.handle) = (lane, handle);
        // A broker takes a higher epoch from an idempotent producer without being asked first.
        let new_epoch = || {
            let identity = self.identity.as_mut()?;
            identity.epoch = identity.epoch.checked_add(1)?;
            Some(*identity)
        };
        partition.queue.resume(new_epoch, finished);
        self.offer(slot, now);
    }

    /// Gives up on the old batches of the topic's stalled partitions, which could not be located.
    pub fn expire(&mut self, name: &str, cause: &Error, finished: &mut Vec<Finished>) {
        let (timeout, now) = (self.options.delivery_timeout, Instant::now());
        let topics = self.topics.iter_mut().filter(|topic| &*topic.name == name);
        for partition in topics.flat_map(|topic| &mut topic.partitions) {
            partition.queue.expire(Some(cause), timeout, now, finished);
        }
    }

    fn lane_to(&mut self, endpoint: Endpoint) -> LaneId {
        let known = self.lanes.iter().position(|lane| lane.endpoint == endpoint);
        let id = known.unwrap_or_else(|| {
            self.lanes.push(Lane {
                endpoint,
                status: LaneStatus::Unused,
                request_bytes_max: self.options.request_bytes_max,
                ready: Default::default(),
                backlog: None,
                due: None,
                waker: None,
            });
            self.lanes.len() - 1
        });
        if self.lanes[id].status == LaneStatus::Unused {
            self.lanes[id].status = LaneStatus::Wanted;
        }
        id
    }

    /// The lanes that need a task. The caller must start one for each.
    pub fn start_lanes(&mut self) -> Vec<(LaneId, Endpoint)> {
        let lanes = self.lanes.iter_mut().enumerate();
        let wanted = lanes.filter(|(_, lane)| lane.status == LaneStatus::Wanted);
        let started = wanted.map(|(id, lane)| {
            lane.status = LaneStatus::Running;
            (id, lane.endpoint.clone())
        });
        started.collect()
    }
}

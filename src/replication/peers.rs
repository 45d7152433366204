//! Which brokers are alive, and the frames that are being filled for them.

use std::cell::{Cell, RefCell};

use bytes::Bytes;

use super::wire::{Enclosed, Encoder, Head};
use crate::runtime::Condition;
use crate::storage::NodeId;

/// A frame takes no further letters once it is this large.
const FRAME_BYTES: usize = 512 << 10;

/// Letters for one shard of one broker. Losing, repeating or delaying it does no harm.
pub struct Frame {
    pub node: NodeId,
    /// The receiver's shard that owns every group in it.
    pub shard: usize,
    pub parts: Vec<Bytes>,
}

struct Peer {
    node: NodeId,
    boot_id: u64,
    is_leaving: bool,
    /// One for each of its shards.
    lanes: Vec<Encoder>,
}

#[derive(Default)]
pub struct Peers {
    live: RefCell<Vec<Peer>>,
    full: RefCell<Vec<Frame>>,
    /// This broker is about to stop. Every frame says so.
    pub is_leaving: Cell<bool>,
    /// Notified when there may be something to send.
    pub posted: Condition,
}

impl Peers {
    pub fn boot_id(&self, node: NodeId) -> Option<u64> {
        self.with(node, |peer| peer.boot_id)
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.boot_id(node).is_some()
    }

    /// Whether it is up and means to stay.
    pub fn may_lead(&self, node: NodeId) -> bool {
        self.with(node, |peer| !peer.is_leaving) == Some(true)
    }

    pub fn add(&self, node: NodeId, boot_id: u64, shard_count: usize) {
        let lanes = (0..shard_count).map(|_| Encoder::default()).collect();
        let peer = Peer {
            node,
            boot_id,
            is_leaving: false,
            lanes,
        };
        self.live.borrow_mut().push(peer);
    }

    /// False if it was down already.
    pub fn remove(&self, node: NodeId) -> bool {
        self.full.borrow_mut().retain(|frame| frame.node != node);
        let mut live = self.live.borrow_mut();
        live.extract_if(.., |peer| peer.node == node).count() > 0
    }

    pub fn note_leaving(&self, node: NodeId, is_leaving: bool) {
        self.with(node, |peer| peer.is_leaving = is_leaving);
    }

    /// A letter for a broker that is down is dropped.
    pub fn post(&self, head: &Head, enclosed: Enclosed) {
        self.with(head.to.node(), |peer| {
            let (node, shard) = (peer.node, head.group.shard(peer.lanes.len()));
            let lane = &mut peer.lanes[shard];
            lane.push(self.is_leaving.get(), head, enclosed);
            if lane.bytes() >= FRAME_BYTES {
                let parts = lane.take();
                self.full.borrow_mut().push(Frame { node, shard, parts });
            }
            self.posted.notify();
        });
    }

    pub fn take_frames(&self) -> Vec<Frame> {
        let mut frames = self.full.take();
        for peer in self.live.borrow_mut().iter_mut() {
            let lanes = peer.lanes.iter_mut().enumerate();
            frames.extend(
                lanes
                    .filter(|(_, lane)| lane.bytes() > 0)
                    .map(|(shard, lane)| Frame {
                        node: peer.node,
                        shard,
                        parts: lane.take(),
                    }),
            );
        }
        frames
    }

    fn with<T>(&self, node: NodeId, action: impl FnOnce(&mut Peer) -> T) -> Option<T> {
        let mut live = self.live.borrow_mut();
        live.iter_mut().find(|peer| peer.node == node).map(action)
    }
}

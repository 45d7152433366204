//! A segment's new file, which found the disk full, is replaced by one that has expired meanwhile.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join;

use crate::partition::{Partition, Portion};
use crate::record::{BatchBuilder, Compression, Offset, Sequence};
use crate::simulation::disk::Kind;
use crate::simulation::{Node, Shards, for_each_seed};
use crate::storage::{GroupId, Retention};

const GROUP: GroupId = GroupId(1024);
const FULL_SEGMENTS: usize = 3;

async fn start(node: &Node) -> (Shards, Partition) {
    let shards = node.boot(1).await.unwrap();
    let partition = Partition::open(&shards.0[0], shards.log(GROUP).await).unwrap();
    partition.replica.until_leading().await.unwrap();
    (shards, partition)
}

/// Gives the end of what was acknowledged, and cuts the power.
async fn write_through_a_shortage(node: Rc<Node>) -> Offset {
    let ((shards, partition), disk) = (start(&node).await, &node.disk);
    let clock = &node.world.clock;
    let write = async {
        for _ in 0..20 {
            let mut builder = BatchBuilder::new();
            // Large enough to skip the journal.
            builder.push(clock.unix_ms(), None, Some(&[7; 5 << 10]), &[]);
            let proposal = partition.append(builder.finish(Compression::None, Sequence::NONE));
            partition.outcome(proposal.unwrap()).await.unwrap();
        }
    };
    let fill_and_free = async {
        while disk.paths(Kind::Segment).len() <= FULL_SEGMENTS {
            disk.after_steps(1).await;
        }
        disk.is_full.set(true);
        clock.sleep(Duration::from_millis(10)).await;
        disk.is_full.set(false);
        let (store, log) = (&shards.0[0].store, &partition.replica.log);
        let retention = Retention {
            below: Offset(5),
            ..Retention::default()
        };
        store.expire_without_waiting(log, retention);
    };
    join(write, fill_and_free).await;
    node.cut_power();
    partition.high_watermark()
}

#[test]
fn records_that_waited_for_room_reach_the_file_that_has_their_segments_name() {
    for_each_seed(5, async |world| {
        let node = Node::new(&world);
        let written = node.process().run(write_through_a_shortage(node.clone()));
        let end = written.await.unwrap();
        let audit = node.process().run(async move {
            let (_shards, partition) = start(&node).await;
            let mut offset = partition.log_start();
            while offset < end {
                offset = partition
                    .read(offset, Portion::up_to(1))
                    .await
                    .unwrap()
                    .next_offset;
            }
            node.cut_power();
        });
        audit.await.unwrap();
    })
    .assert_all(&["a call failed with ENOSPC", "a segment file was reused"]);
}

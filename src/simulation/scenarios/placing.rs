//! What placing leaves in a segment, seen through the store alone.

use std::rc::Rc;
use std::time::Duration;

use crate::record::{BatchBuilder, Compression, Offset, Sequence};
use crate::simulation::node::LIMITS;
use crate::simulation::{Node, for_each_seed};
use crate::storage::{Append, GroupId, Log, Payload, Store, Vote};

const RECORD_BYTES: usize = 400;

/// One record for each of `timestamps`, each in a batch of its own.
fn append(
    term: u64,
    first_index: u64,
    timestamps: impl Iterator<Item = i64>,
) -> Append<impl Iterator<Item = (u64, Payload)>> {
    let entries = timestamps.map(move |timestamp| {
        let mut builder = BatchBuilder::new();
        builder.push(timestamp, None, Some(&[7; RECORD_BYTES]), &[]);
        let batch = builder.finish(Compression::None, Sequence::NONE);
        (term, Payload::Batch(batch))
    });
    Append {
        vote: Vote::default(),
        first_index,
        entries,
    }
}

fn with_a_log(check: impl AsyncFn(&Rc<Store>, &Rc<Log>) + Copy + 'static) {
    for_each_seed(3, async move |world| {
        let node = Node::new(&world);
        let process = node.process();
        let checked = process.run(async move {
            let shards = node.boot(1).await.unwrap();
            check(&shards.0[0].store, &shards.log(GroupId(1024)).await).await;
            node.cut_power();
        });
        checked.await.unwrap();
    });
}

#[test]
fn the_index_of_truncated_batches_leads_no_search_past_their_successors() {
    with_a_log(async |store, log| {
        let first = store.append_large(log.lock().await, append(1, 1, 0..20));
        first.await.unwrap();
        let second = store.append_large(log.lock().await, append(2, 6, 100..120));
        second.await.unwrap();
        let found = store.seek_time(log, 15, Offset(0)).await.unwrap();
        assert_eq!(found, Offset(5));
    });
}

#[test]
fn a_busy_log_is_placed_long_before_a_checkpoint() {
    with_a_log(async |store, log| {
        // Each takes a block of the journal, and all of them less than a checkpoint waits for.
        let (appends, per_append) = (7, 5);
        for done in 0..appends {
            assert!(done > 4 || log.placed_bytes() == 0);
            let entries = append(1, done * per_append + 1, 0..per_append as i64);
            store.durable(store.append(log, entries)).await;
            log.set_applied((done + 1) * per_append);
        }
        store.env.clock.sleep(Duration::from_millis(50)).await;
        assert!(log.placed_bytes() > 3 * LIMITS.large_append_bytes as u64);
    });
}

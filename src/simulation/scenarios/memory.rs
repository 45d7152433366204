//! Reads that run out of memory (invariant 6).

use std::time::Duration;

use super::lone::Lone;
use crate::partition::Portion;
use crate::record::Offset;
use crate::simulation::for_each_seed;

#[test]
fn a_fetch_that_fills_the_cache_itself_is_cut_short_instead_of_waiting() {
    let reached = for_each_seed(32, async |world| {
        let lone = Lone::new(&world);
        let fill = lone.life(async |lone| {
            let (_shards, served) = lone.start().await.unwrap();
            let partition = served[0].ready().await.unwrap();
            for _ in 0..100 {
                let producer = &served[0].clients.producers[0];
                producer.produce(partition).await.unwrap();
            }
        });
        fill.await;
        let fetch = lone.life(async |lone| {
            let ((_shards, served), world) = (lone.start().await.unwrap(), &lone.node.world);
            let partition = served[0].ready().await.unwrap();
            // These reads stand for the partitions of one request.
            let (mut held, started) = (Vec::new(), world.clock.now());
            for offset in (0..partition.high_watermark().0).step_by(10) {
                let portion = Portion {
                    at_least_one: held.is_empty(),
                    ..Portion::up_to(16 << 10)
                };
                let fetched = partition.read(Offset(offset), portion).await.unwrap();
                served[0]
                    .clients
                    .ledger
                    .check_read(Offset(offset), &fetched);
                if fetched.batches.is_empty() {
                    world.reach("a read was cut short");
                }
                held.push(fetched);
            }
            assert!(world.clock.now() - started < Duration::from_secs(1));
        });
        fetch.await;
    });
    reached.assert_all(&["a read was cut short"]);
}

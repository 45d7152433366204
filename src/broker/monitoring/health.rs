//! The readings of the cluster's health, as this broker sees it.

use crate::broker::Broker;
use crate::cluster::FIRST_PARTITION_GROUP;
use crate::metrics::{Readings, names};

#[derive(Default)]
struct Tally {
    led: usize,
    under_replicated: usize,
    offline: usize,
}

impl Broker {
    pub(super) async fn read_health(&self, readings: &mut Readings) {
        let (catalog, pace) = (self.catalog(), self.pace());
        let (mut topics, mut internal) = (Tally::default(), Tally::default());
        for (group, placement) in catalog.roster().placements() {
            pace.step().await;
            let tally = match group >= FIRST_PARTITION_GROUP {
                true => &mut topics,
                false => &mut internal,
            };
            match self.directory().claim(group) {
                None => tally.offline += 1,
                Some(claim) if claim.leader == self.options.node_id => {
                    tally.led += 1;
                    tally.under_replicated += usize::from(claim.lacks_a_voter(placement));
                }
                Some(_) => {}
            }
        }
        for (kind, tally) in [("topic", topics), ("internal", internal)] {
            readings.add(names::LED, [kind], tally.led);
            readings.add(names::UNDER_REPLICATED, [kind], tally.under_replicated);
            readings.add(names::OFFLINE, [kind], tally.offline);
        }
        for &node in catalog.roster().members().keys() {
            let is_up = self.directory().is_up(node);
            readings.add(names::BROKERS, ["up"], is_up);
            readings.add(names::BROKERS, ["down"], !is_up);
        }
        readings.add(names::READY, [], self.check_ready().is_ok());
    }
}

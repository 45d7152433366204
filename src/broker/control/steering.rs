//! The changes that a broker asks for unprompted: as a leader, as the owner of a damaged replica,
//! and as the controller.

use std::rc::Rc;
use std::time::Duration;

use crate::broker::Broker;
use crate::cluster::{Change, Command, METADATA_GROUP, next_moves};

/// Lets a burst of news be dealt with in one round.
const ROUND_INTERVAL: Duration = Duration::from_millis(50);
/// A round looks at every group, so it comes more seldom when there are many.
const INTERVAL_PER_GROUP: Duration = Duration::from_micros(20);

impl Broker {
    pub(super) async fn steer(self: Rc<Self>) {
        let control = self.control();
        while !self.stopping.get() {
            control
                .changed
                .until(|| control.needs_steering.take())
                .await;
            let groups = self.catalog().roster().group_count() as u32;
            self.clock()
                .sleep(ROUND_INTERVAL + INTERVAL_PER_GROUP * groups)
                .await;
            let commands: Vec<_> = self
                .due_changes()
                .into_iter()
                .map(Command::Roster)
                .collect();
            if !commands.is_empty() {
                // What fails is due again in the next round.
                self.change_metadata(commands).await;
                control.needs_steering.set(true);
            }
        }
    }

    fn due_changes(&self) -> Vec<Change> {
        let (control, catalog, directory) = (self.control(), self.catalog(), self.directory());
        let mut changes = Vec::new();
        for (&group, report) in control.reports.borrow().iter() {
            let Some(placement) = catalog.roster().placement(group) else {
                continue;
            };
            let (node, revision) = (self.options.node_id, placement.wanted.revision);
            if placement.is_moving() && report.settled == Some(revision) {
                changes.push(Change::Settle { group, revision });
            }
            // Only a majority elsewhere shows that the damaged copy is not needed.
            let replica = report
                .damaged
                .filter(|&it| placement.replica_on(node) == Some(it));
            if let Some(replica) = replica.filter(|_| directory.can_spare(group, placement, node)) {
                tracing::warn!("replacing the damaged replica of log {group} with a new copy");
                changes.push(Change::Renew { group, replica });
            }
        }
        let is_controller = directory.leader(METADATA_GROUP) == Some(self.options.node_id);
        changes.extend(
            catalog
                .roster()
                .missing_own_logs()
                .filter(|_| is_controller),
        );
        if is_controller && catalog.roster().members().len() > 1 {
            let moves = next_moves(&catalog, &directory);
            if !moves.is_empty() {
                tracing::info!("moving the replicas or leaders of {} logs", moves.len());
            }
            changes.extend(moves);
        }
        changes
    }
}

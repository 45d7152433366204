//! `leat log salvage`: says which offsets are lost and, if told to, gives them up.

use anyhow::{Result, ensure};

use super::{Finding, Selection};
use crate::cli::output::{counted, print_line};
use crate::partition::StandIns;
use crate::server::{Access, AtRest};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) logs: Selection,

    /// Give the lost records up for good; without this, nothing is changed
    #[arg(long)]
    accept_loss: bool,
}

impl Args {
    pub(super) fn access(&self) -> Access {
        match self.accept_loss {
            true => Access::Write,
            false => Access::Read,
        }
    }

    pub(super) async fn run(self, opened: AtRest) -> Result<()> {
        let (mut salvaged, mut left) = (0, Vec::new());
        for stored in self.logs.logs(&opened)? {
            let was_offline = stored.log.check_open().is_err();
            let (diagnosis, name) = (stored.diagnose().await?, &stored.name);
            if diagnosis.losses.is_empty() {
                continue;
            }
            let Some(origin) = &stored.origin else {
                left.push(match stored.has_peers {
                    true => format!("{name} has other replicas, and is repaired from them"),
                    false => format!("{name} has to be restored from a backup"),
                });
                continue;
            };
            for loss in &diagnosis.losses {
                print_line(&Finding::new(name, loss).to_string())?;
            }
            if diagnosis.is_end_lost {
                print_line(&format!(
                    "{name}: where it ended is unknown, so that last range is far larger than the loss"
                ))?;
            } else if !origin.has_offsets {
                print_line(&format!(
                    "{name}: some of its groups may have older offsets"
                ))?;
            }
            let stand_ins = origin.has_offsets.then(|| StandIns::new(&stored.log));
            if was_offline && stand_ins.as_ref().is_some_and(StandIns::has_transactions) {
                print_line(&format!(
                    "{name}: if a marker was lost, its transaction ends as the producer's next one does"
                ))?;
            }
            if self.accept_loss {
                let fill = |lost| stand_ins.as_ref().expect("a partition").covering(lost);
                stored.store.salvage(&stored.log, &diagnosis, fill).await?;
            }
            salvaged += 1;
        }
        let logs = counted(salvaged, "log");
        if salvaged == 0 {
            print_line("there is nothing to salvage")?;
        } else if self.accept_loss {
            for store in &opened.stores {
                store.commit_salvage().await?;
            }
            print_line(&format!("salvaged {logs}"))?;
        } else {
            print_line(&format!(
                "nothing was changed: add --accept-loss to salvage {logs}"
            ))?;
        }
        ensure!(left.is_empty(), "damage is left: {}", left.join("; "));
        Ok(())
    }
}

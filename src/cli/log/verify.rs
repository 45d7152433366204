//! `leat log verify`: reads the journals, checkpoints and segments, and names what is damaged.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde_json::json;

use super::{Finding, Selection};
use crate::cli::output::{counted, print_json, print_line};
use crate::server::AtRest;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) logs: Selection,

    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) async fn run(self, opened: AtRest) -> Result<()> {
        let (logs, mut findings, mut cures) = (self.logs.logs(&opened)?, Vec::new(), Vec::new());
        let bytes: u64 = logs.iter().map(|it| it.log.size_bytes()).sum();
        for faults in opened.dir.check_sealed_files(&*opened.env.disk).await? {
            match faults.len() {
                0 => {}
                1 => cures.push("a start rewrites a file from its twin"),
                _ => cures.push("a file whose twin is lost too has to come from a backup"),
            }
            findings.extend(faults.iter().map(|fault| Finding {
                name: None,
                lost: None,
                cause: fault.to_string(),
            }));
        }
        for stored in &logs {
            for loss in stored.diagnose().await?.losses {
                cures.push(match (stored.has_peers, &stored.origin) {
                    (true, _) => "a running broker repairs a log from its peers",
                    (false, Some(_)) => "leat log salvage gives up what is lost",
                    (false, None) => "the broker's own logs have to be restored from a backup",
                });
                findings.push(Finding::new(&stored.name, &loss));
            }
        }
        if self.json {
            print_json(&json!({ "logs": logs.len(), "bytes": bytes, "damage": findings }))?;
        } else if findings.is_empty() {
            let (logs, size) = (counted(logs.len(), "log"), ByteSize(bytes));
            print_line(&format!("no damage in {logs} with {size} of records"))?;
        } else {
            for finding in &findings {
                print_line(&finding.to_string())?;
            }
        }
        cures.sort_unstable();
        cures.dedup();
        let places = counted(findings.len(), "place");
        ensure!(cures.is_empty(), "damage in {places}: {}", cures.join("; "));
        Ok(())
    }
}

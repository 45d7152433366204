//! Gathering one log's changes from the journal files that were preserved after damage.

use std::collections::BTreeMap;
use std::path::Path;

use super::commit::{Commit, file_tag};
use super::ring::JournalFile;
use crate::runtime::{BLOCK_BYTES, Disk};
use crate::storage::GroupId;
use crate::storage::checkpoint::Preamble;
use crate::storage::error::Result;
use crate::storage::state::Change;

#[derive(Default)]
pub struct History {
    /// By the version that each brought the log to.
    pub changes: BTreeMap<u64, Change>,
    /// The highest that any commit names, even if the change itself is lost.
    pub last_version: u64,
}

pub async fn history(
    disk: &dyn Disk,
    dir: &Path,
    preamble: &Preamble,
    group: GroupId,
) -> Result<History> {
    let mut history = History::default();
    let mut numbers = JournalFile::list(disk, dir)?;
    numbers.retain(|number| preamble.preserved_files.contains(number));
    for number in numbers {
        let contents = JournalFile::read(disk, dir, number).await?;
        let tag = file_tag(preamble.secret, number);
        let positions = (0..contents.len() as u64).step_by(BLOCK_BYTES);
        for commit in
            positions.filter_map(|position| Commit::decode(tag, &contents, position)?.ok())
        {
            let named = commit.previous.iter().filter(|it| it.0 == group);
            history.last_version = named.map(|it| it.1).fold(history.last_version, u64::max);
            let records = commit.records.into_iter().filter(|it| it.0 == group);
            history.changes.extend(records.map(|it| (it.1, it.2)));
        }
    }
    Ok(history)
}

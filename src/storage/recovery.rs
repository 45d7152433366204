//! Opening a shard's storage: the last checkpoint, then the journal after it.
//!
//! Recovery needs no free space, and reads no segment but for entries that may yet be truncated.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::cache::{Pool, TAIL_BYTES_AT_FIRST};
use super::checkpoint::{CheckpointFile, Checkpoints};
use super::entry::Payload;
use super::error::{Attempt, Result, StorageError};
use super::files::Files;
use super::journal::{self, FileRing, Found, Journal, Scanner, Touched};
use super::state::{Change, LogState};
use super::write_behind::GENTLE_BYTES_IN_FLIGHT;
use super::{Cursor, DataDir, GroupId, Limits, Log, Store};
use crate::runtime::{Budget, Env};

impl Store {
    /// Opens the shard whose journal is in `shard_dir`, as [`DataDir::prepare`] named it.
    pub async fn open(
        env: &Env,
        dir: &DataDir,
        shard_dir: PathBuf,
        limits: Limits,
    ) -> Result<Rc<Self>> {
        let store = Self::recover(env, dir, shard_dir, limits).await?;
        let logs: Vec<_> = store.logs.borrow().values().cloned().collect();
        for log in &logs {
            if let Err(error) = store.load_uncommitted(log).await {
                log.take_offline(&error);
            }
        }
        env.spawn(store.journal.clone().run());
        env.spawn(store.clone().keep_checkpointing());
        env.spawn(store.clone().sweep_litter(&logs));
        Ok(store)
    }

    pub(super) async fn recover(
        env: &Env,
        dir: &DataDir,
        shard_dir: PathBuf,
        limits: Limits,
    ) -> Result<Rc<Self>> {
        let disk = &*env.disk;
        // A killed process may have left names that can be seen but are not yet durable.
        disk.sync_dir(&shard_dir)
            .await
            .trying_to("sync", &shard_dir)?;
        let (mut preamble, states) = CheckpointFile::read(disk, &shard_dir).await?;
        let mut scanner = Scanner::new(disk, &shard_dir, preamble.secret, preamble.replay_from)?;
        let mut replay = Replay {
            states: states.into_iter().collect(),
            ..Replay::default()
        };
        while let Some(found) = scanner.next().await? {
            replay.take(found, &shard_dir);
        }
        let end = scanner.end;
        if replay.found_damage {
            preamble
                .preserved_files
                .extend(preamble.replay_from.file..=end.file);
        } else if replay.states.values().all(|state| state.damage.is_none()) {
            preamble.preserved_files.clear();
        }
        let (current, mut numbers) = scanner.into_current_file().await?;
        numbers.retain(|number| !preamble.preserved_files.contains(number));
        let needed_from = preamble.replay_from.file;
        let ring = FileRing::new(
            env,
            shard_dir.clone(),
            limits.journal_file_bytes,
            current,
            numbers,
            needed_from,
        );
        for (group, damage) in replay
            .states
            .iter()
            .filter_map(|(group, state)| Some((group, state.damage.as_ref()?)))
        {
            tracing::error!(log = group.0, "log {group} is offline: {damage}");
        }
        let logs = replay
            .states
            .into_iter()
            .map(|(group, state)| (group, Log::new(group, state)));
        Ok(Rc::new(Self {
            env: env.clone(),
            dir: dir.clone(),
            logs: RefCell::new(logs.collect()),
            journal: Journal::new(
                env,
                ring,
                preamble.secret,
                end,
                replay.unsealed,
                replay.backlog_bytes,
            ),
            checkpoints: Checkpoints::new(&shard_dir, preamble),
            files: Files::new(env.disk.clone(), dir.clone(), limits.open_files),
            space: Default::default(),
            tail_cache: Pool::new(limits.tail_cache_bytes.min(TAIL_BYTES_AT_FIRST)),
            cold_cache: Pool::new(limits.cold_cache_bytes),
            reads_in_flight: Budget::new(4 * limits.read_bytes),
            chunks_in_flight: Budget::new(8 * limits.chunk_bytes),
            gentle_writes: Budget::new(GENTLE_BYTES_IN_FLIGHT),
            sweeper: Default::default(),
            spares: Default::default(),
            scrubbed: Default::default(),
            counters: Default::default(),
            limits,
        }))
    }

    /// Raft may have to send these to a peer, so their headers are not enough.
    async fn load_uncommitted(self: &Rc<Self>, log: &Rc<Log>) -> Result<()> {
        let (commit_index, last_index) = (log.state().vote.commit_index, log.state().last_index());
        for index in commit_index + 1..=last_index {
            let Some(entry) = log
                .state()
                .entry(index)
                .filter(|entry| entry.is_abridged())
                .cloned()
            else {
                continue;
            };
            let mut cursor = Cursor::new(entry.offset..entry.end_offset(), 0, true);
            self.read(log, &mut cursor).await?;
            let mut state = log.state.borrow_mut();
            let slot = (index - state.base.index - 1) as usize;
            state.entries[slot].payload =
                Payload::Batch(cursor.batches.pop().expect("a placed batch"));
            state.entries[slot].detach();
        }
        Ok(())
    }
}

#[derive(Default)]
struct Replay {
    states: BTreeMap<GroupId, LogState>,
    /// What the last commit changed.
    unsealed: Touched,
    backlog_bytes: u64,
    found_damage: bool,
}

impl Replay {
    fn take(&mut self, found: Found, shard_dir: &Path) {
        match found {
            Found::Commit(commit) => {
                self.backlog_bytes += commit.padded_bytes;
                self.unsealed.clear();
                for (group, version, change) in commit.records {
                    self.backlog_bytes += journal::overhead_bytes(&change);
                    self.unsealed.push((group, version));
                    self.apply(group, version, change, shard_dir);
                }
            }
            Found::Loss { touched, cause } => {
                for (group, version) in touched {
                    if version > self.states.entry(group).or_default().version {
                        self.condemn(group, &cause);
                    }
                }
            }
        }
    }

    fn apply(&mut self, group: GroupId, version: u64, change: Change, shard_dir: &Path) {
        match change {
            Change::Create(..) => _ = self.states.entry(group).or_default(),
            Change::Delete => _ = self.states.remove(&group),
            _ => {}
        }
        // A log that the checkpoint left out had been deleted.
        let Some(state) = self.states.get_mut(&group) else {
            return;
        };
        if state.damage.is_some() || version <= state.version {
            return;
        }
        if version > state.version + 1 {
            let cause = "the journal lacks some of this log's changes";
            return self.condemn(group, &StorageError::damaged(shard_dir, 0, cause));
        }
        if !state.can_apply(&change) {
            let cause = "the journal has a change that does not fit this log";
            return self.condemn(group, &StorageError::damaged(shard_dir, 0, cause));
        }
        state.version = version;
        // The sweep removes the files of segments that this drops.
        state.apply(change);
    }

    fn condemn(&mut self, group: GroupId, cause: &StorageError) {
        self.found_damage = true;
        let state = self.states.get_mut(&group).expect("a known log");
        state.damage.get_or_insert_with(|| cause.to_string());
    }
}

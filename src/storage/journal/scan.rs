//! Reading a journal back, and telling a torn last write from damage.

use std::collections::BTreeSet;
use std::path::Path;

use super::commit::{Commit, file_tag};
use super::ring::JournalFile;
use super::{Mark, Sequence, Touched};
use crate::runtime::{AlignedBuf, BLOCK_BYTES, Disk};
use crate::storage::error::{Result, StorageError};

pub enum Found {
    Commit(Commit),
    /// One commit is unreadable, and the next one says which logs it changed.
    Loss {
        touched: Touched,
        cause: StorageError,
    },
}

pub struct Scanner<'a> {
    disk: &'a dyn Disk,
    dir: &'a Path,
    secret: u64,
    pub numbers: BTreeSet<u64>,
    /// After the last commit returned.
    pub end: Mark,
    /// The file that is being searched.
    loaded: Option<(u64, AlignedBuf)>,
}

impl<'a> Scanner<'a> {
    pub fn new(disk: &'a dyn Disk, dir: &'a Path, secret: u64, start: Mark) -> Result<Self> {
        let numbers = JournalFile::list(disk, dir)?;
        let last = numbers
            .last()
            .map_or(start.file, |last| start.file.max(*last));
        if let Some(missing) = (start.file..=last).find(|number| !numbers.contains(number)) {
            return Err(StorageError::damaged(
                &JournalFile::path(dir, missing),
                0,
                "the file is missing",
            ));
        }
        Ok(Self {
            disk,
            dir,
            secret,
            numbers,
            end: start,
            loaded: None,
        })
    }

    /// `None` at the end of the journal.
    pub async fn next(&mut self) -> Result<Option<Found>> {
        let (expected, mut remnant) = (self.end, None);
        // What the first whole commit from here on shows:
        let Some((at, commit)) = self.search(&mut remnant).await? else {
            // None. Whatever is here was torn by a crash, and never acknowledged. (Or it is a
            // last commit that was damaged before its seal, which looks the same.)
            return Ok(None);
        };
        let cause = |what| {
            // If anything in a later file precedes the commit found, the loss starts that file.
            let moved_on = (at.file, at.position) > (expected.file + 1, 0);
            let (file, position) = match remnant {
                Some(remnant) => remnant,
                None if moved_on => (expected.file + 1, 0),
                None => (expected.file, expected.position),
            };
            StorageError::damaged(&JournalFile::path(self.dir, file), position, what)
        };
        match at.next.0 - expected.next.0 {
            // The expected one.
            0 => {
                let (position, next) = (at.position + commit.padded_bytes, Sequence(at.next.0 + 1));
                self.end = Mark {
                    position,
                    next,
                    ..at
                };
                Ok(Some(Found::Commit(commit)))
            }
            // Its successor, which was written only once the expected one was durable.
            1 => {
                let cause = cause("a commit is unreadable");
                self.end = at;
                Ok(Some(Found::Loss {
                    touched: commit.previous,
                    cause,
                }))
            }
            // A later one. Nothing says which logs the commits between changed, so none is safe.
            _ => Err(cause("several commits in a row are unreadable")),
        }
    }

    pub async fn into_current_file(self) -> Result<(JournalFile, BTreeSet<u64>)> {
        Ok((
            JournalFile::open(self.disk, self.dir, self.end.file).await?,
            self.numbers,
        ))
    }

    /// Also notes the file and position of the first unreadable commit that it recognises.
    async fn search(&mut self, remnant: &mut Option<(u64, u64)>) -> Result<Option<(Mark, Commit)>> {
        let (mut file, mut start, wanted) = (self.end.file, self.end.position, self.end.next);
        let dir = self.dir;
        while self.numbers.contains(&file) {
            let tag = file_tag(self.secret, file);
            let contents = self.load(file).await?;
            for position in (start..contents.len() as u64).step_by(BLOCK_BYTES) {
                let commit = Commit::decode(tag, contents, position).transpose();
                let senseless =
                    |_| StorageError::senseless(&JournalFile::path(dir, file), position);
                if let Some(commit) = commit
                    .map_err(senseless)?
                    .filter(|it| it.sequence >= wanted)
                {
                    return Ok(Some((
                        Mark {
                            file,
                            position,
                            next: commit.sequence,
                        },
                        commit,
                    )));
                }
                if Commit::has_tag(tag, contents, position) {
                    remnant.get_or_insert((file, position));
                }
            }
            (file, start) = (file + 1, 0);
        }
        Ok(None)
    }

    async fn load(&mut self, number: u64) -> Result<&[u8]> {
        if self
            .loaded
            .take_if(|(loaded, _)| *loaded != number)
            .is_some()
            || self.loaded.is_none()
        {
            self.loaded = Some((
                number,
                JournalFile::read(self.disk, self.dir, number).await?,
            ));
        }
        Ok(&self.loaded.as_ref().expect("just loaded").1)
    }
}

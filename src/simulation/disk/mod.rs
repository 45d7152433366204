//! A disk in memory that keeps the promises of [`crate::runtime::Disk`], and no others.
//!
//! This file has the controls that scenarios use; `calls` has what the broker sees.

mod calls;
mod file;
mod tree;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

pub use file::Label;

use self::file::File;
use self::tree::{Inode, SharedFile, View};
use super::World;
use crate::runtime::Condition;

/// What a path in the data directory, which is the disk's root, is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Root,
    Layout,
    Logs,
    Log,
    Segment,
    Shards,
    Generation,
    Shard,
    Checkpoint,
    Journal,
}

impl Kind {
    pub fn of(path: &Path) -> Self {
        let parts: Vec<_> = path.to_str().unwrap().split_terminator('/').collect();
        match parts[1..] {
            [] => Self::Root,
            ["logs"] => Self::Logs,
            ["logs", _] => Self::Log,
            ["logs", ..] => Self::Segment,
            ["shards"] => Self::Shards,
            ["shards", _] => Self::Generation,
            ["shards", _, _] => Self::Shard,
            ["shards", _, _, name] if name.contains("journal") => Self::Journal,
            ["shards", ..] => Self::Checkpoint,
            _ => Self::Layout,
        }
    }
}

/// A sync that the disk only pretends to make, as though the broker had left it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    /// The one that is part of each write to such a file.
    Write(Kind),
    /// The sync of its directory that makes such a name durable.
    Name(Kind),
    /// The one that recovery makes before it believes a file.
    Recovery,
}

pub struct SimulatedDisk {
    world: Rc<World>,
    this: Weak<Self>,
    root: Inode,
    /// One call in this many fails with EIO.
    pub error_odds: Cell<Option<u64>>,
    /// Calls that need space fail with ENOSPC.
    pub is_full: Cell<bool>,
    pub omission: Cell<Option<Omission>>,
    /// How many calls have failed with EIO.
    pub errors: Cell<u64>,
    /// Destroying the last durable copy of one of these panics (invariant 4).
    pub guarded: RefCell<BTreeSet<Label>>,
    steps: Cell<u64>,
    stepped: Condition,
}

impl SimulatedDisk {
    pub fn new(world: &Rc<World>) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            world: world.clone(),
            this: this.clone(),
            root: Inode::Directory(Rc::default()),
            error_odds: Cell::default(),
            is_full: Cell::default(),
            omission: Cell::default(),
            errors: Cell::default(),
            guarded: RefCell::default(),
            steps: Cell::default(),
            stepped: Condition::default(),
        })
    }

    /// Waits until `count` more calls have begun or taken effect. A crash that is timed by this
    /// is as likely at one step of a procedure as at another.
    pub async fn after_steps(&self, count: u64) {
        let target = self.steps.get() + count;
        self.stepped.until(|| self.steps.get() >= target).await;
    }

    /// Loses any part of what is not durable. Whoever used the disk must be dead.
    pub fn cut_power(&self) {
        self.root.cut_power(&self.world);
    }

    pub fn paths(&self, kind: Kind) -> Vec<PathBuf> {
        let paths = self.files(View::Visible).map(|(path, _)| path);
        paths.filter(|path| Kind::of(path) == kind).collect()
    }

    pub fn contents(&self, path: &Path) -> Vec<u8> {
        self.file(path).borrow().bytes.clone()
    }

    /// Makes a durable file, and the directories above it.
    pub fn put(&self, path: &Path, contents: Vec<u8>) {
        let file = Inode::File(Rc::new(RefCell::new(File::durable(contents))));
        let (mut inode, mut names) = (self.root.clone(), path.iter().skip(1).peekable());
        while let Some(name) = names.next() {
            let (directory, name) = (inode.directory().unwrap(), name.to_str().unwrap());
            let mut directory = directory.borrow_mut();
            inode = match names.peek() {
                Some(_) => (directory.get(name)).unwrap_or(Inode::Directory(Rc::default())),
                None => file.clone(),
            };
            directory.change(vec![(name.into(), Some(inode.clone()))]);
            directory.sync(|_| true);
        }
    }

    /// The file and position of each durable copy of `label`.
    pub fn copies(&self, label: Label) -> Vec<(PathBuf, usize)> {
        let mut copies = Vec::new();
        for (path, file) in self.files(View::Durable) {
            let labels = &file.borrow().labels;
            let found = labels.iter().filter(|(_, found)| **found == label);
            copies.extend(found.map(|(position, _)| (path.clone(), *position)));
        }
        copies
    }

    /// Flips one bit of the byte at `position`, as a failing medium would.
    pub fn flip_bit(&self, path: &Path, position: usize) {
        self.world
            .trace(format_args!("flip a bit of {path:?} at {position}"));
        self.file(path).borrow_mut().bytes[position] ^= 1 << self.world.number(..8);
    }

    /// Frees the files. A killed process leaks cycles of `Rc`s, which keep the disk alive.
    pub(super) fn discard(&self) {
        self.root.clone().directory().unwrap().take();
    }

    fn file(&self, path: &Path) -> SharedFile {
        self.root.find(path).and_then(Inode::file).unwrap()
    }

    fn files(&self, view: View) -> impl Iterator<Item = (PathBuf, SharedFile)> {
        self.root.files("/".into(), view).into_iter()
    }

    /// Notes that the bytes of `file` in `range` are about to go, and checks that they may.
    fn destroy(&self, path: &Path, file: &SharedFile, range: std::ops::Range<usize>) {
        let mut at_risk = file.borrow_mut().take_labels(range);
        at_risk.retain(|label| self.guarded.borrow().contains(label));
        if at_risk.is_empty() {
            return;
        }
        let mut at_risk = BTreeSet::from_iter(at_risk);
        for (_, file) in self.files(View::Durable) {
            let labels = &file.borrow().labels;
            labels.values().for_each(|label| _ = at_risk.remove(label));
        }
        assert!(
            at_risk.is_empty(),
            "{path:?} held the only durable copy of {at_risk:?}"
        );
    }
}

//! Directories, whose changes are visible at once and durable only when they are synced.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::file::File;
use crate::simulation::World;

pub type SharedFile = Rc<RefCell<File>>;
pub type SharedDirectory = Rc<RefCell<Directory>>;

#[derive(Clone)]
pub enum Inode {
    File(SharedFile),
    Directory(SharedDirectory),
}

type Names = BTreeMap<String, Inode>;
/// Names that are set or removed in one atomic step.
type Change = Vec<(String, Option<Inode>)>;

#[derive(Clone, Copy)]
pub enum View {
    Visible,
    Durable,
}

#[derive(Default)]
pub struct Directory {
    pub visible: Names,
    durable: Names,
    unsynced: Vec<Change>,
}

impl Inode {
    pub fn find(&self, path: &Path) -> io::Result<Self> {
        path.iter().skip(1).try_fold(self.clone(), |inode, name| {
            let directory = inode.directory()?;
            let found = directory.borrow().get(&name.to_string_lossy());
            found.ok_or(ErrorKind::NotFound.into())
        })
    }

    pub fn directory(self) -> io::Result<SharedDirectory> {
        match self {
            Self::Directory(directory) => Ok(directory),
            Self::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn file(self) -> io::Result<SharedFile> {
        match self {
            Self::File(file) => Ok(file),
            Self::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// Every file in or under this inode, which is at `path`.
    pub fn files(&self, path: PathBuf, view: View) -> Vec<(PathBuf, SharedFile)> {
        let directory = match self {
            Self::File(file) => return vec![(path, file.clone())],
            Self::Directory(directory) => directory.borrow(),
        };
        let names = match view {
            View::Visible => &directory.visible,
            View::Durable => &directory.durable,
        };
        let files = |(name, inode): (&String, &Inode)| inode.files(path.join(name), view);
        names.iter().flat_map(files).collect()
    }

    pub fn cut_power(&self, world: &World) {
        match self {
            Self::File(file) => file.borrow_mut().cut_power(world),
            Self::Directory(directory) => directory.borrow_mut().cut_power(world),
        }
    }
}

impl Directory {
    pub fn get(&self, name: &str) -> Option<Inode> {
        self.visible.get(name).cloned()
    }

    pub fn change(&mut self, change: Change) {
        apply(&mut self.visible, &change);
        self.unsynced.push(change);
    }

    /// Makes durable the changes that `keep` accepts, by the first name that each touches.
    /// A change never overtakes an earlier one to the same name.
    pub fn sync(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let mut held_back = BTreeSet::new();
        self.unsynced.retain(|change| {
            let names = change.iter().map(|(name, _)| name);
            let kept = keep(&change[0].0) && names.clone().all(|name| !held_back.contains(name));
            if kept {
                apply(&mut self.durable, change);
            } else {
                held_back.extend(names.cloned());
            }
            !kept
        });
    }

    fn cut_power(&mut self, world: &World) {
        self.sync(|_| world.one_in(2));
        if !std::mem::take(&mut self.unsynced).is_empty() {
            world.reach("a change to a directory was forgotten");
        }
        self.visible = self.durable.clone();
        self.visible.values().for_each(|it| it.cut_power(world));
    }
}

fn apply(names: &mut Names, change: &Change) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), inode.clone()),
            None => names.remove(name),
        };
    }
}

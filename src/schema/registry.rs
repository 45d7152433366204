//! The registry's tables, and the edits that build them.
//!
//! All are trees, so no edit ever pays for growing a table. Part-way through a compacted log, a
//! version may be there before its schema, and nothing here minds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Config, Format, Mode, Reference, SchemaId, Version};

/// What a key costs in tables and indexes, apart from its texts.
const KEY_BYTES: usize = 256;

/// The same for schemas that differ only in spelling, or in what they leave to references.
pub(super) type Digest = [u8; 16];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry {
    pub(super) schemas: BTreeMap<SchemaId, Definition>,
    /// None is empty.
    pub(super) subjects: BTreeMap<Arc<str>, BTreeMap<Version, Entry>>,
    /// `None` is the whole registry.
    pub(super) configs: BTreeMap<Option<String>, Config>,
    pub(super) modes: BTreeMap<Option<String>, Mode>,
    /// The highest id that has ever been used.
    pub(super) last_id: SchemaId,
    pub(super) bytes: usize,
    by_digest: BTreeSet<(Digest, SchemaId)>,
    holders: BTreeSet<(SchemaId, Arc<str>, Version)>,
    referrers: BTreeSet<(String, Version, SchemaId)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    pub format: Format,
    pub text: String,
    pub references: Vec<Reference>,
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: SchemaId,
    pub is_deleted: bool,
}

/// One record of the log. Without a value, it removes its key.
#[derive(Clone, Debug)]
pub struct Edit(pub(super) Key, pub(super) Option<Value>);

/// New variants go last: their order is the disk format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Key {
    LastId,
    Schema(SchemaId),
    Version(String, Version),
    Config(Option<String>),
    Mode(Option<String>),
}

/// Of the same variant as its key. New variants go last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Value {
    LastId(SchemaId),
    Schema(Definition),
    Version(Entry),
    Config(Config),
    Mode(Mode),
}

impl Registry {
    pub fn apply(&mut self, Edit(key, value): Edit) {
        self.remove(&key);
        let Some(value) = value else { return };
        self.bytes += cost_bytes(&key, value.definition());
        match (key, value) {
            (Key::LastId, Value::LastId(id)) => self.last_id = id,
            (Key::Schema(id), Value::Schema(definition)) => {
                self.by_digest.insert((definition.digest, id));
                self.referrers.extend(definition.links(id));
                self.schemas.insert(id, definition);
            }
            (Key::Version(subject, version), Value::Version(entry)) => {
                let versions = self.subjects.entry(subject.into());
                (self.holders).insert((entry.id, versions.key().clone(), version));
                versions.or_default().insert(version, entry);
            }
            (Key::Config(scope), Value::Config(config)) => _ = self.configs.insert(scope, config),
            (Key::Mode(scope), Value::Mode(mode)) => _ = self.modes.insert(scope, mode),
            (key, value) => unreachable!("{value:?} under {key:?}"),
        }
    }

    fn remove(&mut self, key: &Key) {
        self.bytes -= self.bytes_under(key);
        match key {
            Key::LastId => self.last_id = 0,
            Key::Schema(id) => {
                if let Some(definition) = self.schemas.remove(id) {
                    self.by_digest.remove(&(definition.digest, *id));
                    for link in definition.links(*id) {
                        self.referrers.remove(&link);
                    }
                }
            }
            Key::Version(subject, version) => self.remove_version(subject, *version),
            Key::Config(scope) => _ = self.configs.remove(scope),
            Key::Mode(scope) => _ = self.modes.remove(scope),
        }
    }

    fn remove_version(&mut self, subject: &str, version: Version) {
        let Some(versions) = self.subjects.get_mut(subject) else {
            return;
        };
        if let Some(entry) = versions.remove(&version) {
            self.holders.remove(&(entry.id, subject.into(), version));
        }
        if versions.is_empty() {
            self.subjects.remove(subject);
        }
    }

    /// The memory that `edit` would add.
    pub(super) fn growth_bytes(&self, Edit(key, value): &Edit) -> usize {
        let after = value.as_ref().map(|it| cost_bytes(key, it.definition()));
        after.unwrap_or(0).saturating_sub(self.bytes_under(key))
    }

    fn bytes_under(&self, key: &Key) -> usize {
        let (is_there, definition) = match key {
            Key::LastId => (self.last_id > 0, None),
            Key::Schema(id) => (self.schemas.contains_key(id), self.schemas.get(id)),
            Key::Version(subject, version) => (self.entry(subject, *version).is_some(), None),
            Key::Config(scope) => (self.configs.contains_key(scope), None),
            Key::Mode(scope) => (self.modes.contains_key(scope), None),
        };
        usize::from(is_there) * cost_bytes(key, definition)
    }

    pub(super) fn entry(&self, subject: &str, version: Version) -> Option<Entry> {
        self.subjects.get(subject)?.get(&version).copied()
    }

    pub(super) fn ids_like(&self, digest: Digest) -> impl Iterator<Item = SchemaId> {
        let alike = self.by_digest.range((digest, 0)..=(digest, SchemaId::MAX));
        alike.map(|it| it.1)
    }

    /// The versions that hold `id`, deleted or not, from those of the subject `first` on.
    pub(super) fn holders_from(
        &self,
        id: SchemaId,
        first: &str,
    ) -> impl Iterator<Item = (&str, Version, Entry)> + use<'_> {
        let from_first = self.holders.range((id, Arc::from(first), 0)..);
        let holders = from_first.take_while(move |it| it.0 == id);
        holders.map(|(_, subject, version)| (&**subject, *version, self.subjects[subject][version]))
    }

    /// The schemas that refer to a version.
    pub(super) fn referrers_of(
        &self,
        subject: &str,
        version: Version,
    ) -> impl Iterator<Item = SchemaId> + use<'_> {
        let bound = |id| (subject.to_owned(), version, id);
        (self.referrers.range(bound(0)..=bound(SchemaId::MAX))).map(|it| it.2)
    }
}

impl Value {
    fn definition(&self) -> Option<&Definition> {
        match self {
            Self::Schema(definition) => Some(definition),
            _ => None,
        }
    }
}

impl Definition {
    fn links(&self, id: SchemaId) -> impl Iterator<Item = (String, Version, SchemaId)> {
        (self.references.iter()).map(move |it| (it.subject.clone(), it.version, id))
    }
}

fn cost_bytes(key: &Key, definition: Option<&Definition>) -> usize {
    let name_bytes = match key {
        Key::Version(name, _) | Key::Config(Some(name)) | Key::Mode(Some(name)) => name.len(),
        _ => 0,
    };
    let references = definition.iter().flat_map(|it| &it.references);
    let references = references.map(|it| KEY_BYTES + it.name.len() + 2 * it.subject.len());
    KEY_BYTES + name_bytes + definition.map_or(0, |it| it.text.len()) + references.sum::<usize>()
}

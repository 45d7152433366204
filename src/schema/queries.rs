//! Reading the registry.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::registry::Entry;
use super::{Code, Config, Document, Error, Mode, Registry, Result, SchemaId, Selector, Version};

/// Which versions count, of those that are not permanently deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Showing {
    Live,
    All,
    Deleted,
}

impl Showing {
    fn admits(self, entry: &Entry) -> bool {
        self == Self::All || entry.is_deleted == (self == Self::Deleted)
    }
}

impl Registry {
    /// It outlives a soft deletion, so that old records can still be read.
    pub fn schema(&self, id: SchemaId) -> Result<Document> {
        let missing = || Error::new(Code::SCHEMA_NOT_FOUND, format!("Schema {id} not found"));
        let definition = self.schemas.get(&id).ok_or_else(missing)?;
        Ok(Document {
            schema: definition.text.clone(),
            references: definition.references.clone(),
            ..Document::default()
        })
    }

    /// The subjects and versions that hold a schema.
    pub fn holders(&self, id: SchemaId, showing: Showing) -> impl Iterator<Item = (&str, Version)> {
        let holders = self.holders_from(id, "");
        holders.filter_map(move |it| showing.admits(&it.2).then_some((it.0, it.1)))
    }

    /// A subject counts as deleted once all its versions are.
    pub fn subjects(&self, prefix: &str, showing: Showing) -> impl Iterator<Item = &str> {
        let from_prefix = (Bound::Included(prefix), Bound::Unbounded);
        let subjects = self.subjects.range::<str, _>(from_prefix);
        let subjects = subjects.take_while(move |it| it.0.starts_with(prefix));
        subjects.filter_map(move |(name, versions)| {
            let is_deleted = versions.values().rev().all(|it| it.is_deleted);
            let is_shown = showing == Showing::All || is_deleted == (showing == Showing::Deleted);
            is_shown.then_some(&**name)
        })
    }

    pub fn versions(&self, subject: &str, showing: Showing) -> Result<Vec<Version>> {
        let versions = Vec::from_iter(self.entries(subject, showing).map(|it| it.0));
        let is_known = !versions.is_empty() || self.has_subject(subject, Showing::Live);
        is_known
            .then_some(versions)
            .ok_or_else(|| no_subject(subject))
    }

    pub fn version(&self, subject: &str, selector: Selector, showing: Showing) -> Result<Document> {
        let (version, entry) = self.select(subject, selector, showing)?;
        Ok(Document {
            subject: Some(subject.into()),
            version: Some(version),
            id: Some(entry.id),
            deleted: entry.is_deleted,
            ..self.schema(entry.id)?
        })
    }

    /// The live schemas that refer to a version.
    pub fn referenced_by(&self, subject: &str, selector: Selector) -> Result<Vec<SchemaId>> {
        let (version, _) = self.select(subject, selector, Showing::All)?;
        let is_live = |id: &SchemaId| self.holders(*id, Showing::Live).next().is_some();
        Ok(self
            .referrers_of(subject, version)
            .filter(is_live)
            .collect())
    }

    /// Unless `inherited`, a subject must have settings of its own.
    pub fn config(&self, subject: Option<&str>, inherited: bool) -> Result<Config> {
        let own = self.configs.get(&subject.map(str::to_owned)).copied();
        if let (Some(subject), None, false) = (subject, own, inherited) {
            let cause = format!("subject {subject:?} has no settings of its own");
            return Err(Error::new(Code::CONFIG_NOT_SET, cause));
        }
        let (own, global) = (own.unwrap_or_default(), self.configs.get(&None));
        let level = own.level.or(global.and_then(|it| it.level));
        Ok(Config {
            level: Some(level.unwrap_or_default()),
            normalize: own.normalize.or(global.and_then(|it| it.normalize)),
        })
    }

    /// Unless `inherited`, a subject must have a mode of its own.
    pub fn mode(&self, subject: Option<&str>, inherited: bool) -> Result<Mode> {
        let global = self.modes.get(&None).copied().unwrap_or_default();
        match (subject, self.modes.get(&subject.map(str::to_owned))) {
            _ if global == Mode::ReadOnlyOverride => Ok(global),
            (Some(subject), None) if !inherited => {
                let cause = format!("subject {subject:?} has no mode of its own");
                Err(Error::new(Code::MODE_NOT_SET, cause))
            }
            (_, own) => Ok(own.copied().unwrap_or(global)),
        }
    }

    pub(super) fn entries(
        &self,
        subject: &str,
        showing: Showing,
    ) -> impl DoubleEndedIterator<Item = (Version, Entry)> + use<'_> {
        let entries = self
            .subjects
            .get(subject)
            .into_iter()
            .flat_map(BTreeMap::iter);
        entries.filter_map(move |(&version, &entry)| {
            showing.admits(&entry).then_some((version, entry))
        })
    }

    pub(super) fn has_subject(&self, subject: &str, showing: Showing) -> bool {
        self.entries(subject, showing).next_back().is_some()
    }

    pub(super) fn select(
        &self,
        subject: &str,
        selector: Selector,
        showing: Showing,
    ) -> Result<(Version, Entry)> {
        let found = match selector {
            Selector::Latest => self.entries(subject, showing).next_back(),
            Selector::Exactly(version) => self.entry(subject, version).map(|it| (version, it)),
        };
        match found.filter(|it| showing.admits(&it.1)) {
            Some(found) => Ok(found),
            None if self.has_subject(subject, showing) => Err(Error::new(
                Code::VERSION_NOT_FOUND,
                format!("Version {selector} not found."),
            )),
            None => Err(no_subject(subject)),
        }
    }
}

/// Some programs match the words of the "not found" messages, so those are the usual ones.
pub(super) fn no_subject(subject: &str) -> Error {
    let message = format!("Subject '{subject}' not found.");
    Error::new(Code::SUBJECT_NOT_FOUND, message)
}

//! Deciding what a change to the registry amounts to. Nothing here alters the registry itself.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::queries::no_subject;
use super::registry::{Edit, Entry, Key, Value};
use super::{Code, Config, Error, Mode, Registry, Result, SchemaId, Selector, Showing};
use super::{Submission, Version};

const SUBJECT_BYTES_MAX: usize = 512;

/// Where the subject is optional, `None` stands for the whole registry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Register(Submission),
    /// Without a version, all of them.
    Delete {
        subject: String,
        version: Option<Selector>,
        is_permanent: bool,
    },
    /// Changes the settings that `config` has or, without one, removes them all.
    Configure {
        subject: Option<String>,
        config: Option<Config>,
    },
    SetMode {
        subject: Option<String>,
        mode: Option<Mode>,
        is_forced: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Registered(SchemaId),
    Deleted(Vec<Version>),
    FormerConfig(Config),
    FormerMode(Mode),
}

impl Change {
    pub fn subject(&self) -> Option<&str> {
        match self {
            Self::Register(Submission { subject, .. }) | Self::Delete { subject, .. } => {
                Some(subject)
            }
            Self::Configure { subject, .. } | Self::SetMode { subject, .. } => subject.as_deref(),
        }
    }
}

impl Registry {
    /// The outcome holds once the edits are stored. The tables may grow to `bytes_max`.
    pub fn decide(&self, change: &Change, bytes_max: usize) -> Result<(Vec<Edit>, Outcome)> {
        change.subject().map_or(Ok(()), check_subject)?;
        let (edits, outcome) = match change {
            Change::Register(submission) => self.register(submission)?,
            Change::Delete {
                subject,
                version,
                is_permanent,
            } => self.delete(subject, *version, *is_permanent)?,
            Change::Configure { subject, config } => self.configure(subject, *config)?,
            Change::SetMode {
                subject,
                mode,
                is_forced,
            } => self.set_mode(subject, *mode, *is_forced)?,
        };
        let growth_bytes: usize = edits.iter().map(|edit| self.growth_bytes(edit)).sum();
        if growth_bytes > 0 && self.bytes + growth_bytes > bytes_max {
            return Err(not_permitted(format!(
                "the registry has used up its {} MiB: delete subjects permanently, or raise the \
                 brokers' --memory",
                bytes_max >> 20
            )));
        }
        Ok((edits, outcome))
    }

    pub(super) fn writable_mode(&self, subject: Option<&str>) -> Result<Mode> {
        match self.mode(subject, true)? {
            Mode::ReadOnly | Mode::ReadOnlyOverride => Err(not_permitted(match subject {
                Some(subject) => format!("subject {subject:?} is in read-only mode"),
                None => "the registry is in read-only mode".into(),
            })),
            mode => Ok(mode),
        }
    }

    fn delete(
        &self,
        subject: &str,
        version: Option<Selector>,
        is_permanent: bool,
    ) -> Result<(Vec<Edit>, Outcome)> {
        self.writable_mode(Some(subject))?;
        let doomed = match version {
            Some(selector) => vec![self.doomed_version(subject, selector, is_permanent)?],
            None => self.doomed_versions(subject, is_permanent)?,
        };
        let versions = Vec::from_iter(doomed.iter().map(|it| it.0));
        // Whether a holder is among those that this change deletes.
        let goes = |it: (&str, Version)| it.0 == subject && versions.binary_search(&it.1).is_ok();
        // A soft-deleted schema can still be fetched, and needs what it refers to.
        let counted = if is_permanent {
            Showing::All
        } else {
            Showing::Live
        };
        let (mut edits, mut cleared) = (Vec::new(), BTreeSet::new());
        for &(version, Entry { id, .. }) in &doomed {
            let referrers = self.referrers_of(subject, version);
            let mut users = (referrers.filter(|&id| cleared.insert(id)))
                .flat_map(|id| self.holders(id, counted).map(move |it| (id, it)));
            if let Some((user, _)) = users.find(|it| !goes(it.1)) {
                let cause = format!(
                    "schema {user} refers to version {version} of {subject:?}: delete that first"
                );
                return Err(Error::new(Code::REFERENCED, cause));
            }
            let is_deleted = true;
            let rest = (!is_permanent).then_some(Value::Version(Entry { id, is_deleted }));
            edits.push(Edit(Key::Version(subject.into(), version), rest));
        }
        if is_permanent {
            let ids = BTreeSet::from_iter(doomed.iter().map(|it| it.1.id));
            let unheld = ids
                .into_iter()
                .filter(|&id| self.holders(id, Showing::All).all(goes));
            edits.extend(unheld.map(|id| Edit(Key::Schema(id), None)));
        }
        if version.is_none() {
            let scope = Some(subject.to_owned());
            edits.extend(is_permanent.then(|| Edit(Key::Mode(scope.clone()), None)));
            edits.push(Edit(Key::Config(scope), None));
        }
        Ok((edits, Outcome::Deleted(versions)))
    }

    fn doomed_version(
        &self,
        subject: &str,
        selector: Selector,
        is_permanent: bool,
    ) -> Result<(Version, Entry)> {
        let showing = match (selector, is_permanent) {
            (Selector::Latest, false) => Showing::Live,
            _ => Showing::All,
        };
        let (version, entry) = self.select(subject, selector, showing)?;
        let codes = [Code::VERSION_SOFT_DELETED, Code::VERSION_NOT_SOFT_DELETED];
        let name = format!("version {version} of {subject:?}");
        check_order(&name, entry.is_deleted, is_permanent, codes).map(|()| (version, entry))
    }

    fn doomed_versions(&self, subject: &str, is_permanent: bool) -> Result<Vec<(Version, Entry)>> {
        if !self.has_subject(subject, Showing::All) {
            return Err(no_subject(subject));
        }
        let is_deleted = !self.has_subject(subject, Showing::Live);
        let codes = [Code::SUBJECT_SOFT_DELETED, Code::SUBJECT_NOT_SOFT_DELETED];
        check_order(
            &format!("subject {subject:?}"),
            is_deleted,
            is_permanent,
            codes,
        )?;
        let showing = if is_permanent {
            Showing::All
        } else {
            Showing::Live
        };
        Ok(self.entries(subject, showing).collect())
    }

    fn configure(
        &self,
        subject: &Option<String>,
        config: Option<Config>,
    ) -> Result<(Vec<Edit>, Outcome)> {
        self.writable_mode(subject.as_deref())?;
        let former = self.config(subject.as_deref(), config.is_some());
        let own = self.configs.get(subject).copied().unwrap_or_default();
        let merged = config.map(|config| Config {
            level: config.level.or(own.level),
            normalize: config.normalize.or(own.normalize),
        });
        let edit = Edit(Key::Config(subject.clone()), merged.map(Value::Config));
        Ok((vec![edit], Outcome::FormerConfig(former.map_err(unset)?)))
    }

    fn set_mode(
        &self,
        subject: &Option<String>,
        mode: Option<Mode>,
        is_forced: bool,
    ) -> Result<(Vec<Edit>, Outcome)> {
        let former = self
            .mode(subject.as_deref(), mode.is_some())
            .map_err(unset)?;
        let has_schemas = || match subject {
            Some(subject) => self.has_subject(subject, Showing::Live),
            None => self.subjects("", Showing::Live).next().is_some(),
        };
        if mode == Some(Mode::Import) && former != Mode::Import && !is_forced && has_schemas() {
            let cause = "there are schemas already: to import beside them, force the mode";
            return Err(not_permitted(cause));
        }
        let edit = Edit(Key::Mode(subject.clone()), mode.map(Value::Mode));
        Ok((vec![edit], Outcome::FormerMode(former)))
    }
}

/// A permanent deletion comes after a soft one.
fn check_order(name: &str, is_deleted: bool, is_permanent: bool, codes: [Code; 2]) -> Result<()> {
    let (code, cause) = match (is_deleted, is_permanent) {
        (true, false) => (
            codes[0],
            "is soft-deleted already: only a permanent deletion is left",
        ),
        (false, true) => (
            codes[1],
            "must be soft-deleted before it is deleted permanently",
        ),
        _ => return Ok(()),
    };
    Err(Error::new(code, format!("{name} {cause}")))
}

/// Removing a setting that is not there has this code, and reading one has another.
fn unset(error: Error) -> Error {
    Error::new(Code::SUBJECT_NOT_FOUND, error.message)
}

fn check_subject(name: &str) -> Result<()> {
    if (1..=SUBJECT_BYTES_MAX).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    let cause = format!("a subject has 1 to {SUBJECT_BYTES_MAX} bytes, and no control characters");
    Err(Error::new(Code::INVALID_SUBJECT, cause))
}

pub(super) fn not_permitted(cause: impl Into<String>) -> Error {
    Error::new(Code::NOT_PERMITTED, cause)
}

//! What happens to a submitted schema: it is looked up, checked for compatibility, or registered.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::changes::not_permitted;
use super::format::{Parsed, check_reference_count, invalid};
use super::queries::no_subject;
use super::registry::{Definition, Edit, Entry, Key, Value};
use super::{Code, Document, Error, Format, Level, Mode, Outcome, Reference, Registry, Result};
use super::{SchemaId, Selector, Showing, Version, referred_texts};

/// Keeps the deletion of a subject to a batch of a few megabytes.
const VERSIONS_MAX: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub subject: String,
    pub format: Format,
    pub text: String,
    pub references: Vec<Reference>,
    pub normalize: bool,
    pub id: Option<SchemaId>,
    pub version: Option<Version>,
}

struct Candidate {
    definition: Definition,
    parsed: Parsed,
    is_normalized: bool,
}

impl Registry {
    /// The version of the subject that holds the schema.
    pub fn look_up(&self, submission: &Submission, showing: Showing) -> Result<Document> {
        let subject = &submission.subject;
        if !self.has_subject(subject, showing) {
            return Err(no_subject(subject));
        }
        let found = self.find(subject, &self.prepare(submission, Showing::All)?, showing);
        let missing = || Error::new(Code::SCHEMA_NOT_FOUND, "Schema not found");
        self.version(
            subject,
            Selector::Exactly(found.ok_or_else(missing)?.0),
            showing,
        )
    }

    /// What breaks the subject's level, against one version or all that the level names.
    pub fn incompatibilities(
        &self,
        submission: &Submission,
        against: Option<Selector>,
    ) -> Result<Vec<String>> {
        let subject = &submission.subject;
        let only = match against {
            Some(Selector::Latest) if !self.has_subject(subject, Showing::Live) => None,
            Some(selector) => Some(self.select(subject, selector, Showing::Live)?),
            None => None,
        };
        let parsed = self.prepare(submission, Showing::Live)?.parsed;
        parsed.check_strictly()?;
        self.compare(subject, &parsed, only)
    }

    /// Replaces the references in `document` with the types that they stand for.
    pub fn resolve(&self, document: Document) -> Result<Document> {
        let format = Format::named(document.schema_type.as_deref())?;
        let parsed = self.parse(format, &document.schema, &document.references)?;
        Ok(Document {
            schema: parsed.resolved_text(false)?,
            references: Vec::new(),
            ..document
        })
    }

    pub(super) fn register(&self, submission: &Submission) -> Result<(Vec<Edit>, Outcome)> {
        let subject = &submission.subject;
        match (self.writable_mode(Some(subject))?, submission.id) {
            (Mode::Import, Some(id)) => self.import(submission, id),
            (Mode::Import, None) => Err(not_permitted(format!(
                "subject {subject:?} is in import mode: give the schema's id, or change the mode"
            ))),
            (_, Some(_)) => Err(not_permitted(format!(
                "subject {subject:?} is not in import mode: drop the schema's id, or change the mode"
            ))),
            (_, None) => self.add(submission),
        }
    }

    fn add(&self, submission: &Submission) -> Result<(Vec<Edit>, Outcome)> {
        let subject = &submission.subject;
        let candidate = self.prepare(submission, Showing::Live)?;
        if let Some((_, entry)) = self.find(subject, &candidate, Showing::Live) {
            return Ok((Vec::new(), Outcome::Registered(entry.id)));
        }
        candidate.parsed.check_strictly()?;
        let version = self.next_version(subject)?;
        if submission.version.is_some_and(|given| given != version) {
            return Err(invalid(format!("the next version is {version}")));
        }
        let problems = self.compare(subject, &candidate.parsed, None)?;
        if !problems.is_empty() {
            let problems = problems.join("; ");
            let cause = format!("the schema is incompatible with subject {subject:?}: {problems}");
            return Err(Error::new(Code::INCOMPATIBLE, cause));
        }
        let mut alike = self.ids_like(candidate.definition.digest);
        let id = alike.find(|id| candidate.is_same(&self.schemas[id]));
        let id = id.or(self.last_id.checked_add(1));
        let id = id.ok_or_else(|| not_permitted("the highest id is taken: use import mode"))?;
        self.store(subject, version, id, candidate.definition)
    }

    fn import(&self, submission: &Submission, id: SchemaId) -> Result<(Vec<Edit>, Outcome)> {
        let subject = &submission.subject;
        let definition = self.prepare(submission, Showing::All)?.definition;
        let differs =
            |it: &Definition| it.digest != definition.digest || !same_references(it, &definition);
        if self.schemas.get(&id).is_some_and(differs) {
            return Err(not_permitted(format!("id {id} belongs to another schema")));
        }
        let held = self
            .versions_holding(id, subject)
            .find(|it| !it.1.is_deleted);
        let version = submission.version.or(held.map(|it| it.0));
        let version = version.map_or_else(|| self.next_version(subject), Ok)?;
        match self.entry(subject, version) {
            Some(entry) if entry.id != id => Err(not_permitted(format!(
                "version {version} of {subject:?} holds another schema, with id {}",
                entry.id
            ))),
            Some(entry) if !entry.is_deleted => Ok((Vec::new(), Outcome::Registered(id))),
            _ => self.store(subject, version, id, definition),
        }
    }

    fn store(
        &self,
        subject: &str,
        version: Version,
        id: SchemaId,
        definition: Definition,
    ) -> Result<(Vec<Edit>, Outcome)> {
        if (self.subjects.get(subject)).is_some_and(|it| it.len() >= VERSIONS_MAX) {
            return Err(not_permitted(format!(
                "subject {subject:?} has {VERSIONS_MAX} versions: delete some permanently"
            )));
        }
        let mut edits = Vec::new();
        if id > self.last_id {
            edits.push(Edit(Key::LastId, Some(Value::LastId(id))));
        }
        if !self.schemas.contains_key(&id) {
            edits.push(Edit(Key::Schema(id), Some(Value::Schema(definition))));
        }
        let (key, is_deleted) = (Key::Version(subject.into(), version), false);
        edits.push(Edit(key, Some(Value::Version(Entry { id, is_deleted }))));
        Ok((edits, Outcome::Registered(id)))
    }

    fn next_version(&self, subject: &str) -> Result<Version> {
        let last = self.entries(subject, Showing::All).next_back();
        let next = last.map_or(Some(1), |it| it.0.checked_add(1));
        next.ok_or_else(|| not_permitted("the highest version is taken"))
    }

    /// `referable` says which versions it may refer to.
    fn prepare(&self, submission: &Submission, referable: Showing) -> Result<Candidate> {
        check_reference_count(&submission.references)?;
        let mut references = submission.references.clone();
        for reference in &mut references {
            let selector = match reference.version {
                -1 => Selector::Latest,
                version => Selector::Exactly(version),
            };
            let found = self.select(&reference.subject, selector, referable);
            let unknown = |cause| invalid(format!("its reference {:?}: {cause}", reference.name));
            reference.version = found.map_err(unknown)?.0;
        }
        let parsed = self.parse(submission.format, &submission.text, &references)?;
        let config = self.config(Some(&submission.subject), true)?;
        let is_normalized = submission.normalize || config.normalize == Some(true);
        let hash = digest(&SHA256, parsed.resolved_text(true)?.as_bytes());
        let definition = Definition {
            format: submission.format,
            text: parsed.text(is_normalized)?,
            references,
            digest: *hash.as_ref().first_chunk().expect("a longer hash"),
        };
        Ok(Candidate {
            definition,
            parsed,
            is_normalized,
        })
    }

    fn parse(&self, format: Format, text: &str, references: &[Reference]) -> Result<Parsed> {
        let fetch =
            |it: &Reference| self.version(&it.subject, Selector::Exactly(it.version), Showing::All);
        format.parse(text, &referred_texts(references, fetch)?)
    }

    /// Generated classes carry their schema with every referred type spelled out, and must find
    /// the version that was registered with references.
    fn find(&self, subject: &str, new: &Candidate, showing: Showing) -> Option<(Version, Entry)> {
        let ids = self.ids_like(new.definition.digest).filter(|id| {
            let stored = &self.schemas[id];
            new.is_same(stored)
                || (new.definition.references.is_empty() && !stored.references.is_empty())
        });
        let versions = ids.flat_map(|id| self.versions_holding(id, subject));
        let versions = versions.filter(|it| showing == Showing::All || !it.1.is_deleted);
        versions.max_by_key(|(version, entry)| (!entry.is_deleted, *version))
    }

    fn versions_holding(
        &self,
        id: SchemaId,
        subject: &str,
    ) -> impl Iterator<Item = (Version, Entry)> {
        let holders = self.holders_from(id, subject);
        (holders.take_while(move |it| it.0 == subject)).map(|it| (it.1, it.2))
    }

    /// Goes from the newest version back, and stops at the first that it breaks with.
    fn compare(
        &self,
        subject: &str,
        new: &Parsed,
        only: Option<(Version, Entry)>,
    ) -> Result<Vec<String>> {
        let level = self.config(Some(subject), true)?.level.unwrap_or_default();
        let (reads_old, is_read_by_old, count) = match level {
            Level::None => return Ok(Vec::new()),
            Level::Backward => (true, false, 1),
            Level::BackwardTransitive => (true, false, usize::MAX),
            Level::Forward => (false, true, 1),
            Level::ForwardTransitive => (false, true, usize::MAX),
            Level::Full => (true, true, 1),
            Level::FullTransitive => (true, true, usize::MAX),
        };
        let named = self.entries(subject, Showing::Live).rev();
        let named = named.take(if only.is_some() { 0 } else { count });
        for (version, entry) in only.into_iter().chain(named) {
            let old = &self.schemas[&entry.id];
            let old = self.parse(old.format, &old.text, &old.references)?;
            let mut problems = Vec::new();
            if reads_old {
                let explain = |it| format!("{level}: reading version {version} with it, {it}");
                problems.extend(new.cannot_read(&old).into_iter().map(explain));
            }
            if is_read_by_old {
                let explain = |it| format!("{level}: reading it with version {version}, {it}");
                problems.extend(old.cannot_read(new).into_iter().map(explain));
            }
            if !problems.is_empty() {
                return Ok(problems);
            }
        }
        Ok(Vec::new())
    }
}

impl Candidate {
    /// For a definition with the same digest.
    fn is_same(&self, stored: &Definition) -> bool {
        let own = &self.definition;
        match self.is_normalized {
            true => same_references(own, stored),
            false => own == stored,
        }
    }
}

fn same_references(one: &Definition, other: &Definition) -> bool {
    let mut both = [one, other].map(|it| Vec::from_iter(&it.references));
    both.iter_mut().for_each(|it| it.sort_unstable());
    both[0] == both[1]
}

//! Copying a schema registry, with its ids and versions.
//!
//! The destination stays in import mode until it is promoted, so it gives out no id of its own.
//! Nothing is deleted for good there, since copied records may still name it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use super::Mirror;
use crate::client::registry::{Error, Registry};
use crate::schema::{Config, Mode, SchemaId, Selector, Version};

const REFERENCE_DEPTH_MAX: usize = 100;

#[derive(Clone)]
pub struct Registries {
    pub source: Registry,
    pub target: Registry,
    pub subjects: Regex,
}

/// Enough of a subject to tell when it has changed.
#[derive(Default, PartialEq)]
struct Outline {
    versions: Vec<Version>,
    live: Vec<Version>,
    last_id: Option<SchemaId>,
    config: Option<Config>,
}

/// Each subject as it was last copied.
#[derive(Default)]
pub struct Schemas(BTreeMap<String, Outline>);

impl Schemas {
    pub async fn follow(&mut self, mirror: &Mirror) -> Result<()> {
        let Some(registries) = mirror.options.registries.clone() else {
            return Ok(());
        };
        let mut known = std::mem::take(&mut self.0);
        let round = move || (registries.follow(&mut known), known);
        let failures;
        (failures, self.0) = tokio::task::spawn_blocking(round).await?;
        for (subject, cause) in failures? {
            let text = format_args!("not copied: {cause:#}");
            mirror.notices.warn(format!("subject {subject:?}"), text);
        }
        Ok(())
    }
}

/// Lets the registry give out ids again, above all those that it has imported.
pub fn promote_registry(target: &Registry) -> Result<()> {
    if target.mode(None, true)? == Mode::Import {
        target.set_mode(None, Mode::ReadWrite, false)?;
    }
    Ok(())
}

impl Registries {
    /// Gives the subjects that the destination refused.
    fn follow(
        &self,
        known: &mut BTreeMap<String, Outline>,
    ) -> Result<Vec<(String, anyhow::Error)>> {
        let (source, target) = (&self.source, &self.target);
        let mut subjects = source.subjects(true)?;
        if target.mode(None, true)? != Mode::Import {
            ensure!(
                target.subjects(true)?.is_empty(),
                "the destination's registry has been promoted, or has schemas of its own, whose \
                 ids may clash; to copy even so, put it in import mode"
            );
            target.set_mode(None, Mode::Import, false)?;
        }
        let config = source.config(None, true)?;
        if config != target.config(None, true)? {
            target.set_config(None, config)?;
        }
        subjects.retain(|subject| self.subjects.is_match(subject));
        subjects.extend(known.keys().cloned());
        subjects.sort();
        subjects.dedup();
        let mut failures = Vec::new();
        for subject in subjects {
            let before = known.entry(subject.clone()).or_default();
            match self.follow_subject(&subject, before) {
                Err(cause) if matches!(cause.downcast_ref(), Some(Error::Unreachable { .. })) => {
                    return Err(cause);
                }
                Err(cause) => failures.push((subject, cause)),
                Ok(()) => {}
            }
        }
        known.retain(|_, outline| *outline != Outline::default());
        Ok(failures)
    }

    fn follow_subject(&self, subject: &str, before: &mut Outline) -> Result<()> {
        let (now, target) = (outline(&self.source, subject)?, &self.target);
        if now == *before {
            return Ok(());
        }
        for &version in &now.versions {
            self.import(subject, version, 0)?;
        }
        let present = outline(target, subject)?;
        for &version in &present.live {
            let is_the_sources = [&now, before]
                .iter()
                .any(|it| it.versions.contains(&version));
            if is_the_sources && !now.live.contains(&version) {
                target.delete_version(subject, Selector::Exactly(version), false)?;
            }
        }
        match now.config {
            config if config == present.config => {}
            Some(config) => target.set_config(Some(subject), config)?,
            None => target.reset_config(Some(subject))?,
        }
        *before = now;
        Ok(())
    }

    /// Copies a version, after those that it refers to.
    fn import(&self, subject: &str, version: Version, depth: usize) -> Result<()> {
        ensure!(depth < REFERENCE_DEPTH_MAX, "its references go too deep");
        let selector = Selector::Exactly(version);
        let mut schema = self.source.version(subject, selector, true)?;
        match unless_missing(self.target.version(subject, selector, true))? {
            Some(present) if present.id != schema.id => bail!(
                "the destination has another schema as version {version}; delete the subject \
                 there, permanently, if no record needs it"
            ),
            Some(present) if present.schema == schema.schema => return Ok(()),
            // Another text under the same id is another schema, or the source's own spelling.
            // The destination can tell which.
            _ => {}
        }
        for reference in &schema.references {
            self.import(&reference.subject, reference.version, depth + 1)?;
        }
        schema.deleted = false;
        (self.target.register(subject, &schema, false))
            .with_context(|| format!("version {version}"))?;
        Ok(())
    }
}

fn outline(registry: &Registry, subject: &str) -> Result<Outline> {
    let list = |with_deleted| unless_missing(registry.versions(subject, with_deleted));
    // In this order, a version that is registered meanwhile does not seem deleted.
    let (versions, live) = (list(true)?.unwrap_or_default(), list(false)?);
    let last = versions.last().map(|&it| Selector::Exactly(it));
    let last = last.map(|last| registry.version(subject, last, true));
    Ok(Outline {
        last_id: last.transpose()?.and_then(|it| it.id),
        versions,
        live: live.unwrap_or_default(),
        config: unless_missing(registry.config(Some(subject), false))?,
    })
}

fn unless_missing<T>(outcome: Result<T, Error>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code().is_some_and(|code| code.status() == 404) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

//! What the registry needs of a schema language. Another would be a variant of the two enums here.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Code, Document, Error, Reference, Result, avro};

const TEXT_BYTES_MAX: usize = 1 << 20;
/// For all the schemas that one refers to, directly or not.
const REFERRED_BYTES_MAX: usize = 4 << 20;
const REFERENCES_MAX: usize = 1000;

/// The order is the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Avro,
}

pub(super) enum Parsed {
    Avro(avro::Schema),
}

impl Format {
    pub const NAMES: [&str; 1] = ["AVRO"];

    pub fn named(name: Option<&str>) -> Result<Self> {
        match name {
            None | Some("AVRO" | "") => Ok(Self::Avro),
            Some(other) => Err(Error::new(
                Code::INVALID_SCHEMA,
                format!("the schema type {other:?} is not supported: Leat takes only AVRO"),
            )),
        }
    }

    pub(super) fn parse(self, text: &str, referred: &[String]) -> Result<Parsed> {
        check_size(text)?;
        let referred = referred.iter().map(String::as_str);
        let parsed = match self {
            Self::Avro => avro::Schema::parse(text, referred).map(Parsed::Avro),
        };
        parsed.map_err(invalid)
    }
}

impl Parsed {
    /// A fault that only an imported schema may have.
    pub fn check_strictly(&self) -> Result<()> {
        let Self::Avro(schema) = self;
        schema.flaw().map_or(Ok(()), |flaw| Err(invalid(flaw)))
    }

    /// The text to store, which may be longer than the text that was given.
    pub fn text(&self, normalize: bool) -> Result<String> {
        let Self::Avro(schema) = self;
        let text = schema.text(normalize, false).map_err(invalid)?;
        check_size(&text).map(|()| text)
    }

    /// A text that needs no references.
    pub fn resolved_text(&self, normalize: bool) -> Result<String> {
        let Self::Avro(schema) = self;
        schema.text(normalize, true).map_err(invalid)
    }

    pub fn cannot_read(&self, writer: &Self) -> Vec<String> {
        let (Self::Avro(reader), Self::Avro(writer)) = (self, writer);
        reader.cannot_read(writer)
    }
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Error {
    let message = format!("the schema is invalid: {cause}");
    Error::new(Code::INVALID_SCHEMA, message)
}

fn check_size(text: &str) -> Result<()> {
    if text.len() <= TEXT_BYTES_MAX {
        return Ok(());
    }
    let limit_mib = TEXT_BYTES_MAX >> 20;
    let cause = format!("the schema is over {limit_mib} MiB: split it, and use references");
    Err(Error::new(Code::TOO_LARGE, cause))
}

/// Each schema that `references` lead to, once, and after those that it refers to itself.
pub fn referred_texts<E: From<Error>>(
    references: &[Reference],
    mut fetch: impl FnMut(&Reference) -> std::result::Result<Document, E>,
) -> std::result::Result<Vec<String>, E> {
    let (mut texts, mut bytes) = (Vec::new(), 0);
    let (mut seen_versions, mut seen_ids) = (BTreeSet::new(), BTreeSet::new());
    let mut open = vec![(None, Vec::from(references).into_iter())];
    while let Some((text, pending)) = open.last_mut() {
        let Some(reference) = pending.next() else {
            texts.extend(text.take());
            open.pop();
            continue;
        };
        if !seen_versions.insert((reference.subject.clone(), reference.version)) {
            continue;
        }
        let document = fetch(&reference)?;
        bytes += document.schema.len();
        if bytes > REFERRED_BYTES_MAX || seen_versions.len() > REFERENCES_MAX {
            return Err(too_many_references().into());
        }
        if seen_ids.insert(document.id) {
            open.push((Some(document.schema), document.references.into_iter()));
        }
    }
    Ok(texts)
}

pub(super) fn check_reference_count(references: &[Reference]) -> Result<()> {
    let is_within = references.len() <= REFERENCES_MAX;
    is_within.then_some(()).ok_or_else(too_many_references)
}

fn too_many_references() -> Error {
    let limit_mib = REFERRED_BYTES_MAX >> 20;
    let cause = format!("the references lead to over {REFERENCES_MAX} schemas or {limit_mib} MiB");
    Error::new(Code::TOO_LARGE, cause)
}

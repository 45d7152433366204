//! The registry's vocabulary. The names in JSON are those of Confluent's REST API.

use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::de::value::{Error as NameError, StrDeserializer};
use serde::{Deserialize, Serialize};

use super::{Code, Error};

/// What a record names its schema by. It is never given to another schema.
pub type SchemaId = i32;
/// A schema's place in a subject, from 1.
pub type Version = i32;

/// Another schema, whose types this one uses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: Version,
}

/// A schema as requests and replies show it. Each has only the parts that concern it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<SchemaId>,
    /// Avro, if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_type: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_empty")]
    pub references: Vec<Reference>,
    pub schema: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

fn or_empty<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Reference>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// One version of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    Latest,
    Exactly(Version),
}

/// What a subject's next version must be able to do. The order is the disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    None,
    /// Read what the latest version wrote.
    #[default]
    Backward,
    BackwardTransitive,
    /// Write what the latest version can read.
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

/// Which changes are taken. The order is the disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    #[default]
    ReadWrite,
    ReadOnly,
    /// For the whole registry, it outranks every subject's own mode.
    #[serde(rename = "READONLY_OVERRIDE")]
    ReadOnlyOverride,
    /// Schemas bring their own ids, and are not checked for compatibility.
    Import,
}

/// The settings of a subject or of the whole registry. One that is absent is inherited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    #[serde(rename = "compatibilityLevel")]
    pub level: Option<Level>,
    pub normalize: Option<bool>,
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse() {
            Ok(version @ 1..) => Ok(Self::Exactly(version)),
            Ok(-1) => Ok(Self::Latest),
            _ if text.eq_ignore_ascii_case("latest") => Ok(Self::Latest),
            _ => Err(Error::new(
                Code::INVALID_VERSION,
                format!("{text:?} is not a version: give a number from 1, or latest"),
            )),
        }
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        named(text, Code::INVALID_CONFIG)
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        named(text, Code::INVALID_MODE)
    }
}

fn named<T: DeserializeOwned>(text: &str, code: Code) -> Result<T, Error> {
    let name = text.to_ascii_uppercase().replace('-', "_");
    T::deserialize(StrDeserializer::<NameError>::new(&name))
        .map_err(|error| Error::new(code, error.to_string().replace("variant", "value")))
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Latest => formatter.write_str("latest"),
            Self::Exactly(version) => write!(formatter, "{version}"),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

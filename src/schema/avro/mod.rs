//! Avro, by version 1.12 of its specification: schemas, their compatibility, and their data.
//!
//! A schema is a flat table of nodes, so recursive types need no special care. Every walk has a
//! limit on its depth and on its steps, since both schemas and data come from users.

mod decode;
mod encode;
mod json;
mod logical;
mod parse;
mod print;
mod resolve;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use self::json::Object;
use self::logical::Logical;

/// Levels of types within types, or of values within values.
const DEPTH_MAX: usize = 256;

type NodeId = usize;

#[derive(Debug, Default)]
pub struct Schema {
    nodes: Vec<Node>,
    by_full_name: HashMap<String, NodeId>,
    root: NodeId,
    /// Earlier nodes belong to the schemas that this one refers to.
    first_own: NodeId,
    /// The length of all the texts, which scales the steps that a walk may take.
    text_bytes: usize,
    flaw: Option<String>,
}

#[derive(Debug)]
struct Node {
    kind: Kind,
    name: Option<Name>,
    logical: Option<Logical>,
    /// All but those that `kind` and `name` were built from.
    attributes: Object,
}

#[derive(Debug)]
enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(NodeId),
    Map(NodeId),
    /// By [`Node::label`].
    Union(IndexMap<String, NodeId>),
    Record(IndexMap<String, Field>),
    Enum(IndexSet<String>),
    Fixed(usize),
}

#[derive(Debug)]
struct Field {
    node: NodeId,
    aliases: Vec<String>,
    /// Whether its default is there, and fits its type.
    has_default: bool,
    attributes: Object,
}

#[derive(Debug)]
struct Name {
    full: String,
    /// As written: those without a dot are in this name's namespace.
    aliases: HashSet<String>,
}

impl Schema {
    /// The first breach of the specification that still leaves the data's layout clear, such as
    /// a hyphen in a name or a default of the wrong type. Other registries hold such schemas.
    pub fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }
}

impl Node {
    /// What tells it from the other branches of a union.
    fn label(&self) -> &str {
        self.name.as_ref().map_or(self.kind.name(), |it| &it.full)
    }
}

impl Kind {
    fn primitive(name: &str) -> Option<Self> {
        use Kind::*;
        let all = [Null, Boolean, Int, Long, Float, Double, Bytes, String];
        all.into_iter().find(|kind| kind.name() == name)
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record(_) => "record",
            Self::Enum(_) => "enum",
            Self::Fixed(_) => "fixed",
        }
    }
}

impl Name {
    fn namespace(&self) -> &str {
        split_name(&self.full).0
    }

    fn short(&self) -> &str {
        split_name(&self.full).1
    }
}

fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}

/// The steps that a walk has left, which keeps its time in proportion to its input.
struct Steps(usize);

impl Steps {
    fn for_input(bytes: usize) -> Self {
        Self(4 * bytes + 500_000)
    }

    fn take(&mut self, count: usize) -> bool {
        self.0 = self.0.saturating_sub(count);
        !self.are_spent()
    }

    fn are_spent(&self) -> bool {
        self.0 == 0
    }
}

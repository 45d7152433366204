//! Whether one schema can read all that another writes, by Avro's rules of schema resolution.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::logical::Logical;
use super::{Kind, Name, Node, NodeId, Schema, Steps};

const PROBLEMS_MAX: usize = 10;
/// Places are kept, so this is what bounds the memory.
const STEPS_PER_PLACE: usize = 32;

impl Schema {
    /// What this schema could not read of `writer`'s data, naming each field. Empty if nothing.
    pub fn cannot_read(&self, writer: &Schema) -> Vec<String> {
        let mut walk = Walk {
            reader: self,
            writer,
            places: Vec::new(),
            seen: HashSet::new(),
            steps: Steps::for_input(self.text_bytes + writer.text_bytes),
            problems: Vec::new(),
        };
        walk.visit(self.root, writer.root, None, None);
        let mut next = 0;
        while next < walk.places.len() && walk.problems.len() < PROBLEMS_MAX {
            walk.compare(next);
            if walk.steps.are_spent() {
                return vec!["the schemas are too complex to compare".into()];
            }
            next += 1;
        }
        walk.problems
    }
}

/// A pair of types that meet, and the way there.
#[derive(Clone, Copy)]
struct Place<'a> {
    read: NodeId,
    written: NodeId,
    parent: Option<usize>,
    field: Option<&'a str>,
}

/// Goes breadth first, with no recursion. A union's branch is chosen by its type and name alone,
/// as a reader chooses it, so there is nothing to take back.
struct Walk<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    places: Vec<Place<'a>>,
    seen: HashSet<(NodeId, NodeId)>,
    steps: Steps,
    problems: Vec<String>,
}

impl<'a> Walk<'a> {
    fn visit(
        &mut self,
        read: NodeId,
        written: NodeId,
        parent: Option<usize>,
        field: Option<&'a str>,
    ) {
        if self.steps.take(1) && self.seen.insert((read, written)) {
            self.steps.take(STEPS_PER_PLACE);
            self.places.push(Place {
                read,
                written,
                parent,
                field,
            });
        }
    }

    fn compare(&mut self, at: usize) {
        let (place, here) = (self.places[at], Some(at));
        let (read, written) = (
            &self.reader.nodes[place.read],
            &self.writer.nodes[place.written],
        );
        match (&read.kind, &written.kind) {
            (_, Kind::Union(branches)) => {
                for &branch in branches.values() {
                    self.visit(place.read, branch, here, None);
                }
            }
            (Kind::Union(branches), _) => match self.choose(branches, written) {
                Some(branch) => self.visit(branch, place.written, here, None),
                None => {
                    let problem = format!("has no branch in its union for {}", describe(written));
                    self.report(at, None, &problem);
                }
            },
            _ if !is_match(read, written) => {
                let (read, written) = (describe(read), describe(written));
                self.report(at, None, &format!("is {read}, and cannot read {written}"));
            }
            (Kind::Array(read), Kind::Array(written)) | (Kind::Map(read), Kind::Map(written)) => {
                self.visit(*read, *written, here, None);
            }
            (Kind::Enum(known), Kind::Enum(symbols))
                if !read.attributes.contains_key("default") =>
            {
                self.steps.take(symbols.len());
                if let Some(lost) = symbols.iter().find(|it| !known.contains(*it)) {
                    let problem = format!("lacks the symbol {lost}, and its enum has no default");
                    self.report(at, None, &problem);
                }
            }
            (Kind::Record(fields), Kind::Record(given)) => {
                for (name, field) in fields {
                    self.steps.take(1 + field.aliases.len());
                    let mut names = [name].into_iter().chain(&field.aliases);
                    match names.find_map(|name| given.get(name)) {
                        Some(source) => self.visit(field.node, source.node, here, Some(name)),
                        None if field.has_default => {}
                        None => self.report(at, Some(name), "is not written, and has no default"),
                    }
                }
            }
            _ => {}
        }
    }

    fn choose(&mut self, branches: &IndexMap<String, NodeId>, written: &Node) -> Option<NodeId> {
        let (nodes, namesake) = (&self.reader.nodes, branches.get(written.label()));
        let mut candidates = namesake.into_iter().chain(branches.values());
        let found = candidates.find(|&&it| self.steps.take(1) && is_match(&nodes[it], written));
        found.or(namesake).copied()
    }

    fn report(&mut self, at: usize, field: Option<&str>, problem: &str) {
        if self.problems.len() == PROBLEMS_MAX {
            return;
        }
        let way = std::iter::successors(Some(at), |&at| self.places[at].parent);
        let outer = way.filter_map(|at| self.places[at].field);
        let mut path = Vec::from_iter(field.into_iter().chain(outer).take(32));
        path.reverse();
        self.problems.push(match path.is_empty() {
            true => format!("the schema {problem}"),
            false => format!("field {} {problem}", path.join(".")),
        });
    }
}

/// Whether the two can be resolved at all, whatever lies within them.
fn is_match(read: &Node, written: &Node) -> bool {
    use Kind::*;
    let kinds_match = match (&written.kind, &read.kind) {
        (Int, Long | Float | Double) | (Long, Float | Double) | (Float, Double) => true,
        (String, Bytes) | (Bytes, String) => true,
        (Fixed(written), Fixed(read)) => written == read,
        (written, read) => written.name() == read.name(),
    };
    let names = read.name.as_ref().zip(written.name.as_ref());
    let decimals_match = match (read.logical, written.logical) {
        (Some(read @ Logical::Decimal { .. }), Some(written @ Logical::Decimal { .. })) => {
            read == written
        }
        _ => true,
    };
    kinds_match && decimals_match && names.is_none_or(|(read, written)| answers_to(read, written))
}

fn answers_to(read: &Name, written: &Name) -> bool {
    read.short() == written.short()
        || (written.full.contains('.') && read.aliases.contains(&written.full))
        || (written.namespace().is_empty() && read.aliases.contains(&format!(".{}", written.full)))
        || (read.namespace() == written.namespace() && read.aliases.contains(written.short()))
}

fn describe(node: &Node) -> String {
    let mut text = node.kind.name().to_owned();
    if let Some(name) = &node.name {
        text += &format!(" {}", name.full);
    }
    if let Kind::Fixed(size) = node.kind {
        text += &format!(" of {size} bytes");
    }
    if let Some(Logical::Decimal { precision, scale }) = node.logical {
        text += &format!(" as decimal({precision},{scale})");
    }
    text
}

//! Writes a schema in one spelling, so that layout and the choice of short names make no difference.

use std::collections::HashSet;

use super::json::{Json, Object, separate, write_key, write_plain, write_string};
use super::{DEPTH_MAX, Kind, Name, Node, NodeId, Schema};

/// The attributes that the specification names come first, in this order.
const ATTRIBUTE_ORDER: [&str; 4] = ["doc", "default", "order", "aliases"];

impl Schema {
    /// With `normalize`, aliases, custom attributes and the keys of their values are sorted.
    /// With `inline`, the types that it refers to are spelled out.
    pub fn text(&self, normalize: bool, inline: bool) -> Result<String, String> {
        let mut printer = Printer {
            schema: self,
            normalize,
            first_shown: if inline { 0 } else { self.first_own },
            defined: HashSet::new(),
            out: String::new(),
        };
        printer.node(self.root, "", 0)?;
        Ok(printer.out)
    }
}

struct Printer<'a> {
    schema: &'a Schema,
    normalize: bool,
    first_shown: NodeId,
    defined: HashSet<NodeId>,
    out: String,
}

impl Printer<'_> {
    fn node(&mut self, id: NodeId, enclosing: &str, depth: usize) -> Result<(), String> {
        if depth > DEPTH_MAX {
            return Err(format!(
                "with the types that it refers to, it is nested too deeply (over {DEPTH_MAX} levels)"
            ));
        }
        let node = &self.schema.nodes[id];
        match (&node.kind, &node.name) {
            (_, Some(name)) if id < self.first_shown || !self.defined.insert(id) => {
                self.mention(name, enclosing);
            }
            (Kind::Union(branches), _) => {
                self.out.push('[');
                for &branch in branches.values() {
                    separate(&mut self.out);
                    self.node(branch, enclosing, depth + 1)?;
                }
                self.out.push(']');
            }
            (kind, _) if node.attributes.is_empty() && Kind::primitive(kind.name()).is_some() => {
                write_string(&mut self.out, kind.name());
            }
            _ => self.definition(node, enclosing, depth + 1)?,
        }
        Ok(())
    }

    fn mention(&mut self, name: &Name, enclosing: &str) {
        let is_shadowed = || {
            let namesake = format!("{enclosing}.{}", name.full);
            self.schema.by_full_name.contains_key(&namesake)
        };
        match name.namespace() {
            own if own == enclosing && Kind::primitive(name.short()).is_none() => {
                write_string(&mut self.out, name.short());
            }
            "" if is_shadowed() => write_string(&mut self.out, &format!(".{}", name.full)),
            _ => write_string(&mut self.out, &name.full),
        }
    }

    fn definition(&mut self, node: &Node, enclosing: &str, depth: usize) -> Result<(), String> {
        let namespace = node.name.as_ref().map_or(enclosing, Name::namespace);
        self.out.push('{');
        self.pair("type", node.kind.name());
        if let Some(name) = &node.name {
            self.pair("name", name.short());
        }
        if namespace != enclosing {
            self.pair("namespace", namespace);
        }
        let leading = usize::from(node.name.is_some());
        self.attributes(&node.attributes, |rank| rank < leading);
        match &node.kind {
            Kind::Array(inner) | Kind::Map(inner) => {
                let is_map = matches!(node.kind, Kind::Map(_));
                write_key(&mut self.out, if is_map { "values" } else { "items" });
                self.node(*inner, namespace, depth)?;
            }
            Kind::Record(fields) => {
                self.out.push_str(",\"fields\":[");
                for (name, field) in fields {
                    separate(&mut self.out);
                    self.out.push('{');
                    self.pair("name", name);
                    write_key(&mut self.out, "type");
                    self.node(field.node, namespace, depth)?;
                    self.attributes(&field.attributes, |_| true);
                    self.out.push('}');
                }
                self.out.push(']');
            }
            Kind::Enum(symbols) => {
                write_key(&mut self.out, "symbols");
                self.strings(symbols.iter().map(String::as_str));
            }
            Kind::Fixed(size) => write_plain(&mut self.out, format_args!(",\"size\":{size}")),
            _ => {}
        }
        self.attributes(&node.attributes, |rank| rank >= leading);
        self.out.push('}');
        Ok(())
    }

    fn attributes(&mut self, attributes: &Object, is_wanted: impl Fn(usize) -> bool) {
        let rank = |key: &str| ATTRIBUTE_ORDER.iter().take_while(|it| **it != key).count();
        let mut entries = Vec::from_iter(attributes.iter().filter(|it| is_wanted(rank(it.0))));
        entries.sort_by_key(|&(key, _)| (rank(key), self.normalize.then_some(key)));
        for (key, value) in entries {
            write_key(&mut self.out, key);
            match value {
                Json::Array(aliases) if self.normalize && key == "aliases" => {
                    let mut aliases = Vec::from_iter(aliases.iter().filter_map(Json::as_str));
                    aliases.sort_unstable();
                    self.strings(aliases.into_iter());
                }
                _ => value.write(&mut self.out, self.normalize),
            }
        }
    }

    fn strings<'a>(&mut self, strings: impl Iterator<Item = &'a str>) {
        Json::Array(strings.map(|it| Json::String(it.into())).collect())
            .write(&mut self.out, false);
    }

    fn pair(&mut self, key: &str, value: &str) {
        write_key(&mut self.out, key);
        write_string(&mut self.out, value);
    }
}

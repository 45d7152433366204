//! Reads schemas. A name stands only for a type in the given texts, never for a file or a URL.

use indexmap::{IndexMap, IndexSet};

use super::json::{Json, Object, clipped};
use super::logical::Logical;
use super::{Field, Kind, Name, Node, NodeId, Schema, Steps, split_name};

const NAME_BYTES_MAX: usize = 512;

type Result<T> = std::result::Result<T, String>;

impl Schema {
    /// `referred` are the schemas whose types `text` may use, each after those that it uses.
    pub fn parse<'a>(text: &str, referred: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut schema = Self::default();
        for text in referred {
            let added = schema.add_text(text);
            added.map_err(|cause| format!("in a schema that it refers to, {cause}"))?;
        }
        schema.add_text(text)?;
        schema.check_defaults()?;
        Ok(schema)
    }

    fn add_text(&mut self, text: &str) -> Result<()> {
        let json = Json::parse(text).map_err(|cause| format!("its JSON is unreadable: {cause}"))?;
        (self.first_own, self.flaw) = (self.nodes.len(), None);
        self.text_bytes += text.len();
        self.root = self.add(json, "")?;
        Ok(())
    }

    fn add(&mut self, json: Json, namespace: &str) -> Result<NodeId> {
        match json {
            Json::String(name) => self.add_simple(&name, Object::new(), namespace),
            Json::Array(branches) => self.add_union(branches, namespace),
            Json::Object(object) => self.add_complex(*object, namespace),
            other => Err(format!("{other} is not a type")),
        }
    }

    fn add_simple(&mut self, name: &str, attributes: Object, namespace: &str) -> Result<NodeId> {
        if let Some(kind) = Kind::primitive(name) {
            return Ok(self.push(kind, None, attributes));
        }
        // As in Avro's Java library, a type without a namespace can be named from within one.
        let found = self.by_full_name.get(&qualified(name, namespace));
        let found = found.or_else(|| self.by_full_name.get(name));
        found.copied().ok_or_else(|| {
            let name = clipped(name);
            format!("the type {name:?} is unknown: define it before its use, or add a reference")
        })
    }

    fn add_union(&mut self, branches: Vec<Json>, namespace: &str) -> Result<NodeId> {
        let mut by_label = IndexMap::new();
        for branch in branches {
            let id = self.add(branch, namespace)?;
            let node = &self.nodes[id];
            if matches!(node.kind, Kind::Union(_)) {
                return Err("a union holds another union".into());
            }
            if by_label.insert(node.label().to_owned(), id).is_some() {
                return Err(format!("a union holds {} twice", node.label()));
            }
        }
        Ok(self.push(Kind::Union(by_label), None, Object::new()))
    }

    fn add_complex(&mut self, mut object: Object, namespace: &str) -> Result<NodeId> {
        let type_name = take_string(&mut object, "type")?;
        let kind = match type_name.as_str() {
            "record" | "error" => return self.add_record(object, namespace),
            "array" => Kind::Array(self.add(take(&mut object, "items")?, namespace)?),
            "map" => Kind::Map(self.add(take(&mut object, "values")?, namespace)?),
            "enum" => Kind::Enum(self.take_symbols(&mut object)?),
            "fixed" => {
                let size = take(&mut object, "size")?;
                let bytes = size.as_number::<i32>().and_then(|it| it.try_into().ok());
                Kind::Fixed(bytes.ok_or_else(|| format!("{size} is not a size"))?)
            }
            _ => return self.add_simple(&type_name, object, namespace),
        };
        let is_named = matches!(kind, Kind::Enum(_) | Kind::Fixed(_));
        let name = is_named.then(|| self.take_name(&mut object, namespace));
        Ok(self.push(kind, name.transpose()?, object))
    }

    fn add_record(&mut self, mut object: Object, namespace: &str) -> Result<NodeId> {
        let name = self.take_name(&mut object, namespace)?;
        let (listed, full) = (take_array(&mut object, "fields")?, name.full.clone());
        // Its fields may name it, so it comes first.
        let id = self.push(Kind::Record(IndexMap::new()), Some(name), object);
        let mut fields = IndexMap::new();
        for field in listed {
            let Json::Object(mut object) = field else {
                return Err(format!("{full} has {field} for a field"));
            };
            let name = take_string(&mut object, "name")
                .map_err(|cause| format!("in a field of {full}, {cause}"))?;
            self.check_name(&name, name.split('.').count() == 1)?;
            if fields.contains_key(&name) {
                return Err(format!("{full} has two fields named {name}"));
            }
            let field = self.add_field(*object, split_name(&full).0);
            let field = field.map_err(|cause| format!("in field {name}, {cause}"))?;
            fields.insert(name, field);
        }
        self.nodes[id].kind = Kind::Record(fields);
        Ok(id)
    }

    fn add_field(&mut self, mut attributes: Object, namespace: &str) -> Result<Field> {
        if let Some(order) = attributes.get("order") {
            match order.as_str().map(str::to_ascii_lowercase).as_deref() {
                Some("ascending") => _ = attributes.shift_remove("order"),
                Some("descending" | "ignore") => {}
                _ => return Err(format!("{order} is not an order")),
            }
        }
        Ok(Field {
            node: self.add(take(&mut attributes, "type")?, namespace)?,
            aliases: aliases(&attributes)?,
            has_default: attributes.contains_key("default"),
            attributes,
        })
    }

    fn take_symbols(&mut self, object: &mut Object) -> Result<IndexSet<String>> {
        let mut symbols = IndexSet::new();
        for symbol in take_array(object, "symbols")? {
            let Some(name) = symbol.as_str() else {
                return Err(format!("the symbol {symbol} is not a string"));
            };
            self.check_name(name, !name.contains('.'))?;
            if !symbols.insert(name.to_owned()) {
                return Err(format!("an enum has the symbol {symbol} twice"));
            }
        }
        match object.get("default") {
            Some(it) if it.as_str().is_none_or(|name| !symbols.contains(name)) => {
                Err(format!("the enum's default {it} is not among its symbols"))
            }
            _ => Ok(symbols),
        }
    }

    fn take_name(&mut self, object: &mut Object, enclosing: &str) -> Result<Name> {
        let name = take_string(object, "name")?;
        let full = match object.shift_remove("namespace") {
            None | Some(Json::Null) => qualified(&name, enclosing),
            Some(Json::String(namespace)) => qualified(&name, &namespace),
            Some(other) => return Err(format!("{other} is not a namespace")),
        };
        self.check_name(&full, Kind::primitive(split_name(&full).1).is_none())?;
        if self.by_full_name.contains_key(&full) || Kind::primitive(&full).is_some() {
            return Err(format!("the type {full} is defined twice"));
        }
        let aliases = aliases(object)?.into_iter().collect();
        Ok(Name { full, aliases })
    }

    fn check_name(&mut self, name: &str, is_allowed_here: bool) -> Result<()> {
        let is_identifier = |part: &str| {
            !part.starts_with(|it: char| it.is_ascii_digit())
                && (part.bytes()).all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        let shown = clipped(name);
        if name.len() > NAME_BYTES_MAX {
            return Err(format!("the name {shown:?} is over {NAME_BYTES_MAX} bytes"));
        }
        if name.split('.').any(str::is_empty) {
            return Err(format!("{shown:?} is not a name"));
        }
        if self.flaw.is_none() && !(is_allowed_here && name.split('.').all(is_identifier)) {
            self.flaw = Some(format!(
                "{shown:?} cannot be a name: use letters, digits and _, begin with no digit, and \
                 name no type after a primitive one"
            ));
        }
        Ok(())
    }

    fn push(&mut self, kind: Kind, name: Option<Name>, attributes: Object) -> NodeId {
        let id = self.nodes.len();
        if let Some(name) = &name {
            self.by_full_name.insert(name.full.clone(), id);
        }
        self.nodes.push(Node {
            logical: Logical::of(&kind, &attributes),
            kind,
            name,
            attributes,
        });
        id
    }

    /// A default that does not fit its field counts for nothing.
    fn check_defaults(&mut self) -> Result<()> {
        let (mut steps, mut misfits) = (Steps::for_input(self.text_bytes), Vec::new());
        for (id, node) in self.nodes.iter().enumerate() {
            let Kind::Record(fields) = &node.kind else {
                continue;
            };
            for (index, (name, field)) in fields.iter().enumerate() {
                let Err(cause) = self.check_default(field, &mut steps) else {
                    continue;
                };
                if steps.are_spent() {
                    return Err(format!("the default of field {name} is too complex"));
                }
                misfits.push((id, index));
                if id >= self.first_own && self.flaw.is_none() {
                    let record = node.label();
                    self.flaw = Some(format!("the default of {record}.{name} is wrong: {cause}"));
                }
            }
        }
        for (id, index) in misfits {
            if let Kind::Record(fields) = &mut self.nodes[id].kind {
                fields[index].has_default = false;
            }
        }
        Ok(())
    }
}

fn qualified(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.strip_prefix('.').unwrap_or(name).into(),
        false => format!("{namespace}.{name}"),
    }
}

fn take(object: &mut Object, key: &str) -> Result<Json> {
    let value = object.shift_remove(key);
    value.ok_or_else(|| format!("{key:?} is missing"))
}

fn take_string(object: &mut Object, key: &str) -> Result<String> {
    match take(object, key)? {
        Json::String(text) => Ok(text),
        other => Err(format!("{key:?} must be a string, not {other}")),
    }
}

fn take_array(object: &mut Object, key: &str) -> Result<Vec<Json>> {
    match take(object, key)? {
        Json::Array(items) => Ok(items),
        other => Err(format!("{key:?} must be an array, not {other}")),
    }
}

fn aliases(attributes: &Object) -> Result<Vec<String>> {
    let names = match attributes.get("aliases") {
        None => Some(Vec::new()),
        Some(Json::Array(items)) => items.iter().map(|it| Some(it.as_str()?.into())).collect(),
        Some(_) => None,
    };
    names.ok_or_else(|| "\"aliases\" must be an array of strings".into())
}

//! Turns JSON into Avro's binary encoding. `docs/schemas.md` lists the forms that it takes.

use std::fmt;

use indexmap::IndexMap;
use num_bigint::Sign;

use super::json::{Json, Object, clipped};
use super::logical::{DURATION_PARTS, Decimal, Logical};
use super::{DEPTH_MAX, Field, Kind, Node, NodeId, Schema, Steps};
use crate::record::put_varint;

/// Defaults can make `{}` stand for many fields.
const EXPANSION_MAX: usize = 256;

impl Schema {
    /// Appends the value that `json` spells. An error names the field that does not fit.
    pub fn encode(&self, json: &str, out: &mut Vec<u8>) -> Result<(), String> {
        let value = Json::parse(json).map_err(|cause| {
            let cause = cause.replace(" at line 1 column ", " at column ");
            format!("the JSON is unreadable: {cause}")
        })?;
        let mut encoder = Encoder {
            schema: self,
            steps: &mut Steps::for_input(json.len() * EXPANSION_MAX + self.text_bytes),
            is_default: false,
            out,
        };
        (encoder.value(self.root, &value, 0)).map_err(|misfit| misfit.to_string())
    }

    pub(super) fn check_default(&self, field: &Field, steps: &mut Steps) -> Result<(), Misfit> {
        let mut encoder = Encoder {
            schema: self,
            steps,
            is_default: true,
            out: &mut Vec::new(),
        };
        let default = field.attributes.get("default");
        default.map_or(Ok(()), |value| encoder.value(field.node, value, 0))
    }
}

pub(super) struct Misfit {
    /// The innermost field comes first.
    path: Vec<String>,
    cause: String,
}

impl Misfit {
    fn new(cause: impl Into<String>) -> Self {
        let (path, cause) = (Vec::new(), cause.into());
        Self { path, cause }
    }

    fn within(mut self, part: impl ToString) -> Self {
        self.path.push(part.to_string());
        self
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if !self.path.is_empty() {
            let path = Vec::from_iter(self.path.iter().rev().take(32).map(String::as_str));
            write!(formatter, "field {}: ", path.join("."))?;
        }
        formatter.write_str(&self.cause)
    }
}

type Outcome = Result<(), Misfit>;

struct Encoder<'a> {
    schema: &'a Schema,
    steps: &'a mut Steps,
    /// A default is spelled as the specification says: by underlying types, and with bare unions.
    is_default: bool,
    out: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    fn value(&mut self, id: NodeId, value: &Json, depth: usize) -> Outcome {
        let steps = match value {
            Json::String(text) | Json::Number(text) => 2 + text.len(),
            Json::Object(object) => 2 + object.len(),
            _ => 2,
        };
        if !self.steps.take(steps) || depth > DEPTH_MAX {
            return Err(Misfit::new("the value is too deep or too complex"));
        }
        let node = &self.schema.nodes[id];
        match (&node.kind, value) {
            (Kind::Union(branches), _) => return self.union(branches, value, depth + 1),
            (Kind::Record(fields), Json::Object(object)) => {
                return self.record(fields, object, depth + 1);
            }
            (Kind::Array(inner), Json::Array(items)) => {
                self.block_start(items.len());
                for (index, item) in items.iter().enumerate() {
                    let encoded = self.value(*inner, item, depth + 1);
                    encoded.map_err(|misfit| misfit.within(index))?;
                }
            }
            (Kind::Map(inner), Json::Object(object)) => {
                self.block_start(object.len());
                for (key, item) in object.iter() {
                    self.steps.take(key.len());
                    put_bytes(self.out, key.as_bytes());
                    let encoded = self.value(*inner, item, depth + 1);
                    encoded.map_err(|misfit| misfit.within(clipped(key)))?;
                }
            }
            _ => {
                let encoded = match node.logical.filter(|_| !self.is_default) {
                    Some(logical) => put_logical(self.out, &node.kind, logical, value),
                    None => put_plain(self.out, &node.kind, value),
                };
                return encoded.ok_or_else(|| misfit(node, value));
            }
        }
        put_varint(self.out, 0);
        Ok(())
    }

    fn block_start(&mut self, count: usize) {
        if count > 0 {
            put_varint(self.out, count as i64);
        }
    }

    fn record(
        &mut self,
        fields: &IndexMap<String, Field>,
        given: &Object,
        depth: usize,
    ) -> Outcome {
        let stranger = given.keys().find(|key| !fields.contains_key(*key));
        if let Some(key) = stranger.filter(|_| !self.is_default) {
            return Err(Misfit::new("the schema has no such field").within(clipped(key)));
        }
        for (name, field) in fields {
            let encoded = match given.get(name) {
                Some(value) => self.value(field.node, value, depth),
                None => self.absent(field, depth),
            };
            encoded.map_err(|misfit| misfit.within(name))?;
        }
        Ok(())
    }

    fn absent(&mut self, field: &Field, depth: usize) -> Outcome {
        let missing = || Misfit::new("it is missing, and has no default");
        match (field.has_default, self.is_default) {
            (true, was_default) => {
                self.is_default = true;
                let encoded = self.value(field.node, &field.attributes["default"], depth);
                self.is_default = was_default;
                encoded
            }
            (false, false) => (self.value(field.node, &Json::Null, depth)).map_err(|_| missing()),
            (false, true) => Err(missing()),
        }
    }

    /// Takes the first branch that fits, or the one named as in `{"string": "a"}`.
    fn union(
        &mut self,
        branches: &IndexMap<String, NodeId>,
        value: &Json,
        depth: usize,
    ) -> Outcome {
        let (nodes, start) = (&self.schema.nodes, self.out.len());
        let named = match value {
            Json::Object(object) if object.len() == 1 && !self.is_default => {
                let found = object.first().and_then(|it| branches.get_index_of(it.0));
                found.map(|index| (index, &object[0]))
            }
            _ => None,
        };
        // Where a bare value is never in doubt, an object with a branch's name is first just that.
        let (early, late) = match branches.len() - usize::from(branches.contains_key("null")) {
            0 | 1 => (None, named),
            _ => (named, None),
        };
        let is_candidate = |index: &usize| nodes[branches[*index]].shapes() & shape(value) != 0;
        let bare = (0..branches.len()).filter(is_candidate);
        let attempts = early.into_iter().chain(bare.map(|it| (it, value)));
        let mut deepest: Option<Misfit> = None;
        self.steps.take(branches.len() / 4);
        for (index, value) in attempts.chain(late) {
            self.out.truncate(start);
            put_varint(self.out, index as i64);
            match self.value(branches[index], value, depth) {
                Ok(()) => return Ok(()),
                Err(misfit) if self.steps.are_spent() => return Err(misfit),
                Err(misfit) => {
                    let other = deepest.filter(|it| it.path.len() >= misfit.path.len());
                    deepest = other.or(Some(misfit));
                }
            }
        }
        Err(deepest.unwrap_or_else(|| {
            let labels = Vec::from_iter(branches.keys().take(8).map(String::as_str));
            Misfit::new(format!("{value} is none of {}", labels.join(", ")))
        }))
    }
}

const NULL: u8 = 1;
const BOOLEAN: u8 = 2;
const NUMBER: u8 = 4;
const STRING: u8 = 8;
const ARRAY: u8 = 16;
pub(super) const OBJECT: u8 = 32;
pub(super) const SPECIAL_FLOAT: u8 = STRING | NUMBER;

fn shape(value: &Json) -> u8 {
    match value {
        Json::Null => NULL,
        Json::Boolean(_) => BOOLEAN,
        Json::Number(_) => NUMBER,
        Json::String(text) if special_float(text).is_some() => SPECIAL_FLOAT,
        Json::String(_) => STRING,
        Json::Array(_) => ARRAY,
        Json::Object(_) => OBJECT,
    }
}

impl Node {
    /// The kinds of JSON that its values may take, as bits.
    pub(super) fn shapes(&self) -> u8 {
        match (self.logical, &self.kind) {
            (Some(Logical::Duration), _) => OBJECT | STRING,
            (Some(Logical::Uuid), _) => STRING,
            (Some(_), _) => NUMBER | STRING,
            (_, Kind::Null) => NULL,
            (_, Kind::Boolean) => BOOLEAN,
            (_, Kind::Int | Kind::Long | Kind::Float | Kind::Double) => NUMBER,
            (_, Kind::Bytes | Kind::String | Kind::Enum(_) | Kind::Fixed(_)) => STRING,
            (_, Kind::Array(_)) => ARRAY,
            (_, Kind::Map(_) | Kind::Record(_) | Kind::Union(_)) => OBJECT,
        }
    }
}

fn misfit(node: &Node, value: &Json) -> Misfit {
    let wanted = match (node.logical, &node.kind) {
        (Some(Logical::Decimal { precision, scale }), _) => format!("decimal({precision},{scale})"),
        (Some(logical), _) => {
            let name = node.attributes["logicalType"].as_str().unwrap_or_default();
            match logical {
                Logical::Time(clock) => format!("{name}, as in {}", clock.example()),
                _ => name.into(),
            }
        }
        (_, Kind::Fixed(size)) => format!("{}, of {size} bytes", node.label()),
        _ => node.label().into(),
    };
    Misfit::new(format!("{value} does not fit the type {wanted}"))
}

fn put_plain(out: &mut Vec<u8>, kind: &Kind, value: &Json) -> Option<()> {
    match (kind, value) {
        (Kind::Null, Json::Null) => {}
        (Kind::Boolean, Json::Boolean(truth)) => out.push(u8::from(*truth)),
        (Kind::Int | Kind::Long, Json::Number(digits)) => {
            let spelled_otherwise = || {
                let decimal = Decimal::read(digits).filter(|it| it.scale.abs() <= 20)?;
                decimal.at_scale(0)?.try_into().ok()
            };
            put_integer(out, kind, digits.parse().ok().or_else(spelled_otherwise)?)?;
        }
        (Kind::Float, Json::Number(_)) => {
            let number = value.as_number().filter(|it: &f32| it.is_finite())?;
            out.extend(number.to_le_bytes());
        }
        (Kind::Double, Json::Number(_)) => out.extend(value.as_number::<f64>()?.to_le_bytes()),
        (Kind::Float, Json::String(text)) => {
            out.extend((special_float(text)? as f32).to_le_bytes())
        }
        (Kind::Double, Json::String(text)) => out.extend(special_float(text)?.to_le_bytes()),
        (Kind::String, Json::String(text)) => put_bytes(out, text.as_bytes()),
        (Kind::Bytes | Kind::Fixed(_), Json::String(text)) => {
            let bytes = text.chars().map(|it| u8::try_from(it).ok());
            put_binary(out, kind, &bytes.collect::<Option<Vec<_>>>()?)?;
        }
        (Kind::Enum(symbols), Json::String(text)) => {
            put_varint(out, symbols.get_index_of(text)? as i64);
        }
        _ => return None,
    }
    Some(())
}

fn put_logical(out: &mut Vec<u8>, kind: &Kind, logical: Logical, value: &Json) -> Option<()> {
    match (logical, value) {
        (Logical::Time(clock), Json::String(text)) => put_integer(out, kind, clock.read(text)?),
        (Logical::Time(_), _) => put_plain(out, kind, value),
        (Logical::Uuid, Json::String(text)) => match (uuid::Uuid::try_parse(text).ok()?, kind) {
            (uuid, Kind::Fixed(_)) => put_binary(out, kind, uuid.as_bytes()),
            _ => put_plain(out, kind, value),
        },
        (Logical::Decimal { precision, scale }, Json::Number(text) | Json::String(text)) => {
            let unscaled = Decimal::read(text)?.at_scale(scale)?;
            (unscaled.magnitude().to_string().len() <= precision).then_some(())?;
            let mut bytes = unscaled.to_signed_bytes_be();
            if let Kind::Fixed(size) = *kind {
                let sign = u8::from(unscaled.sign() == Sign::Minus) * 0xff;
                bytes = [vec![sign; size.checked_sub(bytes.len())?], bytes].concat();
            }
            put_binary(out, kind, &bytes)
        }
        (Logical::BigDecimal, Json::Number(text) | Json::String(text)) => {
            let (decimal, mut bytes) = (Decimal::read(text)?, Vec::new());
            put_bytes(&mut bytes, &decimal.unscaled.to_signed_bytes_be());
            put_varint(&mut bytes, decimal.scale.into());
            put_binary(out, kind, &bytes)
        }
        (Logical::Duration, Json::Object(parts)) if parts.len() == DURATION_PARTS.len() => {
            for part in DURATION_PARTS {
                out.extend(parts.get(part)?.as_number::<u32>()?.to_le_bytes());
            }
            Some(())
        }
        _ => None,
    }
}

pub(super) fn special_float(text: &str) -> Option<f64> {
    match text {
        "NaN" => Some(f64::NAN),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

fn put_integer(out: &mut Vec<u8>, kind: &Kind, number: i64) -> Option<()> {
    let fits = matches!(kind, Kind::Long) || i32::try_from(number).is_ok();
    fits.then(|| put_varint(out, number))
}

fn put_binary(out: &mut Vec<u8>, kind: &Kind, bytes: &[u8]) -> Option<()> {
    match *kind {
        Kind::Fixed(size) => (bytes.len() == size).then(|| out.extend(bytes)),
        _ => {
            put_bytes(out, bytes);
            Some(())
        }
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as i64);
    out.extend(bytes);
}

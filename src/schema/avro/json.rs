//! JSON that keeps the order of its keys and the digits of its numbers.

use std::fmt::{self, Write};

use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

pub type Object = IndexMap<String, Json>;

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Boolean(bool),
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(Box<Object>),
}

impl Json {
    /// `serde_json` refuses more than 127 levels, which bounds every recursion over the result.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let parsed = Reader(&mut Numbers(text)).deserialize(&mut parser);
        let whole = parsed.and_then(|json| parser.end().map(|()| json));
        whole.map_err(|error| {
            let cause = error.to_string();
            cause.replace(
                "recursion limit exceeded",
                "it is nested too deeply (over 127 levels)",
            )
        })
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_number<T: std::str::FromStr>(&self) -> Option<T> {
        match self {
            Self::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    pub fn write(&self, out: &mut String, sorts_keys: bool) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Boolean(truth) => out.push_str(if *truth { "true" } else { "false" }),
            Self::Number(digits) => out.push_str(digits),
            Self::String(text) => write_string(out, text),
            Self::Array(items) => {
                out.push('[');
                for item in items {
                    separate(out);
                    item.write(out, sorts_keys);
                }
                out.push(']');
            }
            Self::Object(object) => {
                let mut entries = Vec::from_iter(object.iter());
                if sorts_keys {
                    entries.sort_by_key(|entry| entry.0);
                }
                out.push('{');
                for (key, value) in entries {
                    write_key(out, key);
                    value.write(out, sorts_keys);
                }
                out.push('}');
            }
        }
    }
}

/// A few words for an error message, whatever the value's size.
impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Boolean(truth) => write!(formatter, "{truth}"),
            Self::Number(digits) => formatter.write_str(clipped(digits)),
            Self::String(text) => write!(formatter, "{:?}", clipped(text)),
            Self::Array(_) => formatter.write_str("an array"),
            Self::Object(_) => formatter.write_str("an object"),
        }
    }
}

pub fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}

/// Writes the comma before an item, unless it is the first.
pub fn separate(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

pub fn write_key(out: &mut String, key: &str) {
    separate(out);
    write_string(out, key);
    out.push(':');
}

pub fn write_string(out: &mut String, text: &str) {
    // Most text needs no escape, and so no allocation.
    if text.bytes().any(|it| matches!(it, ..b' ' | b'"' | b'\\')) {
        out.push_str(&serde_json::to_string(text).expect("writing to memory"));
    } else {
        out.extend(["\"", text, "\""]);
    }
}

pub fn write_plain(out: &mut String, value: impl fmt::Display) {
    write!(out, "{value}").expect("writing to memory");
}

/// The rest of a text, from which to take each number as the parser reports it. The parser's own
/// values would round decimals.
struct Numbers<'a>(&'a str);

impl Numbers<'_> {
    fn next(&mut self) -> Json {
        let (mut in_string, mut is_escaped) = (false, false);
        let start = self.0.bytes().position(|byte| {
            in_string ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            !in_string && matches!(byte, b'-' | b'0'..=b'9')
        });
        let rest = &self.0[start.unwrap_or(self.0.len())..];
        let end = rest.find(|it| !matches!(it, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'));
        let digits;
        (digits, self.0) = rest.split_at(end.unwrap_or(rest.len()));
        Json::Number(digits.into())
    }
}

struct Reader<'a, 'text>(&'a mut Numbers<'text>);

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
    type Value = Json;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<Json, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_, '_> {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Json, E> {
        Ok(Json::Boolean(truth))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Json, E> {
        Ok(self.0.next())
    }

    fn visit_u64<E>(self, _: u64) -> Result<Json, E> {
        Ok(self.0.next())
    }

    fn visit_f64<E>(self, _: f64) -> Result<Json, E> {
        Ok(self.0.next())
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::String(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = from.next_element_seed(Reader(self.0))? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Json, A::Error> {
        let mut object = Object::new();
        while let Some(key) = from.next_key::<String>()? {
            if object.contains_key(&key) {
                let key = clipped(&key);
                return Err(de::Error::custom(format!("{key:?} is given twice")));
            }
            object.insert(key, from.next_value_seed(Reader(self.0))?);
        }
        Ok(Json::Object(Box::new(object)))
    }
}

//! A record as one line of JSON, which `consume --json` writes and `produce --json` reads.
//!
//! Bytes that are not UTF-8 go in a field of the same name plus `_base64`, so nothing is lost.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::{Result, anyhow, bail, ensure};
use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::record::Record;

/// Which of a record's key and value are JSON themselves, and so stand in the line unquoted.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Embedded {
    pub key: bool,
    pub value: bool,
}

pub fn write(
    out: &mut impl Write,
    topic: &str,
    partition: i32,
    record: &Record,
    embedded: Embedded,
) -> io::Result<()> {
    out.write_all(b"{\"topic\":")?;
    serde_json::to_writer(&mut *out, topic)?;
    for (name, number) in [
        (",\"partition\":", i64::from(partition)),
        (",\"offset\":", record.offset.0),
        (",\"timestamp\":", record.timestamp),
    ] {
        out.write_all(name.as_bytes())?;
        serde_json::to_writer(&mut *out, &number)?;
    }
    for (opening, bytes, is_json) in [
        (",\"key", record.key, embedded.key),
        (",\"value", record.value, embedded.value),
    ] {
        match bytes.filter(|_| is_json) {
            Some(json) => {
                write!(out, "{opening}\":")?;
                out.write_all(json)?;
            }
            None => write_field(out, opening, bytes)?,
        }
    }
    out.write_all(b",\"headers\":[")?;
    for (index, header) in record.headers.iter().enumerate() {
        let opening = if index == 0 { "{\"name" } else { ",{\"name" };
        write_field(out, opening, Some(header.name))?;
        write_field(out, ",\"value", header.value)?;
        out.write_all(b"}")?;
    }
    out.write_all(b"]}\n")
}

/// `opening` runs up to the end of the field's plain name.
fn write_field(out: &mut impl Write, opening: &str, bytes: Option<&[u8]>) -> io::Result<()> {
    out.write_all(opening.as_bytes())?;
    match bytes
        .map(|bytes| str::from_utf8(bytes).or(Err(bytes)))
        .transpose()
    {
        Ok(text) => {
            out.write_all(b"\":")?;
            Ok(serde_json::to_writer(out, &text)?)
        }
        Err(binary) => write!(
            out,
            "_base64\":\"{}\"",
            Base64Display::new(binary, &BASE64_STANDARD)
        ),
    }
}

pub type Field<'a> = Option<Cow<'a, [u8]>>;

/// What a line asks to have sent.
pub struct Parsed<'a> {
    pub key: Field<'a>,
    pub value: Field<'a>,
    pub headers: Vec<(Cow<'a, [u8]>, Field<'a>)>,
    pub timestamp: Option<i64>,
    pub partition: Option<i32>,
}

pub fn parse(line: &[u8], embedded: Embedded) -> Result<Parsed<'_>> {
    match (embedded.key, embedded.value) {
        (false, false) => parse_as::<Text, Text>(line),
        (false, true) => parse_as::<Text, &RawValue>(line),
        (true, false) => parse_as::<&RawValue, Text>(line),
        (true, true) => parse_as::<&RawValue, &RawValue>(line),
    }
}

fn parse_as<'a, K, V>(line: &'a [u8]) -> Result<Parsed<'a>>
where
    K: Deserialize<'a> + Into<Text<'a>>,
    V: Deserialize<'a> + Into<Text<'a>>,
{
    // Serde would also take an array, and read its items as the fields in order.
    ensure!(
        line.trim_ascii_start().starts_with(b"{"),
        "expected a JSON object; {CURE}"
    );
    let line: Line<K, V> = serde_json::from_slice(line).map_err(|error| {
        let cause = error
            .to_string()
            .replace(" at line 1 column ", " at column ");
        anyhow!("{cause}; {CURE}")
    })?;
    // A null value deletes its key from a compacted topic, so it has to be asked for.
    ensure!(
        line.value.is_some() || line.value_base64.is_some(),
        "there is no \"value\"; {CURE}"
    );
    let timestamp_is_valid = line.timestamp.is_none_or(|time| time >= -1);
    ensure!(
        timestamp_is_valid,
        "\"timestamp\" counts milliseconds since 1970, or is -1 for none"
    );
    let headers = line.headers.into_iter().flatten().map(|header| {
        let name = either("name", header.name, header.name_base64)?;
        let name = name.ok_or_else(|| anyhow!("a header needs a \"name\""))?;
        Ok((name, either("value", header.value, header.value_base64)?))
    });
    Ok(Parsed {
        key: either("key", line.key.map(K::into), line.key_base64)?,
        value: either(
            "value",
            line.value.flatten().map(V::into),
            line.value_base64,
        )?,
        headers: headers.collect::<Result<_>>()?,
        timestamp: line.timestamp,
        partition: line.partition,
    })
}

const CURE: &str =
    r#"write lines like {"key":"k","value":"v"}, or drop --json to send them as they are"#;

/// A string that is borrowed from the line unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> From<&'a RawValue> for Text<'a> {
    fn from(json: &'a RawValue) -> Self {
        Self(json.get().into())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(bound(deserialize = "'de: 'a, K: Deserialize<'de>, V: Deserialize<'de>"))]
struct Line<'a, K, V> {
    key: Option<K>,
    key_base64: Option<Text<'a>>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<V>>,
    value_base64: Option<Text<'a>>,
    headers: Option<Vec<LineHeader<'a>>>,
    timestamp: Option<i64>,
    partition: Option<i32>,
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
#[serde(expecting = r#"a header like {"name":"n","value":"v"}"#)]
struct LineHeader<'a> {
    name: Option<Text<'a>>,
    name_base64: Option<Text<'a>>,
    value: Option<Text<'a>>,
    value_base64: Option<Text<'a>>,
}

/// Tells a field that is null from one that is absent.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

fn either<'a>(name: &str, text: Option<Text<'a>>, base64: Option<Text>) -> Result<Field<'a>> {
    Ok(match (text, base64) {
        (None, None) => None,
        (Some(Text(Cow::Borrowed(text))), None) => Some(text.as_bytes().into()),
        (Some(Text(Cow::Owned(text))), None) => Some(text.into_bytes().into()),
        (None, Some(Text(base64))) => match BASE64_STANDARD.decode(&*base64) {
            Ok(bytes) => Some(bytes.into()),
            Err(error) => bail!("\"{name}_base64\" is not base64: {error}"),
        },
        (Some(_), Some(_)) => bail!("give \"{name}\" or \"{name}_base64\", not both"),
    })
}

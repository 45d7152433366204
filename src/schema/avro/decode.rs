//! Turns Avro's binary encoding into JSON, which encodes to the same value again.

use indexmap::IndexMap;

use super::encode::{OBJECT, SPECIAL_FLOAT, special_float};
use super::json::{separate, write_key, write_plain, write_string};
use super::logical::{DURATION_PARTS, Decimal, Logical};
use super::{DEPTH_MAX, Kind, Node, NodeId, Schema};
use crate::record::take_varint;

/// Types such as null take no bytes, so a few bytes can stand for any amount of JSON.
const JSON_BYTES_MIN: usize = 16 << 20;
const JSON_BYTES_PER_BYTE: usize = 64;

const MALFORMED: &str = "the data does not match its schema";

type Result<T> = std::result::Result<T, &'static str>;

impl Schema {
    /// Appends the one value that `data` holds.
    pub fn decode(&self, data: &[u8], out: &mut String) -> Result<()> {
        let mut decoder = Decoder {
            schema: self,
            out_bytes_max: out.len() + JSON_BYTES_MIN.max(data.len() * JSON_BYTES_PER_BYTE),
            data: Data(data),
            out,
        };
        decoder.value(self.root, 0)?;
        let is_whole = decoder.data.0.is_empty();
        is_whole.then_some(()).ok_or("bytes follow the value")
    }
}

struct Data<'a>(&'a [u8]);

impl<'a> Data<'a> {
    fn long(&mut self) -> Result<i64> {
        take_varint(&mut self.0).ok_or(MALFORMED)
    }

    fn size(&mut self) -> Result<usize> {
        self.long()?.try_into().or(Err(MALFORMED))
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(MALFORMED)
    }

    fn array<const BYTES: usize>(&mut self) -> Result<[u8; BYTES]> {
        self.take(BYTES)?.try_into().or(Err(MALFORMED))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        self.size().and_then(|count| self.take(count))
    }

    fn string(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).or(Err("a string is not UTF-8"))
    }

    /// A negative count is followed by the block's size, for readers that skip it.
    fn block_count(&mut self) -> Result<u64> {
        let count = self.long()?;
        if count < 0 {
            self.size()?;
        }
        Ok(count.unsigned_abs())
    }
}

struct Decoder<'a> {
    schema: &'a Schema,
    data: Data<'a>,
    out: &'a mut String,
    out_bytes_max: usize,
}

impl Decoder<'_> {
    fn value(&mut self, id: NodeId, depth: usize) -> Result<()> {
        if depth > DEPTH_MAX || self.out.len() > self.out_bytes_max {
            return Err("the value is too deep or too large to show");
        }
        let node = &self.schema.nodes[id];
        match &node.kind {
            Kind::Array(inner) => self.blocks(*inner, false, depth + 1),
            Kind::Map(inner) => self.blocks(*inner, true, depth + 1),
            Kind::Union(branches) => self.union(branches, depth + 1),
            Kind::Record(fields) => {
                self.out.push('{');
                for (name, field) in fields {
                    write_key(self.out, name);
                    self.value(field.node, depth + 1)?;
                }
                self.out.push('}');
                Ok(())
            }
            _ => self.scalar(node),
        }
    }

    fn blocks(&mut self, inner: NodeId, is_map: bool, depth: usize) -> Result<()> {
        self.out.push(if is_map { '{' } else { '[' });
        while let count @ 1.. = self.data.block_count()? {
            for _ in 0..count {
                match is_map {
                    true => write_key(self.out, self.data.string()?),
                    false => separate(self.out),
                }
                self.value(inner, depth)?;
            }
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    /// Names the branch only where the bare value could be taken for another.
    fn union(&mut self, branches: &IndexMap<String, NodeId>, depth: usize) -> Result<()> {
        let (index, nodes) = (self.data.size()?, &self.schema.nodes);
        let (label, &branch) = branches.get_index(index).ok_or(MALFORMED)?;
        let shapes = nodes[branch].shapes();
        let earlier = branches.values().take(index);
        let fits_earlier = |shapes: u8| earlier.clone().any(|&it| nodes[it].shapes() & shapes != 0);
        let has_choice = branches.len() - usize::from(branches.contains_key("null")) > 1;
        let is_in_doubt = (has_choice && shapes & OBJECT != 0) || fits_earlier(shapes);
        if !is_in_doubt {
            let (data, start) = (self.data.0, self.out.len());
            self.value(branch, depth)?;
            // Such as "NaN", which is both a number and a string.
            let is_special = special_float(self.out[start..].trim_matches('"')).is_some();
            if !is_special || !fits_earlier(SPECIAL_FLOAT) {
                return Ok(());
            }
            self.out.truncate(start);
            self.data.0 = data;
        }
        self.out.push('{');
        write_key(self.out, label);
        self.value(branch, depth)?;
        self.out.push('}');
        Ok(())
    }

    fn scalar(&mut self, node: &Node) -> Result<()> {
        let (data, out) = (&mut self.data, &mut *self.out);
        match &node.kind {
            Kind::Boolean => match data.array()? {
                [byte @ (0 | 1)] => write_plain(out, byte == 1),
                _ => return Err(MALFORMED),
            },
            Kind::Int => {
                let number = i32::try_from(data.long()?).or(Err(MALFORMED))?;
                write_integer(out, node, number.into());
            }
            Kind::Long => write_integer(out, node, data.long()?),
            Kind::Float => write_float(out, f32::from_le_bytes(data.array()?)),
            Kind::Double => write_float(out, f64::from_le_bytes(data.array()?)),
            Kind::String => write_string(out, data.string()?),
            Kind::Bytes => write_binary(out, node, data.bytes()?)?,
            Kind::Fixed(size) => write_binary(out, node, data.take(*size)?)?,
            Kind::Enum(symbols) => {
                write_string(out, symbols.get_index(data.size()?).ok_or(MALFORMED)?);
            }
            _ => out.push_str("null"),
        }
        Ok(())
    }
}

fn write_integer(out: &mut String, node: &Node, number: i64) {
    match node.logical {
        Some(Logical::Time(clock)) if let Some(text) = clock.show(number) => {
            write_string(out, &text)
        }
        _ => write_plain(out, number),
    }
}

fn write_float(out: &mut String, number: impl Into<f64> + Copy + std::fmt::Debug) {
    match number.into() {
        f64::INFINITY => write_string(out, "Infinity"),
        f64::NEG_INFINITY => write_string(out, "-Infinity"),
        wide if wide.is_nan() => write_string(out, "NaN"),
        _ => write_plain(out, format_args!("{number:?}")),
    }
}

fn write_binary(out: &mut String, node: &Node, bytes: &[u8]) -> Result<()> {
    let show = |unscaled, scale| {
        let decimal = Decimal::from_bytes(unscaled, scale);
        decimal.map(|it| it.show()).ok_or("a decimal is too long")
    };
    let mut data = Data(bytes);
    let text = match node.logical {
        Some(Logical::Decimal { scale, .. }) => show(bytes, scale as i64)?,
        Some(Logical::BigDecimal) => show(data.bytes()?, data.long()?)?,
        Some(Logical::Uuid) => uuid::Uuid::from_bytes(data.array()?).to_string(),
        Some(Logical::Duration) => {
            out.push('{');
            for part in DURATION_PARTS {
                write_key(out, part);
                write_plain(out, u32::from_le_bytes(data.array()?));
            }
            out.push('}');
            return Ok(());
        }
        _ => bytes.iter().map(|&byte| char::from(byte)).collect(),
    };
    write_string(out, &text);
    Ok(())
}

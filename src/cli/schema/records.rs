//! JSON to and from Avro records, in Confluent's framing: a zero, the schema's id, and the data.

use std::collections::hash_map::Entry;

use anyhow::{Context, Result, anyhow, bail};
use rustc_hash::FxHashMap;

use super::{RegistryArgs, subject_and_version, with_cure};
use crate::cli::connect::BrokerArgs;
use crate::cli::json_line::Embedded;
use crate::client::registry::Registry;
use crate::record::Record;
use crate::schema::avro::Schema;
use crate::schema::{Document, Format, Reference, SchemaId, Selector, referred_texts};

const MAGIC: u8 = 0;
const CACHED_SCHEMAS_MAX: usize = 1000;

#[derive(clap::Args)]
pub struct EncodingArgs {
    /// Read each value as JSON, and send it as Avro with the latest schema of TOPIC-value
    #[arg(long)]
    avro: bool,

    /// The same with another schema: SUBJECT, SUBJECT:VERSION or an id
    #[arg(long, value_name = "SCHEMA")]
    value_schema: Option<String>,

    /// The same for each key
    #[arg(long, value_name = "SCHEMA")]
    key_schema: Option<String>,

    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(clap::Args)]
pub struct DecodingArgs {
    /// Print each Avro value as JSON, by the registered schema that it names
    #[arg(long)]
    avro: bool,

    /// The same for each key
    #[arg(long)]
    avro_keys: bool,

    #[command(flatten)]
    registry: RegistryArgs,
}

pub struct Encoder {
    key: Option<(SchemaId, Schema)>,
    value: Option<(SchemaId, Schema)>,
}

pub struct Decoder {
    pub embedded: Embedded,
    schemas: Schemas,
    /// The latest record's JSON.
    key: String,
    value: String,
}

/// The schemas that records have named.
struct Schemas {
    registry: Registry,
    by_id: FxHashMap<SchemaId, Schema>,
}

impl EncodingArgs {
    /// `None` if no schema is asked for.
    pub fn encoder(&self, topic: &str, broker: &BrokerArgs) -> Result<Option<Encoder>> {
        let by_convention = self.avro.then(|| format!("{topic}-value"));
        let value = self.value_schema.as_ref().or(by_convention.as_ref());
        if value.is_none() && self.key_schema.is_none() {
            return Ok(None);
        }
        let registry = self.registry.open(broker)?;
        let load = |name: &String| load(&registry, name).map_err(with_cure);
        Ok(Some(Encoder {
            key: self.key_schema.as_ref().map(load).transpose()?,
            value: value.map(load).transpose()?,
        }))
    }
}

fn load(registry: &Registry, name: &str) -> Result<(SchemaId, Schema)> {
    if let Ok(id) = name.parse() {
        return Ok((id, parse(registry, registry.schema(id)?)?));
    }
    let (subject, version) = subject_and_version(name);
    let document = registry.version(subject, version, false)?;
    let id = document.id.context("the registry gave no id")?;
    Ok((id, parse(registry, document)?))
}

fn parse(registry: &Registry, document: Document) -> Result<Schema> {
    let Format::Avro = Format::named(document.schema_type.as_deref())?;
    let fetch = |it: &Reference| -> Result<Document> {
        Ok(registry.version(&it.subject, Selector::Exactly(it.version), true)?)
    };
    let referred = referred_texts(&document.references, fetch)?;
    let parsed = Schema::parse(&document.schema, referred.iter().map(String::as_str));
    parsed.map_err(|cause| anyhow!("the registered schema is invalid: {cause}"))
}

impl Encoder {
    pub fn embedded(&self) -> Embedded {
        Embedded {
            key: self.key.is_some(),
            value: self.value.is_some(),
        }
    }

    /// `None` for a key that is to be sent as it is.
    pub fn key(&self, json: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        encode(&self.key, json).context("the key")
    }

    pub fn value(&self, json: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        encode(&self.value, json)
    }
}

fn encode(schema: &Option<(SchemaId, Schema)>, json: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
    let (Some((id, schema)), Some(json)) = (schema, json) else {
        return Ok(None);
    };
    let json = str::from_utf8(json).context("the JSON is not UTF-8; save it as that")?;
    let mut framed = [&[MAGIC][..], &id.to_be_bytes()].concat();
    schema
        .encode(json, &mut framed)
        .map_err(anyhow::Error::msg)?;
    Ok(Some(framed))
}

impl DecodingArgs {
    /// `None` if records are to be printed as they are.
    pub fn decoder(&self, broker: &BrokerArgs) -> Result<Option<Decoder>> {
        if !self.avro && !self.avro_keys {
            return Ok(None);
        }
        Ok(Some(Decoder {
            embedded: Embedded {
                key: self.avro_keys,
                value: self.avro,
            },
            schemas: Schemas {
                registry: self.registry.open(broker)?,
                by_id: FxHashMap::default(),
            },
            key: String::new(),
            value: String::new(),
        }))
    }
}

impl Decoder {
    /// The record, with JSON for its key and its value where they are to be decoded.
    pub fn decode<'a>(&'a mut self, mut record: Record<'a>) -> Result<Record<'a>> {
        if let Some(key) = record.key.filter(|_| self.embedded.key) {
            self.schemas.decode(key, &mut self.key).context("the key")?;
            record.key = Some(self.key.as_bytes());
        }
        if let Some(value) = record.value.filter(|_| self.embedded.value) {
            self.schemas.decode(value, &mut self.value)?;
            record.value = Some(self.value.as_bytes());
        }
        Ok(record)
    }
}

impl Schemas {
    /// Replaces what `json` holds.
    fn decode(&mut self, framed: &[u8], json: &mut String) -> Result<()> {
        let Some((&[MAGIC, ref id @ ..], data)) = framed.split_first_chunk::<5>() else {
            bail!("it does not begin with a schema's id; read it without the flag for Avro");
        };
        let id = SchemaId::from_be_bytes(*id);
        json.clear();
        let decoded = self.get(id).map_err(with_cure)?.decode(data, json);
        decoded.map_err(|cause| anyhow!("with schema {id}, {cause}"))
    }

    fn get(&mut self, id: SchemaId) -> Result<&Schema> {
        if self.by_id.len() == CACHED_SCHEMAS_MAX && !self.by_id.contains_key(&id) {
            self.by_id.clear();
        }
        Ok(match self.by_id.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(parse(&self.registry, self.registry.schema(id)?)?),
        })
    }
}

//! Avro: a printed schema is the same schema, and a value survives being shown as JSON.
//!
//! An input is a line with a schema, and then a value, as JSON or as data.

use super::Parser;
use crate::schema::avro::Schema;

pub const PARSERS: &[Parser] = &[
    Parser {
        check: check_schemas,
        seeds: || seeds(include_str!("../schema/avro/tables/resolution.txt")),
    },
    Parser {
        check: check_json,
        seeds: json_seeds,
    },
    Parser {
        check: check_data,
        seeds: data_seeds,
    },
];

fn parse(text: &[u8]) -> Option<Schema> {
    Schema::parse(str::from_utf8(text).ok()?, []).ok()
}

fn split(input: &[u8]) -> Option<(Schema, &[u8])> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    Some((parse(&input[..end])?, &input[end + 1..]))
}

fn encode(schema: &Schema, json: &[u8]) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    schema.encode(str::from_utf8(json).ok()?, &mut data).ok()?;
    Some(data)
}

fn decode(schema: &Schema, data: &[u8]) -> Result<String, &'static str> {
    let mut json = String::new();
    schema.decode(data, &mut json).map(|()| json)
}

/// Here a second schema takes the value's place.
fn check_schemas(input: &[u8]) -> bool {
    let Some((schema, other)) = split(input) else {
        return false;
    };
    let Ok(text) = schema.text(false, false) else {
        return false;
    };
    let again = Schema::parse(&text, []).expect(&text);
    assert_eq!(again.text(false, false), Ok(text));
    assert_eq!(again.text(true, false), schema.text(true, false));
    if let Some(writer) = parse(other) {
        assert_eq!(again.cannot_read(&writer), schema.cannot_read(&writer));
    }
    true
}

fn check_json(input: &[u8]) -> bool {
    let encoded = |(schema, json)| Some((encode(&schema, json)?, schema));
    let Some((data, schema)) = split(input).and_then(encoded) else {
        return false;
    };
    match round_trip(&schema, &data) {
        Ok(()) => true,
        Err(cause) if is_limit(&cause) => false,
        Err(cause) => panic!("what was written cannot be read and written again: {cause}"),
    }
}

/// Another writer's data may be shown and yet not be written: a map with a key twice, say, or
/// a decimal beyond its precision.
fn check_data(input: &[u8]) -> bool {
    split(input).is_some_and(|(schema, data)| round_trip(&schema, data).is_ok())
}

/// Data has several spellings, and so it is the JSON that must come back.
fn round_trip(schema: &Schema, data: &[u8]) -> Result<(), String> {
    let (json, mut again) = (decode(schema, data)?, Vec::new());
    schema.encode(&json, &mut again)?;
    assert_eq!(decode(schema, &again), Ok(json));
    Ok(())
}

fn is_limit(cause: &str) -> bool {
    let limits = ["too deep", "too large", "too complex"];
    limits.iter().any(|limit| cause.contains(limit))
}

/// The first two columns of a table of the unit tests, where single quotes stand for double ones.
fn seeds(table: &str) -> Vec<Vec<u8>> {
    let seed = |row: &str| Vec::from_iter(row.split('|').take(2).map(str::trim)).join("\n");
    let rows = table.lines().filter(|row| !row.is_empty());
    rows.map(|row| seed(row).replace('\'', "\"").into())
        .collect()
}

fn json_seeds() -> Vec<Vec<u8>> {
    seeds(include_str!("../schema/avro/tables/values.txt"))
}

fn data_seeds() -> Vec<Vec<u8>> {
    let encoded = |seed: Vec<u8>| {
        let (schema, json) = split(&seed)?;
        Some([&seed[..seed.len() - json.len()], &encode(&schema, json)?].concat())
    };
    json_seeds().into_iter().filter_map(encoded).collect()
}

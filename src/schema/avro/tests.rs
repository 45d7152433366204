//! Avro against the rules and examples of its specification, and against hostile input.

use proptest::prelude::*;

use super::Schema;
use super::json::Json;

/// Single quotes stand for double ones.
fn parse(text: &str) -> Result<Schema, String> {
    Schema::parse(&text.replace('\'', "\""), [])
}

fn record(fields: &str) -> String {
    format!("{{'type':'record','name':'R','fields':[{fields}]}}")
}

fn encode(schema: &Schema, json: &str) -> Result<Vec<u8>, String> {
    let mut data = Vec::new();
    schema.encode(&json.replace('\'', "\""), &mut data)?;
    Ok(data)
}

fn decode(schema: &Schema, data: &[u8]) -> Result<String, &'static str> {
    let mut json = String::new();
    schema.decode(data, &mut json)?;
    Ok(json.replace('"', "'"))
}

/// The rows of a table whose columns have `|` between them.
fn rows<const COLUMNS: usize>(table: &str) -> impl Iterator<Item = [&str; COLUMNS]> {
    let lines = table.lines().filter(|line| !line.is_empty());
    let cells = lines.map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    cells.map(|cells| cells.try_into().expect("as many cells as columns"))
}

#[test]
fn a_schema_that_breaks_the_specification_is_told_why() {
    for [text, cause] in rows(include_str!("tables/invalid.txt")) {
        let found = match parse(text) {
            Ok(schema) => format!("flaw: {}", schema.flaw().unwrap_or("none")),
            Err(cause) => cause,
        };
        assert!(found.contains(cause), "{text}: {found}");
    }
}

#[test]
fn a_reader_reads_what_the_rules_of_resolution_allow() {
    for [reader, writer, problem] in rows(include_str!("tables/resolution.txt")) {
        let problems = parse(reader).unwrap().cannot_read(&parse(writer).unwrap());
        assert_eq!(problems.join("; "), problem, "{reader} reading {writer}");
    }
}

#[test]
fn values_have_the_encodings_of_the_specification() {
    for [text, json, hex, shown] in rows(include_str!("tables/values.txt")) {
        let schema = parse(text).unwrap();
        let data = match encode(&schema, json) {
            Ok(data) => data,
            Err(cause) => {
                assert_eq!(("refused", cause.as_str()), (hex, shown), "{text}: {json}");
                continue;
            }
        };
        let bytes = Vec::from_iter(data.iter().map(|byte| format!("{byte:02x}")));
        assert_eq!(bytes.join(" "), hex, "{text}: {json}");
        let shown = if shown.is_empty() { json } else { shown };
        assert_eq!(decode(&schema, &data).unwrap(), shown, "{text}");
        assert_eq!(encode(&schema, shown).unwrap(), data, "{text}: {shown}");
    }
}

#[test]
fn an_array_may_come_in_blocks_that_state_their_size() {
    let schema = parse("{'type':'array','items':'long'}").unwrap();
    assert_eq!(decode(&schema, &[3, 4, 2, 4, 2, 6, 0]).unwrap(), "[1,2,3]");
}

#[test]
fn spelling_makes_no_difference_to_the_text() {
    let spelled =
        "{'fields':[{'default':null,'order':'ascending','type':['null','a.R'],'name':'x'},
        {'name':'y','type':{'type':'int'},'z':{'b':1.50,'a':2},'aliases':['q','p'],'k':1}],
        'name':'a.R','namespace':'ignored','doc':'d','type':'record'}";
    let start = "{'type':'record','name':'R','namespace':'a','doc':'d','fields':[\
        {'name':'x','type':['null','R'],'default':null},{'name':'y','type':'int',";
    for (normalize, end) in [
        (false, "'aliases':['q','p'],'z':{'b':1.50,'a':2},'k':1}]}"),
        (true, "'aliases':['p','q'],'k':1,'z':{'a':2,'b':1.50}}]}"),
    ] {
        let text = parse(spelled).unwrap().text(normalize, false).unwrap();
        assert_eq!(text.replace('"', "'"), format!("{start}{end}"));
    }
}

/// Types `T0` to `T{count}`, defined side by side, each with `fields` of the one before.
fn chain(count: usize, fields: &str) -> String {
    let link = |n: usize| {
        let fields = fields.replace("PREVIOUS", &format!("T{}", n - 1));
        format!(",{{'type':'record','name':'T{n}','fields':[{fields}]}}")
    };
    let links = String::from_iter((1..=count).map(link));
    format!("[{{'type':'record','name':'T0','fields':[]}}{links}]")
}

#[test]
fn a_small_input_cannot_stand_for_endless_work() {
    let deep = "{'type':'array','items':".repeat(100_000);
    assert!(parse(&deep).unwrap_err().contains("nested too deeply"));

    let long = parse(&chain(5000, "{'name':'a','type':'PREVIOUS'}")).unwrap();
    assert_eq!(long.cannot_read(&long), [""; 0]);
    assert!(
        decode(&long, &[0x90, 0x4e])
            .unwrap_err()
            .contains("too deep")
    );

    let pair = "{'name':'a','type':'PREVIOUS'DEFAULT},{'name':'b','type':'PREVIOUS'DEFAULT}";
    let doubling = parse(&chain(60, &pair.replace("DEFAULT", ""))).unwrap();
    assert_eq!(doubling.cannot_read(&doubling), [""; 0]);
    assert!(decode(&doubling, &[120]).unwrap_err().contains("too large"));
    let defaults = parse(&chain(60, &pair.replace("DEFAULT", ",'default':{}")));
    assert!(defaults.unwrap_err().contains("too complex"));

    // No name matches in full, so each branch of one is tried against half of the other's.
    let [one, other] = ["a", "b"].map(|namespace| {
        let branch = |n| format!("{{'type':'fixed','name':'{namespace}.F{n}','size':1}}");
        parse(&format!(
            "[{}]",
            Vec::from_iter((0..5000).map(branch)).join(",")
        ))
        .unwrap()
    });
    assert_eq!(
        one.cannot_read(&other),
        ["the schemas are too complex to compare"]
    );

    let endless = parse(&record("{'name':'a','type':'R','default':{}}")).unwrap();
    assert!(endless.flaw().unwrap().contains("too deep"));
}

fn any_schema() -> impl Strategy<Value = String> {
    let leaves = rows(include_str!("tables/values.txt")).map(|[text, _, _, _]| text.to_owned());
    prop::sample::select(Vec::from_iter(leaves)).prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, 0..4, 0..1000).prop_map(|(a, b, kind, n)| match kind {
            0 => format!("{{'type':'map','values':{a}}}"),
            1 => format!("[{a},{b}]"),
            2 => format!("['null',{{'type':'array','items':['boolean',{a}]}}]"),
            _ => record(&format!(
                "{{'name':'a','type':{a}}},{{'name':'b','type':{b}}}"
            ))
            .replacen("'R'", &format!("'n{}.R{n}'", n % 2), 1),
        })
    })
}

proptest! {
    #[test]
    fn a_printed_schema_is_the_same_schema(text in any_schema()) {
        let Ok(schema) = parse(&text) else { return Ok(()) };
        let printed = schema.text(false, false).unwrap();
        let again = parse(&printed).unwrap();
        prop_assert_eq!(again.text(false, false).unwrap(), printed);
        prop_assert_eq!(again.cannot_read(&schema), [""; 0]);
    }

    #[test]
    fn any_bytes_are_refused_or_shown_as_json(
        text in any_schema(),
        data in prop::collection::vec(prop_oneof![0..5u8, any::<u8>()], 0..24),
    ) {
        let Ok(schema) = parse(&text) else { return Ok(()) };
        for length in 0..=data.len() {
            let mut json = String::new();
            if schema.decode(&data[..length], &mut json).is_ok() {
                prop_assert!(Json::parse(&json).is_ok(), "{}", json);
            }
        }
    }

    #[test]
    fn numbers_keep_their_digits_among_any_strings(
        items in prop::collection::vec((r#"[\\"a1-]{0,4}"#, r"-?[1-9][0-9]{0,25}(\.[0-9]{1,25})?(e-?[0-9])?"), 0..4),
    ) {
        let item = |(text, number): &(String, String)| format!("{text:?},true,{number}");
        let text = format!("[{}]", Vec::from_iter(items.iter().map(item)).join(","));
        let mut written = String::new();
        Json::parse(&text).unwrap().write(&mut written, false);
        prop_assert_eq!(written, text);
    }
}

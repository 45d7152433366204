//! The settings of `leat serve` that come from a TOML file or the environment.
//!
//! A key's value goes through its flag's own parser, so a new flag is a new key with no more work.

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, CommandFactory, FromArgMatches};
use toml::{Table, Value};

use crate::cli::Cli;

const FILE_BYTES_MAX: u64 = 1 << 20;

/// The settings in `given`, with the file's values for those that no flag or variable set.
pub fn complete<A: Args + FromArgMatches>(path: &Path, given: &ArgMatches) -> anyhow::Result<A> {
    let command = A::augment_args(Command::new("serve").no_binary_name(true));
    let from_file = read(path).and_then(|table| flags(&command, table));
    let mut flags = from_file.with_context(|| format!("--config {}", path.display()))?;
    let is_given = |id: &str| given.value_source(id) > Some(ValueSource::DefaultValue);
    flags.retain(|(flag, _)| !is_given(flag.get_id().as_str()));
    for flag in command
        .get_arguments()
        .filter(|flag| is_given(flag.get_id().as_str()))
    {
        let values = given.get_raw(flag.get_id().as_str()).into_iter().flatten();
        flags.extend(values.map(|value| (flag, value.to_owned())));
    }
    let arguments = flags.iter().map(|(flag, value)| argument(flag, value));
    Ok(A::from_arg_matches(
        &command.clone().try_get_matches_from(arguments)?,
    )?)
}

fn read(path: &Path) -> anyhow::Result<Table> {
    let mut text = String::new();
    File::open(path)?
        .take(FILE_BYTES_MAX + 1)
        .read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= FILE_BYTES_MAX,
        "a configuration file has at most 1 MiB"
    );
    text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        anyhow!(
            "line {line}: {}; each line is TOML, such as memory = \"2GiB\"",
            error.message()
        )
    })
}

/// Each key's flag, with its value checked.
fn flags(command: &Command, table: Table) -> anyhow::Result<Vec<(&Arg, OsString)>> {
    let known = || {
        command
            .get_arguments()
            .filter(|flag| long(flag) != "config")
    };
    let mut flags: Vec<(&Arg, OsString)> = Vec::new();
    for (key, value) in table {
        let Some(flag) = known().find(|flag| long(flag) == key.replace('_', "-")) else {
            bail!(
                "unknown key '{key}'; {}",
                cure(&key.to_lowercase(), known().map(long))
            );
        };
        ensure!(
            flags.iter().all(|(seen, _)| *seen != flag),
            "'{key}' is set twice; remove one"
        );
        let value = text(&value).with_context(|| {
            format!("'{key}' must be quoted text, a whole number, true or false")
        })?;
        let alone = [argument(flag, &value.as_str().into())];
        if let Err(error) = command.clone().try_get_matches_from(alone) {
            let words: Vec<_> = flag.get_possible_values();
            let words: Vec<_> = words
                .iter()
                .filter(|word| !word.is_hide_set())
                .map(|word| word.get_name())
                .collect();
            match (&words[..], error.source()) {
                ([_, ..], _) => bail!("{key} = '{value}': write one of {}", words.join(", ")),
                (_, Some(cause)) => bail!("{key} = '{value}': {cause}"),
                (_, None) => bail!("{key} = '{value}': give a value, or remove the key"),
            }
        }
        flags.push((flag, value.into()));
    }
    Ok(flags)
}

/// A value as it would be typed after its flag.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(truth) => Some(truth.to_string()),
        Value::Array(items) => Some(
            items
                .iter()
                .map(text)
                .collect::<Option<Vec<_>>>()?
                .join(","),
        ),
        Value::Float(_) | Value::Datetime(_) | Value::Table(_) => None,
    }
}

fn long(flag: &Arg) -> &str {
    flag.get_long().expect("every setting is a long flag")
}

fn argument(flag: &Arg, value: &OsString) -> OsString {
    let mut argument = OsString::from(format!("--{}=", long(flag)));
    argument.push(value);
    argument
}

/// Refuses a `LEAT_*` variable that no command reads, since it would be a setting lost in silence.
pub fn check_variables() -> anyhow::Result<()> {
    let cli = Cli::command();
    let (mut known, mut commands) = (Vec::new(), vec![&cli]);
    while let Some(command) = commands.pop() {
        known.extend(
            command
                .get_arguments()
                .filter_map(|flag| flag.get_env()?.to_str()),
        );
        commands.extend(command.get_subcommands());
    }
    // Kubernetes sets LEAT_PORT, LEAT_SERVICE_HOST and the like for a service named after us.
    let in_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let injected = in_kubernetes && (name.contains("_PORT") || name.contains("_SERVICE_"));
        if name.starts_with("LEAT_") && !injected && !known.contains(&&*name) {
            bail!(
                "unknown variable {name}; {}",
                cure(&name, known.into_iter())
            );
        }
    }
    Ok(())
}

fn cure<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let distances = known.map(|name| (strsim::osa_distance(unknown, name), name));
    match distances.min().filter(|(distance, _)| *distance <= 3) {
        Some((_, name)) => format!("did you mean {name}?"),
        None => "remove it, or see `leat serve --help` for the settings".into(),
    }
}

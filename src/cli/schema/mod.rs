//! `leat schema`: registers, checks, shows and deletes schemas, and sets the registry's rules.

mod records;
mod settings;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Subcommand, value_parser};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::json;

pub use self::records::{Decoder, DecodingArgs, Encoder, EncodingArgs};
use super::connect::{BrokerArgs, DEFAULT_BROKER};
use super::output::{cell, counted, print_json, print_line, print_table};
use super::values;
use crate::client::registry::{self, Registry};
use crate::schema::{Code, Document, Reference, SchemaId, Selector, Version};

const DEFAULT_PORT: u16 = 8081;
/// Enough for the registry to refuse, without reading an endless input.
const FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,

    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(clap::Args, Clone)]
pub struct RegistryArgs {
    /// The schema registry [default: the profile's, or port 8081 of the first broker]
    #[arg(long, global = true, value_name = "URL", env = "LEAT_REGISTRY")]
    #[arg(help_heading = "Connection")]
    registry: Option<String>,
}

#[derive(Subcommand)]
enum Action {
    /// Add a schema to a subject, and print its id
    Register(Register),
    /// Say whether a schema is compatible with a subject, and fail if it is not
    Check {
        #[command(flatten)]
        source: Source,

        /// Compare with this version only [default: those that the subject's level names]
        #[arg(long, value_name = "N|latest")]
        version: Option<Selector>,
    },
    /// List the subjects, or the versions of one
    List {
        subject: Option<String>,

        /// Also list what is soft-deleted
        #[arg(long)]
        deleted: bool,

        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Print a schema
    Show(Show),
    /// Delete a subject or one version; records can still be read unless that is permanent
    Delete {
        subject: String,

        /// Delete only this version
        #[arg(long, value_name = "N|latest")]
        version: Option<Selector>,

        /// Remove for good what has been deleted once
        #[arg(long)]
        permanent: bool,
    },
    /// Show or change the compatibility level of a subject, or of all
    Config(settings::ConfigArgs),
    /// Show or change whether a subject, or all, can be written to or imported into
    Mode(settings::ModeArgs),
}

#[derive(clap::Args)]
struct Source {
    /// By convention TOPIC-value or TOPIC-key
    subject: String,

    /// An Avro schema [default: standard input]
    file: Option<PathBuf>,

    /// A registered schema whose types this one uses; may be repeated
    #[arg(short, long = "reference", value_name = "NAME=SUBJECT[:VERSION]")]
    #[arg(value_parser = reference)]
    references: Vec<Reference>,
}

#[derive(clap::Args)]
struct Register {
    #[command(flatten)]
    source: Source,

    /// Ignore the order of aliases, references and custom attributes
    #[arg(long)]
    normalize: bool,

    /// In import mode, the id that the schema keeps
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    id: Option<SchemaId>,

    /// In import mode, the version that the schema keeps
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..), requires = "id")]
    version: Option<Version>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Show {
    #[arg(required_unless_present = "id")]
    subject: Option<String>,

    /// Which of the subject's versions
    #[arg(long, value_name = "N|latest", default_value = "latest")]
    version: Selector,

    /// The schema that has this id, in whichever subject
    #[arg(long, value_name = "N", conflicts_with_all = ["subject", "version"])]
    id: Option<SchemaId>,

    /// Print its id, version and references too
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let registry = args.registry.open(&args.broker)?;
    let ran = match args.action {
        Action::Register(register) => register.run(&registry),
        Action::Check { source, version } => check(&registry, &source, version),
        Action::List {
            subject: Some(subject),
            deleted,
            json,
        } => list_versions(&registry, &subject, deleted, json),
        Action::List { deleted, json, .. } => list_subjects(&registry, deleted, json),
        Action::Show(show) => show.run(&registry),
        Action::Delete {
            subject,
            version,
            permanent,
        } => delete(&registry, &subject, version, permanent),
        Action::Config(config) => config.run(&registry),
        Action::Mode(mode) => mode.run(&registry),
    };
    ran.map_err(with_cure)
}

impl RegistryArgs {
    fn open(&self, broker: &BrokerArgs) -> Result<Registry> {
        let profile = broker.profile()?;
        let brokers = profile.broker.as_deref().unwrap_or(DEFAULT_BROKER);
        let first = brokers.split(',').next().unwrap_or_default().trim();
        let host = first.rsplit_once(':').map_or(first, |(host, _)| host);
        let url = self.registry.clone().or(profile.http);
        let url = url.unwrap_or_else(|| format!("{host}:{DEFAULT_PORT}"));
        Ok(Registry::new(&url, broker.timeout, &profile.security)?)
    }
}

fn with_cure(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<registry::Error>().map(|it| it.code()) {
        Some(None) => anyhow!("{error:#}; give a broker's --http-listen address with --registry"),
        Some(Some(Code::SUBJECT_NOT_FOUND | Code::VERSION_NOT_FOUND)) => {
            let cause = format!("{error:#}");
            anyhow!("{}; see `leat schema list`", cause.trim_end_matches('.'))
        }
        _ => error,
    }
}

/// `SUBJECT[:VERSION]`. A subject may have colons of its own.
fn subject_and_version(text: &str) -> (&str, Selector) {
    let split = text.rsplit_once(':');
    let versioned = split.and_then(|(subject, version)| Some((subject, version.parse().ok()?)));
    versioned.unwrap_or((text, Selector::Latest))
}

fn reference(text: &str) -> Result<Reference, &'static str> {
    let (name, target) =
        values::pair(text).or(Err("write NAME=SUBJECT or NAME=SUBJECT:VERSION"))?;
    let (subject, version) = subject_and_version(&target);
    Ok(Reference {
        name,
        subject: subject.into(),
        version: match version {
            Selector::Exactly(version) => version,
            Selector::Latest => -1,
        },
    })
}

impl Source {
    fn read(&self) -> Result<Document> {
        let source: Box<dyn Read> = match &self.file {
            Some(path) => {
                Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?)
            }
            None => Box::new(io::stdin()),
        };
        let (mut decoding, mut text) = (DecodeReaderBytesBuilder::new(), Vec::new());
        let decoded = decoding.utf8_passthru(true).strip_bom(true).build(source);
        let read = decoded.take(FILE_BYTES_MAX + 1).read_to_end(&mut text);
        let bytes = read.context("cannot read the schema")? as u64;
        ensure!(
            bytes <= FILE_BYTES_MAX,
            "the schema is over 1 MiB: split it, and use references"
        );
        Ok(Document {
            schema: String::from_utf8(text).context("the schema is not UTF-8; save it as that")?,
            references: self.references.clone(),
            ..Document::default()
        })
    }
}

impl Register {
    fn run(self, registry: &Registry) -> Result<()> {
        let schema = Document {
            id: self.id,
            version: self.version,
            ..self.source.read()?
        };
        let id = registry.register(&self.source.subject, &schema, self.normalize)?;
        match self.json {
            true => print_json(&json!({"id": id})),
            false => print_line(&format!(
                "registered in {} with id {id}",
                self.source.subject
            )),
        }
    }
}

fn check(registry: &Registry, source: &Source, version: Option<Selector>) -> Result<()> {
    let problems = registry.incompatibilities(&source.subject, version, &source.read()?)?;
    ensure!(problems.is_empty(), "incompatible: {}", problems.join("; "));
    print_line("compatible")
}

fn list_subjects(registry: &Registry, with_deleted: bool, as_json: bool) -> Result<()> {
    let subjects = registry.subjects(with_deleted)?;
    match as_json {
        true => print_json(&subjects),
        false => print_table(["SUBJECT"], subjects.into_iter().map(|it| [it])),
    }
}

fn list_versions(
    registry: &Registry,
    subject: &str,
    with_deleted: bool,
    as_json: bool,
) -> Result<()> {
    let versions = registry.versions(subject, with_deleted)?.into_iter();
    let versions = versions.map(|it| registry.version(subject, Selector::Exactly(it), true));
    let versions = versions.collect::<Result<Vec<_>, _>>()?;
    if as_json {
        return print_json(&versions);
    }
    let rows = versions.iter().map(|it| {
        let [version, id] = [it.version, it.id].map(cell);
        [
            version,
            id,
            if it.deleted { "deleted" } else { "live" }.into(),
        ]
    });
    print_table(["VERSION", "ID", "STATE"], rows)
}

impl Show {
    fn run(self, registry: &Registry) -> Result<()> {
        let mut document = match (&self.subject, self.id) {
            (Some(subject), _) => {
                registry.version(subject, self.version, self.version != Selector::Latest)?
            }
            (None, id) => registry.schema(id.context("give a subject or --id")?)?,
        };
        document.id = document.id.or(self.id);
        if self.json {
            return print_json(&document);
        }
        // JSON has its control characters escaped, and must stay valid.
        Ok(writeln!(io::stdout(), "{}", document.schema)?)
    }
}

fn delete(
    registry: &Registry,
    subject: &str,
    version: Option<Selector>,
    is_permanent: bool,
) -> Result<()> {
    let what = match version {
        Some(version) => {
            format!(
                "version {}",
                registry.delete_version(subject, version, is_permanent)?
            )
        }
        None => counted(
            registry.delete_subject(subject, is_permanent)?.len(),
            "version",
        ),
    };
    let how = if is_permanent { " permanently" } else { "" };
    print_line(&format!("deleted {what} of {subject}{how}"))
}

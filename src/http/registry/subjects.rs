//! `/subjects` and `/compatibility`.

use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Answer, Body, Call, Options, is_empty, reply, reply_with_text, show};
use crate::schema::{Change, Code, Document, Error, Format, Outcome, Selector, Submission};

#[derive(Deserialize)]
pub struct Submitted {
    #[serde(flatten)]
    document: Document,
    #[serde(default)]
    metadata: Value,
    #[serde(default, rename = "ruleSet")]
    rules: Value,
}

impl Submitted {
    fn under(self, subject: String, options: &Options) -> Result<Submission, Error> {
        if !is_empty(&self.metadata) || !is_empty(&self.rules) {
            let cause = "Leat does not keep a schema's metadata or ruleSet: leave them out";
            return Err(Error::new(Code::INVALID_SCHEMA, cause));
        }
        let document = self.document;
        Ok(Submission {
            subject,
            format: Format::named(document.schema_type.as_deref())?,
            text: document.schema,
            references: document.references,
            normalize: options.has("normalize"),
            // Clients send 0 and -1 for none.
            id: document.id.filter(|&id| id > 0),
            version: document.version.filter(|&version| version > 0),
        })
    }
}

type VersionPath = Path<(String, String)>;

pub async fn list(call: Call) -> Answer {
    call.read(|access, options| {
        options.reply_with_page(access.subjects(options.prefix(), options.showing()))
    })
    .await
}

pub async fn versions(call: Call, Path(subject): Path<String>) -> Answer {
    call.read(move |access, options| {
        options.reply_with_page(access.versions(&subject, options.showing())?)
    })
    .await
}

pub async fn version(call: Call, path: VersionPath) -> Answer {
    show_version(call, path, reply).await
}

pub async fn text(call: Call, path: VersionPath) -> Answer {
    show_version(call, path, |document| reply_with_text(document.schema)).await
}

async fn show_version(call: Call, path: VersionPath, shape: fn(Document) -> Answer) -> Answer {
    let Path((subject, version)) = path;
    call.read(move |access, options| {
        let document = access.version(&subject, version.parse()?, options.showing())?;
        shape(options.format(&access, document)?)
    })
    .await
}

pub async fn referrers(call: Call, Path((subject, version)): VersionPath) -> Answer {
    call.read(move |access, options| {
        options.reply_with_page(access.referenced_by(&subject, version.parse()?)?)
    })
    .await
}

pub async fn look_up(
    call: Call,
    Path(subject): Path<String>,
    Body(body): Body<Submitted>,
) -> Answer {
    call.read(move |access, options| {
        let document = access.look_up(&body.under(subject, &options)?, options.showing())?;
        reply(options.format(&access, document)?)
    })
    .await
}

#[derive(Deserialize)]
pub struct Against {
    subject: String,
    version: Option<String>,
}

pub async fn check(
    call: Call,
    Path(against): Path<Against>,
    Body(body): Body<Submitted>,
) -> Answer {
    call.read(move |access, options| {
        let version = against.version.map(|it| it.parse()).transpose()?;
        let problems =
            access.incompatibilities(&body.under(against.subject, &options)?, version)?;
        let mut verdict = json!({"is_compatible": problems.is_empty()});
        if options.has("verbose") {
            verdict["messages"] = problems.into();
        }
        reply(verdict)
    })
    .await
}

pub async fn register(
    call: Call,
    Path(subject): Path<String>,
    Body(body): Body<Submitted>,
) -> Answer {
    let change = Change::Register(body.under(subject, &call.options)?);
    show(call.change(change).await?)
}

pub async fn delete(call: Call, Path(subject): Path<String>) -> Answer {
    remove(call, subject, None).await
}

pub async fn delete_version(call: Call, Path((subject, version)): VersionPath) -> Answer {
    remove(call, subject, Some(version.parse()?)).await
}

async fn remove(call: Call, subject: String, version: Option<Selector>) -> Answer {
    let change = Change::Delete {
        subject,
        version,
        is_permanent: call.options.has("permanent"),
    };
    match call.change(change).await? {
        Outcome::Deleted(versions) if version.is_some() => reply(versions.first()),
        outcome => show(outcome),
    }
}

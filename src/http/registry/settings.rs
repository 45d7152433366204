//! `/config` and `/mode`, of a subject or of the whole registry.

use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{Answer, Body, Call, is_empty, reply, show, without_nulls};
use crate::schema::{Change, Code, Config, Error, Mode, Outcome};

#[derive(Deserialize)]
pub struct Scope {
    subject: Option<String>,
}

#[derive(Deserialize)]
pub struct NewConfig {
    #[serde(alias = "compatibilityLevel")]
    compatibility: Option<String>,
    normalize: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct NewMode {
    mode: String,
}

pub async fn config(call: Call, Path(Scope { subject }): Path<Scope>) -> Answer {
    call.read(move |access, options| {
        let config = access.config(subject.as_deref(), options.has("defaultToGlobal"))?;
        reply(without_nulls(json!(config)))
    })
    .await
}

pub async fn set_config(
    call: Call,
    Path(scope): Path<Scope>,
    Body(new): Body<NewConfig>,
) -> Answer {
    let refuse = |cause: String| Err(Error::new(Code::INVALID_CONFIG, cause));
    let is_set = |value: &Value| !is_empty(value) && *value != false;
    if let Some((name, _)) = new.others.iter().find(|it| is_set(it.1)) {
        return refuse(format!(
            "Leat has no setting {name:?}, only compatibility and normalize"
        ));
    }
    let config = Config {
        level: new.compatibility.map(|it| it.parse()).transpose()?,
        normalize: new.normalize,
    };
    if config == Config::default() {
        return refuse("give compatibility or normalize".into());
    }
    configure(call, scope, Some(config)).await?;
    let echo = json!({"compatibility": config.level, "normalize": config.normalize});
    reply(without_nulls(echo))
}

pub async fn reset_config(call: Call, Path(scope): Path<Scope>) -> Answer {
    show(configure(call, scope, None).await?)
}

async fn configure(call: Call, scope: Scope, config: Option<Config>) -> Result<Outcome, Error> {
    let subject = scope.subject;
    call.change(Change::Configure { subject, config }).await
}

pub async fn mode(call: Call, Path(Scope { subject }): Path<Scope>) -> Answer {
    call.read(move |access, options| {
        let mode = access.mode(subject.as_deref(), options.has("defaultToGlobal"))?;
        reply(json!({"mode": mode}))
    })
    .await
}

pub async fn set_mode(call: Call, Path(scope): Path<Scope>, Body(new): Body<NewMode>) -> Answer {
    let mode = new.mode.parse()?;
    switch(call, scope, Some(mode)).await?;
    reply(json!({"mode": mode}))
}

pub async fn reset_mode(call: Call, Path(scope): Path<Scope>) -> Answer {
    show(switch(call, scope, None).await?)
}

async fn switch(call: Call, scope: Scope, mode: Option<Mode>) -> Result<Outcome, Error> {
    let change = Change::SetMode {
        subject: scope.subject,
        mode,
        is_forced: call.options.has("force"),
    };
    call.change(change).await
}

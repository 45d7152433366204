//! Giving a copy its source's settings.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Result;

use super::Mirror;
use super::exposure::Terms;
use super::topics::subject;
use crate::client;
use crate::cluster::{Edit, Setting, Support, TopicSettings};

const TOMBSTONE_LIFE: &str = "delete.retention.ms";

impl Mirror {
    pub(super) async fn follow_settings(&self, topic: &str, is_new: bool) -> Result<Terms> {
        let theirs = self.source.topic_settings(topic).await?;
        let ours = self.target.topic_settings(topic).await?;
        let terms = terms(&theirs, if is_new { &theirs } else { &ours });
        let (mut wanted, unusable) = translate(theirs);
        if !unusable.is_empty() {
            let text = format!("Leat has no use for {}", unusable.join(", "));
            (self.notices).inform(format!("settings of {}", subject(topic)), text);
        }
        let mut changes = Vec::new();
        for setting in ours {
            let value = wanted.remove(&setting.name);
            if value != setting.value.filter(|_| setting.overridden) {
                changes.push((setting.name, value));
            }
        }
        if !changes.is_empty() {
            let changes = changes.iter().map(|it| (it.0.as_str(), it.1.as_deref()));
            (self.target.alter_topic(topic, &Vec::from_iter(changes))).await?;
        }
        Ok(terms)
    }
}

/// A source is taken to promise nothing that it does not say.
fn terms(source: &[client::Setting], former: &[client::Setting]) -> Terms {
    fn value<T: FromStr>(settings: &[client::Setting], name: &str) -> Option<T> {
        let setting = settings.iter().find(|it| it.name == name)?;
        setting.value.as_ref()?.parse().ok()
    }
    let lead_ms = match value::<String>(source, "message.timestamp.type").as_deref() {
        Some("LogAppendTime") => Some(0),
        _ => value(source, "message.timestamp.after.max.ms"),
    };
    Terms {
        tombstone_life_ms: value(source, TOMBSTONE_LIFE).unwrap_or(0),
        former_life_ms: value(former, TOMBSTONE_LIFE).unwrap_or(0),
        timestamp_lead_max_ms: lead_ms.unwrap_or(i64::MAX),
    }
}

/// The settings to give a copy, and those of the topic's own that Leat would refuse.
///
/// What a topic inherits from its broker counts too where it makes a difference, or a copy could
/// expire sooner than its source. The number of replicas is the destination's own affair.
fn translate(source: Vec<client::Setting>) -> (BTreeMap<String, String>, Vec<String>) {
    let (mut wanted, mut unusable) = (BTreeMap::new(), Vec::new());
    for setting in source {
        let (name, Some(value)) = (setting.name, setting.value) else {
            continue;
        };
        let matters = Setting::named(&name).is_some_and(|ours| {
            matches!(ours.support, Support::Effective(_))
                && ours.default != value
                && name != "min.insync.replicas"
        });
        if !setting.overridden && !matters {
            continue;
        }
        match TopicSettings::default().edited(&[(name.clone(), Edit::Set(value.clone()))]) {
            Ok(_) => _ = wanted.insert(name, value),
            Err(_) => unusable.push(format!("{name}={value}")),
        }
    }
    (wanted, unusable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_gets_what_its_source_inherits_and_nothing_that_leat_refuses() {
        let source = [
            ("retention.ms", "-1", false),
            ("cleanup.policy", "delete", false),
            ("min.insync.replicas", "2", false),
            ("flush.ms", "5", false),
            ("segment.ms", "604800000", true),
            ("remote.storage.enable", "true", true),
            ("vendor.tier", "cold", true),
        ];
        let source = source.map(|(name, value, overridden)| client::Setting {
            name: name.into(),
            value: Some(value.into()),
            overridden,
        });
        let (wanted, unusable) = translate(source.into());
        assert_eq!(
            Vec::from_iter(wanted.keys()),
            ["retention.ms", "segment.ms"]
        );
        assert_eq!(unusable, ["remote.storage.enable=true", "vendor.tier=cold"]);
    }
}

//! One topic's settings: the overrides that users gave, checked, and the typed values in force.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Setting, Support, ValueType};
use crate::error::{ErrorCode, Refusal};
use crate::record::Rules;

/// The longest string that every version of Kafka's protocol can carry.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

type Overrides = BTreeMap<String, String>;

/// Only the overrides are stored; every other field is derived from them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Overrides", into = "Overrides")]
pub struct TopicSettings {
    overrides: Overrides,
    pub max_message_bytes: usize,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    /// Like `retention_bytes`, `None` for no limit, and in force only if `delete` is set.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub delete: bool,
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub min_insync_replicas: usize,
    log_append_time: bool,
    timestamp_before_max_ms: i64,
    timestamp_after_max_ms: i64,
}

/// A change to one setting. Part of the disk format: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    /// Back to the default.
    Unset,
    /// Adds items to a list.
    Append(String),
    /// Takes items out of a list.
    Subtract(String),
}

impl TopicSettings {
    /// The value that the topic itself sets, even if that equals the default.
    pub fn overridden(&self, name: &str) -> Option<&str> {
        self.overrides.get(name).map(String::as_str)
    }

    /// What a batch that arrives at `now_ms` must satisfy.
    pub fn rules(&self, now_ms: i64) -> Rules {
        let timestamps = if self.log_append_time {
            i64::MIN..=i64::MAX
        } else {
            now_ms.saturating_sub(self.timestamp_before_max_ms)
                ..=now_ms.saturating_add(self.timestamp_after_max_ms)
        };
        Rules {
            max_batch_bytes: self.max_message_bytes,
            require_keys: self.compact,
            append_time_ms: self.log_append_time.then_some(now_ms),
            timestamps,
        }
    }

    /// These settings after all of the edits, made in order.
    pub fn edited(&self, edits: &[(String, Edit)]) -> Result<Self, Refusal> {
        let mut overrides = self.overrides.clone();
        for (name, edit) in edits {
            let setting = known(name)?;
            let old = overrides.remove(name);
            let old = items(old.as_deref().unwrap_or(setting.default));
            let new = match edit {
                Edit::Unset => continue,
                Edit::Set(value) => value.trim().to_owned(),
                Edit::Append(_) | Edit::Subtract(_) if !setting.value_type.is_list() => {
                    return Err(invalid(format!("{name} is not a list: set it instead")));
                }
                Edit::Append(more) => join_distinct(old.chain(items(more)), BTreeSet::new()),
                Edit::Subtract(fewer) => join_distinct(old, items(fewer).collect()),
            };
            overrides.insert(name.clone(), new);
        }
        overrides.try_into()
    }
}

impl Default for TopicSettings {
    fn default() -> Self {
        Overrides::new().try_into().expect("the defaults are legal")
    }
}

impl From<TopicSettings> for Overrides {
    fn from(settings: TopicSettings) -> Self {
        settings.overrides
    }
}

impl TryFrom<Overrides> for TopicSettings {
    type Error = Refusal;

    fn try_from(overrides: Overrides) -> Result<Self, Refusal> {
        for (name, value) in &overrides {
            check(known(name)?, value)?;
        }
        let values = Checked(&overrides);
        let policy = |wanted| items(values.text("cleanup.policy")).any(|policy| policy == wanted);
        let settings = Self {
            max_message_bytes: values.get("max.message.bytes"),
            min_insync_replicas: values.get("min.insync.replicas"),
            segment_bytes: values.get("segment.bytes"),
            segment_ms: values.get("segment.ms"),
            retention_ms: Some(values.get("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: values.get::<i64>("retention.bytes").try_into().ok(),
            delete: policy("delete"),
            compact: policy("compact"),
            delete_retention_ms: values.get("delete.retention.ms"),
            min_compaction_lag_ms: values.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: values.get("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: values.get("min.cleanable.dirty.ratio"),
            log_append_time: values.text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: values.get("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: values.get("message.timestamp.after.max.ms"),
            overrides,
        };
        if settings.min_compaction_lag_ms > settings.max_compaction_lag_ms {
            let cause = "min.compaction.lag.ms must not exceed max.compaction.lag.ms";
            return Err(invalid(cause.into()));
        }
        Ok(settings)
    }
}

/// Overrides that passed [`check`], so that reading them cannot fail.
struct Checked<'a>(&'a Overrides);

impl Checked<'_> {
    fn text(&self, name: &str) -> &str {
        let default = Setting::named(name).expect("it is in the table").default;
        self.0.get(name).map_or(default, String::as_str)
    }

    fn get<T: FromStr>(&self, name: &str) -> T {
        let text = self.text(name);
        // "-0" is a legal integer, which unsigned types do not read.
        let value = text.parse().or_else(|_| text[1..].parse());
        value.unwrap_or_else(|_| panic!("{name} was checked"))
    }
}

fn known(name: &str) -> Result<&'static Setting, Refusal> {
    Setting::named(name).ok_or_else(|| invalid(format!("unknown topic setting {name:.100}")))
}

fn check(setting: &Setting, value: &str) -> Result<(), Refusal> {
    let name = setting.name;
    if value.len() > VALUE_BYTES_MAX {
        return Err(invalid(format!(
            "{name} may have at most {VALUE_BYTES_MAX} bytes"
        )));
    }
    if let Some(expected) = mismatch(&setting.value_type, value) {
        return Err(invalid(format!(
            "{name} must be {expected}, not '{value:.100}'"
        )));
    }
    match setting.support {
        Support::DefaultOnly(reason) if !value.eq_ignore_ascii_case(setting.default) => Err(
            invalid(format!("{name} must be {}: {reason}", setting.default)),
        ),
        _ => Ok(()),
    }
}

/// What was expected, if `value` is not of this type.
fn mismatch(value_type: &ValueType, value: &str) -> Option<String> {
    match value_type {
        ValueType::Boolean => {
            let legal = value.to_ascii_lowercase().parse::<bool>().is_ok();
            (!legal).then(|| "true or false".into())
        }
        ValueType::Int(range) => {
            let legal = value.parse().is_ok_and(|number| range.contains(&number));
            (!legal).then(|| format!("a whole number from {} to {}", range.start(), range.end()))
        }
        ValueType::Long(least) => match value.parse::<i64>() {
            Ok(number) => (number < *least).then(|| format!("at least {least}")),
            Err(_) => Some("a whole number that fits in 64 bits".into()),
        },
        ValueType::Ratio => {
            let legal = value
                .parse()
                .is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio));
            (!legal).then(|| "a number from 0 to 1".into())
        }
        ValueType::Word(words) => {
            (!words.contains(&value)).then(|| format!("one of {}", words.join(", ")))
        }
        ValueType::Policies => {
            let legal = items(value).all(|policy| matches!(policy, "delete" | "compact"));
            (!legal).then(|| "delete, compact or compact,delete".into())
        }
        ValueType::Replicas => {
            let number = |text: &str| text.parse::<u32>().is_ok();
            let pair = |item: &str| {
                item.split_once(':')
                    .is_some_and(|(a, b)| number(a) && number(b))
            };
            let legal = value == "*" || items(value).all(pair);
            (!legal).then(|| "a list of PARTITION:BROKER, or *".into())
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

fn join_distinct<'a>(items: impl Iterator<Item = &'a str>, mut skip: BTreeSet<&'a str>) -> String {
    let kept: Vec<_> = items.filter(|item| skip.insert(item)).collect();
    kept.join(",")
}

fn invalid(cause: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, cause)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cluster::SETTINGS;

    fn edit(settings: &TopicSettings, name: &str, edit: Edit) -> Result<TopicSettings, Refusal> {
        settings.edited(&[(name.into(), edit)])
    }

    fn set(name: &str, value: &str) -> Result<TopicSettings, Refusal> {
        edit(&TopicSettings::default(), name, Edit::Set(value.into()))
    }

    #[test]
    fn every_setting_accepts_its_default_and_reports_it_as_set() {
        for Setting { name, default, .. } in SETTINGS {
            assert_eq!(set(name, default).unwrap().overridden(name), Some(*default));
        }
    }

    #[test]
    fn a_setting_changes_the_typed_values_exactly_if_it_claims_to_take_effect() {
        let typed = |settings| TopicSettings {
            overrides: Overrides::new(),
            ..settings
        };
        for setting in SETTINGS {
            let others = [
                "2000000",
                "7",
                "0.1",
                "true",
                "compact",
                "LogAppendTime",
                "0:1",
                "lz4",
            ];
            let changed = others
                .iter()
                .find_map(|value| set(setting.name, value).ok());
            let took_effect = changed.map(|changed| typed(changed) != TopicSettings::default());
            let claim = match setting.support {
                Support::Effective(_) => Some(true),
                Support::Meaningless(_) => Some(false),
                Support::DefaultOnly(_) => None,
            };
            assert_eq!(took_effect, claim, "{}", setting.name);
        }
    }

    #[test]
    fn a_bad_value_is_refused_with_its_cause() {
        for (name, value, cause) in [
            (
                "retention.msec",
                "1",
                "unknown topic setting retention.msec",
            ),
            ("retention.ms", "-2", "at least -1"),
            ("retention.ms", "7d", "whole number"),
            ("segment.bytes", "1048575", "from 1048576 to 2147483647"),
            ("min.cleanable.dirty.ratio", "NaN", "from 0 to 1"),
            ("cleanup.policy", "compact,purge", "compact,delete"),
            ("remote.storage.enable", "TRUE", "no tiered storage"),
        ] {
            let refusal = set(name, value).unwrap_err();
            assert_eq!(refusal.code, ErrorCode::InvalidConfig);
            assert!(refusal.message.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn list_edits_start_from_the_default_and_keep_items_distinct() {
        let (name, defaults) = ("cleanup.policy", TopicSettings::default());
        let both = edit(&defaults, name, Edit::Append("compact, delete".into())).unwrap();
        assert_eq!(both.overridden(name), Some("delete,compact"));
        let compact = edit(&both, name, Edit::Subtract("delete".into())).unwrap();
        assert!(compact.compact && !compact.delete);
        assert_eq!(edit(&compact, name, Edit::Unset).unwrap(), defaults);
        assert!(edit(&defaults, "retention.ms", Edit::Append("1".into())).is_err());
    }

    #[test]
    fn the_compaction_lags_must_not_cross() {
        let settings = set("max.compaction.lag.ms", "10").unwrap();
        let min = |ms: &str| edit(&settings, "min.compaction.lag.ms", Edit::Set(ms.into()));
        assert!(min("10").is_ok() && min("11").is_err());
    }

    proptest! {
        #[test]
        fn no_value_panics(index in 0..SETTINGS.len(), value in "[-+]?0{1,2}|[-+]?[0-9]{0,20}|.{0,8}") {
            if let Ok(settings) = set(SETTINGS[index].name, &value) {
                prop_assert_eq!(settings.overridden(SETTINGS[index].name), Some(value.trim()));
            }
        }
    }
}

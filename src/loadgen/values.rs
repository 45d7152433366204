//! The settings that flags and files spell as text: rates, keys and lengths of time.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const RATE_MAX: u64 = 1_000_000_000;

/// When producers send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Rate {
    /// Open loop: records fall due on a schedule, whatever the broker does.
    PerSecond(NonZeroU64),
    /// Closed loop: a record is sent as soon as the client has room for it.
    Max,
    /// Open loop, at the highest rate that trial runs sustained.
    Search,
}

impl Rate {
    /// The nearest fixed rate that a schedule can hold.
    pub fn near(records_per_second: f64) -> Self {
        let whole = (records_per_second.round() as u64).min(RATE_MAX);
        Self::PerSecond(NonZeroU64::new(whole).unwrap_or(NonZeroU64::MIN))
    }

    pub fn per_second(self) -> Option<u64> {
        match self {
            Self::PerSecond(rate) => Some(rate.get()),
            Self::Max | Self::Search => None,
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse::<NonZeroU64>()) {
            ("max", _) => Ok(Self::Max),
            ("search", _) => Ok(Self::Search),
            (_, Ok(rate)) if rate.get() <= RATE_MAX => Ok(Self::PerSecond(rate)),
            _ => Err(format!(
                "{text:?} is no rate: give records a second (1 to {RATE_MAX}), max or search"
            )),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PerSecond(rate) => rate.fmt(out),
            Self::Max => out.write_str("max"),
            Self::Search => out.write_str("search"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Keys {
    None,
    Random,
    /// This many distinct keys, used in turn.
    Cycle(NonZeroU64),
}

impl FromStr for Keys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" => Ok(Self::None),
            "random" => Ok(Self::Random),
            count => count.parse().map(Self::Cycle).map_err(|_| {
                format!("{text:?} is no choice of keys: give none, random or a number of keys")
            }),
        }
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => out.write_str("none"),
            Self::Random => out.write_str("random"),
            Self::Cycle(count) => count.fmt(out),
        }
    }
}

/// A length of time, written with its unit: `500us`, `30s`, `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn nanos(self) -> u64 {
        self.0.as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text)
            .map(Self)
            .map_err(|_| format!("{text:?} is no length of time: write it like 500us, 30s or 10m"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

/// Files spell these types as flags do.
macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Rate, Keys, Span);

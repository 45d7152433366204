//! Parsers for the values of flags that several commands share.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::client::PERIODS;
use crate::record::Offset;

/// `NAME=VALUE`, split at the first `=`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write NAME=VALUE"),
    }
}

/// Text in which `\t`, `\n`, `\r`, `\0` and `\\` stand for what is hard to type in a shell.
pub fn escaped(text: &str) -> Result<String, &'static str> {
    let mut characters = text.chars();
    let mut plain = String::new();
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('0') => '\0',
                Some('\\') => '\\',
                _ => return Err(r"the escapes are \t, \n, \r, \0 and \\"),
            },
            other => other,
        });
    }
    Ok(plain)
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).or(Err("write a time with its unit, such as 500ms, 45s or 7d"))
}

pub fn duration_within(text: &str, allowed: RangeInclusive<Duration>) -> Option<Duration> {
    duration(text).ok().filter(|it| allowed.contains(it))
}

/// A client's timeout or interval.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    duration_within(text, PERIODS).ok_or("write a time from 1ms to 1day, such as 30s")
}

/// A position in a partition.
#[derive(Clone, Copy)]
pub enum Place {
    Start,
    At(Offset),
    BeforeEnd(i64),
}

impl Place {
    /// An explicit offset is returned as it is, even if outside the partition.
    pub fn resolve(self, start: Offset, end: Offset) -> Offset {
        match self {
            Self::Start => start,
            Self::BeforeEnd(back) => start.max(end + -back),
            Self::At(offset) => offset,
        }
    }
}

pub fn place(text: &str) -> Result<Place, &'static str> {
    match (text, text.parse::<i64>()) {
        ("start", _) => Ok(Place::Start),
        ("end", _) => Ok(Place::BeforeEnd(0)),
        (_, Ok(back)) if text.starts_with('-') => Ok(Place::BeforeEnd(back.saturating_neg())),
        (_, Ok(offset)) => Ok(Place::At(Offset(offset))),
        _ => Err("write start, end, an offset or -N; for a time, use --since"),
    }
}

/// A time, or an age, as milliseconds since 1970.
pub fn time_ms(text: &str) -> Result<i64, &'static str> {
    if let Ok(milliseconds @ 0..) = text.parse::<i64>() {
        return Ok(milliseconds);
    }
    let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH);
    let time = humantime::parse_rfc3339(text).or_else(|_| humantime::parse_duration(text).map(ago));
    let time = time.or(Err("write a UTC time such as 2025-06-01T12:00:00Z, \
                            milliseconds since 1970, or an age such as 15m"))?;
    Ok(time
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as i64)
}

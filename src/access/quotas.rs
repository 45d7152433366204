//! Byte-rate quotas, and Kafka's order of precedence among them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acl::{check_length, invalid};
use crate::error::{ErrorCode, Refusal};

pub const QUOTAS_MAX: usize = 10_000;

/// Part of the disk format, like the types below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    Produce,
    Consume,
}

/// A user or a client id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Party {
    /// Each one that has no quota of its own.
    Default,
    Named(Arc<str>),
}

/// Whom a quota is for. At least one part is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Party>,
    pub client: Option<Party>,
}

/// Bytes a second, by [`Direction`].
pub type Rates = [Option<NonZeroU64>; 2];

/// Sets some of an entity's rates, or with `None` removes them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: Entity,
    pub rates: Vec<(Direction, Option<NonZeroU64>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quotas(BTreeMap<Entity, Rates>);

/// A rate, and the connections that share it: those with this user and client id, where a part
/// that is `None` may be any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Allowance {
    pub user: Option<Arc<str>>,
    pub client: Option<Arc<str>>,
    pub direction: Direction,
    pub bytes_per_second: NonZeroU64,
}

impl Direction {
    pub const EVERY: [Self; 2] = [Self::Produce, Self::Consume];

    /// Kafka's name for the quota.
    pub fn key(self) -> &'static str {
        ["producer_byte_rate", "consumer_byte_rate"][self as usize]
    }
}

impl Entity {
    /// Kafka's names for the two parts.
    pub const USER: &str = "user";
    pub const CLIENT: &str = "client-id";

    /// Each part that is given, with its name unless it is the default.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        let parts = [(Self::USER, &self.user), (Self::CLIENT, &self.client)];
        parts
            .into_iter()
            .filter_map(|(kind, party)| match party.as_ref()? {
                Party::Default => Some((kind, None)),
                Party::Named(name) => Some((kind, Some(&**name))),
            })
    }

    pub fn from_parts<'a>(
        parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, Refusal> {
        let mut entity = Self::default();
        for (kind, name) in parts {
            let part = match kind {
                Self::USER => &mut entity.user,
                Self::CLIENT => &mut entity.client,
                _ => return Err(invalid("a quota is for a user, a client-id, or both")),
            };
            let party = name.map_or(Party::Default, |name| Party::Named(name.into()));
            if part.replace(party).is_some() {
                return Err(invalid(format!("the {kind} is named twice")));
            }
        }
        Ok(entity)
    }

    pub fn check(&self) -> Result<(), Refusal> {
        if *self == Self::default() {
            return Err(invalid("name a user, a client-id, or both"));
        }
        let mut names = self.parts().filter_map(|(_, name)| name);
        names.try_for_each(|name| check_length("the name of a user or a client", name))
    }
}

impl fmt::Display for QuotaChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (direction, rate) in &self.rates {
            let rate = rate.map_or("none".into(), |it| it.to_string());
            write!(formatter, "{}={rate} ", direction.key())?;
        }
        formatter.write_str("for")?;
        (self.entity.parts()).try_for_each(|(kind, name)| match name {
            Some(name) => write!(formatter, " {kind} {name:?}"),
            None => write!(formatter, " each {kind}"),
        })
    }
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Entity, &Rates)> {
        self.0.iter()
    }

    pub fn apply(&mut self, change: QuotaChange) -> Result<(), Refusal> {
        change.entity.check()?;
        let mut rates = self.0.get(&change.entity).copied().unwrap_or_default();
        for (direction, rate) in change.rates {
            rates[direction as usize] = rate;
        }
        if rates == Rates::default() {
            self.0.remove(&change.entity);
        } else if self.0.len() < QUOTAS_MAX || self.0.contains_key(&change.entity) {
            self.0.insert(change.entity, rates);
        } else {
            let cause = format!(
                "at most {QUOTAS_MAX} users and clients may have quotas: remove some, or use a default"
            );
            return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
        }
        Ok(())
    }

    /// The most specific quota: the user counts before the client id, and for each a name before
    /// the default, and the default before none.
    pub fn allowance(&self, user: &str, client: &str, direction: Direction) -> Option<Allowance> {
        let (user, client) = (Arc::<str>::from(user), Arc::<str>::from(client));
        let choices =
            |name: &Arc<str>| [Some(Party::Named(name.clone())), Some(Party::Default), None];
        let mut entities = choices(&user).into_iter().flat_map(|user| {
            choices(&client).map(|client| Entity {
                user: user.clone(),
                client,
            })
        });
        entities.find_map(|entity| {
            Some(Allowance {
                bytes_per_second: self.0.get(&entity)?[direction as usize]?,
                user: entity.user.map(|_| user.clone()),
                client: entity.client.map(|_| client.clone()),
                direction,
            })
        })
    }
}

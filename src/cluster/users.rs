//! The users who may log in with a password. Only salted keys are kept.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{ErrorCode, Refusal};
use crate::security::scram::{Credential, Hash};

const USERS_MAX: usize = 10_000;
const NAME_BYTES_MAX: usize = 255;

/// A user's credentials, of which there is at least one.
pub type User = BTreeMap<Hash, Arc<Credential>>;

/// Made whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserChange {
    pub name: String,
    pub remove: Vec<Hash>,
    pub set: Vec<Arc<Credential>>,
}

impl fmt::Display for UserChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let removed = self.remove.iter().map(|&hash| ("loses its", hash));
        let changes = removed.chain(self.set.iter().map(|it| ("gets a new", it.hash)));
        let changes = changes.map(|(verb, hash)| format!("{verb} {} password", hash.mechanism()));
        write!(f, "{:?} {}", self.name, Vec::from_iter(changes).join(", "))
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Users {
    by_name: BTreeMap<Arc<str>, User>,
    /// A secret that every broker has, made from the first credential ever set.
    decoy_key: Vec<u8>,
}

impl Users {
    pub fn get(&self, name: &str) -> Option<&User> {
        self.by_name.get(name)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &User)> {
        self.by_name.iter()
    }

    /// What a user who does not exist is asked to prove, alike on every broker.
    pub fn decoy(&self, name: &str, hash: Hash) -> Credential {
        Credential::decoy(hash, &self.decoy_key, name)
    }

    pub(super) fn apply(&mut self, change: UserChange) -> Result<(), Refusal> {
        let name = change.name.as_str();
        let mut user = self.get(name).cloned().unwrap_or_default();
        if user.is_empty() && !change.set.is_empty() && self.by_name.len() >= USERS_MAX {
            let cause = format!("a cluster may have at most {USERS_MAX} users");
            return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
        }
        if let Some(hash) = change.remove.iter().find(|it| user.remove(it).is_none()) {
            let cause = format!("user {name:?} has no {} password", hash.mechanism());
            return Err(Refusal::new(ErrorCode::ResourceNotFound, cause));
        }
        for credential in change.set {
            if self.decoy_key.is_empty() {
                self.decoy_key = credential.sign(b"decoys");
            }
            user.insert(credential.hash, credential);
        }
        match user.is_empty() {
            true => self.by_name.remove(name),
            false => self.by_name.insert(name.into(), user),
        };
        Ok(())
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_name.fmt(f)
    }
}

/// `*` and `ANONYMOUS` mean something else in an ACL.
pub fn check_user_name(name: &str) -> Result<(), Refusal> {
    let is_legal = (1..=NAME_BYTES_MAX).contains(&name.len())
        && !name.contains(char::is_control)
        && !["*", "ANONYMOUS"].contains(&name);
    let cause =
        "a user's name has 1 to 255 bytes, no control characters, and is neither * nor ANONYMOUS";
    is_legal
        .then_some(())
        .ok_or(Refusal::new(ErrorCode::UnacceptableCredential, cause))
}

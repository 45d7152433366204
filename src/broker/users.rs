//! Describing and changing users.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::login::FIRST_ADMIN;
use super::{Broker, Caller};
use crate::access::{Operation, Resource};
use crate::cluster::{Command, User, UserChange, check_user_name};
use crate::error::{ErrorCode, Refusal};
use crate::security::scram::{Credential, Hash, Salted};

/// Kafka's limits.
const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;
const SALT_BYTES: RangeInclusive<usize> = 1..=256;

/// The credential for a password that an administrator's client has salted.
pub fn accept_credential(
    hash: Hash,
    salt: &[u8],
    iterations: i32,
    salted: Salted,
) -> Result<Credential, Refusal> {
    let refuse = |cause| Err(Refusal::new(ErrorCode::UnacceptableCredential, cause));
    if !ITERATIONS.contains(&iterations) {
        return refuse("the iterations must be from 4096 to 16384");
    }
    if !SALT_BYTES.contains(&salt.len()) || salted.0.len() != hash.output_bytes() {
        return refuse("a salt has 1 to 256 bytes, and a salted password as many as its hash");
    }
    let iterations = NonZeroU32::new(iterations as u32).expect("checked above");
    Ok(Credential::new(hash, salt.into(), iterations, &salted))
}

impl Broker {
    /// The users of these names, or with none given, all of them.
    pub fn describe_users(
        &self,
        caller: &Caller,
        mut names: Vec<String>,
    ) -> Result<Vec<(String, Option<User>)>, Refusal> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        if names.is_empty() {
            names.extend(self.catalog().users().iter().map(|it| it.0.to_string()));
            names.extend(self.first_admin().map(|_| FIRST_ADMIN.into()));
            names.sort_unstable();
            names.dedup();
        }
        let described = names.into_iter().map(|name| {
            let user = self.user(&name);
            (name, user)
        });
        Ok(described.collect())
    }

    /// On return, live brokers have closed the connections that used an old password.
    pub async fn change_users(
        self: &Rc<Self>,
        caller: &Caller,
        changes: Vec<Result<UserChange, Refusal>>,
    ) -> Vec<Result<(), Refusal>> {
        let allowed = self.authorize(caller, Operation::Alter, Resource::Cluster);
        let checked = changes.into_iter().map(|change| {
            let change = allowed.clone().and(change)?;
            check_user_name(&change.name)?;
            if self.is_admin(&change.name) && !caller.is_above_acls() {
                let cause = "not authorized: only an administrator may change an administrator";
                return Err(Refusal::new(ErrorCode::ClusterAuthorizationFailed, cause));
            }
            if change.name == FIRST_ADMIN && self.first_admin().is_some() {
                let cause = "the password of \"admin\" is in --admin-password-file: change it there, and restart each broker";
                return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
            }
            Ok(change)
        });
        self.apply_rules(caller, "changed users", checked.collect(), Command::User)
            .await
    }
}

//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message, text};
use crate::broker::accept_credential;
use crate::cluster::{User, UserChange};
use crate::error::{ErrorCode, Refusal};
use crate::security::scram::{Hash, Salted};

impl Handler for DescribeUserScramCredentialsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DescribeUserScramCredentialsResponse {
        let names = self.users.iter().flatten().map(|it| it.name.to_string());
        let names = names.collect::<IndexSet<_>>().into_iter().collect();
        let users = session.broker.describe_users(&session.caller, names);
        DescribeUserScramCredentialsResponse::default()
            .with_error_code(error_code(&users))
            .with_error_message(error_message(&users))
            .with_results(users.into_iter().flatten().map(describe).collect())
    }
}

fn describe((name, user): (String, Option<User>)) -> DescribeUserScramCredentialsResult {
    let user = user.ok_or_else(|| {
        let cause = format!("user {name:?} does not exist");
        Refusal::new(ErrorCode::ResourceNotFound, cause)
    });
    let credentials = user.iter().flatten().map(|(hash, credential)| {
        CredentialInfo::default()
            .with_mechanism(hash.code())
            .with_iterations(credential.iterations.get() as i32)
    });
    DescribeUserScramCredentialsResult::default()
        .with_user(text(name))
        .with_error_code(error_code(&user))
        .with_error_message(error_message(&user))
        .with_credential_infos(credentials.collect())
}

impl Handler for AlterUserScramCredentialsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn answer(self, _: &Call<'_>, session: &Session) -> AlterUserScramCredentialsResponse {
        let mut changes = Changes::default();
        for deletion in self.deletions {
            changes.add(deletion.name, deletion.mechanism, |change, hash| {
                change.remove.push(hash);
                Ok(())
            });
        }
        for new in self.upsertions {
            changes.add(new.name, new.mechanism, |change, hash| {
                let salted = Salted(new.salted_password.into());
                let credential = accept_credential(hash, &new.salt, new.iterations, salted)?;
                change.set.push(Arc::new(credential));
                Ok(())
            });
        }
        let (names, changes): (Vec<_>, _) = changes.0.into_iter().unzip();
        let outcomes = session.broker.change_users(&session.caller, changes).await;
        let results = names.into_iter().zip(outcomes).map(|(name, outcome)| {
            AlterUserScramCredentialsResult::default()
                .with_user(name)
                .with_error_code(error_code(&outcome))
                .with_error_message(error_message(&outcome))
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

/// One change for each user, or the first thing wrong with it.
#[derive(Default)]
struct Changes(IndexMap<StrBytes, Result<UserChange, Refusal>>);

impl Changes {
    fn add(
        &mut self,
        name: StrBytes,
        mechanism: i8,
        edit: impl FnOnce(&mut UserChange, Hash) -> Result<(), Refusal>,
    ) {
        let slot = self.0.entry(name).or_insert_with_key(|name| {
            Ok(UserChange {
                name: name.to_string(),
                remove: Vec::new(),
                set: Vec::new(),
            })
        });
        if let Ok(change) = slot
            && let Err(refusal) = untouched(change, mechanism).and_then(|hash| edit(change, hash))
        {
            *slot = Err(refusal);
        }
    }
}

fn untouched(change: &UserChange, mechanism: i8) -> Result<Hash, Refusal> {
    let unknown = Refusal::new(ErrorCode::UnsupportedSaslMechanism, "no such mechanism");
    let hash = Hash::from_code(mechanism).ok_or(unknown)?;
    if change.remove.contains(&hash) || change.set.iter().any(|it| it.hash == hash) {
        let cause = "a request may change each of a user's credentials once";
        return Err(Refusal::new(ErrorCode::DuplicateResource, cause));
    }
    Ok(hash)
}

//! Listing users, setting their passwords and deleting them.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};

use super::error::{explain, only};
use super::kafka::text;
use super::{Client, Destination, Error, Result};
use crate::error::ErrorCode;
use crate::security::scram::{Hash, ITERATIONS, new_salt};
use crate::security::{Mechanism, Password};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// The kinds of SCRAM that it has a password for. Leat checks PLAIN against these too.
    pub mechanisms: Vec<Mechanism>,
}

impl Client {
    /// Every user that has a password, sorted by name.
    pub async fn users(&self) -> Result<Vec<User>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let response = self.request(Destination::Any, &request).await?;
        explain(
            response.error_code,
            response.error_message.as_ref(),
            "users",
        )?;
        let users = response.results.into_iter().map(|user| {
            let codes = user.credential_infos.iter().map(|it| it.mechanism);
            let hashes = codes.filter_map(Hash::from_code);
            User {
                name: user.user.to_string(),
                mechanisms: hashes.map(Hash::mechanism).collect(),
            }
        });
        let mut users: Vec<_> = users.collect();
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    /// Sets a user's password for every mechanism, and creates the user if need be. The password
    /// is salted here, and never sent.
    pub async fn set_password(&self, user: &str, password: &Password) -> Result<()> {
        let (name, password) = (text(user), password.clone());
        let upsert = move |hash: Hash| {
            let salt = new_salt();
            let salted = hash.salt_password(&password, &salt, ITERATIONS);
            ScramCredentialUpsertion::default()
                .with_name(name.clone())
                .with_mechanism(hash.code())
                .with_iterations(ITERATIONS.get() as i32)
                .with_salt(salt.into())
                .with_salted_password(salted.0.into())
        };
        let upsertions = tokio::task::spawn_blocking(|| Hash::ALL.map(upsert)).await;
        let request = AlterUserScramCredentialsRequest::default()
            .with_upsertions(upsertions.map_err(|_| Error::Stopped)?.into());
        self.alter_user(user, &request).await
    }

    pub async fn delete_user(&self, user: &str) -> Result<()> {
        let found = self.users().await?.into_iter().find(|it| it.name == user);
        let found = found.ok_or_else(|| {
            let message = format!("user {user:?} does not exist");
            Error::refused(ErrorCode::ResourceNotFound, message)
        })?;
        let hashes = found.mechanisms.into_iter().filter_map(Mechanism::hash);
        let deletions = hashes.map(|hash| {
            ScramCredentialDeletion::default()
                .with_name(text(user))
                .with_mechanism(hash.code())
        });
        let request =
            AlterUserScramCredentialsRequest::default().with_deletions(deletions.collect());
        self.alter_user(user, &request).await
    }

    /// Leat makes all of a user's changes or none. Kafka takes only one at a time.
    async fn alter_user(
        &self,
        user: &str,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        match self.alter_at_once(user, request).await {
            Err(error) if error.code() == Some(ErrorCode::DuplicateResource) => {}
            outcome => return outcome,
        }
        let empty = AlterUserScramCredentialsRequest::default;
        for upsertion in &request.upsertions {
            let one = empty().with_upsertions(vec![upsertion.clone()]);
            self.alter_at_once(user, &one).await?;
        }
        for deletion in &request.deletions {
            let one = empty().with_deletions(vec![deletion.clone()]);
            self.alter_at_once(user, &one).await?;
        }
        Ok(())
    }

    async fn alter_at_once(
        &self,
        user: &str,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        let result = only(self.request(Destination::Any, request).await?.results)?;
        let subject = format!("user {user:?}");
        explain(result.error_code, result.error_message.as_ref(), subject)
    }
}

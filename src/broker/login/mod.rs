//! Finding out who a client is, whichever protocol it speaks.
//!
//! A connection logs in before it is served, and is closed when its password no longer stands.

mod admission;
mod exchange;
mod passwords;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

pub use self::admission::Admission;
pub(super) use self::admission::Admissions;
pub use self::exchange::{Exchange, Origin};
use self::passwords::Passwords;
use super::{Broker, Caller};
use crate::cluster::{User, check_user_name};
use crate::error::{ErrorCode, Refusal};
use crate::security::Password;
use crate::security::scram::{Credential, Hash};

/// The user whose password is in a file, and not in the catalog.
pub const FIRST_ADMIN: &str = "admin";
/// Slows guessing, and hides how long the check took. Kafka waits as long.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

/// The settings of a broker that makes its clients log in.
#[derive(Clone, Debug)]
pub struct Authentication {
    first_admin: Option<User>,
    admins: BTreeSet<String>,
    passwords: Passwords,
    generation: Arc<AtomicU64>,
}

impl Authentication {
    /// `None` without any administrator, which leaves authentication off.
    pub fn new(admin_password: Option<&Password>, admins: &[String]) -> Option<Self> {
        let first_admin = admin_password.map(|password| {
            let derive = |hash| (hash, Arc::new(Credential::derive(hash, password)));
            Hash::ALL.map(derive).into()
        });
        let mut admins: BTreeSet<_> = admins.iter().cloned().collect();
        admins.extend(admin_password.map(|_| FIRST_ADMIN.to_owned()));
        (!admins.is_empty()).then(|| Self {
            first_admin,
            admins,
            passwords: Passwords::start(),
            generation: Arc::default(),
        })
    }

    /// Rises whenever a shard learns of a change to the users. A login that was checked after
    /// reading it stands for as long as it stays the same.
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }
}

/// A name that a client has proved.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: Arc<str>,
    /// What its password matched. `None` if a certificate named it.
    credential: Option<Arc<Credential>>,
}

impl Login {
    /// For the name in a certificate that the broker trusts, if a user may have that name.
    pub fn certified(name: &str) -> Option<Self> {
        check_user_name(name).ok().map(|()| Self {
            user: name.into(),
            credential: None,
        })
    }
}

impl Broker {
    pub fn requires_login(&self) -> bool {
        self.options.authentication.is_some()
    }

    pub fn caller_for(&self, login: &Login, address: SocketAddr) -> Caller {
        match self.is_admin(&login.user) {
            true => Caller::administrator(login.user.clone(), address),
            false => Caller::user(login.user.clone(), address),
        }
    }

    /// For a client that has sent the password itself. The shard goes on with other work.
    pub async fn check_password(
        &self,
        name: &str,
        password: &str,
        address: SocketAddr,
    ) -> Result<Login, Refusal> {
        let authentication = self.options.authentication.as_ref();
        let passwords = &authentication.ok_or_else(no_authentication)?.passwords;
        let strongest = self.user(name).and_then(|mut user| user.pop_last());
        let credential = strongest.map_or_else(|| self.decoy(name, Hash::Sha512), |it| it.1);
        let began = self.clock().now();
        if let Ok(password) = Password::new(password)
            && passwords.check(&credential, password, address.ip()).await
            && let Some(login) = self.login_with(name, credential)
        {
            return Ok(login);
        }
        Err(self.wrong_password(began).await)
    }

    pub(super) fn is_admin(&self, name: &str) -> bool {
        let authentication = self.options.authentication.as_ref();
        authentication.is_some_and(|it| it.admins.contains(name))
    }

    pub(super) fn first_admin(&self) -> Option<&User> {
        self.options.authentication.as_ref()?.first_admin.as_ref()
    }

    pub(super) fn user(&self, name: &str) -> Option<User> {
        match self.first_admin() {
            Some(user) if name == FIRST_ADMIN => Some(user.clone()),
            _ => self.catalog().users().get(name).cloned(),
        }
    }

    fn decoy(&self, name: &str, hash: Hash) -> Arc<Credential> {
        Arc::new(self.catalog().users().decoy(name, hash))
    }

    /// `None` for a decoy, and for a credential that has gone since it was looked up.
    fn login_with(&self, name: &str, credential: Arc<Credential>) -> Option<Login> {
        let login = Login {
            user: name.into(),
            credential: Some(credential),
        };
        self.stands(&login).then_some(login)
    }

    fn stands(&self, login: &Login) -> bool {
        login.credential.as_ref().is_none_or(|credential| {
            let user = self.user(&login.user);
            user.is_some_and(|user| user.get(&credential.hash) == Some(credential))
        })
    }

    /// The one answer to a wrong name and to a wrong password.
    async fn wrong_password(&self, began: Duration) -> Refusal {
        let waited = self.clock().now() - began;
        self.clock()
            .sleep(FAILURE_DELAY.saturating_sub(waited))
            .await;
        let cause = "the user name or the password is wrong";
        Refusal::new(ErrorCode::SaslAuthenticationFailed, cause)
    }
}

fn no_authentication() -> Refusal {
    Refusal::new(ErrorCode::IllegalSaslState, "this broker has no logins")
}

//! How a client protects its connections, and proves who it is.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rustls::ClientConfig;

use super::{Error, Result, lock, require};
use crate::security::scram::{Claim, Demand, Hash, Salted, new_nonce};
use crate::security::{Mechanism, Password, pem};

/// The default is plain TCP, without a login.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Tls>,
    pub credentials: Option<Credentials>,
}

impl Security {
    pub(super) fn check(&self) -> Result<()> {
        let mechanism = self.credentials.as_ref().map(|it| it.mechanism);
        require(
            mechanism != Some(Mechanism::Plain) || self.tls.is_some(),
            "PLAIN would show the password to the network: turn TLS on, or use SCRAM-SHA-512",
        )
    }
}

/// Whom to trust, and which certificate to show, if any.
#[derive(Clone)]
pub struct Tls {
    pub(super) config: Arc<ClientConfig>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// Trusts the authorities in `ca_file`, or without one those that the system trusts.
    /// `identity` is the files of a certificate and its key. All are PEM, and are read now.
    pub fn new(ca_file: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self> {
        let certified = identity.map(|(cert, key)| pem::identity(cert, key));
        Ok(Self {
            config: pem::client_config(pem::roots(ca_file)?, certified.transpose()?),
            ca_file: ca_file.map(Into::into),
            identity: identity.map(|(cert, key)| (cert.into(), key.into())),
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("ca_file", &self.ca_file)
            .field("identity", &self.identity)
            .finish_non_exhaustive()
    }
}

/// A user and its password.
#[derive(Clone)]
pub struct Credentials {
    pub(super) user: String,
    pub(super) password: Password,
    pub(super) mechanism: Mechanism,
    /// Salting is slow, and every broker of a cluster asks for the same.
    last_salted: Arc<Mutex<Option<(Recipe, Salted)>>>,
}

type Recipe = (Vec<u8>, NonZeroU32);

/// A connection that can carry SASL's tokens.
pub(super) trait Carrier {
    fn exchange(
        &mut self,
        mechanism: Mechanism,
        token: Bytes,
    ) -> impl Future<Output = Result<Bytes>> + Send;
}

impl Credentials {
    pub fn new(user: impl Into<String>, password: Password, mechanism: Mechanism) -> Self {
        Self {
            user: user.into(),
            password,
            mechanism,
            last_salted: Arc::default(),
        }
    }

    pub(super) async fn log_in(&self, carrier: &mut impl Carrier, address: &str) -> Result<()> {
        let (mechanism, user) = (self.mechanism, &self.user);
        let Some(hash) = mechanism.hash() else {
            let token = format!("\0{user}\0{}", self.password.expose());
            return carrier.exchange(mechanism, token.into()).await.map(drop);
        };
        let impostor = || Error::incompatible(address, "failed to prove that it knows this user");
        let claim = Claim::new(user, new_nonce());
        let challenge = carrier.exchange(mechanism, claim.message().into()).await?;
        let demand = claim.read_challenge(&challenge).ok_or_else(impostor)?;
        let salted = self.salted(hash, &demand).await?;
        let answer = demand.answer(hash, &salted);
        let last = carrier.exchange(mechanism, answer.into()).await?;
        let is_confirmed = demand.is_confirmed(hash, &salted, &last);
        is_confirmed.then_some(()).ok_or_else(impostor)
    }

    async fn salted(&self, hash: Hash, demand: &Demand) -> Result<Salted> {
        let recipe = (demand.salt.clone(), demand.iterations);
        let (password, last_salted) = (self.password.clone(), self.last_salted.clone());
        let salt = move || {
            // Held throughout, so that connections that open together share one derivation.
            let mut last = lock(&last_salted);
            last.take_if(|(last, _)| *last != recipe);
            let derive = || {
                let salted = hash.salt_password(&password, &recipe.0, recipe.1);
                (recipe, salted)
            };
            last.get_or_insert_with(derive).1.clone()
        };
        let salted = tokio::task::spawn_blocking(salt).await;
        salted.map_err(|_| Error::Stopped)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .field("mechanism", &self.mechanism)
            .finish_non_exhaustive()
    }
}

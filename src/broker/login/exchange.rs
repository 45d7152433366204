//! The broker's side of one SASL exchange: tokens in, tokens out.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Broker, Login};
use crate::error::{ErrorCode, Refusal};
use crate::security::Mechanism;
use crate::security::scram::{Challenge, Credential, Hash, Opening, new_nonce};

/// Where a connection comes from, and how.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub address: SocketAddr,
    pub is_encrypted: bool,
}

impl Origin {
    pub fn mechanisms(self) -> impl Iterator<Item = Mechanism> {
        let all = Mechanism::ALL.into_iter();
        all.filter(move |&it| self.is_encrypted || it != Mechanism::Plain)
    }
}

pub struct Exchange {
    mechanism: Mechanism,
    address: SocketAddr,
    /// Whom the client claims to be.
    user: String,
    /// Between SCRAM's two steps.
    challenge: Option<(Challenge, Arc<Credential>)>,
}

impl Exchange {
    /// No token of an honest client comes near this.
    pub const FRAME_BYTES_MAX: usize = 4 << 10;

    pub fn begin(mechanism: &str, origin: Origin) -> Result<Self, Refusal> {
        let cause = "the mechanisms are SCRAM-SHA-256, SCRAM-SHA-512 and, over TLS only, PLAIN";
        let mechanism = origin.mechanisms().find(|it| it.name() == mechanism);
        Ok(Self {
            mechanism: mechanism.ok_or(Refusal::new(ErrorCode::UnsupportedSaslMechanism, cause))?,
            address: origin.address,
            user: String::new(),
            challenge: None,
        })
    }

    /// The token to send back, with the login if it is the last. A refusal ends the exchange.
    pub async fn step(
        &mut self,
        broker: &Broker,
        token: &[u8],
    ) -> Result<(String, Option<Login>), Refusal> {
        match (self.mechanism.hash(), self.challenge.take()) {
            (None, _) => Ok((String::new(), Some(self.plain(broker, token).await?))),
            (Some(hash), None) => Ok((self.challenge(broker, hash, token)?, None)),
            (Some(_), Some((challenge, credential))) => {
                let last = challenge.verify(&credential, token);
                match last.zip(broker.login_with(&self.user, credential)) {
                    Some((last, login)) => Ok((last, Some(login))),
                    None => Err(broker.wrong_password(broker.clock().now()).await),
                }
            }
        }
    }

    /// For the log. It names only a user that exists, as anything else may be a misplaced password.
    pub fn failure(&self, broker: &Broker, refusal: &Refusal) -> io::Error {
        let cause = match broker.user(&self.user) {
            Some(_) => format!("it failed to log in as {:?}: {refusal}", self.user),
            None => format!("it failed to log in: {refusal}"),
        };
        io::Error::new(ErrorKind::InvalidData, cause)
    }

    async fn plain(&mut self, broker: &Broker, token: &[u8]) -> Result<Login, Refusal> {
        let text = str::from_utf8(token).map_err(|_| self.malformed())?;
        match text.split('\0').collect::<Vec<_>>()[..] {
            [acting_as, user, password] if acting_as.is_empty() || acting_as == user => {
                self.user = user.into();
                broker.check_password(user, password, self.address).await
            }
            _ => Err(self.malformed()),
        }
    }

    fn challenge(&mut self, broker: &Broker, hash: Hash, token: &[u8]) -> Result<String, Refusal> {
        let opening = Opening::parse(token).ok_or_else(|| self.malformed())?;
        self.user.clone_from(&opening.user);
        // Made either way, so that the time taken does not tell who exists.
        let decoy = broker.decoy(&self.user, hash);
        let real = broker.user(&self.user).and_then(|mut it| it.remove(&hash));
        let credential = real.unwrap_or(decoy);
        let challenge = opening.challenge(&credential, &new_nonce());
        let message = challenge.message.clone();
        self.challenge = Some((challenge, credential));
        Ok(message)
    }

    fn malformed(&self) -> Refusal {
        let mechanism = self.mechanism;
        let cause = format!("the {mechanism} message is malformed, or asks to act as another user");
        Refusal::new(ErrorCode::SaslAuthenticationFailed, cause)
    }
}

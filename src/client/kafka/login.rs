//! SASL's tokens, in Kafka's calls.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::{Connection, text};
use crate::client::error::explain;
use crate::client::security::Carrier;
use crate::client::{Error, Mechanism, Result};
use crate::error::ErrorCode;

impl Connection {
    pub(super) async fn begin_login(&mut self, mechanism: Mechanism) -> Result<()> {
        let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism.name()));
        let response = self.call_at(&request, 1).await?;
        let problem = match ErrorCode::try_from_code(response.error_code) {
            None => return Ok(()),
            Some(ErrorCode::IllegalSaslState) => "has no logins: connect without a user".into(),
            Some(_) => {
                let offered: Vec<_> = response.mechanisms.iter().map(|it| it.as_str()).collect();
                format!(
                    "does not take {mechanism}: use one of {}",
                    offered.join(", ")
                )
            }
        };
        Err(Error::incompatible(self.socket.address(), problem))
    }
}

impl Carrier for Connection {
    async fn exchange(&mut self, _: Mechanism, token: Bytes) -> Result<Bytes> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token);
        let response = self.call(&request, i16::MAX).await?;
        explain(
            response.error_code,
            response.error_message.as_ref(),
            "the login",
        )?;
        Ok(response.auth_bytes)
    }
}

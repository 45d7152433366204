//! Finding the coordinator of a group or a transactional id, and remembering where it is.

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::{Request, StrBytes};

use super::error::explain;
use super::kafka::text;
use super::{Broker, Client, Error, Protocol, Result, lock};

/// The values are Kafka's key types.
#[derive(Clone, Copy)]
enum Subject {
    Group = 0,
    Transaction = 1,
}

pub struct Coordinator {
    client: Client,
    subject: Subject,
    pub key: StrBytes,
    protocol: Protocol,
    address: Mutex<Option<String>>,
}

impl Coordinator {
    /// Only a member's requests can go over the native protocol.
    pub fn of_group(client: &Client, group: &str, protocol: Protocol) -> Self {
        Self {
            client: client.clone(),
            subject: Subject::Group,
            key: text(group),
            protocol,
            address: Mutex::default(),
        }
    }

    pub fn of_transactions(client: &Client, transactional_id: &str) -> Self {
        Self {
            subject: Subject::Transaction,
            ..Self::of_group(client, transactional_id, Protocol::Kafka)
        }
    }

    /// Asks the cluster where it is now.
    pub async fn find(&self) -> Result<String> {
        let request = FindCoordinatorRequest::default()
            .with_key(self.key.clone())
            .with_key_type(self.subject as i8);
        let found = self.client.look_up(&request, 3).await?;
        if found.error_code != 0 {
            self.client.doubt_informant();
        }
        // Kafka sends the word NONE with some failures, so its message is of no use.
        explain(found.error_code, None, self)?;
        Ok(Broker::new(found.node_id, &found.host, found.port).address())
    }

    /// One attempt at a request. `read` finds the errors in the response, and `wait` is how long
    /// the coordinator may hold the request.
    pub async fn ask<R: Request, T>(
        &self,
        request: &R,
        version_max: i16,
        wait: Duration,
        read: impl FnOnce(R::Response) -> Result<T>,
    ) -> Result<T> {
        let known = lock(&self.address).clone();
        let address = match known {
            Some(address) => address,
            None => self.find().await?,
        };
        let response = (self.client).ask_over(self.protocol, &address, request, version_max, wait);
        let response = self.client.unless_dropped(&address, response).await;
        let result = response.and_then(read);
        let may_have_moved = result.as_ref().is_err_and(Error::is_transient);
        *lock(&self.address) = (!may_have_moved).then_some(address);
        result
    }
}

impl fmt::Display for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject {
            Subject::Group => write!(f, "group {:?}", self.key.as_str()),
            Subject::Transaction => write!(f, "transactional id {:?}", self.key.as_str()),
        }
    }
}

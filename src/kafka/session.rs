//! One connection's state, and the way from its frames to the handlers.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::api::Api;
use super::codec::{Call, Close, Reader};
use super::fetch_session::FetchSession;
use super::private::PrivateApi;
use super::start_up::StartUp;
use super::{api_versions, produce};
use crate::access::Direction;
use crate::broker::{Access, Broker, Caller, Throttle};
use crate::runtime::Lease;

/// Frames come without their length prefix. Replies have theirs, and are slices to send in order.
pub struct Session {
    pub(super) broker: Rc<Broker>,
    pub(super) caller: Caller,
    pub(super) throttle: Throttle,
    /// Taken out while a fetch is being answered.
    pub(super) fetch_session: Cell<Option<(FetchSession, Lease)>>,
    pub(super) start_up: StartUp,
}

impl Session {
    pub fn new(broker: Rc<Broker>, caller: Caller) -> Self {
        Self {
            throttle: Throttle::new(broker.clone(), &caller),
            broker,
            caller,
            fetch_session: Cell::new(None),
            start_up: StartUp::default(),
        }
    }

    pub(super) fn access(&self) -> Access<'_> {
        self.broker.access(&self.caller)
    }

    /// Counts records against the client's quota, and gives the reply's `throttle_time_ms`.
    pub(super) fn charge(&self, direction: Direction, bytes: usize) -> i32 {
        let pause = self.throttle.charge(direction, bytes);
        pause.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// Submits a Produce request before returning, so that the next one may follow at once and
    /// share its commit. An empty reply means that none is to be sent.
    pub fn produce(
        &self,
        frame: Bytes,
        lease: Lease,
    ) -> Result<impl Future<Output = Result<Vec<Bytes>, Close>> + use<>, Close> {
        let call = self.parse(&frame)?;
        self.check_version(&call, &produce::API)?;
        produce::submit(&call, self, Some(lease))
    }

    /// Answers a request of any API. The connection must wait for it before asking again.
    pub async fn answer(&self, frame: Bytes) -> Result<Vec<Bytes>, Close> {
        if let Some(api) = PrivateApi::find(Reader::new(&frame).i16()?) {
            return (api.serve)(frame, self).await;
        }
        let call = self.parse(&frame)?;
        let api = Api::find(call.key as i16)
            .ok_or_else(|| Close::new(format!("{:?} is not served", call.key)))?;
        if call.key == ApiKey::ApiVersions && !api.served.contains(&call.version) {
            return api_versions::refuse_version(&call);
        }
        self.check_version(&call, api)?;
        (api.serve)(&call, self).await
    }

    fn parse<'a>(&self, frame: &'a Bytes) -> Result<Call<'a>, Close> {
        let call = Call::parse(frame)?;
        if self.throttle.is_in_force() {
            self.throttle.identify(&call.client_id());
        }
        Ok(call)
    }

    fn check_version(&self, call: &Call, api: &Api) -> Result<(), Close> {
        if api.served.contains(&call.version) {
            return Ok(());
        }
        let (client, key, version) = (call.client_id(), call.key, call.version);
        let client: String = client.chars().take(100).collect();
        let (oldest, newest) = (api.served.start(), api.served.end());
        Err(Close::new(format!(
            "client {client:?} sent {key:?} v{version}, and needs one of v{oldest} to v{newest}"
        )))
    }
}

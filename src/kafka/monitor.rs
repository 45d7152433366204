//! Monitor: the private API that gives `leat top` one broker's readings.

use serde::{Deserialize, Serialize};

use super::Session;
use super::private::{Private, PrivateHandler};
use crate::error::Refusal;
use crate::metrics::Readings;

#[derive(Serialize, Deserialize)]
pub struct Monitor;

impl Private for Monitor {
    const KEY: i16 = 21_010;
    type Answer = Readings;
}

impl PrivateHandler for Monitor {
    async fn answer(self, session: &Session) -> Result<Readings, Refusal> {
        session.broker.readings(&session.caller).await
    }
}

//! ListGroups: the groups of every coordinator on this broker.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{code, text};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for ListGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn answer(self, _: &Call<'_>, session: &Session) -> ListGroupsResponse {
        let (states, kinds) = (
            Filter::new(&self.states_filter),
            Filter::new(&self.types_filter),
        );
        let result = session.broker.list_groups(&session.caller).await;
        let groups = result.iter().flatten();
        let groups = groups.filter(|it| states.passes(it.state) && kinds.passes(it.kind));
        let groups = groups.map(|it| {
            ListedGroup::default()
                .with_group_id(text(&it.name).into())
                .with_protocol_type(text(&it.protocol_type))
                .with_group_state(it.state.into())
                .with_group_type(it.kind.into())
        });
        ListGroupsResponse::default()
            .with_error_code(code(&result))
            .with_groups(groups.collect())
    }
}

/// Words to match in any case. With none, everything passes.
struct Filter(BTreeSet<String>);

impl Filter {
    fn new(words: &[StrBytes]) -> Self {
        Self(
            words
                .iter()
                .map(|it| it.trim().to_ascii_lowercase())
                .collect(),
        )
    }

    fn passes(&self, word: &str) -> bool {
        self.0.is_empty() || self.0.contains(&word.to_ascii_lowercase())
    }
}

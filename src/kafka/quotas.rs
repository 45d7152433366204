//! DescribeClientQuotas and AlterClientQuotas, for byte rates.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_client_quotas_request::{EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message, invalid_request, text};
use crate::access::{Direction, Entity, QuotaChange, Rates};
use crate::error::Refusal;

// How a component of a filter matches.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

impl Handler for DescribeClientQuotasRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DescribeClientQuotasResponse {
        let entries = session
            .broker
            .describe_quotas(&session.caller)
            .and_then(|quotas| {
                check_filter(&self.components)?;
                let chosen = quotas.iter().filter(|(entity, _)| matches(&self, entity));
                Ok(chosen.map(entry).collect())
            });
        DescribeClientQuotasResponse::default()
            .with_error_code(error_code(&entries))
            .with_error_message(error_message(&entries))
            .with_entries(entries.ok())
    }
}

impl Handler for AlterClientQuotasRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn answer(self, _: &Call<'_>, session: &Session) -> AlterClientQuotasResponse {
        let changes = self.entries.iter().map(change).collect();
        let results = (session.broker).alter_quotas(&session.caller, changes, self.validate_only);
        let entries = results
            .await
            .into_iter()
            .zip(self.entries)
            .map(|(result, asked)| {
                let parts = asked.entity.into_iter().map(|part| {
                    altered::EntityData::default()
                        .with_entity_type(part.entity_type)
                        .with_entity_name(part.entity_name)
                });
                altered::EntryData::default()
                    .with_error_code(error_code(&result))
                    .with_error_message(error_message(&result))
                    .with_entity(parts.collect())
            });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

/// Consoles also ask for the quotas of addresses, of which there are none.
fn check_filter(components: &[ComponentData]) -> Result<(), Refusal> {
    let is_valid = |it: &ComponentData| {
        [Entity::USER, Entity::CLIENT, "ip"].contains(&it.entity_type.as_str())
            && matches!(
                (it.match_type, &it._match),
                (EXACT, Some(_)) | (DEFAULT | ANY, None)
            )
    };
    let is_distinct = match components {
        [] | [_] => true,
        [first, second] => first.entity_type != second.entity_type,
        _ => false,
    };
    match is_distinct && components.iter().all(is_valid) {
        true => Ok(()),
        false => Err(invalid_request(
            "a filter may name a user and a client-id, each once, with a name only for an exact match",
        )),
    }
}

fn matches(filter: &DescribeClientQuotasRequest, entity: &Entity) -> bool {
    let is_met = |component: &ComponentData| {
        entity.parts().any(|(kind, name)| {
            kind == component.entity_type.as_str()
                && (component.match_type == ANY || name == component._match.as_deref())
        })
    };
    filter.components.iter().all(is_met)
        && (!filter.strict || entity.parts().count() == filter.components.len())
}

fn entry((entity, rates): (&Entity, &Rates)) -> described::EntryData {
    let parts = entity.parts().map(|(kind, name)| {
        described::EntityData::default()
            .with_entity_type(kind.into())
            .with_entity_name(name.map(text))
    });
    let values = Direction::EVERY.into_iter().filter_map(|direction| {
        let value = described::ValueData::default().with_key(direction.key().into());
        Some(value.with_value(rates[direction as usize]?.get() as f64))
    });
    described::EntryData::default()
        .with_entity(parts.collect())
        .with_values(values.collect())
}

fn change(asked: &EntryData) -> Result<QuotaChange, Refusal> {
    let parts = asked.entity.iter();
    let parts = parts.map(|it| (it.entity_type.as_str(), it.entity_name.as_deref()));
    let (entity, mut rates) = (Entity::from_parts(parts)?, Vec::new());
    for operation in &asked.ops {
        let (direction, rate) = rate(operation)?;
        if rates.iter().any(|&(other, _)| other == direction) {
            return Err(invalid_request("a quota is named twice"));
        }
        rates.push((direction, rate));
    }
    Ok(QuotaChange { entity, rates })
}

fn rate(operation: &OpData) -> Result<(Direction, Option<NonZeroU64>), Refusal> {
    let mut directions = Direction::EVERY.into_iter();
    let direction = directions.find(|it| it.key() == operation.key.as_str());
    let direction = direction.ok_or(invalid_request(
        "Leat's quotas are producer_byte_rate and consumer_byte_rate",
    ))?;
    match NonZeroU64::new(operation.value as u64) {
        _ if operation.remove => Ok((direction, None)),
        Some(rate) if rate.get() as f64 == operation.value => Ok((direction, Some(rate))),
        _ => Err(invalid_request("a byte rate is a whole number above 0")),
    }
}

//! `leat quota`: limits how fast users and clients produce and consume.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, describe_client_quotas_response,
};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::connect::BrokerArgs;
use super::output::{cell, print_json, print_table};
use crate::access::{Direction, Entity};
use crate::client::{Client, Destination, explain};

/// Stands for Kafka's default entity.
const EACH: &str = "*";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Set the bytes a second that each broker lets through
    Set {
        #[command(flatten)]
        whose: Whose,

        #[command(flatten)]
        rates: Rates,
    },
    /// Remove both rates of a quota
    Remove(Whose),
    /// Show the quotas
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
struct Whose {
    /// A user, or '*' for each user without a quota of their own
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// A client id, or '*' for each client id without a quota of its own
    #[arg(long, value_name = "ID")]
    client: Option<String>,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Rates {
    /// For producing, such as 10MB, or `none`
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    produce: Option<Rate>,

    /// For consuming, such as 50MB, or `none`
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    consume: Option<Rate>,
}

#[derive(Clone, Copy)]
struct Rate(Option<u64>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Row {
    user: Option<String>,
    client: Option<String>,
    produce_bytes_per_second: Option<u64>,
    consume_bytes_per_second: Option<u64>,
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    match text.trim_end_matches("/s").parse() {
        _ if text == "none" => Ok(Rate(None)),
        Ok(ByteSize(bytes @ 1..)) => Ok(Rate(Some(bytes))),
        _ => Err("write a size above 0, such as 10MB, or none"),
    }
}

pub fn run(args: Args) -> Result<()> {
    args.broker.run(async |client| match args.action {
        Action::Set { whose, rates } => {
            alter(&client, &whose, [rates.produce, rates.consume]).await?;
            print_rows(whose.rows(&client).await?)
        }
        Action::Remove(whose) => {
            let rows = whose.rows(&client).await?;
            ensure!(
                !rows.is_empty(),
                "there is no such quota: see `leat quota list`"
            );
            alter(&client, &whose, [Some(Rate(None)); 2]).await
        }
        Action::List { json: true } => print_json(&list(&client).await?),
        Action::List { json: false } => print_rows(list(&client).await?),
    })
}

impl Whose {
    async fn rows(&self, client: &Client) -> Result<Vec<Row>> {
        let mut rows = list(client).await?;
        rows.retain(|row| row.user == self.user && row.client == self.client);
        Ok(rows)
    }
}

/// `rates` are by direction, and one that is not given stays as it is.
async fn alter(client: &Client, whose: &Whose, rates: [Option<Rate>; 2]) -> Result<()> {
    let parts = [(Entity::USER, &whose.user), (Entity::CLIENT, &whose.client)];
    let parts = parts.into_iter().filter_map(|(kind, name)| {
        let name = Some(name.clone()?).filter(|name| name != EACH);
        let part = EntityData::default().with_entity_type(kind.into());
        Some(part.with_entity_name(name.map(StrBytes::from_string)))
    });
    let operations = Direction::EVERY
        .into_iter()
        .zip(rates)
        .filter_map(|(direction, rate)| {
            let (operation, Rate(bytes)) =
                (OpData::default().with_key(direction.key().into()), rate?);
            Some(
                operation
                    .with_value(bytes.unwrap_or(0) as f64)
                    .with_remove(bytes.is_none()),
            )
        });
    let entry = EntryData::default()
        .with_entity(parts.collect())
        .with_ops(operations.collect());
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    for result in client.request(Destination::Any, &request).await?.entries {
        explain(
            result.error_code,
            result.error_message.as_ref(),
            "the quota",
        )?;
    }
    Ok(())
}

async fn list(client: &Client) -> Result<Vec<Row>> {
    let request = DescribeClientQuotasRequest::default();
    let response = client.request(Destination::Any, &request).await?;
    explain(
        response.error_code,
        response.error_message.as_ref(),
        "the quotas",
    )?;
    let mut rows: Vec<_> = response.entries.iter().flatten().map(row).collect();
    rows.sort();
    Ok(rows)
}

fn row(entry: &describe_client_quotas_response::EntryData) -> Row {
    let name = |kind| {
        let part = entry
            .entity
            .iter()
            .find(|it| it.entity_type.as_str() == kind)?;
        Some(part.entity_name.as_deref().unwrap_or(EACH).to_owned())
    };
    let rate = |direction: Direction| {
        let value = entry
            .values
            .iter()
            .find(|it| it.key.as_str() == direction.key())?;
        Some(value.value as u64)
    };
    Row {
        user: name(Entity::USER),
        client: name(Entity::CLIENT),
        produce_bytes_per_second: rate(Direction::Produce),
        consume_bytes_per_second: rate(Direction::Consume),
    }
}

fn print_rows(rows: Vec<Row>) -> Result<()> {
    let rows = rows.into_iter().map(|row| {
        let rates = [row.produce_bytes_per_second, row.consume_bytes_per_second];
        let [produce, consume] = rates.map(cell);
        [cell(row.user), cell(row.client), produce, consume]
    });
    print_table(
        ["USER", "CLIENT", "PRODUCE-BYTES/S", "CONSUME-BYTES/S"],
        rows,
    )
}

//! `leat group`: lists, describes, resets and deletes consumer groups.

mod describe;
mod reset;

use anyhow::Result;
use clap::Subcommand;
use serde::Serialize;

use super::connect::BrokerArgs;
use super::output::{print_json, print_line, print_table};
use crate::client::{Client, GroupSummary};
use crate::error::ErrorCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the groups
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Show a group's members, offsets and lag
    Describe(describe::Args),
    /// Set where a group without members will resume
    Reset(reset::Args),
    /// Delete groups without members, with their offsets
    Delete(Delete),
}

#[derive(clap::Args)]
struct Delete {
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,

    /// Delete only the offsets in this topic, which no member may subscribe to
    #[arg(short, long)]
    topic: Option<String>,

    /// Succeed if a group does not exist
    #[arg(long)]
    if_exists: bool,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    protocol: String,
    state: String,
}

impl From<GroupSummary> for Summary {
    fn from(group: GroupSummary) -> Self {
        Self {
            name: group.name,
            protocol: group.protocol,
            state: group.state,
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    args.broker.run(async |client| match args.action {
        Action::List { json } => list(&client, json).await,
        Action::Describe(describe) => describe.run(&client).await,
        Action::Reset(reset) => reset.run(&client).await,
        Action::Delete(delete) => delete.run(&client).await,
    })
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let groups = client.groups().await?.into_iter().map(Summary::from);
    if json {
        return print_json(&Vec::from_iter(groups));
    }
    let rows = groups.map(|group| [group.name, group.protocol, group.state]);
    print_table(["GROUP", "PROTOCOL", "STATE"], rows)
}

impl Delete {
    async fn run(self, client: &Client) -> Result<()> {
        for group in &self.groups {
            let (result, what) = match &self.topic {
                Some(topic) => (
                    client.delete_group_offsets(group, topic).await,
                    format!("the offsets of {group} in {topic}"),
                ),
                None => (client.delete_group(group).await, group.clone()),
            };
            match result {
                Ok(()) => print_line(&format!("deleted {what}"))?,
                Err(error)
                    if self.if_exists && error.code() == Some(ErrorCode::GroupIdNotFound) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

//! `leat cluster`: shows the brokers, and drains and removes them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Subcommand, value_parser};

use super::connect::BrokerArgs;
use super::output::{cell, counted, print_json, print_line, print_table};
use crate::client::{Broker, Client};
use crate::cluster::{BrokerStatus, ClusterStatus};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Show the brokers, and how many partitions lack a leader or a replica
    Status {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Move every replica off a broker, and wait until that is done
    Drain {
        #[command(flatten)]
        node: Node,

        /// Return as soon as the moves have been ordered
        #[arg(long)]
        no_wait: bool,

        /// Stop draining, and let the broker hold replicas again
        #[arg(long, conflicts_with = "no_wait")]
        cancel: bool,
    },
    /// Forget a broker that is drained or down
    Remove(Node),
}

#[derive(clap::Args)]
struct Node {
    /// The broker's --node-id
    #[arg(value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    id: i32,
}

pub fn run(args: Args) -> Result<()> {
    args.broker.run(async |client| match args.action {
        Action::Status { json: true } => print_json(&client.cluster_status().await?),
        Action::Status { json: false } => print_status(client.cluster_status().await?),
        Action::Drain {
            node, cancel: true, ..
        } => {
            client.undrain_broker(node.id).await?;
            print_line(&format!("broker {} may hold replicas again", node.id))
        }
        Action::Drain { node, no_wait, .. } => {
            client.drain_broker(node.id).await?;
            print_line(&format!("draining broker {}", node.id))?;
            match no_wait {
                true => Ok(()),
                false => await_drained(&client, node.id).await,
            }
        }
        Action::Remove(node) => {
            client.remove_broker(node.id).await?;
            print_line(&format!("removed broker {}", node.id))
        }
    })
}

async fn await_drained(client: &Client, node: i32) -> Result<()> {
    let mut reported = 0;
    loop {
        let brokers = client.cluster_status().await?.brokers;
        let broker = brokers.iter().find(|broker| broker.node_id == node);
        let broker = broker.with_context(|| format!("broker {node} was removed meanwhile"))?;
        if broker.is_drained {
            return print_line(&format!(
                "drained broker {node}: it may be stopped and removed"
            ));
        }
        if !broker.is_draining {
            bail!("the draining of broker {node} was cancelled");
        }
        if std::mem::replace(&mut reported, broker.replicas) != broker.replicas && reported > 0 {
            print_line(&format!("{} left", counted(reported, "replica")))?;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn print_status(status: ClusterStatus) -> Result<()> {
    let controller = status
        .controller
        .map_or("none".into(), |node| format!("broker {node}"));
    print_line(&format!(
        "cluster {} (controller: {controller})",
        status.cluster_id
    ))?;
    print_line("")?;
    let rows = status.brokers.into_iter().map(|broker| {
        let (id, state) = (broker.node_id, state(&broker));
        let (host, port) = (broker.host, broker.port);
        [
            id.to_string(),
            state,
            Broker { id, host, port }.address(),
            cell(broker.peer_address),
            cell(broker.rack),
            broker.replicas.to_string(),
            broker.leaders.to_string(),
        ]
    });
    print_table(
        [
            "BROKER",
            "STATE",
            "ADDRESS",
            "PEER-ADDRESS",
            "RACK",
            "REPLICAS",
            "LEADERS",
        ],
        rows,
    )?;
    print_line("")?;
    print_line(&format!(
        "{}: {} without a leader, {} under-replicated, {} moving",
        counted(status.partitions, "partition"),
        status.leaderless,
        status.under_replicated,
        status.moving
    ))
}

fn state(broker: &BrokerStatus) -> String {
    let liveness = if broker.is_up { "up" } else { "down" };
    match (broker.is_drained, broker.is_draining) {
        (true, _) => format!("{liveness},drained"),
        (_, true) => format!("{liveness},draining"),
        _ => liveness.into(),
    }
}

//! Whether every address that a cluster advertises can be reached from here.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Finding;
use crate::cli::connect::BrokerArgs;
use crate::client::{Broker, Client, Cluster};
use crate::cluster::BrokerStatus;

const PATIENCE: Duration = Duration::from_secs(5);

pub fn check(bootstrap: &BrokerArgs) -> Vec<Finding> {
    bootstrap
        .run(async |client| Ok(check_cluster(&client, client.cluster().await?).await))
        .unwrap_or_else(|error| {
            let finding = Finding::new("bootstrap", format!("{error:#}"));
            vec![finding.fail("check -b, the broker's --listen, and any firewall between them")]
        })
}

async fn check_cluster(client: &Client, mut cluster: Cluster) -> Vec<Finding> {
    // Only Leat tells of peer addresses and of brokers that are down, and only to those it trusts.
    let status = timeout(PATIENCE, client.cluster_status());
    let members = status
        .await
        .ok()
        .and_then(Result::ok)
        .map_or(Vec::new(), |it| it.brokers);
    for member in &members {
        if cluster.brokers.iter().all(|it| it.id != member.node_id) {
            cluster.brokers.push(Broker {
                id: member.node_id,
                host: member.host.clone(),
                port: member.port,
            });
        }
    }
    cluster.brokers.sort_by_key(|it| it.id);
    let mut findings = join_all(
        cluster
            .brokers
            .iter()
            .map(|it| for_clients(client, &cluster, it)),
    )
    .await;
    findings.extend(
        join_all(members.iter().map(for_peers))
            .await
            .into_iter()
            .flatten(),
    );
    findings
}

async fn for_clients(client: &Client, cluster: &Cluster, broker: &Broker) -> Finding {
    let (id, address) = (broker.id, broker.address());
    let finding =
        |found: &str| Finding::new("address", format!("broker {id} at {address} {found}"));
    let cure = format!("give broker {id} an --advertise that leads clients to it");
    let shares_it = |it: &&Broker| it.id != id && it.address() == address;
    if let Some(other) = cluster.brokers.iter().find(shares_it) {
        return finding(&format!("has the same address as broker {}", other.id)).fail(cure);
    }
    let unreachable = |cause: &str| {
        let cure = format!("start it if it is down, open the port in the firewall, or {cure}");
        finding(&format!("cannot be reached: {cause}")).fail(cure)
    };
    match timeout(PATIENCE, client.cluster_id_at(&address)).await {
        Ok(Ok(found)) if found != cluster.id => finding("leads to another cluster").fail(cure),
        Ok(Ok(_)) if is_loopback(&broker.host) => {
            finding("answers, but only to clients on this host").warn_if(
                !cluster.brokers.iter().all(|it| is_loopback(&it.host)),
                cure,
            )
        }
        Ok(Ok(_)) => finding("answers"),
        Ok(Err(error)) => unreachable(&error.to_string()),
        Err(_) => unreachable("no answer"),
    }
}

/// Only a warning, since a firewall may well keep this port from all but the brokers.
async fn for_peers(member: &BrokerStatus) -> Option<Finding> {
    let (id, address) = (member.node_id, member.peer_address.as_ref()?);
    let failure = match timeout(PATIENCE, TcpStream::connect(address)).await {
        Ok(outcome) => outcome.err().map(|error| error.to_string()),
        Err(_) => Some("no answer".into()),
    };
    let found = failure
        .as_ref()
        .map_or("is open".into(), |it| format!("cannot be reached: {it}"));
    Some(Finding::new("peer address", format!("broker {id} at {address} {found}")).warn_if(
        failure.is_some(),
        format!("only brokers need it: if this host is one, check broker {id}'s --peer-advertise and the firewall"),
    ))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

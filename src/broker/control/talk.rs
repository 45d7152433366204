//! What brokers say to each other, apart from Raft's messages.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::metadata::{id_taken, no_controller, outcome_unknown};
use crate::broker::Broker;
use crate::broker::errand::AnyErrand;
use crate::broker::replicas::Report;
use crate::cluster::{Change, Claim, Command, METADATA_GROUP, NodeId, Outcome, Registration};
use crate::error::{ErrorCode, Refusal};
use crate::peer::{Event, Events, Identity, PeerError, Protocol};
use crate::storage::{GroupId, ReplicaId};

/// Longer than an errand waits for anything that it can do without.
const ERRAND_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Talk;

impl Protocol for Talk {
    /// What the sender leads or has stopped leading. The first of a session has all that it leads.
    type Notice = Vec<(GroupId, Option<Claim>)>;
    type Request = Request;
    type Reply = Reply;
}

#[cfg(any(test, feature = "fuzz"))]
pub(crate) const TALK_PARSERS: &[crate::fuzz::Parser] = &[
    crate::fuzz::serialized::<<Talk as Protocol>::Notice>(),
    crate::fuzz::serialized::<Request>(),
    crate::fuzz::serialized::<Reply>(),
    // These lie too deep in a request for its seeds to find them all.
    crate::fuzz::serialized::<Command>(),
    crate::fuzz::serialized::<AnyErrand>(),
];

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The handshake gives the answer: who is there.
    Probe,
    /// With `renew`, the applicant's replica of the metadata is damaged.
    Admit {
        registration: Registration,
        renew: bool,
        /// Its disk is empty, and must not displace one that some log still needs.
        is_cautious: bool,
    },
    /// For the controller.
    Change(Vec<Command>),
    AwaitNews {
        index: u64,
        groups: Vec<GroupId>,
    },
    Errand(AnyErrand),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Done,
    Refused(Refusal),
    Admitted {
        cluster_id: String,
        replica: ReplicaId,
    },
    Changed {
        index: u64,
        outcomes: Vec<Result<Outcome, Refusal>>,
    },
    /// An errand's encoded output.
    Output(Vec<u8>),
}

impl Reply {
    /// What to make of any answer but the one hoped for.
    pub fn refusal(answer: Result<Self, PeerError>) -> Refusal {
        match answer {
            Ok(Self::Refused(refusal)) => refusal,
            Err(PeerError::Unreachable(_) | PeerError::Refused(_)) => no_controller(),
            Ok(_) | Err(PeerError::Lost) => outcome_unknown(),
        }
    }
}

impl Broker {
    pub(super) async fn call(
        &self,
        node: NodeId,
        request: &Request,
        patience: Duration,
    ) -> Result<Reply, PeerError> {
        let call = self
            .control()
            .peers
            .as_ref()
            .ok_or_else(no_peers)?
            .call(node, request);
        self.clock()
            .timeout(patience, call)
            .await
            .ok_or(PeerError::Lost)?
    }

    pub(in crate::broker) async fn send_errand(
        self: &Rc<Self>,
        node: NodeId,
        errand: AnyErrand,
    ) -> Result<Vec<u8>, Refusal> {
        let call = async move |broker: Rc<Self>| {
            let request = Request::Errand(errand);
            broker.call(node, &request, ERRAND_PATIENCE).await
        };
        match self.on_shard(self.shard_of(METADATA_GROUP), call).await {
            Ok(Reply::Output(output)) => Ok(output),
            Ok(Reply::Refused(refusal)) => Err(refusal),
            Err(PeerError::Unreachable(cause) | PeerError::Refused(cause)) => {
                Err(Refusal::new(ErrorCode::NotLeaderOrFollower, cause))
            }
            Ok(_) | Err(PeerError::Lost) => {
                let cause = format!("broker {node} did not answer, and may or may not have acted");
                Err(Refusal::new(ErrorCode::RequestTimedOut, cause))
            }
        }
    }

    pub(super) async fn visit(
        &self,
        address: &str,
        request: &Request,
        patience: Duration,
    ) -> Result<(Identity, Reply), PeerError> {
        let visit = self
            .control()
            .peers
            .as_ref()
            .ok_or_else(no_peers)?
            .visit(address, request);
        self.clock()
            .timeout(patience, visit)
            .await
            .ok_or(PeerError::Lost)?
    }

    /// Takes a shard's news of its replicas, and passes on what concerns the peers.
    pub(in crate::broker) fn take_reports(&self, news: Vec<(GroupId, Report)>) {
        let (control, mut claims) = (self.control(), Vec::new());
        for (group, report) in news {
            if group == METADATA_GROUP && report.damaged.is_some() && !self.stopping.get() {
                control.expel("the log of the topics is damaged: start the broker again, with --seeds if it has peers; if its directory is an old copy, start it with an empty one".into());
            }
            let (mut reports, claim) = (control.reports.borrow_mut(), report.claim.clone());
            let before = match report == Report::default() {
                true => reports.remove(&group),
                false => reports.insert(group, report),
            };
            if before.and_then(|it| it.claim) != claim {
                claims.push((group, claim));
            }
        }
        if let Some(peers) = control.peers.as_ref().filter(|_| !claims.is_empty()) {
            peers.broadcast(&claims);
        }
        self.directory_mut().hear(self.options.node_id, claims);
        control.note_change();
    }

    pub(super) async fn listen_to_peers(self: Rc<Self>, mut events: Events<Talk>) {
        let control = self.control();
        let peers = control.peers.as_ref().expect("events come with peers");
        loop {
            match events.next().await {
                Event::Up(peer) => {
                    let reports = control.reports.borrow();
                    let claims = reports.iter().map(|(&group, it)| (group, it.claim.clone()));
                    peers.notify(peer.node_id, &claims.collect());
                }
                Event::Down(node) => self.directory_mut().lose(node, self.now_ms()),
                Event::Notice { from, notice } => self.directory_mut().hear(from, notice),
                Event::Request {
                    from,
                    request,
                    reply,
                } => {
                    let broker = self.clone();
                    self.spawn(async move {
                        let answer = broker.answer_peer(from, request).await;
                        reply.send(&answer.unwrap_or_else(Reply::Refused));
                    });
                    continue;
                }
            }
            control.note_change();
        }
    }

    async fn answer_peer(
        self: &Rc<Self>,
        from: Identity,
        request: Request,
    ) -> Result<Reply, Refusal> {
        let catalog = self.catalog();
        let is_foreign =
            from.cluster_id.is_some() && from.cluster_id.as_deref() != catalog.cluster_id();
        match request {
            Request::Probe => Ok(Reply::Done),
            _ if catalog.cluster_id().is_none() => Err(no_controller()),
            _ if is_foreign => Err(Refusal::new(
                ErrorCode::InconsistentClusterId,
                "it belongs to another cluster",
            )),
            Request::Admit {
                registration,
                renew,
                is_cautious,
            } => {
                if is_cautious {
                    self.check_former_disk(&registration).await?;
                }
                self.admit(registration, renew).await
            }
            Request::Change(commands) => {
                let (index, outcomes) = self.decide(&commands).await?;
                Ok(Reply::Changed { index, outcomes })
            }
            Request::AwaitNews { index, groups } => {
                self.await_news(index, &groups).await;
                Ok(Reply::Done)
            }
            Request::Errand(errand) => errand.run(self.clone()).await.map(Reply::Output),
        }
    }

    /// An empty directory may be only a disk left unmounted, and admitting it retires that disk.
    async fn check_former_disk(self: &Rc<Self>, applicant: &Registration) -> Result<(), Refusal> {
        self.catch_up().await?;
        let (catalog, node) = (self.catalog(), applicant.node_id);
        let listed = catalog.roster().members().get(&node);
        if listed.is_none_or(|it| it.registration.disk_id == applicant.disk_id) {
            return Ok(());
        }
        if self.directory().is_up(node) {
            return Err(id_taken(node));
        }
        let Some(logs) = self.logs_needing(node) else {
            return Ok(());
        };
        let cause = format!(
            "this --data-dir is empty, and without broker {node}'s former disk there is no majority for {logs}: mount that disk, or start the brokers that are down, or give --abandon-lost-data to give them up for good"
        );
        Err(Refusal::new(ErrorCode::NotEnoughReplicas, cause))
    }

    async fn admit(
        self: &Rc<Self>,
        registration: Registration,
        renew: bool,
    ) -> Result<Reply, Refusal> {
        let (node, group) = (registration.node_id, METADATA_GROUP);
        let its_replica = || {
            let replica = self
                .catalog()
                .roster()
                .placement(group)
                .and_then(|it| it.replica_on(node));
            replica.ok_or_else(outcome_unknown)
        };
        self.change(Command::Roster(Change::Register(registration)))
            .await?;
        if renew {
            let replica = its_replica()?;
            self.change(Command::Roster(Change::Renew { group, replica }))
                .await?;
        }
        Ok(Reply::Admitted {
            cluster_id: self.catalog().cluster_id().unwrap_or_default().into(),
            replica: its_replica()?,
        })
    }
}

fn no_peers() -> PeerError {
    PeerError::Unreachable("this broker has no --peer-listen".into())
}

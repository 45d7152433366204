//! How far groups are behind. A group's coordinator reports it, and asks each partition's leader.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::broker::errand::Errand;
use crate::cluster::{COORDINATORS, Catalog, NodeId};
use crate::error::Refusal;
use crate::groups::{Coordinator, Progress, TopicPartition};
use crate::metrics::{Readings, names};
use crate::record::Offset;
use crate::storage::GroupId;

/// For the coordinators, and again for the leaders: well within Prometheus's usual ten seconds.
const PATIENCE: Duration = Duration::from_secs(2);
const COMMITS_PER_ERRAND: usize = 2048;

/// Committed offsets in partitions that the broker who is asked is thought to lead.
#[derive(Serialize, Deserialize)]
pub(in crate::broker) struct MeasureLag(Vec<(GroupId, i64)>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::broker) struct Lag {
    records: u64,
    age_ms: u64,
}

impl Errand for MeasureLag {
    /// `None` for a partition that it does not lead.
    type Output = Vec<Option<Lag>>;

    async fn run(self, broker: Rc<Broker>) -> Result<Self::Output, Refusal> {
        let measure = async |broker: Rc<Broker>, commits: Vec<(GroupId, i64)>| {
            let (mut lags, pace) = (Vec::with_capacity(commits.len()), broker.pace());
            for (group, offset) in commits {
                lags.push(broker.lag_here(group, Offset(offset)).await);
                pace.step().await;
            }
            lags
        };
        Ok(broker
            .scatter(self.0, |commit| Some(commit.0), measure)
            .await)
    }
}

/// A committed offset, and the place of the total that its lag belongs to.
struct Question {
    commit: (GroupId, i64),
    total: usize,
}

impl Broker {
    pub(super) async fn group_readings(self: &Rc<Self>) -> Readings {
        let is_own = |id: &GroupId| self.directory().leader(*id) == Some(self.options.node_id);
        let lists = COORDINATORS.map(GroupId).filter(is_own);
        let lists = join_all(lists.map(|id| self.clock().timeout(PATIENCE, self.progress_at(id))));
        let groups: Vec<_> = lists.await.into_iter().flatten().flatten().collect();

        let (catalog, pace, mut readings) = (self.catalog(), self.pace(), Readings::default());
        let mut totals: Vec<([&str; 2], Option<Lag>)> = Vec::new();
        let (mut by_leader, mut unknown) = (BTreeMap::<NodeId, Vec<Question>>::new(), 0usize);
        for group in &groups {
            pace.step().await;
            readings.add(names::GROUP_MEMBERS, [&group.name], group.member_count);
            for &(at, offset) in &group.offsets {
                pace.step().await;
                let Some((topic, log)) = locate(&catalog, at) else {
                    continue;
                };
                // A group's offsets come in order of topic.
                let labels = [&*group.name, topic];
                if totals.last().is_none_or(|last| last.0 != labels) {
                    totals.push((labels, None));
                }
                let question = Question {
                    commit: (log, offset),
                    total: totals.len() - 1,
                };
                unknown += 1;
                if let Some(leader) = self.directory().leader(log) {
                    by_leader.entry(leader).or_default().push(question);
                }
            }
        }

        let answers = by_leader
            .iter()
            .map(|(&node, questions)| self.lags_at(node, questions));
        for (total, lag) in join_all(answers).await.into_iter().flatten() {
            let total = totals[total].1.get_or_insert(Lag { records: 0, ..lag });
            total.records += lag.records;
            total.age_ms = total.age_ms.max(lag.age_ms);
            unknown -= 1;
        }
        for (labels, lag) in totals {
            pace.step().await;
            let Some(lag) = lag else { continue };
            readings.add(names::LAG_RECORDS, labels, lag.records);
            readings.add(names::LAG_SECONDS, labels, lag.age_ms as f64 / 1e3);
        }
        readings.add(names::LAG_UNKNOWN, [], unknown);
        readings
    }

    /// The groups of one coordinator, for as long as it is led here.
    async fn progress_at(self: &Rc<Self>, id: GroupId) -> Vec<Progress> {
        let mut groups: Vec<Progress> = Vec::new();
        loop {
            let after = groups.last().map(|last| last.name.clone());
            let page = self.on_seat::<Coordinator, _>(id, async move |broker, seat| {
                seat.ask(&broker, |it| it.progress_after(after.as_deref()))
                    .await
            });
            match page.await {
                Ok(page) if !page.is_empty() => groups.extend(page),
                _ => return groups,
            }
            self.clock().next_turn().await;
        }
    }

    /// The answers that `node` gives in time, each with its question's total.
    async fn lags_at(self: &Rc<Self>, node: NodeId, questions: &[Question]) -> Vec<(usize, Lag)> {
        let mut answers = Vec::with_capacity(questions.len());
        let ask = async {
            for questions in questions.chunks(COMMITS_PER_ERRAND) {
                let errand = MeasureLag(questions.iter().map(|it| it.commit).collect());
                let lags = self.ask_broker(node, errand).await.unwrap_or_default();
                let pairs = questions.iter().zip(lags);
                answers.extend(pairs.filter_map(|(question, lag)| Some((question.total, lag?))));
            }
        };
        self.clock().timeout(PATIENCE, ask).await;
        answers
    }

    /// Records that retention has taken are not counted, since nobody can read them.
    async fn lag_here(&self, group: GroupId, committed: Offset) -> Option<Lag> {
        let partition = self.partition(group).ok()?;
        partition.replica.check_leading().ok()?;
        let end = partition.high_watermark();
        let unread = committed.max(partition.log_start()).min(end)..end;
        let records = (unread.end.0 - unread.start.0) as u64;
        let timestamp = self
            .monitoring
            .ages
            .first_timestamp(&partition, unread)
            .await;
        let age_ms = timestamp.map_or(0, |it| self.now_ms().saturating_sub(it).max(0)) as u64;
        Some(Lag { records, age_ms })
    }
}

/// A partition's topic and log, unless it has been deleted.
fn locate(catalog: &Catalog, at: TopicPartition) -> Option<(&str, GroupId)> {
    let topic = catalog.topic_by_id(at.topic)?;
    let log = topic.partitions.get(usize::try_from(at.partition).ok()?)?;
    Some((&topic.name, *log))
}

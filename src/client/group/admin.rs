//! Looking at and managing consumer groups from the outside.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId,
    ListGroupsRequest, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::classic::read_assignment;
use super::commits::commit_request;
use crate::client::error::{explain, only};
use crate::client::kafka::{text, topic_name};
use crate::client::{Client, Destination, Error, Offset, Result, TopicPartition, check};
use crate::error::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSummary {
    pub name: String,
    /// `classic` or `consumer`; Kafka has more. This and `state` are empty if the broker is too
    /// old to say.
    pub protocol: String,
    /// Kafka's word for it, such as `Stable` or `Empty`.
    pub state: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    pub summary: GroupSummary,
    /// Empty while a classic group has not agreed on one.
    pub assignor: String,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

/// A committed offset, with the text that its consumer stored beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub offset: Offset,
    pub metadata: StrBytes,
}

impl Client {
    /// The groups of the whole cluster, sorted by name.
    pub async fn groups(&self) -> Result<Vec<GroupSummary>> {
        let (mut groups, request) = (Vec::new(), ListGroupsRequest::default());
        for broker in self.cluster().await?.brokers {
            let list = || async {
                let response = self
                    .ask(Destination::Broker(broker.id), &request, 5)
                    .await?;
                check(response.error_code).map(|()| response.groups)
            };
            let listed = self.retry(list).await?.into_iter();
            groups.extend(listed.map(|it| summary(&it.group_id, &it.group_type, &it.group_state)));
        }
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    /// A group's state and members, whichever protocol it uses.
    pub async fn group(&self, group: &str) -> Result<GroupDescription> {
        match self.describe_consumer_group(group).await {
            Err(Error::Incompatible { .. }) => {}
            Err(error)
                if matches!(
                    error.code(),
                    Some(ErrorCode::GroupIdNotFound | ErrorCode::UnsupportedVersion)
                ) => {}
            result => return result,
        }
        self.describe_classic_group(group).await
    }

    async fn describe_consumer_group(&self, group: &str) -> Result<GroupDescription> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id(group)]);
        let found = self.ask_coordinator(group, &request, 1, |response| {
            let found = only(response.groups)?;
            check_group(group, found.error_code).map(|()| found)
        });
        let found = found.await?;
        let members = found.members.into_iter().map(|it| {
            let partitions = it.assignment.topic_partitions.iter().flat_map(|share| {
                let at = |&index| TopicPartition::new(share.topic_name.as_str(), index);
                share.partitions.iter().map(at)
            });
            member(
                [it.member_id, it.client_id, it.client_host],
                it.instance_id,
                partitions,
            )
        });
        Ok(GroupDescription {
            summary: summary(group, "consumer", &found.group_state),
            assignor: found.assignor_name.to_string(),
            members: members.collect(),
        })
    }

    async fn describe_classic_group(&self, group: &str) -> Result<GroupDescription> {
        let request = DescribeGroupsRequest::default().with_groups(vec![id(group)]);
        let found = self.ask_coordinator(group, &request, 5, |response| {
            let found = only(response.groups)?;
            check_group(group, found.error_code)?;
            match found.group_state.as_str() {
                "Dead" => Err(no_such_group(group)),
                _ => Ok(found),
            }
        });
        let found = found.await?;
        let consumers = found.protocol_type.as_str() == "consumer";
        let members = found.members.into_iter().map(|it| {
            // Only its members need be able to read a classic group's assignments.
            let partitions = consumers.then(|| read_assignment(it.member_assignment).ok());
            let partitions = partitions.flatten().unwrap_or_default();
            member(
                [it.member_id, it.client_id, it.client_host],
                it.group_instance_id,
                partitions,
            )
        });
        Ok(GroupDescription {
            summary: summary(group, "classic", &found.group_state),
            assignor: found.protocol_data.to_string(),
            members: members.collect(),
        })
    }

    /// Where the group will resume in each partition for which it has committed.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, Offset>> {
        let commits = self.group_commits(group, false).await?.into_iter();
        Ok(commits.map(|(name, it)| (name, it.offset)).collect())
    }

    pub(crate) async fn group_commits(
        &self,
        group: &str,
        require_stable: bool,
    ) -> Result<BTreeMap<TopicPartition, Commit>> {
        let request = OffsetFetchRequest::default()
            .with_group_id(id(group))
            .with_require_stable(require_stable)
            .with_topics(None);
        let offsets = self.ask_coordinator(group, &request, 7, |response| {
            check_group(group, response.error_code)?;
            let mut offsets = BTreeMap::new();
            for topic in response.topics {
                for it in topic.partitions {
                    let name = TopicPartition::new(topic.name.as_str(), it.partition_index);
                    explain(it.error_code, None, &name)?;
                    if it.committed_offset >= 0 {
                        let (offset, metadata) =
                            (Offset(it.committed_offset), it.metadata.unwrap_or_default());
                        offsets.insert(name, Commit { offset, metadata });
                    }
                }
            }
            Ok(offsets)
        });
        offsets.await
    }

    /// Sets where a group without members will resume, creating the group if need be.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, Offset>,
    ) -> Result<()> {
        self.commit_from_outside(group, commit_request(id(group), offsets))
            .await
    }

    #[cfg(feature = "cli")]
    pub(crate) async fn set_group_commits(
        &self,
        group: &str,
        commits: &BTreeMap<TopicPartition, Commit>,
    ) -> Result<()> {
        let offsets = commits.iter().map(|(name, it)| (name.clone(), it.offset));
        let mut request = commit_request(id(group), &offsets.collect());
        let partitions = request.topics.iter_mut().flat_map(|it| &mut it.partitions);
        for (partition, commit) in partitions.zip(commits.values()) {
            partition.committed_metadata = Some(commit.metadata.clone());
        }
        self.commit_from_outside(group, request).await
    }

    async fn commit_from_outside(&self, group: &str, request: OffsetCommitRequest) -> Result<()> {
        let committed = self.ask_coordinator(group, &request, 9, |response| {
            let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            answers.try_for_each(|answer| check_group(group, answer.error_code))
        });
        committed.await
    }

    /// Forgets the group's offsets in a topic that none of its members subscribes to.
    pub async fn delete_group_offsets(&self, group: &str, topic: &str) -> Result<()> {
        let indexes = 0..self.topic(topic).await?.partitions.len() as i32;
        let partitions =
            indexes.map(|it| OffsetDeleteRequestPartition::default().with_partition_index(it));
        let topic = OffsetDeleteRequestTopic::default().with_name(topic_name(topic));
        let request = OffsetDeleteRequest::default()
            .with_group_id(id(group))
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let deleted = self.ask_coordinator(group, &request, 0, |response| {
            check_group(group, response.error_code)?;
            let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            answers.try_for_each(|answer| check_group(group, answer.error_code))
        });
        deleted.await
    }

    /// Deletes a group without members, and its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![id(group)]);
        let deleted = self.ask_coordinator(group, &request, 2, |response| {
            check_group(group, only(response.results)?.error_code)
        });
        deleted.await
    }

    /// Asks until `read` accepts the response, or finds a failure that will not pass.
    async fn ask_coordinator<R: Request, T>(
        &self,
        group: &str,
        request: &R,
        version_max: i16,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let to = Destination::Coordinator(group);
        self.retry(|| async { read(self.ask(to, request, version_max).await?) })
            .await
    }
}

fn id(group: &str) -> GroupId {
    GroupId(text(group))
}

fn summary(name: &str, protocol: &str, state: &str) -> GroupSummary {
    GroupSummary {
        name: name.into(),
        protocol: protocol.into(),
        state: state.into(),
    }
}

fn member(
    [id, client_id, host]: [StrBytes; 3],
    instance_id: Option<StrBytes>,
    partitions: impl IntoIterator<Item = TopicPartition>,
) -> GroupMember {
    GroupMember {
        id: id.to_string(),
        instance_id: instance_id.map(|it| it.to_string()),
        client_id: client_id.to_string(),
        host: host.trim_start_matches('/').into(),
        partitions: partitions.into_iter().collect(),
    }
}

fn no_such_group(group: &str) -> Error {
    Error::refused(
        ErrorCode::GroupIdNotFound,
        format!("group {group:?} does not exist"),
    )
}

fn check_group(group: &str, code: i16) -> Result<()> {
    let (code, problem) = match ErrorCode::try_from_code(code) {
        Some(ErrorCode::GroupIdNotFound) => return Err(no_such_group(group)),
        Some(code @ (ErrorCode::NonEmptyGroup | ErrorCode::UnknownMemberId)) => {
            (code, "has members")
        }
        Some(code @ ErrorCode::GroupSubscribedToTopic) => {
            (code, "has members that subscribe to the topic")
        }
        _ => return explain(code, None, format_args!("a request about group {group:?}")),
    };
    let cure = "stop them, and wait for the sessions of any that crashed to end";
    Err(Error::refused(
        code,
        format!("group {group:?} {problem}; {cure}"),
    ))
}

//! Group consumers, in both group protocols.

use std::collections::BTreeSet;

use leat::client::{GroupConsumer, GroupOptions, GroupProtocol, Offset, TopicPartition};

use super::*;

async fn in_each_group_protocol(scenario: impl AsyncFn(Group<'_>)) {
    on_each_protocol(async |client, _| {
        let run = async |protocol| {
            let topic = new_topic(client, 4).await;
            scenario(Group {
                client,
                name: unique_name(),
                writer: writer(client, &topic).await,
                topic,
                options: GroupOptions {
                    protocol,
                    heartbeat_interval: Duration::from_millis(50),
                    ..Default::default()
                },
            })
            .await;
        };
        tokio::join!(run(GroupProtocol::Classic), run(GroupProtocol::Consumer));
    })
    .await;
}

struct Group<'a> {
    client: &'a Client,
    name: String,
    topic: String,
    writer: TopicWriter,
    options: GroupOptions,
}

impl Group<'_> {
    async fn join(&self) -> GroupConsumer {
        let (topics, options) = ([self.topic.as_str()], self.options.clone());
        let joining = self
            .client
            .group_consumer(&self.name, &topics, Default::default(), options);
        joining.await.unwrap()
    }
}

fn partitions(member: &GroupConsumer) -> BTreeSet<i32> {
    member
        .assignment()
        .map(|(name, _)| name.partition)
        .collect()
}

async fn next_values(member: &mut GroupConsumer) -> Vec<String> {
    values(&member.recv().await.unwrap())
}

#[tokio::test]
async fn members_joining_and_leaving_under_load_read_each_record_once_and_never_share() {
    in_each_group_protocol(async |group| {
        let (mut members, mut received, mut sent) = (Vec::new(), Vec::new(), 0);
        let mut poll = |members: &mut Vec<GroupConsumer>| {
            for member in members.iter_mut() {
                while let Some(batch) = member.try_recv().unwrap() {
                    received.extend(
                        values(&batch)
                            .iter()
                            .map(|value| value.parse::<i32>().unwrap()),
                    );
                }
            }
            let shares = Vec::from_iter(members.iter().map(partitions));
            let owned = BTreeSet::from_iter(shares.iter().flatten());
            assert_eq!(
                owned.len(),
                shares.iter().map(BTreeSet::len).sum::<usize>(),
                "two owners: {shares:?}"
            );
            let is_settled = owned.len() == 4 && shares.iter().all(|share| !share.is_empty());
            (is_settled, received.len())
        };
        for size in [1, 3, 2, 1] {
            while members.len() < size {
                members.push(group.join().await);
            }
            if members.len() > size {
                members.remove(0).close().await.unwrap();
            }
            until(async || {
                write(&group.writer, sent % 4, &[&sent.to_string()]).await;
                sent += 1;
                poll(&mut members).0
            })
            .await;
        }
        until(async || poll(&mut members).1 >= sent as usize).await;
        received.sort();
        assert_eq!(received, Vec::from_iter(0..sent));
    })
    .await;
}

#[tokio::test]
async fn the_next_member_resumes_from_a_manual_commit_even_inside_a_batch() {
    in_each_group_protocol(async |mut group| {
        group.options.auto_commit = None;
        write(&group.writer, 2, &["a", "b", "c"]).await;
        let mut uncommitted = group.join().await;
        assert_eq!(next_values(&mut uncommitted).await, ["a", "b", "c"]);
        uncommitted.close().await.unwrap();

        let mut partway = group.join().await;
        assert_eq!(next_values(&mut partway).await, ["a", "b", "c"]);
        partway.seek(&group.topic, 2, Offset(1)).unwrap();
        partway.commit().await.unwrap();
        partway.close().await.unwrap();

        assert_eq!(next_values(&mut group.join().await).await, ["b", "c"]);
    })
    .await;
}

#[tokio::test]
async fn automatic_commits_cover_finished_batches_and_not_the_one_in_hand() {
    in_each_group_protocol(async |mut group| {
        group.options.auto_commit = Some(Duration::from_millis(10));
        let mut member = group.join().await;
        for value in ["finished", "in hand"] {
            write(&group.writer, 0, &[value]).await;
            assert_eq!(next_values(&mut member).await, [value]);
        }
        until(async || committed(&group).await >= 1).await;
        sleep(Duration::from_millis(50)).await;
        drop(member);
        assert_eq!(next_values(&mut group.join().await).await, ["in hand"]);
    })
    .await;
}

#[tokio::test]
async fn a_member_too_slow_for_a_rebalance_cannot_commit_and_then_joins_again() {
    in_each_group_protocol(async |mut group| {
        (group.options.auto_commit, group.options.rebalance_timeout) =
            (None, Duration::from_secs(1));
        write(&group.writer, 0, &["slow"]).await;
        let mut slow = group.join().await;
        assert_eq!(next_values(&mut slow).await, ["slow"]);
        let mut other = group.join().await;
        assert_eq!(next_values(&mut other).await, ["slow"]);

        slow.commit().await.unwrap_err();
        assert_eq!(committed(&group).await, -1);
        other.close().await.unwrap();
        assert_eq!(next_values(&mut slow).await, ["slow"]);
    })
    .await;
}

#[tokio::test]
async fn added_partitions_are_taken_up() {
    in_each_group_protocol(async |group| {
        let mut member = group.join().await;
        write(&group.writer, 0, &["old"]).await;
        assert_eq!(next_values(&mut member).await, ["old"]);
        group.client.add_partitions(&group.topic, 5).await.unwrap();
        write(&writer(group.client, &group.topic).await, 4, &["new"]).await;
        assert_eq!(next_values(&mut member).await, ["new"]);
    })
    .await;
}

/// The group's offset in partition 0.
async fn committed(group: &Group<'_>) -> i64 {
    let offsets = group.client.group_offsets(&group.name).await.unwrap();
    let name = TopicPartition::new(&*group.topic, 0);
    offsets.get(&name).map_or(-1, |offset| offset.0)
}

//! Copying the offsets that groups have committed.
//!
//! They are committed from outside the group, which a coordinator refuses while it has members.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, stream};
use rustc_hash::FxHashMap;

use super::Mirror;
use crate::client::{Commit, TopicPartition};
use crate::error::ErrorCode;

const GROUPS_AT_ONCE: usize = 4;

type Commits = BTreeMap<TopicPartition, Commit>;

/// What each group's copy was last brought into line with.
#[derive(Default)]
pub struct Groups(FxHashMap<String, Commits>);

impl Groups {
    /// One group's failure holds up no other.
    pub async fn follow(&mut self, mirror: &Mirror) -> Result<()> {
        let names = mirror.source.groups().await?.into_iter().map(|it| it.name);
        let names = names.filter(|name| mirror.options.groups.is_match(name));
        let mut before = std::mem::take(&mut self.0);
        let rounds = stream::iter(names).map(|name| {
            let mut known = before.remove(&name).unwrap_or_default();
            async move { (follow(mirror, &name, &mut known).await, name, known) }
        });
        let (mut rounds, mut outcome) = (rounds.buffer_unordered(GROUPS_AT_ONCE), Ok(()));
        while let Some((result, name, known)) = rounds.next().await {
            outcome = outcome.and(result);
            self.0.insert(name, known);
        }
        outcome
    }
}

async fn follow(mirror: &Mirror, group: &str, known: &mut Commits) -> Result<()> {
    let commits = (mirror.source).group_commits(group, mirror.options.awaits_offsets);
    let wanted = match commits.await {
        // It has just been deleted, or is of a kind that commits nothing.
        Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => return Ok(()),
        commits => within_copies(mirror, commits?),
    };
    if wanted.is_empty() {
        return Ok(());
    }
    let present = mirror.target.group_commits(group, false).await?;
    let mut changes = wanted.clone();
    // An offset goes back only with the source's, and not if the group has moved on in the copy.
    changes.retain(|name, commit| match present.get(name) {
        Some(present) if present.offset >= commit.offset => {
            present != commit && known.get(name) == Some(present)
        }
        _ => true,
    });
    if !changes.is_empty() {
        match mirror.target.set_group_commits(group, &changes).await {
            Err(error) if error.code() == Some(ErrorCode::UnknownMemberId) => {
                let text = "has members in the destination, so its offsets there are left alone";
                mirror.notices.warn(format!("group {group:?}"), text);
                return Ok(());
            }
            outcome => outcome?,
        }
    }
    // A partition that is between lanes is not among the wanted, and must not be forgotten.
    known.extend(wanted);
    Ok(())
}

/// A consumer that resumed beyond a copy's end would be reset, or miss what is written there next.
fn within_copies(mirror: &Mirror, commits: Commits) -> Commits {
    let topics = mirror.topics.borrow();
    let limit = |(name, mut commit): (TopicPartition, Commit)| {
        let stream = topics
            .get(&*name.topic)?
            .streams
            .get(name.partition as usize)?;
        let copied = stream.copied.get();
        commit.offset = commit.offset.min(copied.filter(|_| stream.is_sound())?);
        Some((name, commit))
    };
    commits.into_iter().filter_map(limit).collect()
}

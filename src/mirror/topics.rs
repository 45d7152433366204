//! Finding the topics to copy, and keeping each copy in its source's shape.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::Mirror;
use super::cursor::START_OVER;
use super::exposure::Terms;
use super::stream::{Standing, Stream};
use crate::client::{Error, Mirroring, NewTopic, Offset, OffsetAt, Origin, Topic, TopicPartition};

/// A topic that is being copied.
pub struct Followed {
    source_id: Uuid,
    copy_id: Uuid,
    /// Indexed by partition.
    pub streams: Vec<Rc<Stream>>,
}

impl Drop for Followed {
    fn drop(&mut self) {
        (self.streams.iter()).for_each(|stream| stream.standing.set(Standing::Stopped));
    }
}

/// Counts of the source's topics.
#[derive(Default)]
pub struct Survey {
    pub chosen: usize,
    promoted: usize,
    refused: usize,
}

impl Survey {
    pub fn is_over(&self) -> bool {
        self.chosen > 0 && self.promoted + self.refused == self.chosen
    }

    pub fn verdict(&self) -> Result<()> {
        ensure!(self.refused == 0, "no topic is left that can be copied");
        Ok(())
    }
}

enum Fate {
    Followed,
    Promoted,
    Refused(String),
}

impl Mirror {
    pub(super) async fn check_clusters(&self) -> Result<()> {
        let (source, target) = (self.source.cluster().await?, self.target.cluster().await?);
        let is_own = source.id == target.id;
        ensure!(!is_own, "--from and --to name the same cluster");
        // It fails unless the destination is Leat.
        self.target.copies().await?;
        Ok(())
    }

    pub(super) async fn survey_topics(&self) -> Result<Survey> {
        let cluster_id = self.source.cluster().await?.id.unwrap_or_default();
        let mut chosen = self.source.topics().await?;
        chosen.retain(|it| {
            !it.internal && !it.name.starts_with("__") && self.options.topics.is_match(&it.name)
        });
        let namesakes = self.target.topics().await?.into_iter();
        let mut namesakes: BTreeMap<_, _> = namesakes.map(|it| (it.name.clone(), it)).collect();
        let copies = self.target.copies().await?;

        let names: BTreeSet<_> = chosen.iter().map(|it| &it.name).collect();
        self.topics.borrow_mut().retain(|name, _| {
            if !names.contains(name) {
                let text = "the source has deleted it; the copy stays";
                self.notices.inform(subject(name), text);
            }
            names.contains(name)
        });
        let mut survey = Survey::default();
        for source in &chosen {
            let origin = Origin {
                cluster_id: cluster_id.clone(),
                topic_id: source.id,
            };
            let copy = namesakes.remove(&source.name);
            let mirroring = copy.as_ref().and_then(|copy| copies.get(&copy.id));
            let subject = subject(&source.name);
            survey.chosen += 1;
            match self.follow(source, origin, copy, mirroring).await {
                Ok(Fate::Followed) => {
                    let streams = &self.topics.borrow()[&source.name].streams;
                    survey.refused += usize::from(streams.iter().all(|it| it.is_stopped()));
                    continue;
                }
                Ok(Fate::Promoted) => {
                    survey.promoted += 1;
                    let text = "has been promoted, and is no longer copied";
                    self.notices.inform(subject, text);
                }
                Ok(Fate::Refused(cause)) => {
                    survey.refused += 1;
                    self.notices.warn(subject, format!("not copied: {cause}"));
                }
                Err(cause) if is_outage(&cause) => return Err(cause),
                Err(cause) => {
                    self.notices.warn(subject, cause);
                    continue;
                }
            }
            self.topics.borrow_mut().remove(&source.name);
        }
        Ok(survey)
    }

    /// Each step may be cut short and repeated, by this mirror or another.
    async fn follow(
        &self,
        source: &Topic,
        origin: Origin,
        copy: Option<Topic>,
        mirroring: Option<&Mirroring>,
    ) -> Result<Fate> {
        let (name, partition_count) = (&source.name, source.partitions.len());
        let copy = match (copy, mirroring) {
            (_, Some(mirroring)) if mirroring.is_promoted => return Ok(Fate::Promoted),
            (_, Some(mirroring)) if mirroring.origin != origin => {
                return Ok(Fate::Refused(mismatch(&mirroring.origin, &origin)));
            }
            (Some(copy), Some(_)) => copy,
            (namesake, _) => {
                let was_there = namesake.is_some();
                let copy = match namesake {
                    Some(namesake) => namesake,
                    None => self.create(source).await?,
                };
                if was_there && self.is_copy_of(source, &copy).await? {
                    let cause = "it is itself a copy of the destination's topic; \
                                 promote it first, or leave it out of --topics";
                    return Ok(Fate::Refused(cause.into()));
                }
                if let Some(obstacle) = self.obstacle(source, &copy).await? {
                    return Ok(Fate::Refused(format!(
                        "the destination has a topic of this name that {obstacle}; \
                         delete it, or leave it out of --topics"
                    )));
                }
                self.target.begin_copy(copy.id, origin).await?;
                copy
            }
        };
        // Before any record, which the destination's default retention might delete.
        let terms = self.follow_settings(name, mirroring.is_none()).await?;
        if copy.partitions.len() < partition_count {
            (self.target.add_partitions(name, partition_count as i32)).await?;
        }
        self.add_streams(source, copy.id, mirroring.is_none(), terms);
        Ok(Fate::Followed)
    }

    async fn create(&self, source: &Topic) -> Result<Topic> {
        let topic = NewTopic::new(&source.name, source.partitions.len() as i32);
        let created = self.target.create_topic(&topic).await;
        // Another mirror may have been quicker.
        match (self.target.topic(&source.name).await, created) {
            (Ok(copy), _) => Ok(copy),
            (Err(cause), Ok(())) | (_, Err(cause)) => Err(cause).context("cannot create its copy"),
        }
    }

    /// Were each a copy of the other, neither would take records.
    async fn is_copy_of(&self, source: &Topic, namesake: &Topic) -> Result<bool> {
        let copies = match self.source.copies().await {
            // Only Leat holds copies.
            Err(Error::Incompatible { .. }) => return Ok(false),
            copies => copies?,
        };
        let mirroring = copies.get(&source.id);
        Ok(mirroring.is_some_and(|it| !it.is_promoted && it.origin.topic_id == namesake.id))
    }

    /// Why a topic that is no copy yet cannot become one.
    async fn obstacle(&self, source: &Topic, namesake: &Topic) -> Result<Option<&'static str>> {
        if namesake.partitions.len() > source.partitions.len() {
            return Ok(Some("has more partitions"));
        }
        let ends = self.target.offsets(&namesake.name, OffsetAt::End).await?;
        if ends.iter().flatten().all(|end| end.offset == Offset(0)) {
            return Ok(None);
        }
        let has_become_one = self.target.copies().await?.contains_key(&namesake.id);
        Ok((!has_become_one).then_some("holds other data"))
    }

    fn add_streams(&self, source: &Topic, copy_id: Uuid, is_new: bool, terms: Terms) {
        let (mut topics, source_id) = (self.topics.borrow_mut(), source.id);
        let is_current = |it: &Followed| (it.source_id, it.copy_id) == (source_id, copy_id);
        if !topics.get(&source.name).is_some_and(is_current) {
            let followed = Followed {
                source_id,
                copy_id,
                streams: Vec::new(),
            };
            topics.insert(source.name.clone(), followed);
        }
        let streams = &mut topics.get_mut(&source.name).expect("just ensured").streams;
        (streams.iter()).for_each(|it| it.exposure.borrow_mut().set_terms(terms));
        let first = TopicPartition::new(source.name.as_str(), 0);
        for number in streams.len()..source.partitions.len() {
            let name = TopicPartition::new(first.topic.clone(), number as i32);
            streams.push(Rc::new(Stream::new(
                name, source_id, copy_id, is_new, terms,
            )));
            self.unrouted.notify_one();
        }
    }
}

/// Whether every other topic would fail too, each after as long a wait.
fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::TimedOut { cause, .. })
        if matches!(**cause, Error::Connection { .. }))
}

pub fn subject(topic: &str) -> String {
    format!("topic {topic:?}")
}

fn mismatch(recorded: &Origin, found: &Origin) -> String {
    let cause = match recorded.cluster_id == found.cluster_id {
        true => "the source has deleted it and made another of the same name".into(),
        false => format!("the copy is of cluster {}", recorded.cluster_id),
    };
    format!("{cause}; {START_OVER}")
}

//! Topics that are copies of another cluster's.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Topic;
use crate::error::{ErrorCode, Refusal};

/// The topic that a copy is of. It has the copy's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub cluster_id: String,
    /// Nil if the source is too old to give its topics ids.
    pub topic_id: Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirroring {
    pub origin: Origin,
    /// Producers may write to it, and no mirror ever again.
    pub is_promoted: bool,
}

/// Part of the disk format: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MirrorChange {
    Begin(Origin),
    /// This many partitions have been closed to the mirror, which has to be all of them.
    Promote {
        sealed_count: usize,
    },
}

impl Topic {
    /// Refuses while the topic is a mirror's to write.
    pub fn check_writable(&self) -> Result<(), Refusal> {
        match &self.mirroring {
            Some(mirroring) if !mirroring.is_promoted => Err(Refusal::new(
                ErrorCode::PolicyViolation,
                format!(
                    "topic {} is a mirror's copy: write to its source, or run `leat mirror promote`",
                    self.name
                ),
            )),
            _ => Ok(()),
        }
    }

    pub fn require_mirroring(&self) -> Result<&Mirroring, Refusal> {
        let cause = || format!("topic {} is not a mirror's copy", self.name);
        let mirroring = self.mirroring.as_ref();
        mirroring.ok_or_else(|| Refusal::new(ErrorCode::InvalidRequest, cause()))
    }

    /// Either change may be repeated.
    pub(super) fn with_mirror_change(&self, change: MirrorChange) -> Result<Self, Refusal> {
        let mirroring = match change {
            MirrorChange::Begin(origin) => {
                let is_promoted = false;
                let wanted = Mirroring {
                    origin,
                    is_promoted,
                };
                if self.mirroring.as_ref().is_some_and(|it| *it != wanted) {
                    let cause = format!("topic {} is, or was, another mirror's copy", self.name);
                    return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
                }
                wanted
            }
            MirrorChange::Promote { sealed_count } if sealed_count != self.partitions.len() => {
                let cause = "the topic grew while it was being promoted";
                return Err(Refusal::new(ErrorCode::RequestTimedOut, cause));
            }
            MirrorChange::Promote { .. } => Mirroring {
                is_promoted: true,
                ..self.require_mirroring()?.clone()
            },
        };
        Ok(Self {
            mirroring: Some(mirroring),
            ..self.clone()
        })
    }
}

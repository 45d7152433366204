//! The catalog as it is stored: without its indexes, and with its newer parts after the rest.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::catalog::Counters;
use super::{Catalog, Mirroring, Roster, Topic, Users};
use crate::access::{Acl, AclFilter, Quotas};

#[derive(Serialize, Deserialize)]
struct Snapshot {
    counters: Counters,
    roster: Roster,
    topics: Vec<Arc<Topic>>,
}

/// A list of these follows the [`Snapshot`], except in format 1. Add variants only at the end.
#[derive(Serialize, Deserialize)]
enum Section {
    Acls(Vec<Acl>),
    Users(Arc<Users>),
    Quotas(Arc<Quotas>),
    Mirroring(Vec<(Uuid, Mirroring)>),
}

impl Catalog {
    pub fn encode(&self) -> Vec<u8> {
        let snapshot = Snapshot {
            counters: self.counters.clone(),
            roster: self.roster.clone(),
            topics: self.topics().cloned().collect(),
        };
        let copies = (self.topics()).filter_map(|it| Some((it.id, it.mirroring.clone()?)));
        let sections = vec![
            Section::Acls(self.acls.matching(&AclFilter::default())),
            Section::Users(self.users.clone()),
            Section::Quotas(self.quotas.clone()),
            Section::Mirroring(copies.collect()),
        ];
        postcard::to_stdvec(&(snapshot, sections)).expect("writing to memory")
    }

    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let (snapshot, rest): (Snapshot, _) = postcard::take_from_bytes(bytes)?;
        let sections: Vec<Section> = match rest {
            [] => Vec::new(),
            _ => postcard::from_bytes(rest)?,
        };
        let mut catalog = Self::default();
        (catalog.counters, catalog.roster) = (snapshot.counters, snapshot.roster);
        for topic in snapshot.topics {
            catalog.put(topic);
        }
        for section in sections {
            match section {
                Section::Quotas(quotas) => catalog.quotas = quotas,
                Section::Mirroring(copies) => {
                    for (id, mirroring) in copies {
                        let topic = catalog.topic_by_id(id);
                        let mut topic =
                            Topic::clone(topic.ok_or(postcard::Error::DeserializeBadEncoding)?);
                        topic.mirroring = Some(mirroring);
                        catalog.put(topic.into());
                    }
                }
                Section::Acls(acls) => {
                    for acl in &acls {
                        let added = Arc::make_mut(&mut catalog.acls).add(acl);
                        added.or(Err(postcard::Error::DeserializeBadEncoding))?;
                    }
                }
                Section::Users(users) => catalog.users = users,
            }
        }
        Ok(catalog)
    }
}

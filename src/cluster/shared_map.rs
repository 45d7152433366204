//! An ordered map whose clones share what they have not changed.
//!
//! Each change of the metadata makes a new catalog, and every shard acts on the difference. With
//! entries in shared chunks, both take a step for each chunk instead of one for each entry.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const CHUNK_ENTRIES_MAX: usize = if cfg!(test) { 4 } else { 128 };

/// It is stored like a `BTreeMap`.
#[derive(Clone)]
pub(super) struct SharedMap<K, V> {
    /// In order of key, and none is empty.
    chunks: Vec<Arc<Vec<(K, V)>>>,
    len: usize,
}

impl<K, V> SharedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (chunk, place) = self.locate(key)?;
        Some(&self.chunks[chunk][place.ok()?].1)
    }

    /// The last entry whose key is not above `key`.
    pub fn floor(&self, key: &K) -> Option<&(K, V)>
    where
        K: Ord,
    {
        let (chunk, place) = self.locate(key)?;
        Some(&self.chunks[chunk][place.map_or_else(|gap| gap.checked_sub(1), Some)?])
    }

    /// The chunk that `key` belongs in, and the result of searching it. `None` if there are none.
    fn locate<Q: Ord + ?Sized>(&self, key: &Q) -> Option<(usize, Result<usize, usize>)>
    where
        K: Borrow<Q>,
    {
        let (_, later) = self.chunks.split_first()?;
        let chunk = later.partition_point(|chunk| chunk[0].0.borrow() <= key);
        let place = self.chunks[chunk].binary_search_by(|entry| entry.0.borrow().cmp(key));
        Some((chunk, place))
    }
}

impl<K: Ord + Clone, V: Clone> SharedMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (chunk, place) = self.locate(&key).unwrap_or_else(|| {
            self.chunks.push(Arc::default());
            (0, Err(0))
        });
        let entries = Arc::make_mut(&mut self.chunks[chunk]);
        match place {
            Ok(place) => return Some(std::mem::replace(&mut entries[place].1, value)),
            Err(gap) => entries.insert(gap, (key, value)),
        }
        if entries.len() > CHUNK_ENTRIES_MAX {
            let upper_half = entries.split_off(entries.len() / 2);
            entries.shrink_to_fit();
            self.chunks.insert(chunk + 1, Arc::new(upper_half));
        }
        self.len += 1;
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (chunk, place) = self.locate(key)?;
        let place = place.ok()?;
        let entries = Arc::make_mut(&mut self.chunks[chunk]);
        let (_, value) = entries.remove(place);
        entries.shrink_to(2 * entries.len());
        if entries.is_empty() {
            self.chunks.remove(chunk);
        }
        self.len -= 1;
        Some(value)
    }
}

impl<K: Ord, T> SharedMap<K, Arc<T>> {
    /// The entries that `other` lacks, or for which it has another allocation.
    pub fn not_shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a (K, Arc<T>)> {
        let own_chunks = self.chunks.iter().filter(|chunk| {
            let theirs = other.locate(&chunk[0].0);
            !theirs.is_some_and(|(theirs, _)| Arc::ptr_eq(chunk, &other.chunks[theirs]))
        });
        let entries = own_chunks.flat_map(|chunk| chunk.iter());
        entries.filter(|(key, value)| !other.get(key).is_some_and(|it| Arc::ptr_eq(it, value)))
    }
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            len: 0,
        }
    }
}

impl<K: PartialEq, V: PartialEq> PartialEq for SharedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SharedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<K: Serialize, V: Serialize> Serialize for SharedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len))?;
        for (key, value) in self.iter() {
            map.serialize_entry(key, value)?;
        }
        map.end()
    }
}

impl<'de, K, V> Deserialize<'de> for SharedMap<K, V>
where
    K: Ord + Clone + Deserialize<'de>,
    V: Clone + Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut map = Self::default();
        for (key, value) in BTreeMap::<K, V>::deserialize(deserializer)? {
            map.insert(key, value);
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_acts_and_is_stored_like_a_btree_map_and_knows_how_it_differs_from_a_clone(
            edits in prop::collection::vec((0..40u8, any::<bool>()), 1..150),
            cloned_at: prop::sample::Index,
        ) {
            let (mut map, mut model) = (SharedMap::default(), BTreeMap::new());
            let mut before = (map.clone(), model.clone());
            for (step, &(key, is_insert)) in edits.iter().enumerate() {
                if step == cloned_at.index(edits.len()) {
                    before = (map.clone(), model.clone());
                }
                match is_insert.then(|| Arc::new(step)) {
                    Some(it) => prop_assert_eq!(map.insert(key, it.clone()), model.insert(key, it)),
                    None => prop_assert_eq!(map.remove(&key), model.remove(&key)),
                }
            }
            for key in 0..=40 {
                prop_assert_eq!(map.get(&key), model.get(&key));
                let floor = map.floor(&key).map(|(key, value)| (key, value));
                prop_assert_eq!(floor, model.range(..=key).next_back());
            }
            let stored = postcard::to_stdvec(&model)?;
            prop_assert_eq!(&postcard::to_stdvec(&map)?, &stored);
            prop_assert_eq!(&postcard::from_bytes::<SharedMap<u8, Arc<usize>>>(&stored)?, &map);

            let after = (map, model);
            for (ours, theirs) in [(&after, &before), (&before, &after)] {
                let found = ours.0.not_shared_with(&theirs.0).map(|it| it.0);
                let expected = ours.1.iter().filter(|(key, it)| theirs.1.get(key) != Some(it));
                prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(expected.map(|it| *it.0)));
            }
        }
    }
}

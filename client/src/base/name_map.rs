//! A map by name whose copies share all that they have in common.
//!
//! A copy takes constant time, and a change to it copies only the few nodes on the way to one name.
//! It is a trie over a hash with a fixed seed, so its order is the same in every run.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

/// How many bits of the hash each level takes.
const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;
/// A leaf that has this many entries splits to take another, unless the hash is used up.
const LEAF_LEN: usize = 4;

#[derive(Clone)]
pub(crate) struct NameMap<V>(Node<V>);

#[derive(Clone)]
enum Node<V> {
    Empty,
    Leaf(Arc<[Entry<V>]>),
    Branch(Arc<[Node<V>; WIDTH]>),
}

#[derive(Clone)]
struct Entry<V> {
    hash: u32,
    name: Arc<str>,
    value: V,
}

impl<V> NameMap<V> {
    /// A map of a few names is searched without hashing.
    #[inline(always)]
    pub(crate) fn get(&self, name: &str) -> Option<&V> {
        match &self.0 {
            Node::Leaf(entries) => entries.iter().find(|it| *it.name == *name).map(|it| &it.value),
            root => root.find(name),
        }
    }

    pub(crate) fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Not in the order of their names.
    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.0.entries().map(|entry| &entry.value)
    }

    /// Every name whose value differs between two maps, among others. If one map was made from the
    /// other, those others are few, and the rest of the maps is not read.
    pub(crate) fn unshared_names<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a Arc<str>> {
        let mut names = BTreeSet::new();
        self.0.add_unshared_names(&other.0, &mut names);
        names
    }
}

impl<V: Clone> NameMap<V> {
    pub(crate) fn insert(&mut self, name: Arc<str>, value: V) {
        self.0.insert(Entry { hash: hash(&name), name, value }, 0);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if self.contains_key(name) {
            self.0.remove(name, hash(name));
        }
    }
}

impl<V> Node<V> {
    fn find(&self, name: &str) -> Option<&V> {
        let hash = hash(name);
        let (mut node, mut rest) = (self, hash);
        while let Self::Branch(children) = node {
            (node, rest) = (&children[rest as usize % WIDTH], rest >> BITS);
        }
        node.leaf().iter().find(|it| it.hash == hash && *it.name == *name).map(|it| &it.value)
    }

    fn leaf(&self) -> &[Entry<V>] {
        if let Self::Leaf(entries) = self { entries } else { &[] }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry<V>> {
        let mut unread = vec![self];
        let nodes = std::iter::from_fn(move || {
            let node = unread.pop()?;
            if let Self::Branch(children) = node {
                unread.extend(children.iter());
            }
            Some(node)
        });
        nodes.flat_map(Self::leaf)
    }

    fn add_unshared_names<'a>(&'a self, other: &'a Self, names: &mut BTreeSet<&'a Arc<str>>) {
        match (self, other) {
            (Self::Empty, Self::Empty) => {}
            (Self::Leaf(a), Self::Leaf(b)) if Arc::ptr_eq(a, b) => {}
            (Self::Branch(a), Self::Branch(b)) if Arc::ptr_eq(a, b) => {}
            (Self::Branch(a), Self::Branch(b)) => {
                a.iter().zip(b.iter()).for_each(|(a, b)| a.add_unshared_names(b, names));
            }
            _ => names.extend(self.entries().chain(other.entries()).map(|entry| &entry.name)),
        }
    }
}

impl<V: Clone> Node<V> {
    /// The levels above have taken `used` bits of the hash.
    fn insert(&mut self, entry: Entry<V>, used: u32) {
        if let Self::Branch(children) = self {
            let child = &mut Arc::make_mut(children)[(entry.hash >> used) as usize % WIDTH];
            return child.insert(entry, used + BITS);
        }
        let mut entries = self.leaf_without(&entry.name);
        entries.push(entry);
        if entries.len() <= LEAF_LEN || used == u32::BITS {
            *self = Self::Leaf(entries.into());
        } else {
            *self = Self::Branch(Arc::new([const { Self::Empty }; WIDTH]));
            entries.into_iter().for_each(|entry| self.insert(entry, used));
        }
    }

    /// `rest` is what the levels above have left of the hash.
    fn remove(&mut self, name: &str, rest: u32) {
        if let Self::Branch(children) = self {
            let children = Arc::make_mut(children);
            children[rest as usize % WIDTH].remove(name, rest >> BITS);
            if children.iter().all(|child| matches!(child, Self::Empty)) {
                *self = Self::Empty;
            }
        } else {
            let entries = self.leaf_without(name);
            *self = if entries.is_empty() { Self::Empty } else { Self::Leaf(entries.into()) };
        }
    }

    fn leaf_without(&self, name: &str) -> Vec<Entry<V>> {
        self.leaf().iter().filter(|entry| *entry.name != *name).cloned().collect()
    }
}

fn hash(name: &str) -> u32 {
    murmur2::murmur2(name.as_bytes(), 0)
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self(Node::Empty)
    }
}

impl<V: fmt::Debug> fmt::Debug for NameMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.entries().map(|it| (&it.name, &it.value))).finish()
    }
}

#[cfg(test)]
impl<V> std::ops::Index<&str> for NameMap<V> {
    type Output = V;

    fn index(&self, name: &str) -> &V {
        self.get(name).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_leaves_its_copies_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        for size in [3, 12, 300] {
            let names = Vec::from_iter((0..size).map(|it| Arc::<str>::from(format!("t{it}"))));
            let (mut map, mut plain) = (NameMap::default(), BTreeMap::new());
            for round in 0..100 {
                let (old, old_plain) = (map.clone(), plain.clone());
                for _ in 0..rng.usize(..size) {
                    let name = &names[rng.usize(..size)];
                    // By turns it fills and all but empties.
                    if round % 20 < 8 {
                        map.insert(name.clone(), round);
                        plain.insert(name.clone(), round);
                    } else {
                        map.remove(name);
                        plain.remove(name);
                    }
                }
                let unshared = map.unshared_names(&old);
                for name in &names {
                    assert_eq!(map.get(name), plain.get(name));
                    assert_eq!(old.get(name), old_plain.get(name));
                    assert!(map.get(name) == old.get(name) || unshared.contains(name));
                }
                assert_eq!(map.values().count(), plain.len());
            }
        }
    }

    #[test]
    fn one_change_leaves_all_but_one_leaf_shared() {
        let mut map = NameMap::default();
        for number in 0..5000 {
            let old = map.clone();
            map.insert(format!("t{number}").into(), ());
            assert!(map.unshared_names(&old).len() <= LEAF_LEN + 1);
        }
    }

    #[test]
    fn names_with_one_hash_share_a_leaf() {
        let mut root = Node::Empty;
        for value in 0..20 {
            root.insert(Entry { hash: hash("7"), name: value.to_string().into(), value }, 0);
        }
        assert_eq!((root.entries().count(), root.find("7")), (20, Some(&7)));
    }
}

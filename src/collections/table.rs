//! A hash table from text to values, built for millions of short keys.
//!
//! Keys share one buffer, so an entry costs no allocation, and each entry has a small id that stays
//! valid until it is removed. A key may also have a small prefix `P`, such as the id of its owner.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut, Range};

use super::{HashIndex, Slab};

const LENGTH_BITS: u32 = 24;

/// A key's offset in the table's text, and its length in the low bits. It needs no more alignment than an id.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
struct Span(u64);

impl Span {
    fn append(text: &mut String, key: &str) -> Span {
        let span = Span((text.len() as u64) << LENGTH_BITS | key.len() as u64);
        text.push_str(key);
        span
    }

    #[inline]
    fn range(self) -> Range<usize> {
        let start = (self.0 >> LENGTH_BITS) as usize;
        start..start + (self.0 & ((1 << LENGTH_BITS) - 1)) as usize
    }
}

#[derive(Debug)]
struct Slot<T, P> {
    span: Span,
    prefix: P,
    value: T,
}

#[derive(Debug)]
pub struct Table<T, P = ()> {
    index: HashIndex,
    slots: Slab<Slot<T, P>>,
    text: String,
    garbage: usize,
    seed: foldhash::fast::RandomState,
}

impl<T, P> Default for Table<T, P> {
    fn default() -> Table<T, P> {
        let (index, slots, seed) = Default::default();
        Table { index, slots, text: String::new(), garbage: 0, seed }
    }
}

impl<T, P: Copy + Eq + Hash> Table<T, P> {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Every id is below this.
    pub fn id_bound(&self) -> u32 {
        self.slots.id_bound()
    }

    /// The memory that its entries use.
    pub fn bytes(&self) -> usize {
        self.len() * (size_of::<Option<Slot<T, P>>>() + HashIndex::ENTRY_BYTES) + self.text.len() - self.garbage
    }

    #[inline]
    fn hash(&self, prefix: P, text: &str) -> u32 {
        (self.seed.hash_one((prefix, text)) >> 32) as u32
    }

    #[inline]
    pub fn find(&self, prefix: P, text: &str) -> Option<u32> {
        let is_same = |id| self.prefix(id) == prefix && self.text(id) == text;
        self.index.find(self.hash(prefix, text), is_same).map(|found| found.1)
    }

    /// Adds a key that is not in the table. Keys are shorter than 16 MiB.
    pub fn insert(&mut self, prefix: P, text: &str, value: T) -> u32 {
        if self.garbage > self.text.len() / 2 + 4096 {
            self.compact();
        }
        let id = self.slots.insert(Slot { span: Span::append(&mut self.text, text), prefix, value });
        self.index.insert(self.hash(prefix, text), id);
        id
    }

    pub fn find_or_insert(&mut self, prefix: P, text: &str, value: impl FnOnce() -> T) -> u32 {
        self.find(prefix, text).unwrap_or_else(|| self.insert(prefix, text, value()))
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let Slot { span, prefix, value } = self.slots.remove(id)?;
        self.index.remove(self.hash(prefix, &self.text[span.range()]), id);
        self.garbage += span.range().len();
        Some(value)
    }

    fn compact(&mut self) {
        let mut text = String::with_capacity(self.text.len() - self.garbage);
        for slot in self.slots.values_mut() {
            slot.span = Span::append(&mut text, &self.text[slot.span.range()]);
        }
        (self.text, self.garbage) = (text, 0);
    }

    #[inline]
    pub fn prefix(&self, id: u32) -> P {
        self.slots[id].prefix
    }

    #[inline]
    pub fn text(&self, id: u32) -> &str {
        &self.text[self.slots[id].span.range()]
    }

    #[inline]
    pub fn prefetch(&self, id: u32) {
        self.slots.prefetch(id);
    }

    /// Prefetches a key's text, if the id has one.
    #[inline]
    pub fn prefetch_text(&self, id: u32) {
        if let Some(slot) = self.slots.get(id) {
            let Range { start, end } = slot.span.range();
            let positions = (start..end).step_by(64).chain([end]);
            positions.for_each(|position| crate::prefetch::prefetch(self.text.as_ptr().wrapping_add(position)));
        }
    }

    /// Prefetches where a search for this key starts. Gives its hash.
    #[inline]
    pub fn prefetch_index(&self, prefix: P, text: &str) -> u32 {
        let hash = self.hash(prefix, text);
        self.index.prefetch_far(hash);
        hash
    }

    /// Prefetches all that finding these keys will read, a step at a time. Gives the likely id of each.
    pub fn prefetch_keys<'a>(&self, keys: impl Iterator<Item = (P, &'a str)>) -> Vec<Option<u32>> {
        let hashes: Vec<u32> = keys.map(|(prefix, text)| self.prefetch_index(prefix, text)).collect();
        let guess = |hash| self.index.find(hash, |_| true).map(|found| found.1).inspect(|id| self.prefetch(*id));
        let ids: Vec<_> = hashes.into_iter().map(guess).collect();
        ids.iter().flatten().for_each(|id| self.prefetch_text(*id));
        ids
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        Some(&self.slots.get(id)?.value)
    }

    #[inline]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        Some(&mut self.slots.get_mut(id)?.value)
    }

    /// Each key with its value, in order of ids.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (P, &str, &mut T)> {
        self.slots.values_mut().map(|slot| (slot.prefix, &self.text[slot.span.range()], &mut slot.value))
    }
}

impl<T, P> Index<u32> for Table<T, P> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        &self.slots[id].value
    }
}

impl<T, P> IndexMut<u32> for Table<T, P> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.slots[id].value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn behaves_as_a_map_under_churn() {
        let (mut table, mut model) = (Table::default(), HashMap::new());
        let mut random = fastrand::Rng::with_seed(2);
        for turn in 0..20_000 {
            let key = format!("key-{}", random.u32(..500));
            let found = table.find(4, &key);
            assert_eq!(found.map(|id| table[id]), model.get(&key).copied());
            match found {
                Some(id) => assert_eq!(table.remove(id), model.remove(&key)),
                None => {
                    table.insert(4, &key, turn);
                    model.insert(key, turn);
                }
            }
        }
        assert!(table.text.len() < 20_000 && table.id_bound() <= 500);
    }
}

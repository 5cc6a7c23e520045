//! A shard's targets, by the bytes of a line around its value.
//!
//! A line's cost is mostly waiting for memory. So an entry is one cache line, which holds a short
//! key itself, and a group of lines is looked up a step at a time, so that their waits overlap.

use std::hash::{BuildHasher, Hasher};

use super::target::Target;
use crate::model::{Index, prefetch};

/// A head of up to 32 bytes and a tail of up to 8, each as its two ends, which may overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Short {
    head: [u64; 4],
    tail: [u32; 2],
    lengths: [u8; 2],
}

#[derive(Debug)]
enum Key {
    Short { head: [u64; 4], tail: [u32; 2], lengths: [u8; 2] },
    Long { text: Box<[u8]>, head: u32 },
}

#[derive(Debug)]
#[repr(align(64))]
struct Entry {
    key: Key,
    target: Target,
}

const _: () = assert!(size_of::<Option<Entry>>() == 64);

#[derive(Debug, Default)]
pub(super) struct Spellings {
    index: Index,
    entries: Vec<Option<Entry>>,
    free: Vec<u32>,
    long_bytes: usize,
    seed: foldhash::fast::RandomState,
}

/// Up to 8 bytes. With their number, the result tells them from any others.
#[inline(always)]
fn few(bytes: &[u8]) -> [u32; 2] {
    match (bytes.first_chunk(), bytes.last_chunk(), bytes) {
        (Some(first), Some(last), _) => [u32::from_le_bytes(*first), u32::from_le_bytes(*last)],
        (_, _, [first, .., last] | [first @ last]) => {
            [u32::from(*first) << 8 | u32::from(*last), bytes[bytes.len() / 2].into()]
        }
        _ => [0, 0],
    }
}

impl Short {
    #[inline(always)]
    fn of(head: &[u8], tail: &[u8]) -> Option<Short> {
        let length = head.len();
        if length > 32 || tail.len() > 8 {
            return None;
        }
        let word = |at: usize| head[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        let words = match length.checked_sub(8) {
            Some(last) => [word(0), word(last.min(8)), word(last.min(16)), word(last)],
            None => [few(head)[0].into(), few(head)[1].into(), 0, 0],
        };
        Some(Short { head: words, tail: few(tail), lengths: [length as u8, tail.len() as u8] })
    }
}

impl Spellings {
    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    pub fn id_bound(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn bytes(&self) -> usize {
        self.len() * (size_of::<Entry>() + 14) + self.long_bytes
    }

    #[inline(always)]
    fn hash(&self, head: &[u8], tail: &[u8]) -> u32 {
        match Short::of(head, tail) {
            Some(short) => self.hash_short(short),
            None => self.hash_long(head, tail),
        }
    }

    #[inline(always)]
    fn hash_short(&self, Short { head, tail, lengths }: Short) -> u32 {
        let mut hasher = self.seed.build_hasher();
        head.into_iter().for_each(|word| hasher.write_u64(word));
        tail.into_iter().for_each(|word| hasher.write_u32(word));
        hasher.write_u16(u16::from_le_bytes(lengths));
        (hasher.finish() >> 32) as u32
    }

    #[inline]
    fn hash_long(&self, head: &[u8], tail: &[u8]) -> u32 {
        (self.seed.hash_one((head, tail)) >> 32) as u32
    }

    /// The target with this id, if it is of this spelling.
    #[inline(always)]
    pub fn confirm(&self, id: u32, head: &[u8], tail: &[u8]) -> Option<&Target> {
        let entry = self.entries.get(id as usize)?.as_ref()?;
        let is_same = match (&entry.key, Short::of(head, tail)) {
            (Key::Short { head, tail, lengths }, Some(short)) => {
                let [a, b, c, d] = std::array::from_fn(|place| head[place] ^ short.head[place]);
                (a | b | c | d | u64::from(tail[0] ^ short.tail[0] | tail[1] ^ short.tail[1])) == 0
                    && *lengths == short.lengths
            }
            (Key::Long { text, .. }, None) => text.split_at_checked(head.len()) == Some((head, tail)),
            _ => false,
        };
        is_same.then_some(&entry.target)
    }

    pub fn find(&self, head: &[u8], tail: &[u8]) -> Option<Target> {
        let (_, id) = self.index.find(self.hash(head, tail), |id| self.confirm(id, head, tail).is_some())?;
        self.get(id).copied()
    }

    /// The first step of a lookup: gives the hash, and prefetches its place.
    #[inline(always)]
    pub fn aim(&self, head: &[u8], tail: &[u8]) -> u32 {
        let hash = self.hash(head, tail);
        self.index.touch(hash);
        hash
    }

    /// The second: gives the id that a hash most likely stands for, and prefetches its entry.
    #[inline(always)]
    pub fn guess(&self, hash: u32) -> u32 {
        let id = self.index.guess(hash);
        self.entries.get(id as usize).into_iter().for_each(prefetch);
        id
    }

    /// The third: gives the entry's cell, and prefetches a long key.
    #[inline(always)]
    pub fn peek(&self, id: u32) -> Option<u32> {
        let entry = self.entries.get(id as usize)?.as_ref()?;
        if let Key::Long { text, .. } = &entry.key {
            [0, text.len() / 2, text.len() - 1].into_iter().for_each(|place| prefetch(&text[place]));
        }
        Some(entry.target.cell)
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<&Target> {
        Some(&self.entries.get(id as usize)?.as_ref()?.target)
    }

    /// Adds a spelling that is not there.
    pub fn insert(&mut self, head: &[u8], tail: &[u8], target: Target) {
        let key = match Short::of(head, tail) {
            Some(Short { head, tail, lengths }) => Key::Short { head, tail, lengths },
            None => Key::Long { text: [head, tail].concat().into(), head: head.len() as u32 },
        };
        self.long_bytes += key.heap_bytes();
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        self.entries[id as usize] = Some(Entry { key, target });
        self.index.insert(self.hash(head, tail), id);
    }

    pub fn remove(&mut self, id: u32) {
        let Some(Entry { key, .. }) = self.entries[id as usize].take() else { return };
        self.long_bytes -= key.heap_bytes();
        let hash = match key {
            Key::Short { head, tail, lengths } => self.hash_short(Short { head, tail, lengths }),
            Key::Long { text, head } => self.hash_long(&text[..head as usize], &text[head as usize..]),
        };
        self.index.remove(hash, id);
        self.free.push(id);
    }
}

impl Key {
    fn heap_bytes(&self) -> usize {
        if let Key::Long { text, .. } = self { text.len() + 16 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::target::Op;

    #[test]
    fn every_byte_of_every_length_tells_spellings_apart() {
        let mut keys = Vec::new();
        for (head, tail) in (1..40).flat_map(|head| (1..11).map(move |tail| (head, tail))) {
            for changed in 0..=head + tail {
                let bytes: Vec<u8> = (0..head + tail).map(|place| u8::from(place == changed)).collect();
                keys.push(([&bytes[..head], b":"].concat(), bytes[head..].to_vec()));
            }
        }
        let mut spellings = Spellings::default();
        for (cell, (head, tail)) in (0..).zip(&keys) {
            assert!(spellings.find(head, tail).is_none());
            spellings.insert(head, tail, Target { weight: 1.0, cell, scale: 0, op: Op::Count });
        }
        (0..spellings.id_bound()).step_by(2).for_each(|id| spellings.remove(id));
        for (cell, (head, tail)) in (0..).zip(&keys) {
            assert_eq!(spellings.find(head, tail).map(|target| target.cell), (cell % 2 == 1).then_some(cell));
        }
    }
}

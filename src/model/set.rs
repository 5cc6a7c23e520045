//! A mergeable count of distinct members, of which only 64-bit hashes are kept.
//!
//! It is exact up to [`EXACT`] members. Beyond, it is a HyperLogLog of 2^14 registers, whose
//! standard error is 0.81%. Either way the answer does not depend on the order of merging.

use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::codec::Damaged;

const EXACT: usize = 1024;
const LG_REGISTERS: u8 = 14;

#[derive(Clone, Debug)]
pub enum Set {
    /// Sorted and distinct up to `settled`, then as they arrived.
    Exact {
        hashes: Vec<u64>,
        settled: usize,
    },
    Estimated(Box<HllUnion>),
}

impl Default for Set {
    fn default() -> Set {
        Set::Exact { hashes: Vec::new(), settled: 0 }
    }
}

fn estimator(hashes: &[u64]) -> Box<HllUnion> {
    let mut union = HllUnion::new(LG_REGISTERS).expect("the register count is in range");
    hashes.iter().for_each(|hash| union.update_value(hash));
    Box::new(union)
}

impl Set {
    #[inline]
    pub fn add(&mut self, member: &[u8]) {
        self.add_hashes(&[xxhash_rust::xxh3::xxh3_64(member)]);
    }

    #[inline]
    fn add_hashes(&mut self, more: &[u64]) {
        match self {
            Set::Estimated(union) => more.iter().for_each(|hash| union.update_value(hash)),
            Set::Exact { hashes, settled } => {
                hashes.extend_from_slice(more);
                if hashes.len() >= 2 * *settled + 128 {
                    self.settle();
                }
            }
        }
    }

    pub fn merge(&mut self, other: &Set) {
        match (&mut *self, other) {
            (_, Set::Exact { hashes, .. }) => self.add_hashes(hashes),
            (Set::Estimated(union), Set::Estimated(more)) => union.update(&more.to_sketch(HllType::Hll8)),
            (Set::Exact { .. }, Set::Estimated(_)) => {
                let few = std::mem::replace(self, other.clone());
                self.merge(&few);
            }
        }
    }

    /// Sorts the members and drops repeats.
    pub fn settle(&mut self) {
        if let Set::Exact { hashes, settled } = self
            && *settled < hashes.len()
        {
            hashes.sort();
            hashes.dedup();
            *settled = hashes.len();
            if hashes.len() > EXACT {
                *self = Set::Estimated(estimator(hashes));
            }
        }
    }

    pub fn unique(&mut self) -> u64 {
        self.settle();
        match self {
            Set::Exact { hashes, .. } => hashes.len() as u64,
            Set::Estimated(union) => union.composite_estimate().round() as u64,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Set::Exact { hashes, .. } if hashes.is_empty())
    }

    pub fn clear(&mut self) {
        match self {
            Set::Exact { hashes, settled } => {
                hashes.clear();
                *settled = 0;
            }
            Set::Estimated(_) => *self = Set::default(),
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        if let Set::Exact { hashes, .. } = self {
            crate::prefetch::prefetch(hashes.as_ptr_range().end);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Set::Exact { hashes, .. } => hashes.capacity() * 8,
            Set::Estimated(_) => 1 << LG_REGISTERS,
        }
    }

    /// 0 and the hashes, or 1 and Apache DataSketches' cross-language HLL format.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Set::Exact { hashes, settled } if *settled < hashes.len() => {
                let mut copy = self.clone();
                copy.settle();
                copy.encode(out);
            }
            Set::Exact { hashes, .. } => {
                out.push(0);
                hashes.iter().for_each(|hash| out.extend_from_slice(&hash.to_le_bytes()));
            }
            Set::Estimated(union) => {
                out.push(1);
                out.extend(union.serialize(HllType::Hll4));
            }
        }
    }

    /// Decodes what [`Set::encode`] wrote.
    pub(super) fn overwrite(&mut self, bytes: &[u8]) -> Result<(), Damaged> {
        match bytes.split_first() {
            Some((0, encoded)) if encoded.len() % 8 == 0 => {
                let mut hashes = if let Set::Exact { hashes, .. } = self { std::mem::take(hashes) } else { Vec::new() };
                hashes.clear();
                hashes.extend(encoded.as_chunks().0.iter().map(|hash| u64::from_le_bytes(*hash)));
                *self = Set::Exact { settled: hashes.len(), hashes };
            }
            Some((1, sketch)) => {
                let mut union = estimator(&[]);
                union.update(&HllSketch::deserialize(sketch).map_err(|_| Damaged)?);
                *self = Set::Estimated(union);
            }
            _ => return Err(Damaged),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(members: impl Iterator<Item = u32>) -> Set {
        let (mut set, mut bytes) = (Set::default(), Vec::new());
        members.for_each(|member| set.add(member.to_string().as_bytes()));
        set.encode(&mut bytes);
        set.overwrite(&bytes).unwrap();
        set
    }

    #[test]
    fn small_sets_are_exact() {
        let mut set = of((0..700).chain(0..700));
        set.merge(&of(300..1024));
        assert_eq!(set.unique(), 1024);
    }

    #[test]
    fn large_sets_merge_to_the_same_estimate_in_any_order() {
        let parts = [of(0..50), of(0..30_000), of(20_000..100_000), of(99_000..100_500)];
        let (mut forward, mut backward) = (Set::default(), Set::default());
        parts.iter().for_each(|part| forward.merge(part));
        parts.iter().rev().for_each(|part| backward.merge(part));
        assert_eq!(forward.unique(), backward.unique());
        assert!(forward.unique().abs_diff(100_500) < 2000, "{}", forward.unique());
    }
}

//! One group's part of the head that is still in memory. A series' entries for the same buckets are merged.

use super::group::MAX_SLOTS;
use crate::history::block::HeadEntry;
use crate::model::{Current, Gauge, Kind, Micros, Minute, Steps, Value, ValueRef};

/// A group with this many entries for each of its series is being backfilled, and is compacted at once.
const BULK_ENTRIES: usize = 8;

pub(super) struct OpenEntry<'a> {
    pub slot: u8,
    pub minute: Minute,
    pub steps: Steps,
    pub value: ValueRef<'a>,
}

/// The whole amounts that counters have for the same buckets. That is most entries, in an eighth of the memory.
struct Counts {
    minute: Minute,
    steps: Steps,
    /// A bit for each slot that has one.
    used: u32,
    sums: [i64; MAX_SLOTS],
}

#[derive(Default)]
pub(super) struct OpenGroup {
    counts: Option<Box<Counts>>,
    /// All others, each with its slot, in order of arrival.
    entries: Vec<(u8, HeadEntry)>,
    /// By slot, the position after its latest one of `entries`, or 0.
    latest: Vec<u32>,
    /// By slot, the present values of gauges. The table `gauges` has those from before the journal.
    currents: Vec<Option<Current>>,
}

/// The element for a slot, which is added if need be.
#[inline]
fn by_slot<T: Copy + Default>(all: &mut Vec<T>, slot: u8) -> &mut T {
    if all.len() <= slot.into() {
        all.resize(usize::from(slot) + 1, T::default());
    }
    &mut all[usize::from(slot)]
}

impl OpenGroup {
    /// Gives the change in its memory.
    #[inline]
    pub fn add(&mut self, slot: u8, minute: Minute, steps: Steps, value: &Value, now: Micros) -> isize {
        if let Value::Counter(number) = value
            && number.fraction == 0.0
        {
            let grown = if self.counts.is_none() { size_of::<Counts>() } else { 0 };
            let counts =
                self.counts.get_or_insert_with(|| Box::new(Counts { minute, steps, used: 0, sums: [0; MAX_SLOTS] }));
            let sum = &mut counts.sums[usize::from(slot)];
            if (counts.minute, counts.steps) == (minute, steps)
                && let Some(more) = i64::try_from(number.whole).ok().and_then(|whole| sum.checked_add(whole))
            {
                (*sum, counts.used) = (more, counts.used | 1 << slot);
                return grown as isize;
            }
        }
        let latest = by_slot(&mut self.latest, slot);
        match latest.checked_sub(1).map(|position| &mut self.entries[position as usize].1) {
            Some(earlier) if (earlier.minute, earlier.steps) == (minute, steps) => {
                let before = earlier.value.heap_bytes();
                earlier.value.merge_at(value, now);
                earlier.value.heap_bytes() as isize - before as isize
            }
            _ => {
                let (value, boxed) =
                    (value.clone(), if value.kind() == Kind::Counter { 0 } else { size_of::<Gauge>() });
                let bytes = size_of::<(u8, HeadEntry)>() + boxed + value.heap_bytes();
                self.entries.push((slot, HeadEntry { minute, steps, value }));
                *latest = self.entries.len() as u32;
                bytes as isize
            }
        }
    }

    /// A gauge's come in order of arrival.
    pub fn entries(&self) -> impl Iterator<Item = OpenEntry<'_>> {
        let counts = self.counts.iter().flat_map(|counts| {
            let Counts { minute, steps, used, ref sums } = **counts;
            let sums = (0..).zip(sums).filter(move |(slot, _)| used & 1 << slot != 0);
            sums.map(move |(slot, sum)| OpenEntry { slot, minute, steps, value: ValueRef::Counter((*sum).into()) })
        });
        counts.chain(self.entries.iter().map(|(slot, entry)| OpenEntry {
            slot: *slot,
            minute: entry.minute,
            steps: entry.steps,
            value: entry.value.borrowed(),
        }))
    }

    /// Puts its sketches in order, so that they are cheap to encode.
    pub fn settle(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.1.value.settle());
    }

    pub fn is_bulk(&self) -> bool {
        let counted = self.counts.as_ref().map_or(0, |counts| counts.used);
        let slots =
            (0..).zip(&self.latest).fold(counted, |slots, (slot, latest)| slots | u32::from(*latest > 0) << slot);
        self.entries.len() + counted.count_ones() as usize >= BULK_ENTRIES * slots.count_ones().max(1) as usize
    }

    pub fn current(&self, slot: u8) -> Option<Current> {
        *self.currents.get(usize::from(slot))?
    }

    #[inline]
    pub fn current_mut(&mut self, slot: u8) -> &mut Option<Current> {
        by_slot(&mut self.currents, slot)
    }

    /// Each with its slot.
    pub fn currents(&self) -> impl Iterator<Item = (u32, Current)> {
        (0..).zip(&self.currents).filter_map(|(slot, current)| Some((slot, (*current)?)))
    }
}

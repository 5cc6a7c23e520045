//! One group's part of the head that is still in memory. A series' entries for the same buckets are merged.

use smallvec::SmallVec;

use super::group::MAX_SLOTS;
use crate::history::block::HeadEntry;
use crate::model::{Current, EncodedTimer, Gauge, Micros, Minute, Steps, Value, ValueDecoder};

/// A group with this many entries for each of its series is being backfilled, and is compacted at once.
const BULK_ENTRIES: usize = 8;
/// The end of one minute and the next often share the memory, and clients date samples into the one before.
const MAX_COUNTS: usize = 3;

/// A minute, and the steps that retain it.
type Buckets = (Minute, Steps);

enum OpenValue {
    Timer(EncodedTimer),
    Other(Value),
}

impl OpenValue {
    fn heap_bytes(&self) -> usize {
        match self {
            OpenValue::Timer(timer) => timer.heap_bytes(),
            OpenValue::Other(Value::Counter(_)) => 0,
            OpenValue::Other(value) => size_of::<Gauge>() + value.heap_bytes(),
        }
    }
}

/// The whole amounts that counters have for the same buckets. That is most entries, in an eighth of the memory.
struct Counts {
    buckets: Buckets,
    /// A bit for each slot that has one.
    used: u32,
    sums: [i64; MAX_SLOTS],
}

#[derive(Default)]
pub(super) struct OpenGroup {
    counts: Vec<Counts>,
    /// All others, each with its slot, in order of arrival.
    entries: Vec<(u8, Buckets, OpenValue)>,
    /// By slot, the position after its latest one of `entries`, or 0.
    latest: SmallVec<[u32; 8]>,
    /// By slot, the present values of gauges. The table `gauges` has those from before the journal.
    currents: Vec<Option<Current>>,
}

impl OpenGroup {
    /// Gives the change in its memory.
    #[inline]
    pub fn add(&mut self, slot: u8, buckets: Buckets, value: &Value, now: Micros) -> isize {
        if let Value::Counter(number) = value
            && number.fraction == 0.0
        {
            let is_new = self.counts.len() < MAX_COUNTS && self.counts.iter().all(|counts| counts.buckets != buckets);
            if is_new {
                self.counts.reserve_exact(1);
                self.counts.push(Counts { buckets, used: 0, sums: [0; MAX_SLOTS] });
            }
            if let Some(Counts { used, sums, .. }) = self.counts.iter_mut().find(|counts| counts.buckets == buckets)
                && let sum = &mut sums[usize::from(slot)]
                && let Some(more) = i64::try_from(number.whole).ok().and_then(|whole| sum.checked_add(whole))
            {
                (*sum, *used) = (more, *used | 1 << slot);
                return if is_new { size_of::<Counts>() as isize } else { 0 };
            }
        }
        match self.latest_for(slot, buckets) {
            Some(OpenValue::Other(earlier)) => {
                let before = earlier.heap_bytes();
                earlier.merge_at(value, now);
                earlier.heap_bytes() as isize - before as isize
            }
            _ => self.push(slot, buckets, OpenValue::Other(value.clone())),
        }
    }

    /// As [`OpenGroup::add`], for a timer that is still encoded.
    #[inline]
    pub fn add_timer(&mut self, slot: u8, buckets: Buckets, encoded: &[u8]) -> isize {
        if let Some(OpenValue::Timer(earlier)) = self.latest_for(slot, buckets) {
            let before = earlier.heap_bytes();
            earlier.add_encoded(encoded);
            return earlier.heap_bytes() as isize - before as isize;
        }
        let mut timer = EncodedTimer::default();
        timer.add_encoded(encoded);
        self.push(slot, buckets, OpenValue::Timer(timer))
    }

    /// The slot's latest entry, if it is for these buckets.
    #[inline]
    fn latest_for(&mut self, slot: u8, buckets: Buckets) -> Option<&mut OpenValue> {
        let (_, own, value) = &mut self.entries[self.latest.get(usize::from(slot))?.checked_sub(1)? as usize];
        (*own == buckets).then_some(value)
    }

    fn push(&mut self, slot: u8, buckets: Buckets, value: OpenValue) -> isize {
        let bytes = size_of::<(u8, Buckets, OpenValue)>() + value.heap_bytes();
        self.entries.push((slot, buckets, value));
        self.latest.resize(self.latest.len().max(usize::from(slot) + 1), 0);
        self.latest[usize::from(slot)] = self.entries.len() as u32;
        bytes as isize
    }

    /// The entries that `is_wanted` takes by their slots and buckets, each with its slot.
    /// A gauge's come in order of arrival.
    pub fn entries(&self, is_wanted: impl Fn(u8, Buckets) -> bool) -> Vec<(u8, HeadEntry)> {
        let (mut found, mut decoder) = (Vec::new(), None);
        let mut add = |slot, (minute, steps), value| found.push((slot, HeadEntry { minute, steps, value }));
        for Counts { buckets, used, sums } in &self.counts {
            let wanted = (0..).zip(sums).filter(|(slot, _)| used & 1 << slot != 0 && is_wanted(*slot, *buckets));
            wanted.for_each(|(slot, sum)| add(slot, *buckets, Value::Counter((*sum).into())));
        }
        for (slot, buckets, value) in self.entries.iter().filter(|entry| is_wanted(entry.0, entry.1)) {
            let value = match value {
                OpenValue::Timer(timer) => timer.merged(decoder.get_or_insert_with(ValueDecoder::default)),
                OpenValue::Other(value) => value.clone(),
            };
            add(*slot, *buckets, value);
        }
        // A timer is empty if none of its parts could be decoded.
        found.retain(|entry| !matches!(&entry.1.value, Value::Timer(timer) if timer.is_empty()));
        found
    }

    pub fn is_bulk(&self) -> bool {
        let counted = self.counts.iter().fold(0, |slots, counts| slots | counts.used);
        let sums: u32 = self.counts.iter().map(|counts| counts.used.count_ones()).sum();
        let slots =
            (0..).zip(&self.latest).fold(counted, |slots, (slot, latest)| slots | u32::from(*latest > 0) << slot);
        self.entries.len() + sums as usize >= BULK_ENTRIES * slots.count_ones().max(1) as usize
    }

    pub fn current(&self, slot: u8) -> Option<Current> {
        *self.currents.get(usize::from(slot))?
    }

    #[inline]
    pub fn current_mut(&mut self, slot: u8) -> &mut Option<Current> {
        self.currents.resize(self.currents.len().max(usize::from(slot) + 1), None);
        &mut self.currents[usize::from(slot)]
    }

    /// Each with its slot.
    pub fn currents(&self) -> impl Iterator<Item = (u32, Current)> {
        (0..).zip(&self.currents).filter_map(|(slot, current)| Some((slot, (*current)?)))
    }
}

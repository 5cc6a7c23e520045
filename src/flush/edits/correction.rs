//! What edits do to batches that were sealed before them.
//!
//! An entry that is deleted or renamed gives way to a *stand-in*, which is for no bucket. It keeps the entry's
//! position and partition, so markers still say whether the store had the entry. A renamed entry travels in its
//! stand-in's value, and is sent apart if the store never had it under its old name.

use crate::history::{Action, Edit, stand_in_for};
use crate::model::{Batch, Entry, Item, Items, Micros, Minute, Series, Step, Steps, codec, minute_of};
use crate::spool::{BatchPlace, Corrector};

/// Starts the value of a renamed entry's stand-in. No type has this letter.
const RENAMED: u8 = b'>';
/// Turns a writer into the one that sends its renamed entries.
const FORWARDER: u64 = 0x5bd1_e995_9e37_79b9;

pub(super) struct Correction {
    pub edit: Edit,
    /// Batches from this order on were sealed after the daemon had seen the edit.
    pub before: u64,
    /// When the edit was asked for, by this host's clock. `None` if the daemon saw it while it was under way.
    pub time: Option<Micros>,
}

impl Correction {
    /// A batch whose flush interval holds the edit's time has samples from both sides. They all count as earlier.
    fn precedes(&self, entry: &Entry, sealed: Micros, began: Micros) -> bool {
        self.time.is_none_or(|time| sealed <= time || began < time && entry.minute <= minute_of(time))
    }
}

/// An entry that a stand-in carries, and the number of the last edit that it has been through.
fn renamed<'a>(stand_in: &Entry<'a>) -> Option<(Entry<'a>, u64)> {
    let mut value = stand_in.value.strip_prefix(&[RENAMED])?;
    let (number, text, steps) = codec::take(&mut value).ok()?;
    Some((Entry { series: Series::from_text(text), steps: Steps::from_bits(steps), value, ..*stand_in }, number))
}

/// The minutes that an entry's samples may be from.
fn overlaps(entry: &Entry, minutes: &std::ops::Range<Minute>) -> bool {
    entry.minute < minutes.end && minutes.start < entry.minute + entry.steps.iter().next().map_or(1, Step::minutes)
}

/// In the order of their numbers.
#[derive(Default)]
pub(super) struct Corrections(pub Vec<Correction>);

impl Corrections {
    /// The value of the entry's stand-in, if it needs a new one.
    fn stand_in_value(&self, stored: &Entry, sealed: Micros, began: Micros, order: u64) -> Option<Vec<u8>> {
        let (entry, mut number) = renamed(stored).or((!stored.steps.is_empty()).then_some((*stored, 0)))?;
        let (mut new_series, since) = (None::<Series>, number);
        for Correction { edit, .. } in self
            .0
            .iter()
            .filter(|one| one.edit.number > since && order < one.before && one.precedes(&entry, sealed, began))
        {
            match edit.action(new_series.as_ref().map_or(entry.series, Series::borrowed)) {
                // Its readings would take the place of the sum. They keep their name, for a later rename to add.
                Some(Action::MoveTo(target)) if edit.staging(target.kind()).is_some() => {
                    (new_series, number) = (new_series.or_else(|| Some(entry.series.owned())), edit.number);
                }
                Some(Action::MoveTo(target)) => (new_series, number) = (Some(target), edit.number),
                Some(Action::Erase(minutes)) if !overlaps(&entry, &minutes) => {}
                Some(Action::Delete | Action::Erase(_)) => return Some(Vec::new()),
                None => {}
            }
        }
        let mut value = Vec::new();
        codec::put(&mut value, &(RENAMED, number, new_series?.text(), entry.steps.bits()));
        value.extend_from_slice(entry.value);
        Some(value)
    }
}

impl Corrector for Corrections {
    fn correct(&self, batch: &Batch, place: BatchPlace) -> Option<Items> {
        let (header, mut items, mut has_changed) = (batch.header, Items::default(), false);
        // An earlier process merged the flushes of one minute, or more.
        let guess =
            if header.first < header.last { Step::Minute.bucket_at(header.sealed).start() } else { header.sealed };
        for item in batch.items.iter() {
            if let Item::Entry(entry) = item
                && let Some(value) =
                    self.stand_in_value(&entry, header.sealed, place.began.unwrap_or(guess), place.order)
            {
                let (series, steps) = (stand_in_for(entry.series), Steps::from_bits(0));
                items.push(Item::Entry(Entry { series, steps, value: &value, ..entry }));
                has_changed = true;
            } else {
                items.push(item);
            }
        }
        has_changed.then_some(items)
    }
}

pub fn has_renamed_entries(batch: &Batch) -> bool {
    batch.entries().any(|entry| renamed(&entry).is_some())
}

/// A batch of the renamed entries that the store `lacks`, if any. The others keep their positions in it, for no bucket.
pub(super) fn forwarded(batch: &Batch, lacks: &[bool]) -> Option<Batch> {
    let (header, mut items, mut is_needed) = (batch.header, Items::default(), false);
    for ((entry, _), lacks) in batch.entries().zip(lacks).filter_map(|(entry, lacks)| Some((renamed(&entry)?, *lacks)))
    {
        items.push(Item::Entry(Entry { steps: if lacks { entry.steps } else { Steps::from_bits(0) }, ..entry }));
        is_needed |= lacks;
    }
    is_needed.then(|| items.seal(header.writer ^ FORWARDER, header.first..=header.last, header.sealed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Change, HashedSelector};
    use crate::model::{Kind, Pattern, SECOND};

    fn correction(number: u64, name: &str, to: Option<&str>, time: Option<Micros>) -> Correction {
        let change = to.map_or(Change::Delete { minutes: None }, |to| Change::Rename {
            to: to.into(),
            drop_tags: vec![],
            staging: None,
        });
        let edit = Edit::new(HashedSelector::new(&[Pattern::new(name)], &[], None), vec![], change, 0);
        Correction { edit: Edit { number, ..edit }, before: 1, time }
    }

    fn corrected(corrections: &Corrections, batch: &Batch, began: Micros) -> Option<Batch> {
        Some(corrections.correct(batch, BatchPlace { order: 0, began: Some(began) })?.seal(
            1,
            1..=1,
            batch.header.sealed,
        ))
    }

    fn batch(names: &[&str], sealed: Micros) -> Batch {
        let mut items = Items::default();
        for series in names.iter().map(|name| Series::untagged(name, Kind::Counter)) {
            items.push(Item::Entry(Entry { series: series.borrowed(), minute: 0, steps: Steps::ALL, value: b"c\x02" }));
        }
        items.seal(1, 1..=1, sealed)
    }

    fn names(batch: &Batch) -> Vec<String> {
        batch.entries().filter(|entry| !entry.steps.is_empty()).map(|entry| entry.series.to_string()).collect()
    }

    #[test]
    fn edits_apply_in_order_and_once() {
        let edits = [(2, "b", None), (4, "a", Some("b")), (6, "c", Some("d")), (8, "d", None)];
        let corrections = Corrections(edits.map(|(number, name, to)| correction(number, name, to, None)).into());
        let once = corrected(&corrections, &batch(&["a", "b", "c", "e"], 0), 0).unwrap();
        assert_eq!((names(&once), once.header.count), (vec!["e".to_owned()], 4));
        assert_eq!(names(&forwarded(&once, &[true; 4]).unwrap()), ["b"]);
        assert!(forwarded(&once, &[false, true, true, true]).is_none());
        assert!(corrected(&corrections, &once, 0).is_none());
    }

    #[test]
    fn a_daemon_that_was_away_keeps_its_later_samples() {
        let corrections = Corrections(vec![correction(2, "a", None, Some(10 * SECOND))]);
        let is_deleted = |(began, sealed): (i64, i64)| {
            corrected(&corrections, &batch(&["a"], sealed * SECOND), began * SECOND).is_some()
        };
        assert_eq!([(8, 9), (9, 11), (11, 12)].map(is_deleted), [true, true, false]);
    }
}

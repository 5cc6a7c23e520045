//! Turns a run of one series' minutes, as an import brings them, into few writes.
//!
//! Frames that follow each other are one `APPEND`. So a counter's hour and day are added to once for the run,
//! and of a gauge's readings only the latest sets its present value.

use std::borrow::Cow;

use crate::model::{Entry, Number, Step, Steps, Value};

/// A shorter run would gain nothing.
const MIN_RUN: usize = 4;

/// An entry, or what stands for part of several.
pub(super) struct Write<'a> {
    entry: Entry<'a>,
    /// In place of the entry's own.
    value: Cow<'a, [u8]>,
    /// Set for a gauge whose next write has a later reading.
    pub is_superseded: bool,
}

impl<'a> Write<'a> {
    fn of(entry: Entry<'a>) -> Write<'a> {
        Write { entry, value: entry.value.into(), is_superseded: false }
    }

    pub fn entry(&self) -> Entry<'_> {
        Entry { value: &self.value, ..self.entry }
    }
}

/// Writes that leave the store as these entries would.
pub(super) fn writes_of<'a>(entries: &[Entry<'a>]) -> Vec<Write<'a>> {
    let mut writes = Vec::with_capacity(entries.len());
    let key = |entry: &Entry<'a>| (entry.series, entry.steps, Step::Hour.bucket_of(entry.minute));
    for run in entries.chunk_by(|one, next| key(one) == key(next)) {
        if run.len() < MIN_RUN {
            writes.extend(run.iter().copied().map(Write::of));
        } else if let Some(total) = hour_and_day(run) {
            writes.push(total);
            writes
                .extend(run.iter().map(|entry| Write::of(Entry { steps: Steps::from_iter([Step::Minute]), ..*entry })));
        } else {
            let stamps: Vec<_> = run.iter().map(absolute_stamp).chain([None]).collect();
            let is_superseded = |pair: &[Option<i64>]| matches!(pair, [Some(own), Some(next)] if own < next);
            let write =
                |(entry, pair): (&Entry<'a>, _)| Write { is_superseded: is_superseded(pair), ..Write::of(*entry) };
            writes.extend(run.iter().zip(stamps.windows(2)).map(write));
        }
    }
    writes
}

/// For minutes of a counter whose amounts are whole, as the order in which those are added does not matter.
fn hour_and_day<'a>(run: &[Entry<'a>]) -> Option<Write<'a>> {
    let last = *run.last().filter(|last| last.steps.contains(Step::Minute))?;
    let (mut total, mut value) = (Number::default(), Vec::new());
    for entry in run {
        let Value::Counter(number) = decoded(entry)? else { return None };
        total += Some(number).filter(|number| number.as_whole().is_some() && number.fits())?;
    }
    Value::Counter(total.fits().then_some(total)?).encode(&mut value);
    let steps = last.steps.iter().filter(|step| *step != Step::Minute).collect();
    Some(Write { entry: Entry { steps, ..last }, value: value.into(), is_superseded: false })
}

/// For a gauge that does not depend on its present value.
fn absolute_stamp(entry: &Entry) -> Option<i64> {
    let Value::Gauge(gauge) = decoded(entry)? else { return None };
    Some(gauge.absolute.filter(|_| gauge.relative.is_none())?.stamp)
}

/// A sketch is not worth decoding.
fn decoded(entry: &Entry) -> Option<Value> {
    if entry.series.kind().is_sketch() { None } else { Value::decode(entry.value).ok() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Gauge, Kind, Series, Stat};

    /// Each write's minute, the bits of its steps, its value, and whether it is superseded.
    fn writes(kind: Kind, values: Vec<Value>) -> Vec<(u32, u8, Value, bool)> {
        let series = Series::untagged("a", kind);
        let mut encoded = vec![Vec::new(); values.len()];
        values.into_iter().zip(&mut encoded).for_each(|(mut value, out)| value.encode(out));
        let entry = |(minute, value)| Entry { series: series.borrowed(), minute, steps: Steps::ALL, value };
        let entries: Vec<_> = (56..).zip(encoded.iter().map(Vec::as_slice)).map(entry).collect();
        let shown = |write: &Write| {
            let Entry { minute, steps, value, .. } = write.entry();
            (minute, steps.bits(), Value::decode(value).unwrap(), write.is_superseded)
        };
        writes_of(&entries).iter().map(shown).collect()
    }

    #[test]
    fn whole_amounts_of_one_hour_are_added_up_unless_they_would_overflow() {
        let counters = |amounts: &[f64]| {
            let values = amounts.iter().map(|amount| Value::Counter((*amount).into())).collect();
            let shown = |(minute, steps, value, _)| match value {
                Value::Counter(number) => (minute, steps, number.as_f64()),
                _ => unreachable!(),
            };
            Vec::from_iter(writes(Kind::Counter, values).into_iter().map(shown))
        };
        assert_eq!(
            counters(&[1.0, 2.0, 3.0, -4.0, 5.0]),
            [(59, 6, 2.0), (56, 1, 1.0), (57, 1, 2.0), (58, 1, 3.0), (59, 1, -4.0), (60, 7, 5.0)]
        );
        for amounts in [[1.0, 2.0, 0.5, 4.0], [4e18; 4]] {
            assert_eq!(counters(&amounts), Vec::from_iter((56..).zip(amounts).map(|(at, amount)| (at, 7, amount))));
        }
    }

    #[test]
    fn a_reading_sets_the_present_value_if_a_change_or_an_older_reading_follows() {
        let reading = |stamp| Gauge::from(Stat::of(1.0, stamp));
        let change = Gauge { relative: Some(Stat::of(1.0, 9)), ..Gauge::default() };
        let superseded = |gauges: [Gauge; 4]| {
            let writes = writes(Kind::Gauge, gauges.map(|gauge| Value::Gauge(gauge.into())).into());
            Vec::from_iter(writes.into_iter().map(|write| write.3))
        };
        assert_eq!(superseded([1, 3, 2, 4].map(reading)), [true, false, true, false]);
        assert_eq!(superseded([reading(1), reading(2), change, reading(10)]), [true, false, false, false]);
    }
}

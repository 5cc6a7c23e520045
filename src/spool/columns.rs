//! A batch's items, taken apart into columns of like bytes, each compressed with zstd.
//!
//! Decoding gives back the same items in the same order, byte for byte. A value whose encoding is
//! not known here is kept as it is.

use super::numbers::{put_delta, put_float, take_delta, take_float};
use crate::model::{Damaged, Entry, Item, Items, Series, SessionEvent, Steps, codec};

/// The most that one file may decompress to. Merging keeps every batch far below it.
const MAX_DECODED_BYTES: usize = 1 << 30;

/// An item's tag is its form and these flags. Forms 0 to 4 are values that start with that one of
/// [`PREFIXES`]. The rest of such a value goes in the form's own column.
const PREFIXES: [&[u8]; 5] = [b"c", b"s\0", b"g", b"t", b""];
const ONE_READING: u8 = 5;
const ONE_SAMPLE: u8 = 6;
const SESSION_EVENT: u8 = 7;
const FORM: u8 = 7;
/// The minute or the steps differ from the previous entry's.
const NEW_TIME: u8 = 8;

/// The order of the fields is part of the stored format.
#[derive(Default)]
struct Columns<T> {
    tags: T,
    series: T,
    times: T,
    lengths: T,
    scales: T,
    digits: T,
    stamps: T,
    units: T,
    sessions: T,
    values: [T; PREFIXES.len()],
}

impl<T> Columns<T> {
    fn each(&mut self) -> impl Iterator<Item = &mut T> {
        let Columns { tags, series, times, lengths, scales, digits, stamps, units, sessions, values } = self;
        [tags, series, times, lengths, scales, digits, stamps, units, sessions].into_iter().chain(values)
    }
}

/// What the next item is compared with.
#[derive(Default)]
struct Previous {
    time: (crate::model::Minute, u8),
    stamp: u64,
}

/// Appends the items to `out`.
pub(super) fn encode(items: &Items, out: &mut Vec<u8>) {
    let (mut columns, mut previous) = (Columns::<Vec<u8>>::default(), Previous::default());
    for item in items.iter() {
        let tag = match item {
            Item::Entry(entry) => columns.put_entry(entry, &mut previous),
            Item::Session(SessionEvent { pool, id, time, ttl }) => {
                codec::put(&mut columns.sessions, &(ttl, pool, id));
                put_delta(&mut columns.stamps, time.cast_unsigned(), &mut previous.stamp);
                SESSION_EVENT
            }
        };
        columns.tags.push(tag);
    }
    columns.each().for_each(|column| codec::put_compressed(out, column));
}

impl Columns<Vec<u8>> {
    /// Gives the entry's tag.
    fn put_entry(&mut self, entry: Entry, previous: &mut Previous) -> u8 {
        let mut tag = self.put_value(entry.value, previous);
        codec::put(&mut self.series, entry.series.text());
        let time = (entry.minute, entry.steps.bits());
        if std::mem::replace(&mut previous.time, time) != time {
            codec::put(&mut self.times, &time);
            tag |= NEW_TIME;
        }
        tag
    }

    /// Gives the value's form.
    fn put_value(&mut self, value: &[u8], previous: &mut Previous) -> u8 {
        if let Some((reading, stamp)) = one_reading(value) {
            put_float(&mut self.scales, &mut self.digits, reading);
            put_delta(&mut self.stamps, stamp, &mut previous.stamp);
            ONE_READING
        } else if let [b'T', unit, sample @ ..] = value
            && let Ok(sample) = sample.try_into()
        {
            put_float(&mut self.scales, &mut self.digits, f64::from_le_bytes(sample));
            self.units.push(*unit);
            ONE_SAMPLE
        } else {
            let form = PREFIXES.iter().take_while(|prefix| !value.starts_with(prefix)).count();
            let rest = &value[PREFIXES[form].len()..];
            codec::put(&mut self.lengths, &rest.len());
            self.values[form].extend_from_slice(rest);
            form as u8
        }
    }
}

/// The reading and the stamp of a gauge in its short encoding.
fn one_reading(value: &[u8]) -> Option<(f64, u64)> {
    let mut rest = value.strip_prefix(b"G")?;
    let reading = codec::take(&mut rest).ok()?;
    // A varint that is padded with a zero would come back shorter.
    (rest.is_empty() && value.last() != Some(&0)).then_some(reading)
}

pub(super) fn decode(mut bytes: &[u8]) -> Result<Items, Damaged> {
    let (mut buffers, mut room) = (Columns::<Vec<u8>>::default(), MAX_DECODED_BYTES);
    for buffer in buffers.each() {
        *buffer = codec::take_compressed(&mut bytes, room)?;
        room -= buffer.len();
    }

    let mut columns = Columns::<&[u8]>::default();
    columns.each().zip(buffers.each()).for_each(|(column, buffer)| *column = buffer);

    let (mut items, mut previous, mut value) = (Items::default(), Previous::default(), Vec::new());
    for &tag in columns.tags {
        if tag == SESSION_EVENT {
            let (ttl, pool, id) = codec::take(&mut columns.sessions)?;
            let time = take_delta(&mut columns.stamps, &mut previous.stamp)?.cast_signed();
            items.push(Item::Session(SessionEvent { pool, id, time, ttl }));
        } else {
            columns.take_value(tag & FORM, &mut previous, &mut value)?;
            let series = Series::from_text(codec::take(&mut columns.series)?);
            if tag & NEW_TIME != 0 {
                previous.time = codec::take(&mut columns.times)?;
            }
            let (minute, steps) = previous.time;
            items.push(Item::Entry(Entry { series, minute, steps: Steps::from_bits(steps), value: &value }));
        }
        if items.size() > MAX_DECODED_BYTES {
            return Err(Damaged);
        }
    }
    Ok(items)
}

impl Columns<&[u8]> {
    fn take_value(&mut self, form: u8, previous: &mut Previous, value: &mut Vec<u8>) -> Result<(), Damaged> {
        value.clear();
        match form {
            ONE_READING => {
                let reading = take_float(&mut self.scales, &mut self.digits)?;
                codec::put(value, &(b'G', reading, take_delta(&mut self.stamps, &mut previous.stamp)?));
            }
            ONE_SAMPLE => {
                let unit: u8 = codec::take(&mut self.units)?;
                codec::put(value, &(b'T', unit, take_float(&mut self.scales, &mut self.digits)?));
            }
            _ => {
                let (column, length) = (self.values.get_mut(usize::from(form)), codec::take(&mut self.lengths)?);
                let rest = column.and_then(|column| column.split_off(..length)).ok_or(Damaged)?;
                value.extend_from_slice(PREFIXES[usize::from(form)]);
                value.extend_from_slice(rest);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_as_a_value_come_back_the_same() {
        let (mut random, mut items) = (fastrand::Rng::with_seed(1), Items::default());
        for _ in 0..20_000 {
            let mut value = vec![*random.choice(b"cgstGTTx").unwrap()];
            value.resize_with(random.usize(..14), || *random.choice(&[0, 0, 1, 0x40, 0x80, 0xf8, 0xff]).unwrap());
            let (series, steps) = (Series::from_text("a\x01c"), Steps::from_bits(random.u8(..8)));
            items.push(Item::Entry(Entry { series, minute: random.u32(..3), steps, value: &value }));
            let ttl = random.bool().then(|| random.i64(..));
            items.push(Item::Session(SessionEvent { pool: "web", id: "ÿ", time: random.i64(..), ttl }));
        }
        let mut bytes = Vec::new();
        encode(&items, &mut bytes);
        assert!(decode(&bytes).unwrap() == items);
    }

    #[test]
    fn a_column_cannot_be_longer_than_it_says_or_than_the_bound() {
        for (length, is_read) in [(1000, true), (999, false), (MAX_DECODED_BYTES + 1, false)] {
            let mut bytes = vec![0];
            codec::put(&mut bytes, &(length, zstd::bulk::compress(&[0; 1000], 1).unwrap(), [0u8; 12]));
            assert_eq!(decode(&bytes).is_ok(), is_read, "{length}");
        }
    }
}

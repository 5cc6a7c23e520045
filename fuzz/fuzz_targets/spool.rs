//! Any bytes as a spool file, as a batch behind a valid checksum, and as one value: nothing panics.
//! As a value, they also come back from a file unchanged.

#![no_main]

use tallyd::model::{Entry, Item, Items, Series, Steps, Value};
use tallyd::spool::{decode, encode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(decode(bytes));
    let mut totals: [Option<Value>; 4] = Default::default();
    let mut add = |encoded: &[u8]| {
        let Ok(value) = Value::decode(encoded) else { return };
        let total = &mut totals[value.kind() as usize];
        value.merge_into(total);
    };
    add(bytes);
    add(bytes);

    for format in [1, 2] {
        let body = [&[format, 0], bytes].concat();
        let Ok(batch) = decode(&[b"TLYD", &crc32fast::hash(&body).to_le_bytes(), &body[..]].concat()) else { continue };
        for entry in batch.entries() {
            drop(entry.series.to_string());
            add(entry.value);
        }
    }

    let mut items = Items::default();
    items.push(Item::Entry(Entry { series: Series::from_text("a\x01c"), minute: 1, steps: Steps::ALL, value: bytes }));
    let batch = items.seal(1, 1..=1, 0);
    assert_eq!(decode(&encode(&batch)).unwrap().items, batch.items);

    for mut total in totals.into_iter().flatten() {
        total.encode(&mut Vec::new());
        match total {
            Value::Timer(mut timer) => drop(timer.quantile(0.5)),
            Value::Set(mut set) => drop(set.unique()),
            Value::Counter(number) => drop((number.fits(), number.to_string())),
            Value::Gauge(gauge) => drop(gauge.resolve(&mut Default::default())),
        }
    }
});

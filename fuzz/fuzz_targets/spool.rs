//! Any bytes as a spool file, as a batch behind a valid checksum, and as one value: nothing panics.

#![no_main]

use tallyd::model::{Item, Value};
use tallyd::spool::decode;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(decode(bytes.to_vec()));
    let mut totals: [Option<Value>; 4] = Default::default();
    let mut add = |encoded: &[u8]| {
        let Ok(value) = Value::decode(encoded) else { return };
        let total = &mut totals[value.kind() as usize];
        value.merge_into(total);
    };
    add(bytes);
    add(bytes);

    let body = [&[1, 0], bytes].concat();
    if let Ok(batch) = decode([b"TLYD", &crc32fast::hash(&body).to_le_bytes(), &body[..]].concat()) {
        for item in batch.items() {
            if let Ok(Item::Entry(entry)) = item {
                drop(entry.series.to_string());
                add(entry.value);
            }
        }
    }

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

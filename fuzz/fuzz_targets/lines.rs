//! Any bytes as a datagram: nothing panics, and what is accepted can be stored and shown.

#![no_main]

use std::sync::{Arc, LazyLock};

use tallyd::aggregate::Aggregator;
use tallyd::mapping::Mapping;
use tallyd::model::{Item, Micros, SECOND, Value};
use tallyd::settings::Settings;

const NOW: Micros = 1_800_000_000 * SECOND;
static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(Arc::default);

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    let aggregator = Aggregator::new(SETTINGS.clone(), Mapping::default());
    let intake = aggregator.intake();
    // The second time, every spelling is known and takes the fast path.
    let [first, second] = [NOW, NOW + 60 * SECOND].map(|now| {
        let mut outcomes = Vec::new();
        intake.burst(now).feed(datagram, |line, outcome| {
            tallyd::parse::mask(line, &SETTINGS.sessions.prefix);
            let is_dated = line.windows(2).any(|pair| matches!(pair, b"|T" | b"d:"));
            outcomes.push(outcome.is_ok() || is_dated);
        });
        outcomes
    });
    assert_eq!(first, second, "the two paths disagree");
    aggregator.flush(NOW + 60 * SECOND, |items| {
        for item in items.iter() {
            if let Item::Entry(entry) = item {
                assert_eq!(Value::decode(entry.value).unwrap().kind(), entry.series.kind());
                assert!(!entry.series.to_string().contains(char::is_control));
            }
        }
    });
    let mut scrape = aggregator.begin_scrape(NOW + 60 * SECOND);
    while aggregator.next_chunk(&mut scrape).is_some() {}
});

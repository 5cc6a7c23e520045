//! A flood of new names at a store that has no room for them.

use crate::harness::Backend;

crate::on_backends!([embedded, redis, cluster][a_stored_name_keeps_its_total_in_a_flood_of_new_ones]);

fn a_stored_name_keeps_its_total_in_a_flood_of_new_ones(backend: &Backend) {
    // Each run flushes at its stop, so that the flood and the stored names share a batch.
    let setup =
        backend.setup().set("limits.stored_series", "300").set("flush_interval", "1m").set("redis.timeout", "30s");
    let stored = |tag: u8| (0..300).map(move |number| format!("n{number}.stored:1|c|#tag:{tag}"));
    let flood = (0..300).step_by(2).map(|number| format!("n{number}.new:1|c|#tag:1"));
    for lines in [stored(1).collect::<Vec<_>>(), flood.chain(stored(2).step_by(50)).collect()] {
        let mut daemon = setup.start();
        daemon.send_lines(lines);
        daemon.stop();
    }
    let daemon = setup.start();
    for number in (0..300).step_by(50) {
        assert_eq!(daemon.total(&format!("n{number}.stored"), "day")["value"], 2, "{number}");
    }
    assert_eq!(daemon.get("/v1/series?name=*.new").json()["series"], serde_json::json!([]));
}

//! Each case of `tests/data/wire.json`, through the real binary.

use serde_json::Value;

use crate::harness::{Backend, await_eq};

crate::on_backends!([embedded, redis, cluster][every_case_gives_its_series]);

fn datagrams(case: &Value) -> Vec<Vec<u8>> {
    let texts =
        |key: &str| case[key].as_array().into_iter().flatten().map(|text| text.as_str().unwrap()).collect::<Vec<_>>();
    let from_hex =
        |hex: &str| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    texts("send").into_iter().map(Vec::from).chain(texts("send_hex").into_iter().map(from_hex)).collect()
}

fn is_close(field: &str, found: &Value, wanted: &Value) -> bool {
    let tolerance = if field.starts_with('p') { 0.01 } else { 1e-9 };
    match (found.as_f64(), wanted.as_f64()) {
        _ if wanted.is_i64() && !field.starts_with('p') => found == wanted,
        (Some(found), Some(wanted)) => (found - wanted).abs() <= tolerance * wanted.abs(),
        _ => false,
    }
}

fn every_case_gives_its_series(backend: &Backend) {
    let daemon = backend.setup().start();
    let cases: Value = serde_json::from_str(include_str!("../data/wire.json")).unwrap();
    let (cases, mut rejected) = (cases["cases"].as_array().unwrap(), 0.0);
    for case in cases {
        datagrams(case).iter().for_each(|datagram| daemon.send(datagram));
        rejected += case["rejected"].as_f64().unwrap();
        await_eq(|| daemon.metric("tallyd_lines_rejected_total"), rejected);
    }
    daemon.settle();
    assert_eq!(daemon.metric("tallyd_lines_rejected_total"), rejected);
    let wanted: Vec<&Value> = cases.iter().flat_map(|case| case["series"].as_array().unwrap()).collect();
    for step in ["minute", "hour", "day"] {
        let answer = daemon.get(&format!("/v1/query?name=*&step={step}")).json();
        let found = answer["series"].as_array().unwrap();
        assert_eq!(found.len(), wanted.len() + 1, "only the series that settled it is extra");
        for series in &wanted {
            let same = found.iter().find(|found| ["name", "type", "tags"].iter().all(|key| found[key] == series[key]));
            let total = &same.unwrap_or_else(|| panic!("{series} is missing"))["total"];
            for (field, value) in series["total"].as_object().unwrap() {
                assert!(is_close(field, &total[field], value), "{series} by {step} has {total}");
            }
        }
    }
}

//! The recipes of the docs and the dashboards of `config/grafana/history`, on the demo's traffic.

use regex::Regex;
use serde_json::Value;

use super::{post, results};
use crate::harness::{Daemon, Setup, await_eq};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn assert_has_data(daemon: &Daemon, query: &str, is_instant: bool) {
    let now = jiff::Timestamp::now().as_second();
    let (start, end) = ((now - 6 * 3600).to_string(), now.to_string());
    let form = [("query", query), ("start", &start), ("end", &end), ("step", "10m")];
    let found = results(&post(&daemon.url(), if is_instant { "query" } else { "query_range" }, &form).1);
    assert!(!found.is_empty() && found.values().flatten().all(|sample| sample.1 >= 0.0), "{query}: {found:?}");
}

/// The values of a variable's query, asked for as Grafana does.
fn options(daemon: &Daemon, query: &str) -> Vec<String> {
    let parts = Regex::new(r"^label_(?:values\((.+), (\w+)|names\((\w+))\)$").unwrap().captures(query).unwrap();
    let (path, selector) = match parts.get(3) {
        Some(name) => ("labels".into(), format!("{{__name__=~\".*{}.*\"}}", name.as_str())),
        None => (format!("label/{}/values", &parts[2]), parts[1].into()),
    };
    serde_json::from_value(post(&daemon.url(), &path, &[("match[]", &selector)]).1["data"].take()).unwrap()
}

#[test]
fn every_recipe_and_every_panel_has_data() {
    let setup = Setup::new();
    let tcp = format!("127.0.0.1:{}", setup.port);
    let daemon = setup.set("tcp", &tcp).start();
    assert!(daemon.setup.command().args(["demo", "--once", "--tcp", &tcp]).output().unwrap().status.success());
    // The command exits while its last lines, the sessions, may still wait in the socket.
    await_eq(|| daemon.get("/v1/sessions/demo").json()["active"].as_u64() > Some(10), true);
    daemon.settle();

    let docs = std::fs::read_to_string(format!("{ROOT}/docs/grafana.md")).unwrap();
    let recipes: Vec<&str> =
        docs.split("```promql").nth(1).unwrap().split("```").next().unwrap().split("\n\n").collect();
    assert_eq!(recipes.len(), 6);
    recipes.iter().for_each(|recipe| assert_has_data(&daemon, recipe, true));

    for (file, name) in
        [("counter", "demo_requests"), ("latency", "demo_latency"), ("uniques", "demo_visitors"), ("sessions", "")]
    {
        let dashboard = std::fs::read_to_string(format!("{ROOT}/config/grafana/history/{file}.json")).unwrap();
        let by = if file == "uniques" { "__name__" } else { "route" };
        let chosen = [("name", name), ("by", by), ("pool", "demo"), ("__range", "6h"), ("__interval", "10m")];
        let filled = chosen.iter().fold(dashboard, |text, (key, value)| {
            text.replace(&format!("${{{key}}}"), value).replace(&format!("${key}"), value)
        });
        let dashboard: Value = serde_json::from_str(&filled).unwrap();
        for variable in dashboard["templating"]["list"].as_array().unwrap().iter().filter(|own| own["type"] == "query")
        {
            let (found, wanted) = (
                options(&daemon, variable["query"].as_str().unwrap()),
                chosen.iter().find(|own| variable["name"] == own.0).unwrap(),
            );
            assert!(found.iter().any(|option| option == wanted.1), "{variable}: {found:?}");
        }
        for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|own| own["targets"].as_array().unwrap())
        {
            assert_has_data(&daemon, target["expr"].as_str().unwrap(), target["instant"] == true);
        }
    }
}

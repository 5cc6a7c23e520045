//! schemathesis makes requests from `/openapi.json`, and holds the answers to it.

use std::process::Command;

use crate::harness::{Setup, TOOLS};

const TOKEN: &str = "the-token-of-this-test";

#[test]
fn schemathesis_finds_no_failure_and_no_mismatch() {
    let daemon = Setup::new().set("http.token", TOKEN).start();
    daemon.send_lines([
        "api.hits:1|c|#env:prod",
        "api.load:0.5|g",
        "api.time:3|ms",
        "api.users:a|s",
        "sessions.web:a|s",
        "bad",
    ]);
    daemon.settle();
    let mut schemathesis = Command::new(format!("{TOOLS}/python/bin/schemathesis"));
    schemathesis
        .current_dir(daemon.setup.dir.path())
        .env("no_proxy", "127.0.0.1")
        .args([
            "--no-color",
            "--config-file",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/page/schemathesis.toml"),
        ])
        .args([
            "run",
            &format!("{}/openapi.json", daemon.url()),
            "--header",
            &format!("Authorization: Bearer {TOKEN}"),
        ]);
    super::run(&mut schemathesis);
    assert_eq!(daemon.get("/-/healthy").status, 200);
}

//! `tallyd delete` and `tallyd rename` show what they will do, and ask.

use std::io::Write;
use std::process::Stdio;

use super::{count, store};
use crate::harness::{Daemon, Setup};

#[track_caller]
fn run(daemon: &Daemon, arguments: &str, answer: &str, code: i32, words: &[&str]) {
    let mut command = daemon.setup.command();
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    drop(child.stdin.take().unwrap().write_all(answer.as_bytes()));
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(code) && words.iter().all(|words| text.contains(words)),
        "{arguments}: {text}"
    );
}

#[test]
fn nothing_changes_without_a_yes() {
    let daemon = Setup::new().start();
    store(&daemon, (0..12).map(|id| format!("hits:1|c|#id:{id}")));
    run(&daemon, "delete hits", "", 1, &["id:0", "and 2 more", "all history of 12 series", "add --yes"]);
    run(&daemon, "delete hits", "n\n", 1, &["nothing has changed"]);
    run(&daemon, "delete hits --dry-run --yes", "", 0, &["Nothing has changed"]);
    run(&daemon, "delete * --yes", "", 1, &["--all"]);
    run(&daemon, "rename hits api.hits", "", 1, &["moves 12 series to api.hits"]);
    assert_eq!(count(&daemon, "name=hits"), Some(12));

    run(&daemon, "delete hits --tag id=1*", "Yes\n", 0, &["Deleted all history of 3 series"]);
    run(&daemon, "rename hits --drop-tags zone,\tid --yes", "", 0, &["Moved 9 series"]);
    run(&daemon, "rename hits api.hits --yes --json", "", 0, &[r#"{"renamed":1}"#]);
    assert_eq!(daemon.total("api.hits", "day")["value"], 9);
}

#[test]
fn a_typo_is_named_and_leaves_no_record() {
    let daemon = Setup::new().start();
    store(&daemon, ["load:1|g|#host:a"]);
    run(&daemon, "rename load --drop-tags hots", "", 0, &[r#"no series of load has the tag "hots""#, "No stored"]);
    run(&daemon, "rename load cpu --drop-tags host,zone", "", 1, &[r#"the tag "zone""#, "Gauges are added up"]);
    for arguments in ["delete laod", "delete laod --yes", "rename laod cpu", "rename laod cpu --yes"] {
        run(&daemon, arguments, "", 0, &["No stored series matches."]);
    }
    assert!(!daemon.setup.data_dir().join("spool/edits").exists());
    run(&daemon, "delete load --yes", "", 0, &["Deleted"]);
    assert!(daemon.setup.data_dir().join("spool/edits").exists());
}

//! Deleting and renaming series on running daemons.

mod commands;
mod delete;
mod fold;
mod losses;
mod model;
mod rename;
mod samples;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Backend, Daemon, Setup, await_eq, eventually};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A leader that is killed is replaced within a few seconds.
fn setup(backend: &Backend) -> Setup {
    backend.setup().set("sessions.reconcile_interval", "1s")
}

/// The embedded store serves one daemon.
fn fleet(backend: &Backend, size: usize) -> Vec<Daemon> {
    (0..if backend.servers().is_empty() { 1 } else { size }).map(|_| setup(backend).start()).collect()
}

fn store(daemon: &Daemon, lines: impl IntoIterator<Item = impl AsRef<str>>) {
    daemon.send_lines(lines);
    daemon.settle();
}

#[track_caller]
fn ok(daemon: &Daemon, method: &str, path: &str, body: &str) -> Value {
    let reply = daemon.request(method, path, body);
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.json()
}

#[track_caller]
fn delete(daemon: &Daemon, query: &str) -> Value {
    ok(daemon, "DELETE", &format!("/v1/series?{query}"), "")
}

#[track_caller]
fn rename(daemon: &Daemon, body: Value) -> Value {
    ok(daemon, "POST", "/v1/series/rename", &body.to_string())
}

fn count(daemon: &Daemon, query: &str) -> Option<usize> {
    daemon.get(&format!("/v1/series?{query}")).json()["series"].as_array().map(Vec::len)
}

/// For two long answers, of which it shows only where they first differ.
#[track_caller]
pub fn assert_same(found: &str, wanted: &str) {
    let same = found.bytes().zip(wanted.bytes()).take_while(|(one, other)| one == other).count();
    let [found_part, wanted_part] =
        [found, wanted].map(|text| &text[same.saturating_sub(200)..text.len().min(same + 100)]);
    assert_eq!(found_part, wanted_part);
    assert!(found.len() > 1000, "{found}");
}

/// Merges every head into blocks. An embedded store's daemon must be stopped.
pub fn compact(backend: &Backend, host: &Setup) {
    let opened = backend.open(|settings| settings.data_dir = Some(host.data_dir()));
    let (history, cutoff) = (&opened.store.history, opened.store.history.retention.cutoff());
    for hours in [2, 4] {
        let later = (now() + hours * HOUR) * 1_000_000;
        while history.upkeep.compact(cutoff, later.into()).unwrap() {}
    }
}

/// kill -9 of every server at once, and a start from their snapshots.
fn restart_servers(backend: &mut Backend) {
    let servers = match backend {
        Backend::Embedded => &mut [][..],
        Backend::Redis(redis) => std::slice::from_mut(redis),
        Backend::Cluster(cluster) => &mut cluster.nodes,
    };
    servers.iter_mut().for_each(|server| server.process.kill());
    servers.iter_mut().for_each(|server| server.restart());
}

fn on_each_server(backend: &Backend, words: &[&str]) {
    backend.servers().iter().for_each(|server| server.run::<()>(words));
}

/// Leaves these lines, as one batch, in the spool of a daemon that is then killed.
fn strand(backend: &Backend, daemon: &mut Daemon, lines: &[String]) {
    daemon.settle();
    on_each_server(backend, &["CLIENT", "PAUSE", "60000", "WRITE"]);
    let sealed = daemon.metric("tallyd_batches_sealed_total");
    daemon.send(lines.join("\n"));
    await_eq(|| daemon.metric("tallyd_batches_sealed_total") > sealed, true);
    daemon.process.kill();
    on_each_server(backend, &["CLIENT", "UNPAUSE"]);
}

/// Whether the bytes hold the text, as it is or in any zstd frame among them.
fn holds(bytes: &[u8], text: &str) -> bool {
    let unpacked = |start: usize| {
        let mut out = Vec::new();
        drop(std::io::Read::read_to_end(&mut zstd::Decoder::new(&bytes[start..]).unwrap().single_frame(), &mut out));
        out
    };
    let finds = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    finds(bytes) || memchr::memmem::find_iter(bytes, b"\x28\xb5\x2f\xfd").any(|start| finds(&unpacked(start)))
}

fn files_with(dir: &Path, text: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().flatten().map(|file| file.path());
    let search = |path: PathBuf| match std::fs::read(&path) {
        Err(_) if path.is_dir() => files_with(&path, text),
        bytes => bytes.is_ok_and(|bytes| holds(&bytes, text)).then_some(path).into_iter().collect(),
    };
    paths.flat_map(search).collect()
}

/// Waits until no file of the daemons, and no key or value of the servers, holds the text.
fn await_gone(backend: &Backend, daemons: &[Daemon], text: &str) {
    on_each_server(backend, &["CONFIG", "SET", "rdbcompression", "no"]);
    eventually(|| {
        backend.servers().iter().try_for_each(|server| server.try_run::<()>(&["SAVE"]))?;
        let dirs = daemons
            .iter()
            .map(|daemon| daemon.setup.data_dir())
            .chain(backend.servers().iter().map(|server| server.dir.path().into()));
        let found: Vec<_> = dirs.flat_map(|dir| files_with(&dir, text)).collect();
        found.is_empty().then_some(()).ok_or(format!("{text} is still in {found:?}"))
    });
}

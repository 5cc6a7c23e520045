//! Lets people see lines: recent rejected ones always, and all of them through a tap.
//! Set members are masked before anything is kept. No reader ever waits for a tap.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use utoipa::ToSchema;

use crate::model::{Micros, Pattern, SECOND};
use crate::parse::{self, Reason};

const SENDERS_PER_REASON: usize = 5;
const MOST_REPEATS: usize = 32;
const MOST_TAPS: usize = 16;
const TAP_QUEUE: usize = 1024;

/// A recent line that was rejected, which stands for all with its reason and sender.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rejection {
    pub reason: String,
    pub explanation: String,
    /// An IP address or `unix`; `unknown` for a first rejection amid heavy traffic.
    pub sender: String,
    pub line: String,
    #[schema(value_type = String, format = DateTime)]
    pub time: jiff::Timestamp,
    pub count: u64,
}

/// A line as a tap shows it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tapped {
    #[schema(value_type = String, format = DateTime)]
    pub time: jiff::Timestamp,
    pub sender: String,
    pub line: String,
    /// Set if it was rejected.
    pub reason: Option<String>,
    pub explanation: Option<String>,
    /// Matching lines before this one that the tap was too slow for.
    pub missed: u64,
}

struct Outlet {
    names: Pattern,
    only_rejected: bool,
    queue: mpsc::Sender<Tapped>,
    missed: AtomicU64,
}

/// Oldest first.
type BySender = Vec<(Option<IpAddr>, Rejection)>;

pub struct Watch {
    sessions_prefix: String,
    rejections: Mutex<foldhash::HashMap<Reason, BySender>>,
    outlets: RwLock<Vec<Outlet>>,
    tapped: AtomicBool,
}

/// Live lines, until it is dropped.
pub struct Tap {
    pub lines: mpsc::Receiver<Tapped>,
    watch: Arc<Watch>,
}

/// Sees the lines of one burst.
pub(super) struct Witness<'a> {
    watch: &'a Watch,
    tapped: bool,
    now: Micros,
    /// Rejections like one that it has kept. They are counted when it is dropped, so that readers
    /// share no lock for each bad line.
    repeats: Vec<(Reason, Option<IpAddr>, u64)>,
}

fn show(sender: Option<IpAddr>) -> String {
    sender.map_or("unix".into(), |sender| if sender.is_unspecified() { "unknown".into() } else { sender.to_string() })
}

impl Watch {
    pub fn new(sessions_prefix: &str) -> Watch {
        Watch {
            sessions_prefix: sessions_prefix.into(),
            rejections: Mutex::default(),
            outlets: RwLock::default(),
            tapped: false.into(),
        }
    }

    /// Newest first.
    pub fn rejections(&self) -> Vec<Rejection> {
        let mut all: Vec<_> = self.rejections.lock().values().flatten().map(|kept| kept.1.clone()).collect();
        all.sort_by_key(|rejection| std::cmp::Reverse(rejection.time));
        all
    }

    /// `None` if too many are open.
    pub fn tap(self: &Arc<Self>, names: Pattern, only_rejected: bool) -> Option<Tap> {
        let mut outlets = self.outlets.write();
        let (queue, lines) = (outlets.len() < MOST_TAPS).then(|| mpsc::channel(TAP_QUEUE))?;
        outlets.push(Outlet { names, only_rejected, queue, missed: 0.into() });
        self.tapped.store(true, Relaxed);
        Some(Tap { lines, watch: self.clone() })
    }

    pub(super) fn is_tapped(&self) -> bool {
        self.tapped.load(Relaxed)
    }

    pub(super) fn witness(&self, now: Micros) -> Witness<'_> {
        Witness { watch: self, tapped: self.is_tapped(), now, repeats: Vec::new() }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.lines.close();
        let mut outlets = self.watch.outlets.write();
        outlets.retain(|outlet| !outlet.queue.is_closed());
        self.watch.tapped.store(!outlets.is_empty(), Relaxed);
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        for (reason, sender, count) in self.repeats.drain(..).filter(|repeat| repeat.2 > 0) {
            let mut rejections = self.watch.rejections.lock();
            if let Some(kept) = rejections.entry(reason).or_default().iter_mut().find(|kept| kept.0 == sender) {
                kept.1.count += count;
            }
        }
    }
}

impl Witness<'_> {
    #[inline(always)]
    pub fn see(&mut self, line: &[u8], outcome: Result<(), Reason>, sender: impl Fn() -> Option<IpAddr>) {
        if let Err(reason) = outcome {
            self.keep(line, reason, sender());
        }
        if self.tapped {
            self.pour(line, outcome.err(), sender());
        }
    }

    fn time(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.now).unwrap_or_default()
    }

    /// A sample is renewed at most once a second, so that a flood of bad lines stays cheap.
    #[cold]
    fn keep(&mut self, line: &[u8], reason: Reason, sender: Option<IpAddr>) {
        if let Some(repeat) = self.repeats.iter_mut().find(|repeat| (repeat.0, repeat.1) == (reason, sender)) {
            repeat.2 += 1;
            return;
        }
        if self.repeats.len() < MOST_REPEATS {
            self.repeats.push((reason, sender, 0));
        }
        let mut rejections = self.watch.rejections.lock();
        let kept = rejections.entry(reason).or_default();
        let own = kept.iter().position(|kept| kept.0 == sender);
        let count = own.map_or(1, |own| kept[own].1.count + 1);
        let replaced = own.or((kept.len() == SENDERS_PER_REASON).then_some(0));
        if let Some(place) = replaced {
            if (self.now - kept[place].1.time.as_microsecond()).abs() < SECOND {
                own.inspect(|own| kept[*own].1.count = count);
                return;
            }
            kept.remove(place);
        }
        let (line, from) = (parse::mask(line, &self.watch.sessions_prefix), show(sender));
        crate::warn_sometimes!("rejected a line from {from}, as {reason}: {line}");
        let (reason, explanation) = (reason.label().into(), reason.to_string());
        kept.push((sender, Rejection { reason, explanation, sender: from, line, time: self.time(), count }));
    }

    #[cold]
    fn pour(&self, line: &[u8], reason: Option<Reason>, sender: Option<IpAddr>) {
        let named = line.trim_ascii_start();
        let named = named.strip_prefix(b"_sc|").unwrap_or(named);
        let head = String::from_utf8_lossy(&named[..memchr::memchr2(b':', b'|', named).unwrap_or(named.len())]);
        let name = head.split([',', '#', ';', '[']).next().unwrap_or_default();
        for outlet in self.watch.outlets.read().iter().filter(|outlet| reason.is_some() || !outlet.only_rejected) {
            if !outlet.names.matches(name) && !outlet.names.matches(&head) {
                continue;
            }
            match outlet.queue.try_reserve() {
                Ok(room) => room.send(Tapped {
                    time: self.time(),
                    sender: show(sender),
                    line: parse::mask(line, &self.watch.sessions_prefix),
                    reason: reason.map(|reason| reason.label().into()),
                    explanation: reason.map(|reason| reason.to_string()),
                    missed: outlet.missed.swap(0, Relaxed),
                }),
                Err(_) => drop(outlet.missed.fetch_add(1, Relaxed)),
            }
        }
    }
}

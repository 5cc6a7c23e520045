//! Builds one call of `lua/apply.lua`: a run of one batch's entries for one lane.

use std::io::Write;

use foldhash::HashMap;
use redis::Cmd;

use super::call::{Call, Script};
use super::keys::{Keys, Lane};
use super::stored;
use crate::model::{Entry, Kind, Micros, Minute, Retention, SECOND, Steps, Value};
use crate::store::known::{Known, Landing, landings};

static APPLY: Script = Script::new(include_str!("lua/apply.lua"));

const LIST: u8 = 16;
const NEW_TTLS: u8 = 32;

type LandingOf<'a> = dyn FnMut(&Entry) -> Option<Landing> + 'a;

/// Holds what the parts of one batch share.
pub(super) struct Builder<'a> {
    retention: &'a Retention,
    now: Micros,
    landing_of: Box<LandingOf<'a>>,
    /// For each bucket of a landing, its key's ending and its TTL.
    buckets: HashMap<(Minute, Steps), Vec<(String, i64)>>,
    key: String,
    value: Vec<u8>,
    /// Series whose amount Redis could not be asked to add.
    pub overflowed: Vec<String>,
}

/// `Cmd` serves as a list of arguments in one buffer.
#[derive(Default)]
struct Part {
    keys: Cmd,
    ops: Vec<u8>,
    arguments: Cmd,
    last: Option<Landing>,
}

fn seconds(length: Micros) -> i64 {
    (length + SECOND - 1) / SECOND
}

impl<'a> Builder<'a> {
    pub fn new(retention: &'a Retention, now: Micros) -> Builder<'a> {
        let landing_of = Box::new(landings(retention, now));
        Builder {
            retention,
            now,
            landing_of,
            buckets: HashMap::default(),
            key: String::new(),
            value: Vec::new(),
            overflowed: Vec::new(),
        }
    }

    /// `known` is told of the entries at once, and must be reset if the call does not apply them.
    /// `marker` is a key, the text it must hold, the text it is given, and its lifetime.
    pub fn call<'e>(
        &mut self,
        lane: &Lane,
        marker: (&str, &str, &str, Micros),
        entries: impl Iterator<Item = Entry<'e>>,
        known: &mut Known,
    ) -> Call {
        let mut part = Part::default();
        entries.for_each(|entry| self.push(&mut part, lane, entry, known));
        let day = crate::model::Step::Day.bucket_at(self.now + crate::model::MAX_AHEAD);
        let index_ttl = seconds(day.end() + self.retention.longest() - self.now);
        let mut call =
            APPLY.call(lane.slot, 3 + part.keys.args_iter().len()).arg(marker.0).arg(lane.index()).arg(lane.expiries());
        append(&mut call.command, &part.keys);
        call = call.arg(marker.1).arg(marker.2).arg(seconds(marker.3)).arg(index_ttl).arg(part.ops);
        append(&mut call.command, &part.arguments);
        call
    }

    fn push(&mut self, part: &mut Part, lane: &Lane, entry: Entry, known: &mut Known) {
        let Some(landing) = (self.landing_of)(&entry) else { return };
        let Some((kind, mut op)) = self.encode(entry) else { return };
        let buckets = self.buckets.entry((landing.minute, landing.steps)).or_insert_with(|| {
            let buckets = landing.steps.iter().map(|step| step.bucket_of(landing.minute));
            buckets
                .map(|bucket| (Keys::bucket_ending(bucket), seconds(self.retention.expiry(bucket) - self.now)))
                .collect()
        });
        if part.last.replace(landing) != Some(landing) {
            op += NEW_TTLS;
            part.arguments.arg(buckets.len());
            buckets.iter().for_each(|bucket| _ = part.arguments.arg(bucket.1));
        }
        let note = known.note_mut(known.fingerprint(entry.series));
        if note.listed_until < landing.until {
            op += LIST;
            part.arguments.arg(entry.series.text()).arg(landing.until);
            note.listed_until = landing.until;
        }
        // An application may have made the key, without an expiry, since this series was last written.
        let written = std::mem::replace(&mut note.detail, landing.minute);
        if written != landing.minute {
            op += 4 * landing
                .steps
                .iter()
                .filter(|step| step.bucket_of(written) != step.bucket_of(landing.minute))
                .count() as u8;
        }
        part.ops.push(op);
        part.arguments.arg(&self.value[..]);
        lane.stem(entry.series, &mut self.key);
        let stem = self.key.len();
        let endings = buckets.iter().map(|bucket| [&bucket.0, Keys::kind_ending(kind)]);
        for ending in endings.chain((kind == Kind::Gauge).then_some([Keys::CURRENT_ENDING, ""])) {
            self.key.truncate(stem);
            self.key.extend(ending);
            part.keys.arg(&self.key);
        }
    }

    /// Writes the entry's argument over `self.value`, and gives the start of its byte.
    fn encode(&mut self, entry: Entry) -> Option<(Kind, u8)> {
        self.value.clear();
        let kind = Value::kind_of(entry.value).ok()?;
        if kind.is_sketch() {
            stored::put_frame(&mut self.value, entry.value);
            return Some((kind, 3));
        }
        match Value::decode(entry.value).ok()? {
            Value::Counter(number) if number.fits() => {
                write!(self.value, "{number}").ok().map(|()| (kind, number.as_whole().is_none().into()))
            }
            Value::Gauge(gauge) => {
                stored::put_gauge(&mut self.value, &gauge);
                Some((kind, 2))
            }
            _ => {
                self.overflowed.push(format!("{}: the amount would overflow 64 bits", entry.series));
                None
            }
        }
    }
}

fn append(command: &mut Cmd, list: &Cmd) {
    for argument in list.args_iter() {
        if let redis::Arg::Simple(bytes) = argument {
            command.arg(bytes);
        }
    }
}

//! Builds one call of `lua/apply.lua`: a run of one batch's entries for one partition.

use std::io::Write;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use redis::Cmd;

use super::keys::{Keys, Partition};
use super::ttl::{PlainWindow, index_ttl, plain_ttl, seconds};
use super::{RedisHistory, backfill, compact, head};
use crate::clock::Now;
use crate::history::series_cache::SeriesCache;
use crate::history::targets::{TargetBuckets, TargetFinder};
use crate::model::{Entry, Kind, MAX_CLOCK_LEAD, Micros, Retention, Series, Step, Steps, Value};
use crate::store::Error;
use crate::store::redis::call::{Call, Script, slot_of};

static APPLY: Script = Script::new(concat!(
    "#!lua\n",
    include_str!("lua/permissions.lua"),
    include_str!("lua/mark.lua"),
    include_str!("lua/apply.lua")
));
static CHECK_PERMISSIONS: Script = Script::new(concat!("#!lua flags=no-writes\n", include_str!("lua/permissions.lua")));

/// The parts of a write's byte, which `lua/apply.lua` explains.
const WHOLE: u8 = 0;
const FRACTION: u8 = 1;
const GAUGE: u8 = 2;
const FRAME: u8 = 3;
const EACH_NEW_BUCKET: u8 = 4;
const NEW_TARGETS: u8 = 16;

/// The part is applied only if `key` holds `from`, and then it holds `to`.
pub(super) struct MarkerMove {
    pub key: String,
    pub from: String,
    pub to: String,
    pub ttl: Micros,
}

/// What the entries for the same buckets share.
struct Targets {
    /// The steps in which a counter goes to a plain key, each with its key's suffix.
    plain: Vec<(Step, String)>,
    /// Those in which it goes to the head.
    rest: Steps,
    /// When their heads are due, how many plain keys there are, and each one's TTL and frame.
    arguments: Cmd,
}

/// Holds what the parts of one batch share.
pub(super) struct PartBuilder {
    retention: Retention,
    window: PlainWindow,
    /// A partition with another mark refuses its part.
    marks: RangeInclusive<u64>,
    now: Now,
    finder: TargetFinder,
    targets: HashMap<TargetBuckets, Targets>,
    key: String,
    value: Vec<u8>,
    /// Series whose amount Redis could not be asked to add.
    pub overflowed: Vec<String>,
}

/// `Cmd` serves as a list of arguments in one buffer.
#[derive(Default)]
struct Part<'e> {
    keys: Cmd,
    ops: Vec<u8>,
    arguments: Cmd,
    last: Option<TargetBuckets>,
    /// The value of the last write, and its series if it is only frames for the head.
    value: Vec<u8>,
    open_head: Option<Series<&'e str>>,
}

impl Part<'_> {
    /// Closes the last write. Until then, more frames for its head can be added to its value.
    fn end_write(&mut self) {
        if !self.value.is_empty() {
            self.arguments.arg(&self.value);
        }
        self.value.clear();
        self.open_head = None;
    }

    /// `stem` is left as it was.
    fn push<'a>(&mut self, op: u8, value: &[u8], stem: &mut String, suffixes: impl IntoIterator<Item = &'a str>) {
        self.end_write();
        self.ops.push(op);
        self.value.extend_from_slice(value);
        let length = stem.len();
        for suffix in suffixes {
            stem.push_str(suffix);
            self.keys.arg(&*stem);
            stem.truncate(length);
        }
    }
}

impl RedisHistory {
    /// Fails, and names the command, if the ACL user may not run all that a batch needs.
    pub(super) fn check_permissions(&self) -> Result<(), Error> {
        let key = self.redis.format_key();
        self.redis.call_blocking(CHECK_PERMISSIONS.call(slot_of(&key), 1).arg(&key))
    }
}

impl Targets {
    fn new(buckets: TargetBuckets, retention: &Retention, window: PlainWindow, now: Now) -> Targets {
        let is_plain = |step: &Step| window.is_plain(step.bucket_of(buckets.minute), now);
        let plain: Vec<_> = buckets.steps.iter().filter(is_plain).map(|step| step.bucket_of(buckets.minute)).collect();
        let mut arguments = Cmd::new();
        arguments.arg(compact::due_after_write(buckets.minute, now)).arg(plain.len());
        for bucket in &plain {
            arguments.arg(plain_ttl(retention, *bucket, now)).arg(head::plain_key_frame(*bucket));
        }
        Targets {
            plain: plain.into_iter().map(|bucket| (bucket.step, Keys::bucket_suffix(bucket))).collect(),
            rest: buckets.steps.iter().filter(|step| !is_plain(step)).collect(),
            arguments,
        }
    }
}

impl PartBuilder {
    pub fn new(retention: Retention, window: PlainWindow, marks: RangeInclusive<u64>, now: Now) -> PartBuilder {
        PartBuilder {
            retention,
            window,
            marks,
            now,
            finder: TargetFinder::new(retention, now.trusted),
            targets: HashMap::default(),
            key: String::new(),
            value: Vec::new(),
            overflowed: Vec::new(),
        }
    }

    /// `cache` is told of the entries at once, and must be reset if the call does not apply them.
    pub fn call<'e>(
        &mut self,
        partition: &Partition,
        marker: &MarkerMove,
        entries: impl Iterator<Item = Entry<'e>>,
        cache: &mut SeriesCache,
    ) -> Call {
        let (writes, mut part) = (backfill::writes_of(&entries.collect::<Vec<_>>()), Part::default());
        writes.iter().for_each(|write| self.push(&mut part, partition, write, cache));
        part.end_write();
        let mut call = partition.marked_call(&APPLY, &self.marks, 2 + part.keys.args_iter().len(), |call| {
            let mut call = call.arg(&marker.key).arg(partition.heads());
            append(&mut call.command, &part.keys);
            call
        });
        call =
            call.arg(&marker.from).arg(&marker.to).arg(seconds(marker.ttl)).arg(index_ttl(&self.retention, self.now));
        call = call.arg(self.now.wall + MAX_CLOCK_LEAD).arg(part.ops);
        append(&mut call.command, &part.arguments);
        call
    }

    fn push<'e>(
        &mut self,
        part: &mut Part<'e>,
        partition: &Partition,
        write: &'e backfill::Write,
        cache: &mut SeriesCache,
    ) {
        let entry = write.entry();
        let (Some(buckets), Ok(kind)) = (self.finder.find(TargetBuckets::of(&entry)), Value::kind_of(entry.value))
        else {
            return;
        };
        let decoded = if kind.is_sketch() { None } else { Value::decode(entry.value).ok() };
        if matches!(decoded, Some(Value::Counter(number)) if !number.fits()) {
            return self.overflowed.push(format!("{}: the amount would overflow 64 bits", entry.series));
        }
        // A restore or a rename brings long runs of one series' buckets, which are then one write.
        let is_frame = || {
            kind.is_sketch()
                || write.is_superseded
                || kind == Kind::Counter
                    && !buckets.steps.iter().any(|step| self.window.is_plain(step.bucket_of(buckets.minute), self.now))
        };
        if part.open_head == Some(entry.series) && is_frame() {
            head::entry_frame(&mut self.value, buckets.minute, buckets.steps, entry.value);
            return part.value.extend_from_slice(&self.value);
        }
        part.end_write();
        let targets = self
            .targets
            .entry(buckets)
            .or_insert_with(|| Targets::new(buckets, &self.retention, self.window, self.now));
        let mut announced = 0;
        if part.last.replace(buckets) != Some(buckets) {
            announced = NEW_TARGETS;
            append(&mut part.arguments, &targets.arguments);
        }
        let TargetBuckets { minute, mut steps } = buckets;
        let written = std::mem::replace(&mut cache.entry(cache.fingerprint(entry.series)).detail, minute);
        let (head_suffix, new_minute) = (Keys::head_suffix(kind), EACH_NEW_BUCKET * u8::from(written != minute));
        partition.stem(entry.series, &mut self.key);
        match decoded {
            Some(Value::Gauge(gauge)) if !write.is_superseded => {
                // The script knows only readings. A bucket with more only sets the present value there, and follows as a frame.
                let own_steps = if !gauge.is_plain() {
                    Steps::from_bits(0)
                } else {
                    std::mem::replace(&mut steps, Steps::from_bits(0))
                };
                head::gauge_frame(&mut self.value, minute, own_steps, &gauge);
                let op = std::mem::take(&mut announced) + new_minute + GAUGE;
                part.push(op, &self.value, &mut self.key, [head_suffix, Keys::CURRENT_SUFFIX]);
            }
            Some(Value::Counter(number)) if !targets.plain.is_empty() => {
                // An application may have made a key, without an expiry, since this series was last written.
                let new = targets
                    .plain
                    .iter()
                    .filter(|plain| plain.0.bucket_of(written) != plain.0.bucket_of(minute))
                    .count();
                let op = std::mem::take(&mut announced)
                    + EACH_NEW_BUCKET * new as u8
                    + number.as_whole().map_or(FRACTION, |_| WHOLE);
                self.value.clear();
                drop(write!(self.value, "{number}"));
                let suffixes = targets.plain.iter().map(|plain| plain.1.as_str());
                part.push(op, &self.value, &mut self.key, std::iter::once(head_suffix).chain(suffixes));
                steps = targets.rest;
            }
            _ => {}
        }
        if !steps.is_empty() {
            head::entry_frame(&mut self.value, minute, steps, entry.value);
            part.push(announced + new_minute + FRAME, &self.value, &mut self.key, [head_suffix]);
            part.open_head = Some(entry.series);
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

//! The columns of each type of series within a block. Each field is predicted from those before it.

use std::ops::Range;

use super::floats::{self, Scale};
use super::integers;
use crate::model::{
    Counters, Damaged, Detail, Gauges, Level, Number, SECOND, Set, Step, Timers, Unit, Value, bin_of, codec,
};

/// A set's encoding is at most 1,024 hashes, or 2^14 registers and their exceptions.
const MAX_SET_BYTES: usize = 96 << 10;
/// Comes before a gauge's scale, which is never this, if a column of [`Gauges::lasts`] does.
const HAS_SUMS: u8 = 0xff;

fn put_integers(out: &mut Vec<u8>, values: impl Iterator<Item = i64>) {
    integers::put(out, &values.collect::<Vec<_>>());
}

fn none(_: usize) -> i64 {
    0
}

/// Reads a block's columns in order, and decodes some of its buckets from each.
pub(super) struct FieldReader<'a> {
    pub bytes: &'a [u8],
    /// How many buckets the block has, and the positions of those that are wanted.
    pub part: (usize, Range<usize>),
}

impl FieldReader<'_> {
    fn integers(&mut self) -> Result<Vec<i64>, Damaged> {
        let mut values = Vec::new();
        integers::take(&mut self.bytes, self.part.0)?.decode(self.part.1.clone(), &mut values).map(|()| values)
    }

    fn floats(
        &mut self,
        scale: Scale,
        predict: impl Fn(usize) -> i64,
        out: &mut Vec<f64>,
    ) -> Result<Vec<i64>, Damaged> {
        let mut scaled = Vec::new();
        scale.decode(&mut self.bytes, self.part.clone(), predict, &mut scaled, out).map(|()| scaled)
    }

    /// A column of floats is two of integers.
    fn skip_floats(&mut self) -> Result<(), Damaged> {
        (0..2).try_for_each(|_| integers::take(&mut self.bytes, self.part.0).map(drop))
    }

    fn scale(&mut self) -> Result<Scale, Damaged> {
        Scale::take(&mut self.bytes)
    }
}

pub(super) fn put_counters(out: &mut Vec<u8>, counters: &Counters) {
    integers::put(out, &counters.whole);
    if !counters.rest.is_empty() {
        let fractions: Vec<f64> = counters.rest.iter().map(|rest| rest.fraction).collect();
        Scale::choose(out, &fractions).put(out, &fractions, none);
        for shift in [0, 64] {
            put_integers(out, counters.rest.iter().map(|rest| (rest.whole >> shift) as i64));
        }
    }
}

pub(super) fn read_counters(mut fields: FieldReader, out: &mut Counters) -> Result<(), Damaged> {
    let before = out.whole.len();
    integers::take(&mut fields.bytes, fields.part.0)?.decode(fields.part.1.clone(), &mut out.whole)?;
    if !fields.bytes.is_empty() {
        let (scale, mut fractions) = (fields.scale()?, Vec::new());
        fields.floats(scale, none, &mut fractions)?;
        let wholes = fields.integers()?.into_iter().zip(fields.integers()?);
        let wholes = wholes.map(|(low, high)| i128::from(high) << 64 | i128::from(low.cast_unsigned()));
        out.rest.resize(before, Number::default());
        out.rest.extend(wholes.zip(fractions).map(|(whole, fraction)| Number { whole, fraction }));
    } else if !out.rest.is_empty() {
        out.rest.resize(out.whole.len(), Number::default());
    }
    Ok(())
}

/// Exact for up to two readings, and close for more.
fn predict_sum(count: u64, [last, min, max]: [i64; 3]) -> i64 {
    min.wrapping_add(max).wrapping_add(last.wrapping_mul(count.cast_signed().wrapping_sub(2)))
}

/// Exact but for rounding, if every minute had as many readings.
fn estimate_level_sum(gauges: &Gauges, position: usize, minutes: i64) -> f64 {
    Some(gauges.sum[position] / gauges.count[position] as f64 * minutes as f64)
        .filter(|sum| sum.is_finite())
        .unwrap_or(0.0)
}

/// Stamps are rounded down to the second, so a reading that arrives later in that second wins. The last
/// bucket's is kept exactly, as it decides the present value when two gauges merge.
pub(super) fn put_gauges(out: &mut Vec<u8>, step: Step, buckets: &[u32], gauges: &Gauges) {
    if gauges.lasts.iter().any(|lasts| *lasts > 0) {
        out.push(HAS_SUMS);
        put_integers(out, (0..buckets.len()).map(|position| gauges.lasts(position).into()));
    }
    let scale = Scale::choose(out, &gauges.last);
    let last = scale.put(out, &gauges.last, none);
    let min = scale.downwards().put(out, &gauges.min, |position| last[position]);
    let max = scale.put(out, &gauges.max, |position| last[position]);
    put_integers(out, gauges.count.iter().map(|count| count.cast_signed()));
    scale.put(out, &gauges.sum, |at| predict_sum(gauges.count[at], [last[at], min[at], max[at]]));
    let offsets =
        gauges.stamp.iter().zip(buckets).map(|(stamp, index)| stamp.saturating_sub(step.bucket(*index).start()));
    put_integers(out, offsets.map(|offset| offset.div_euclid(SECOND)));
    codec::put(out, &(gauges.stamp.last().map_or(0, |stamp| stamp.rem_euclid(SECOND)) as u32));
    if gauges.level.iter().any(Option::is_some) {
        // A level has at least one minute, so 0 stands for none.
        let levels: Vec<Level> = gauges.level.iter().map(|level| level.unwrap_or_default()).collect();
        put_integers(out, levels.iter().map(|level| level.minutes.into()));
        put_integers(out, levels.iter().map(|level| level.lead.into()));
        put_integers(out, levels.iter().map(|level| level.steady_gap.into()));
        let sums: Vec<f64> = levels.iter().map(|level| level.sum).collect();
        floats::put_near(out, &sums, |position| estimate_level_sum(gauges, position, levels[position].minutes.into()));
    }
}

pub(super) fn read_gauges(
    mut fields: FieldReader,
    step: Step,
    buckets: &[u32],
    detail: Detail,
    out: &mut Gauges,
) -> Result<(), Damaged> {
    if let [HAS_SUMS, rest @ ..] = fields.bytes {
        fields.bytes = rest;
        out.lasts.resize(out.last.len(), 0);
        out.lasts.extend(fields.integers()?.into_iter().map(|lasts| lasts as u32));
    }
    let (scale, before) = (fields.scale()?, out.last.len());
    let last = fields.floats(scale, none, &mut out.last)?;
    if detail == Detail::Last {
        return Ok(());
    }
    let (mut min, mut max) = (Vec::new(), Vec::new());
    if detail.has_extremes() {
        min = fields.floats(scale.downwards(), |position| last[position], &mut out.min)?;
        max = fields.floats(scale, |position| last[position], &mut out.max)?;
    } else {
        fields.skip_floats().and_then(|()| fields.skip_floats())?;
    }
    if detail == Detail::Extremes {
        return Ok(());
    }
    out.count.extend(fields.integers()?.into_iter().map(i64::cast_unsigned));
    if detail >= Detail::Summary {
        fields.floats(scale, |at| predict_sum(out.count[before + at], [last[at], min[at], max[at]]), &mut out.sum)?;
    } else {
        fields.skip_floats()?;
    }
    let stamps = fields.integers()?.into_iter().zip(buckets);
    out.stamp.extend(
        stamps.map(|(offset, index)| step.bucket(*index).start().saturating_add(offset.saturating_mul(SECOND))),
    );
    let rounding: u32 = codec::take(&mut fields.bytes)?;
    if let Some(last) = out.stamp[before..].last_mut().filter(|_| fields.part.1.end == fields.part.0) {
        *last = last.saturating_add(rounding.into());
    }
    if !fields.bytes.is_empty() {
        let (minutes, leads, gaps) = (fields.integers()?, fields.integers()?, fields.integers()?);
        let mut sums = vec![0.0; minutes.len()];
        if detail >= Detail::Summary {
            sums.iter_mut().enumerate().for_each(|(at, sum)| *sum = estimate_level_sum(out, before + at, minutes[at]));
            floats::correct(&mut fields.bytes, fields.part, &mut sums)?;
        }
        let level = |at: usize| Level {
            lead: leads[at] as u32,
            minutes: minutes[at] as u32,
            sum: sums[at],
            steady_gap: gaps[at] as u32,
        };
        out.level.extend((0..minutes.len()).map(|at| Some(level(at)).filter(|level| level.minutes > 0)));
    }
    out.level.resize(out.last.len(), None);
    Ok(())
}

/// Each bin is stored as the number of empty bins before it, counted for the first from the
/// minimum's. The last is counted from the maximum's, as the gap before it is the widest.
pub(super) fn put_timers(out: &mut Vec<u8>, timers: &Timers) {
    let sizes: Vec<i64> = (0..timers.ends.len()).map(|position| timers.bins_of(position).len() as i64).collect();
    integers::put(out, &sizes);
    put_integers(out, timers.unit.iter().map(|unit| *unit as i64));
    Scale::choose(out, &timers.count).put(out, &timers.count, |position| sizes[position]);
    let scale = Scale::choose(out, &timers.max);
    let min = scale.put(out, &timers.min, none);
    let max = scale.put(out, &timers.max, |position| min[position]);
    scale.put(out, &timers.sum, |position| max[position]);
    let mut gaps = Vec::with_capacity(timers.bins.len());
    for (position, min) in timers.min.iter().enumerate() {
        let mut next = i64::from(bin_of(*min));
        let bins = timers.bins[timers.bins_of(position)].iter().map(|bin| i64::from(*bin));
        gaps.extend(bins.map(|bin| bin - std::mem::replace(&mut next, bin + 1)));
        if let Some(last) = gaps.last_mut().filter(|_| sizes[position] > 1) {
            *last = next - 1 - i64::from(bin_of(timers.max[position]));
        }
    }
    integers::put(out, &gaps);
    Scale::choose(out, &timers.weights).put(out, &timers.weights, none);
}

pub(super) fn read_timers(mut fields: FieldReader, detail: Detail, out: &mut Timers) -> Result<(), Damaged> {
    let ((len, wanted), before, mut all_sizes) = (fields.part.clone(), out.min.len(), Vec::new());
    integers::take(&mut fields.bytes, len)?.decode(0..len, &mut all_sizes)?;
    if !all_sizes.iter().all(|size| (0..1 << 20).contains(size)) {
        return Err(Damaged);
    }
    let sizes = &all_sizes[wanted.clone()];
    let unit = |number: i64| {
        [Unit::Milliseconds, Unit::Seconds].into_iter().find(|unit| *unit as i64 == number).unwrap_or_default()
    };
    out.unit.extend(fields.integers()?.into_iter().map(unit));
    let scale = fields.scale()?;
    fields.floats(scale, |position| sizes[position], &mut out.count)?;
    let scale = fields.scale()?;
    let min = fields.floats(scale, none, &mut out.min)?;
    let max = fields.floats(scale, |position| min[position], &mut out.max)?;
    fields.floats(scale, |position| max[position], &mut out.sum)?;
    if detail < Detail::Full {
        return Ok(());
    }
    let [start, end, total] =
        [wanted.start, wanted.end, len].map(|position| all_sizes[..position].iter().sum::<i64>() as usize);
    fields.part = (total, start..end);
    let gaps = fields.integers()?;
    let mut rest = &gaps[..];
    for ((size, min), max) in sizes.iter().zip(&out.min[before..]).zip(&out.max[before..]) {
        let (mut bin, own) = (bin_of(*min).wrapping_sub(1), rest.split_off(..*size as usize).ok_or(Damaged)?);
        out.bins.extend(own.iter().map(|gap| {
            bin = bin.wrapping_add(*gap as i32).wrapping_add(1);
            bin
        }));
        if let ([_, .., offset], Some(last)) = (own, out.bins.last_mut()) {
            *last = bin_of(*max).wrapping_add(*offset as i32);
        }
        out.ends.push(out.bins.len() as u32);
    }
    let scale = fields.scale()?;
    fields.floats(scale, none, &mut out.weights).map(drop)
}

/// Hashes are random, so all that can be saved is the members that buckets share, which zstd finds.
pub(super) fn put_sets(out: &mut Vec<u8>, sets: &[Set]) {
    let (mut all, mut encoded) = (Vec::new(), Vec::new());
    for set in sets {
        encoded.clear();
        Value::Set(Box::new(set.clone())).encode(&mut encoded);
        codec::put_bytes(&mut all, &encoded);
    }
    codec::put_compressed(out, &all);
}

pub(super) fn read_sets(mut fields: FieldReader, out: &mut Vec<Set>) -> Result<(), Damaged> {
    let ((len, wanted), before) = (fields.part, out.len());
    let all = codec::take_compressed(&mut fields.bytes, len * MAX_SET_BYTES)?;
    for encoded in codec::records(&all, codec::take).take(wanted.end).skip(wanted.start) {
        let Value::Set(set) = Value::decode(encoded?)? else { return Err(Damaged) };
        out.push(*set);
    }
    if out.len() == before + wanted.len() { Ok(()) } else { Err(Damaged) }
}

//! The model's list of samples, and what it says of gauges.

use std::collections::BTreeMap;

use tallyd::model::steady_gap;

pub const KINDS: [(&str, &str); 4] = [("c", "counter"), ("g", "gauge"), ("s", "set"), ("ms", "timer")];
pub const GAUGE: usize = 1;
/// The default of `gauges.hold`, in minutes.
const HOLD: u32 = 1440;

#[derive(Clone, Debug)]
pub struct Sample {
    pub name: &'static str,
    pub kind: usize,
    pub id: Option<u8>,
    pub time: i64,
    pub value: u32,
    /// One minute of a sum of gauges.
    pub is_sum: bool,
}

impl Sample {
    pub fn line(&self) -> String {
        let tags = self.id.map(|id| format!("|#id:{id}")).unwrap_or_default();
        format!("{}:{}|{}{tags}|T{}", self.name, self.value, KINDS[self.kind].0, self.time)
    }

    fn minute(&self) -> u32 {
        (self.time / 60) as u32
    }
}

/// By name, type and id, each in order of time.
pub fn by_series(samples: &[Sample]) -> BTreeMap<(&'static str, usize, Option<u8>), Vec<Sample>> {
    let mut series = BTreeMap::<_, Vec<Sample>>::new();
    samples.iter().for_each(|one| series.entry((one.name, one.kind, one.id)).or_default().push(one.clone()));
    series.values_mut().for_each(|samples| samples.sort_by_key(|sample| sample.time));
    series
}

/// One gauge's last level and its mean, in each minute before `end` in which it has a level.
pub fn levels(samples: &[Sample], end: i64) -> BTreeMap<u32, (u32, f64)> {
    let (mut levels, mut minutes) = (BTreeMap::new(), Vec::new());
    for readings in samples.chunk_by(|one, next| one.minute() == next.minute()) {
        let last = &readings[readings.len() - 1];
        minutes.retain(|_| !last.is_sum);
        minutes.push(last.minute());
        let hold = if last.is_sum { 0 } else { steady_gap(&minutes).map_or(HOLD, |gap| HOLD.min(3 * gap)) };
        let mean = readings.iter().map(|reading| f64::from(reading.value)).sum::<f64>() / readings.len() as f64;
        levels.split_off(&last.minute());
        levels.insert(last.minute(), (last.value, mean));
        levels.extend((1..=hold).map(|later| (last.minute() + later, (last.value, last.value.into()))));
    }
    levels.split_off(&((end / 60) as u32));
    levels
}

/// Puts their sum in place of the gauges that become one when `from` moves to `to` without its ids.
pub fn add_up(samples: &mut Vec<Sample>, from: &'static str, to: &'static str, mut end: i64) {
    let series = by_series(samples);
    let mut members: Vec<_> = series.iter().filter(|(key, _)| (key.0, key.1) == (from, GAUGE)).collect();
    let span = |members: &[(_, &Vec<Sample>)]| {
        let times = || members.iter().flat_map(|member| member.1).map(|sample| sample.time);
        (times().min().unwrap(), times().max().unwrap())
    };
    let drops_ids = from != to && members.iter().any(|(key, _)| key.2.is_some());
    if let Some(target) = series.get_key_value(&(to, GAUGE, None)).filter(|_| drops_ids) {
        match (span(&members), span(&[target])) {
            (own, other) if own.1 < other.0 => end = other.0,
            (own, other) if other.1 < own.0 => {}
            _ => members.push(target),
        }
    }
    if members.len() > 1 {
        let mut sums = BTreeMap::<u32, u32>::new();
        for (minute, (level, _)) in members.iter().flat_map(|member| levels(member.1, end)) {
            *sums.entry(minute).or_default() += level;
        }
        samples.retain(|one| members.iter().all(|(key, _)| **key != (one.name, one.kind, one.id)));
        samples.extend(sums.into_iter().map(|(minute, value)| Sample {
            name: to,
            kind: GAUGE,
            id: None,
            time: i64::from(minute) * 60 + 59,
            value,
            is_sum: true,
        }));
    }
}

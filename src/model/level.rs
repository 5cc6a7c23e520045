//! A gauge as a level, which holds from each reading until the next.

use super::{Bucket, Gauges, Minute};

/// What an hour or a day keeps of its minutes, so that its level can be averaged over time once they
/// have expired. It covers the time from the bucket's first reading to its last. The field order is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[repr(C, packed(4))]
pub struct Level {
    /// The minutes of the bucket before the one with its first reading.
    pub lead: u32,
    /// In how many of the covered minutes the gauge had a level, held ones included.
    pub minutes: u32,
    /// The sum of those minutes' means.
    pub sum: f64,
    /// At its last reading, the gap in minutes at which the gauge was reporting steadily, or 0 if it was not.
    pub steady_gap: u32,
}

/// The gap at which a gauge reports steadily, given the minutes of its readings so far. Its last two
/// gaps must be about even, or else three of its last four, as when one reading was lost or extra.
pub fn steady_gap(readings: &[Minute]) -> Option<u32> {
    let even = |gaps: &[u32]| {
        let (short, long) = (*gaps.iter().min()?, *gaps.iter().max()?);
        (long <= short + (short / 4).max(1)).then_some(long)
    };
    let [first, second, third] = *readings.last_chunk()?;
    even(&[second - first, third - second]).or_else(|| {
        let latest = readings.last_chunk::<{ Level::READINGS }>()?;
        let gaps: [u32; 4] = std::array::from_fn(|at| latest[at + 1] - latest[at]);
        [(gaps[2], gaps[3]), (gaps[3], gaps[2])].into_iter().find_map(|(usual, odd)| {
            even(&[gaps[0], gaps[1], usual]).filter(|gap| odd <= gap.saturating_mul(Level::GAPS_TO_END))
        })
    })
}

impl Level {
    /// A steady gauge ends after this many gaps without a reading.
    pub const GAPS_TO_END: u32 = 3;
    /// How many of its latest readings decide whether a gauge is steady.
    pub const READINGS: usize = 5;

    /// Summarises `bucket`, from the minutes of its day. `None` if it has no reading.
    pub fn of(bucket: Bucket, minutes: &[Minute], gauges: &Gauges) -> Option<Level> {
        let [start, end] = [0, bucket.step.minutes()]
            .map(|offset| minutes.partition_point(|minute| *minute < bucket.first_minute() + offset));
        let lead = minutes[start..end].first()? - bucket.first_minute();
        let gap_before = |end: usize| steady_gap(&minutes[gauges.last_sum(0..end).unwrap_or(0)..end]);
        let mut level = Level { lead, steady_gap: gap_before(end).unwrap_or(0), ..Level::default() };
        // After each reading come `silence` minutes without one, and its value holds for `held` of them.
        for position in start..end {
            let silence = if position + 1 < end { minutes[position + 1] - minutes[position] - 1 } else { 0 };
            let held = match gauges.lasts(position) {
                _ if silence == 0 => 0,
                0 => gap_before(position + 1).map_or(silence, |gap| silence.min(Level::GAPS_TO_END * gap)),
                lasts => silence.min(lasts - 1),
            };
            level.minutes += 1 + held;
            level.sum += gauges.sum[position] / gauges.count[position] as f64 + gauges.last[position] * f64::from(held);
        }
        Some(level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_gap_does_not_make_a_gauge_unsteady() {
        for (readings, gap) in [
            (&[0, 5][..], None),
            (&[0, 5, 10], Some(5)),
            (&[0, 5, 11], Some(6)),
            (&[0, 5, 15], None),
            (&[0, 5, 10, 15, 16], Some(5)),
            (&[0, 5, 10, 20, 25], Some(5)),
            (&[0, 5, 10, 15, 600], None),
            (&[0, 1, 8, 38, 41], None),
        ] {
            assert_eq!(steady_gap(readings), gap, "{readings:?}");
        }
    }
}

//! How long each bucket is kept. Writers, readers and the parser's date check all ask here.
//!
//! A store remembers every retention that was ever used on it, and until when. A bucket is kept for
//! the shortest one that a writer could have given it, so raising a retention applies to new
//! buckets only and never presents an expired bucket as an empty one.

use super::{Bucket, MAX_AHEAD, Micros, Minute, SECOND, Step, Steps};

#[derive(Clone, Debug, PartialEq)]
pub struct Retention {
    current: [Micros; 3],
    /// Shorter retentions: the step, the length, and when it was last in use.
    earlier: Vec<(Step, Micros, Micros)>,
}

impl Retention {
    /// A daemon records its retention at least this often while it writes.
    pub const RECORD_EVERY: Micros = 30 * SECOND;

    /// The lengths for minutes, hours and days, counted from a bucket's end.
    pub fn new(current: [Micros; 3]) -> Retention {
        Retention { current, earlier: Vec::new() }
    }

    pub fn length(&self, step: Step) -> Micros {
        self.current[step as usize]
    }

    pub fn longest(&self) -> Micros {
        self.current.into_iter().max().unwrap_or_default()
    }

    /// Takes in a retention that the store has on record.
    pub fn note(&mut self, step: Step, length: Micros, last_used: Micros) {
        if length < self.length(step) {
            self.earlier.retain(|known| (known.0, known.1) != (step, length));
            self.earlier.push((step, length, last_used));
        }
    }

    /// When the bucket stops being known.
    pub fn expiry(&self, bucket: Bucket) -> Micros {
        let writable_from = bucket.start() - MAX_AHEAD - 2 * Self::RECORD_EVERY;
        let shorter = self.earlier.iter().filter(|(step, _, used)| *step == bucket.step && *used >= writable_from);
        let length = shorter.fold(self.length(bucket.step), |least, (_, length, _)| least.min(*length));
        bucket.end().saturating_add(length)
    }

    pub fn retains(&self, bucket: Bucket, now: Micros) -> bool {
        self.expiry(bucket) > now
    }

    /// Those of `steps` that still keep this minute.
    pub fn steps(&self, steps: Steps, minute: Minute, now: Micros) -> Steps {
        steps.iter().filter(|step| self.retains(step.bucket_of(minute), now)).collect()
    }

    /// The first bucket that is still known. Expiries rise with the bucket, so all later ones are too.
    pub fn oldest(&self, step: Step, now: Micros) -> Bucket {
        let (mut low, mut high) = (0, step.bucket_at(now).index);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.retains(step.bucket(middle), now) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        step.bucket(low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Micros = 3600 * SECOND;
    const NOON: Micros = 20_000 * 24 * HOUR + 12 * HOUR;

    #[test]
    fn counts_from_the_end_of_a_bucket() {
        let retention = Retention::new([2 * HOUR, 48 * HOUR, 1440 * HOUR]);
        assert_eq!(retention.oldest(Step::Minute, NOON).start(), NOON - 2 * HOUR);
        assert_eq!(retention.oldest(Step::Minute, NOON - 1).start(), NOON - 2 * HOUR - 60 * SECOND);
    }

    #[test]
    fn raising_it_revives_no_bucket() {
        let mut retention = Retention::new([24 * HOUR, 48 * HOUR, 1440 * HOUR]);
        retention.note(Step::Minute, 2 * HOUR, NOON);
        let minute = |time| Step::Minute.bucket_at(time);
        assert!(!retention.retains(minute(NOON - 3 * HOUR), NOON));
        assert!(!retention.retains(minute(NOON), NOON + 3 * HOUR));
        assert!(retention.retains(minute(NOON + HOUR), NOON + 20 * HOUR));
    }
}

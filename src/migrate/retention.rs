//! Carries the source's retention over with its buckets.
//!
//! A store keeps a bucket for the shortest retention that was in use on it since. With the source's
//! record added to its own, the destination shows as unknown what either of them has let expire.

use super::Error;
use crate::model::{Micros, Retention, Step};
use crate::settings::{Period, Settings};
use crate::store::Store;

/// A store's retentions: the step, the length, and when it was last in use.
pub(super) struct Record(Vec<(Step, Micros, Micros)>);

impl Record {
    pub fn read(store: &dyn Store) -> Result<Record, Error> {
        Ok(Record(store.retentions()?))
    }

    /// Roughly, as a daemon records it at intervals.
    pub fn last_write(&self) -> Micros {
        self.0.iter().map(|known| known.2).max().unwrap_or_default()
    }

    /// The one that was in use last.
    fn length(&self, step: Step) -> Option<Micros> {
        self.0.iter().filter(|known| known.0 == step).max_by_key(|known| (known.2, known.1)).map(|known| known.1)
    }

    /// As the store's last daemon saw it.
    pub fn retention(&self) -> Retention {
        let mut retention = Retention::new(Step::ALL.map(|step| self.length(step).unwrap_or_default()));
        self.0.iter().for_each(|&(step, length, used)| retention.note(step, length, used));
        retention
    }

    /// The settings, with this record's lengths.
    pub fn impose(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        let kept = &mut settings.retention;
        for (step, setting) in Step::ALL.into_iter().zip([&mut kept.minute, &mut kept.hour, &mut kept.day]) {
            *setting = self.length(step).and_then(period).unwrap_or(*setting);
        }
        settings
    }

    /// A warning for each step that a daemon with these settings would keep for less.
    pub fn beyond(&self, settings: &Settings) -> Vec<String> {
        let warning = |step: Step| {
            let (name, set) = (step.name(), period(settings.retention.retention().length(step))?);
            let kept = period(self.length(step)?).filter(|kept| *kept > set)?;
            Some(format!(
                "the source keeps {name}s for {kept}, and so does the copy, but retention.{name} is {set} here; set it to {kept} before a daemon starts on the destination, or the older ones are dropped"
            ))
        };
        Step::ALL.into_iter().filter_map(warning).collect()
    }

    /// Refuses a destination that would lose buckets of its own, or drop some of the source's.
    pub fn check_same(&self, destination: &Record, now: Micros) -> Result<(), Error> {
        let reach = |record: &Record, step: Step| {
            let (retention, bucket) = (record.retention(), step.bucket_at(now));
            Some((period(record.length(step)?)?, retention.oldest(step, now).timestamp(), retention.expiry(bucket)))
        };
        for step in Step::ALL {
            if let Some((ours, theirs)) =
                reach(self, step).zip(reach(destination, step)).filter(|both| both.0 != both.1)
            {
                return Err(Error::Refused(format!(
                    "the stores differ in retention: the source keeps {}s for {}, back to {}, and the destination for {}, back to {}; a bucket is whole only while both keep it, so add --shorten to let the rest go, or migrate into an empty store",
                    step.name(),
                    ours.0,
                    ours.1,
                    theirs.0,
                    theirs.1
                )));
            }
        }
        Ok(())
    }

    pub fn copy_to(&self, destination: &dyn Store) -> Result<(), Error> {
        let theirs = destination.retentions()?;
        for &(step, length, used) in &self.0 {
            if !theirs.iter().any(|known| (known.0, known.1) == (step, length) && known.2 >= used) {
                destination.put_retention(step, length, used)?;
            }
        }
        Ok(destination.check().map(drop)?)
    }
}

fn period(length: Micros) -> Option<Period> {
    format!("{length}us").parse().ok()
}

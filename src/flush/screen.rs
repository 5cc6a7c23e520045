//! Holds a batch to `limits.stored_series`, before it is first attempted.
//!
//! The store is asked about single series only when the batch could take it past the limit. Daemons
//! that fill the last room at the same moment can each overshoot it by what they add in a few seconds.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::model::{Batch, Entry, Item, Items, Kind, Series};
use crate::store::{Error, Store};
use crate::telemetry::Limit;
use crate::warn_sometimes;

const RECOUNT_EVERY: Duration = Duration::from_secs(10);
/// Past the limit, each name that is looked up in the store costs a round trip.
const LOOKUPS_PER_BATCH: usize = 100;

pub(super) struct Screen {
    limit: Limit,
    /// At least as many series as the store held when it was counted, and has had from here since.
    at_most: u64,
    counted: Instant,
}

impl Screen {
    pub fn new(cap: u64) -> Screen {
        Screen { limit: Limit::new("stored_series", cap), at_most: cap, counted: Instant::now() }
    }

    pub fn refresh(&mut self, store: &dyn Store, at_once: bool) -> Result<(), Error> {
        if at_once || self.counted.elapsed() >= RECOUNT_EVERY {
            (self.at_most, self.counted) = (store.count()?, Instant::now());
            self.limit.set_use(self.at_most);
        }
        Ok(())
    }

    /// The batch to send in its place, if it must change.
    pub fn screen(&mut self, store: &dyn Store, batch: &Batch) -> Result<Option<Batch>, Error> {
        let header = &batch.header;
        self.refresh(store, self.at_most + header.count > self.limit.cap)?;
        let room = self.limit.cap.saturating_sub(self.at_most);
        self.at_most += header.count;
        if header.count <= room {
            return Ok(None);
        }
        let series: Vec<Series<&str>> = batch.entries().map(|entry| entry.series).collect();
        let (mut admitted, mut names) = (HashSet::new(), HashMap::new());
        let mut fits = store.contains(&series)?;
        for (series, fits) in series.iter().zip(&mut fits) {
            if !*fits && (admitted.len() as u64) < room {
                admitted.insert(*series);
            }
            *fits |= admitted.contains(series);
            if *fits {
                names.insert(series.name(), true);
            }
        }
        if fits.iter().all(|fits| *fits) {
            return Ok(None);
        }
        let overflows: Vec<Series> =
            series.iter().zip(&fits).filter(|pair| !pair.1).map(|pair| pair.0.overflow()).collect();
        let has_overflow = store.contains(&overflows.iter().map(Series::borrowed).collect::<Vec<_>>())?;
        let mut overflows = overflows.iter().zip(has_overflow);
        let (mut items, mut lookups) = (Items::default(), 0);
        for ((entry, series), fits) in batch.entries().zip(&series).zip(fits) {
            let Some((overflow, is_stored)) = (!fits).then(|| overflows.next()).flatten() else {
                items.push(Item::Entry(entry));
                continue;
            };
            self.limit.refuse(1);
            warn_sometimes!(
                "limits.stored_series is reached: {:?} is added to its name's overflow:true series, or refused if it is a gauge or a new name",
                series.to_string()
            );
            if !is_stored && !names.contains_key(series.name()) && series.has_tags() && lookups < LOOKUPS_PER_BATCH {
                lookups += 1;
                names.insert(series.name(), !store.list(&Series::prefix_of(series.name()), None, 1)?.series.is_empty());
            }
            if series.kind() != Kind::Gauge && (is_stored || names.get(series.name()) == Some(&true)) {
                items.push(Item::Entry(Entry { series: overflow.borrowed(), ..entry }));
            }
        }
        batch.session_events().for_each(|event| items.push(Item::Session(event)));
        Ok(Some(items.seal(header.writer, header.first..=header.last, header.sealed)))
    }
}

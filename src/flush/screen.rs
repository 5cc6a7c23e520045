//! Holds a batch to `limits.stored_series`, before it is first attempted.
//!
//! The store is asked about single series only when the batch could take it past the limit. Daemons
//! that fill the last room at the same moment can each overshoot it by what they add in a few seconds.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use crate::model::{Batch, Entry, Item, Items, Kind, Series};
use crate::store::{Error, Store};
use crate::telemetry::Limit;
use crate::warn_sometimes;

const RECOUNT_EVERY: Duration = Duration::from_secs(10);
/// The most series that one look at the index reads.
const LONGEST_PAGE: usize = 4096;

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
        let (mut admitted, mut names) = (HashSet::new(), HashSet::new());
        let mut fits = store.contains(&series)?;
        for (series, fits) in series.iter().zip(&mut fits) {
            if !*fits && (admitted.len() as u64) < room {
                admitted.insert(*series);
            }
            *fits |= admitted.contains(series);
            if *fits {
                names.insert(series.name());
            }
        }
        if fits.iter().all(|fits| *fits) {
            return Ok(None);
        }
        let overflows: Vec<Series> =
            series.iter().zip(&fits).filter(|pair| !pair.1).map(|pair| pair.0.overflow()).collect();
        let has_overflow = store.contains(&overflows.iter().map(Series::borrowed).collect::<Vec<_>>())?;
        let refused = series.iter().zip(&fits).filter(|pair| !pair.1).map(|pair| pair.0);
        let unsure = refused.zip(&has_overflow).filter(|(series, is_stored)| {
            !**is_stored && series.has_tags() && series.kind() != Kind::Gauge && !names.contains(series.name())
        });
        let stored = stored_prefixes(store, unsure.map(|pair| Series::prefix_of(pair.0.name())).collect())?;
        let is_known = |name| names.contains(name) || stored.contains(&Series::prefix_of(name));
        let (mut overflows, mut items) = (overflows.iter().zip(has_overflow), Items::default());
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
            if series.kind() != Kind::Gauge && (is_stored || is_known(series.name())) {
                items.push(Item::Entry(Entry { series: overflow.borrowed(), ..entry }));
            }
        }
        batch.session_events().for_each(|event| items.push(Item::Session(event)));
        Ok(Some(items.seal(header.writer, header.first..=header.last, header.sealed)))
    }
}

/// Those of these names' prefixes that some stored series has. One page of the index answers for
/// every name that it spans, so a flood of new names does not cost a round trip each.
fn stored_prefixes(store: &dyn Store, mut open: BTreeSet<String>) -> Result<HashSet<String>, Error> {
    let mut stored = HashSet::new();
    while let Some(first) = open.pop_first() {
        let page = store.list("", Some(&first), LONGEST_PAGE.min(16 * open.len() + 1))?;
        let listed = page.series.iter().map(|series| Series::prefix_of(series.name()));
        stored.extend(listed.filter(|prefix| *prefix == first || open.contains(prefix)));
        match page.series.last() {
            _ if !page.more => break,
            Some(last) => open = open.split_off(last.text()),
            None => {}
        }
    }
    Ok(stored)
}

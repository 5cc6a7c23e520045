//! Lists counters. No index has them, as a plain increment is a bare `INCRBY`, so all keys are scanned.
//!
//! The names are kept for the pages that follow. One scan runs at a time, and one scan's names are kept.

use std::sync::Arc;
use std::time::Duration;

use super::RedisAtomics;
use crate::atomic::store::Listing;
use crate::store::Error;

/// A scan keeps the first names that fit in this, and a later page scans for more.
const MAX_BYTES: usize = 32 << 20;
const NAME_OVERHEAD: usize = 32;
const KEPT_FOR: Duration = Duration::from_secs(60);

/// What one scan found.
pub(super) struct ScannedNames {
    listing: Listing,
    /// In order, once the scan is over.
    names: Vec<Box<str>>,
    bytes: usize,
    /// The first name for which there was no room.
    cut_at: Option<Box<str>>,
}

impl ScannedNames {
    fn new(listing: Listing) -> ScannedNames {
        ScannedNames { listing, names: Vec::new(), bytes: 0, cut_at: None }
    }

    /// At least `limit` names are kept, whatever their size.
    fn add(&mut self, name: String, limit: usize, max_bytes: usize) {
        let Listing { pattern, after, .. } = &self.listing;
        if name <= *after || self.cut_at.as_deref().is_some_and(|cut| *name >= *cut) || !pattern.matches(&name) {
            return;
        }
        self.bytes += name.len() + NAME_OVERHEAD;
        self.names.push(name.into());
        if self.bytes > max_bytes && self.names.len() > 2 * limit {
            self.sort();
            let kept = (self.names.len() / 4 * 3).max(limit).min(self.names.len());
            self.cut_at = self.names.drain(kept..).next().or(self.cut_at.take());
            self.bytes = self.names.iter().map(|name| name.len() + NAME_OVERHEAD).sum();
        }
    }

    /// `SCAN` may give a key twice.
    fn sort(&mut self) {
        self.names.sort_unstable();
        self.names.dedup();
    }

    /// `None` if it takes another scan.
    fn page(&self, listing: &Listing, limit: usize) -> Option<Vec<String>> {
        let Listing { id, pattern, after } = &self.listing;
        let rest = &self.names[self.names.partition_point(|name| **name <= *listing.after)..];
        let is_own = *id == listing.id && *pattern == listing.pattern && *after <= listing.after;
        (is_own && (rest.len() >= limit || self.cut_at.is_none()))
            .then(|| rest.iter().take(limit).map(|name| name.to_string()).collect())
    }
}

impl RedisAtomics {
    pub(super) async fn list_counters(&self, listing: &Listing, limit: usize) -> Result<Vec<String>, Error> {
        let mut kept = self.scanned.lock().await;
        if let Some(page) = kept.as_ref().and_then(|scanned| scanned.page(listing, limit)) {
            return Ok(page);
        }
        *kept = None;
        let scanned = self.scan_counters(listing, limit).await?;
        let page = scanned.page(listing, limit).unwrap_or_default();
        if scanned.names.len() >= limit {
            *kept = Some(scanned);
            let (kept, id) = (Arc::downgrade(&self.scanned), listing.id);
            tokio::spawn(async move {
                tokio::time::sleep(KEPT_FOR).await;
                let Some(kept) = kept.upgrade() else { return };
                kept.lock().await.take_if(|scanned| scanned.listing.id == id);
            });
        }
        Ok(page)
    }

    async fn scan_counters(&self, listing: &Listing, limit: usize) -> Result<ScannedNames, Error> {
        let (mut scanned, mut cursor) = (ScannedNames::new(listing.clone()), None::<String>);
        let prefix = listing.pattern.prefix().split(['*', '?', '[', '\\']).next().unwrap_or_default();
        let glob = format!("*}}:{prefix}*:counter");
        loop {
            let (keys, next) = self.redis.scan_matching(&glob, cursor.as_deref()).await?;
            let names = keys.iter().filter_map(|key| self.keys.named_by(key));
            names.for_each(|(_, name)| scanned.add(name, limit, MAX_BYTES));
            cursor = next;
            if cursor.is_none() {
                scanned.sort();
                return Ok(scanned);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Pattern;

    #[test]
    fn pages_have_every_name_once_when_a_scan_cannot_keep_them_all() {
        let names: Vec<String> = (0..500).map(|number| format!("{number:03}")).collect();
        let (mut keys, mut listed, mut scans) = ([&names[..], &names[..99]].concat(), Vec::<String>::new(), 0);
        fastrand::Rng::with_seed(1).shuffle(&mut keys);
        let mut scanned = ScannedNames::new(Listing { id: 0, pattern: Pattern::new("*"), after: String::new() });
        while listed.len() < names.len() {
            let listing =
                Listing { id: 1, pattern: Pattern::new("*"), after: listed.last().cloned().unwrap_or_default() };
            if scanned.page(&listing, 7).is_none() {
                (scanned, scans) = (ScannedNames::new(listing.clone()), scans + 1);
                keys.iter().for_each(|key| scanned.add(key.clone(), 7, 100 * (3 + NAME_OVERHEAD)));
                scanned.sort();
            }
            let page = scanned.page(&listing, 7).unwrap();
            assert_eq!(page.len(), 7.min(names.len() - listed.len()));
            listed.extend(page);
        }
        assert_eq!(listed, names);
        assert!((5..10).contains(&scans), "{scans}");
    }
}

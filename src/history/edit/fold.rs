//! A rename that drops tags has to add up the gauges that become one. That takes three edits, each of which
//! can be interrupted and done again:
//!
//! 1. [`Change::Sum`] empties a *staging* name, and writes the sums there.
//! 2. The rename deletes the gauges that have a sum, and moves all other series.
//! 3. Another rename moves the sums into place.

use std::collections::{BTreeSet, HashSet};

use super::{Action, Change, Edit, HashedSelector};
use crate::history::{IndexEntry, SeriesIndex};
use crate::model::{Kind, Pattern, Series};
use crate::store::Error;

impl Edit {
    /// The three edits that do this rename, if it drops tags. `gauges` is how many of its series are gauges.
    pub fn with_sums(mut self, gauges: u64) -> Vec<Edit> {
        let Change::Rename { to, drop_tags, staging } = &mut self.change else { return vec![self] };
        if drop_tags.is_empty() {
            return vec![self];
        }
        let name = staging.insert(format!("tallyd.fold.{:016x}", fastrand::u64(..)));
        let names = vec![Pattern::new(&name)];
        let selector = HashedSelector::new(&names, &[], None);
        let of_staged = |change| Edit::new(selector.clone(), vec![Series::prefix_of(name)], change, self.time);
        let last = of_staged(Change::Rename { to: to.clone(), drop_tags: names, staging: None });
        vec![Edit { total: gauges, ..of_staged(Change::Sum) }, self, last]
    }

    /// The staging name, if this is a rename that adds up series of this type.
    pub fn staging(&self, kind: Kind) -> Option<&str> {
        let Change::Rename { staging, .. } = &self.change else { return None };
        staging.as_deref().filter(|_| kind == Kind::Gauge)
    }

    /// Changes a page of this edit so that it deletes the gauges that are part of a staged sum.
    pub fn delete_summed(&self, page: &mut Vec<(IndexEntry, Action)>, index: &dyn SeriesIndex) -> Result<(), Error> {
        let Some(staging) = self.staging(Kind::Gauge) else { return Ok(()) };
        let targets = page.iter().filter_map(|(_, action)| match action {
            Action::MoveTo(target) if target.kind() == Kind::Gauge => Some(target.clone()),
            _ => None,
        });
        let (targets, mut summed, mut replaced) = (BTreeSet::from_iter(targets), HashSet::new(), Vec::new());
        for has_target in [false, true] {
            let sums: Vec<_> = targets.iter().map(|target| staged_sum(staging, target, has_target)).collect();
            let found = index.contains(&Vec::from_iter(sums.iter().map(Series::borrowed)), 0)?;
            for (target, _) in targets.iter().zip(found).filter(|(_, is_staged)| *is_staged) {
                summed.insert(target);
                replaced.extend(if has_target { index.find(target)? } else { None });
            }
        }
        for (_, action) in page.iter_mut() {
            if matches!(action, Action::MoveTo(target) if summed.contains(target)) {
                *action = Action::Delete;
            }
        }
        // These go first, as only a gauge that is still there leads to them again.
        page.splice(..0, replaced.into_iter().map(|entry| (entry, Action::Delete)));
        Ok(())
    }
}

/// Where the sum for `target` waits. If it includes what `target` has now, a tag says so.
pub fn staged_sum(staging: &str, target: &Series, has_target: bool) -> Series {
    let tags: Vec<_> = target.tags().chain(has_target.then_some((staging, "true"))).collect();
    Series::new(staging, Kind::Gauge, &tags)
}

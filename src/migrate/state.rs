//! Copies live sessions, atomic counters, sequences and fences, a page at a time.
//!
//! They need no staging: the later event of a session wins, a counter is added once for each source,
//! and the rest are only ever raised.

use super::side::Side;
use super::{Error, Report};
use crate::clock;
use crate::settings::Settings;
use crate::store::atomic::{Saved, export, import};
use crate::store::sessions::{EVENTS_PER_STEP, Recorded, Terms};

pub(super) async fn is_empty(source: &Side) -> Result<bool, Error> {
    let mut after = None;
    loop {
        let page;
        (page, after) = export(&*source.store, after.as_deref()).await?;
        // A daemon's own lease leaves a fence in any store.
        if page.iter().any(|item| !matches!(item, Saved::Fence(_))) {
            return Ok(false);
        }
        if after.is_none() {
            return Ok(source.store.pools().await?.is_empty());
        }
    }
}

/// False if some were refused, which another run may mend.
pub(super) async fn copy(from: &Side, to: &Side, settings: &Settings, report: &mut Report) -> Result<bool, Error> {
    let before = report.left_behind;
    for pool in from.store.pools().await? {
        copy_pool(from, to, &pool, Terms::of(&pool, settings), report).await?;
    }
    let mut after = None;
    loop {
        let page;
        (page, after) = export(&*from.store, after.as_deref()).await?;
        report.counters += page.iter().filter(|item| !matches!(item, Saved::Fence(_))).count() as u64;
        import(&*to.store, from.id, page).await?.refused.iter().for_each(|cause| report.leave(1, cause));
        if after.is_none() {
            return Ok(report.left_behind == before);
        }
    }
}

async fn copy_pool(from: &Side, to: &Side, pool: &str, terms: Terms, report: &mut Report) -> Result<(), Error> {
    let mut next = None;
    loop {
        let page = from.store.export_sessions(pool, next.as_deref(), clock::now()).await?;
        for events in page.events.chunks(EVENTS_PER_STEP) {
            let all = events.len() as u64;
            let (refused, cause) = match to.store.record_events(pool, events, terms, clock::now()).await? {
                Recorded::Taken { refused, .. } => (refused, "limits.sessions_per_pool is reached"),
                Recorded::TooManyPools => (all, "limits.pools is reached"),
                Recorded::WrongType => (all, "one of its Redis keys holds another type"),
            };
            report.sessions += all;
            report.leave(refused, format_args!("sessions of the pool {pool:?}, as {cause}"));
        }
        next = page.next;
        if next.is_none() {
            return Ok(());
        }
    }
}

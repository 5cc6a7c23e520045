//! The destination's note of each store that it has taken in. Notes never expire, and travel on
//! with the data, so that no sample reaches a store twice by any route.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Error;
use super::side::{Side, same_store};
use crate::model::Micros;

/// Stored as JSON. One that cannot be read is the default, which nothing can resume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    /// When the source was read.
    pub as_of: Micros,
    /// Of the staged batches.
    pub digest: u64,
    pub finished: bool,
}

fn notes(side: &Side) -> Result<BTreeMap<u64, Note>, Error> {
    let origins = side.store.origins()?.into_iter();
    Ok(origins.map(|(id, note)| (id, serde_json::from_str(&note).unwrap_or_default())).collect())
}

fn put(side: &Side, id: u64, note: Note, replace: bool) -> Result<(), Error> {
    Ok(side.store.put_origin(id, &serde_json::json!(note).to_string(), replace)?)
}

pub(super) fn note_of(source: &Side, destination: &Side) -> Result<Option<Note>, Error> {
    Ok(notes(destination)?.remove(&source.id))
}

/// Refuses stores that hold some of the same samples.
pub(super) fn check_unrelated(source: &Side, destination: &Side) -> Result<(), Error> {
    if source.id == destination.id {
        return Err(same_store(&source.url, &destination.url));
    }
    let theirs = notes(destination)?;
    if notes(source)?.keys().any(|id| *id == destination.id || theirs.contains_key(id)) {
        return Err(Error::Refused(format!(
            "{} already holds samples that were migrated into {}, and they would count twice; migrate into an empty store, such as a new directory with --to embedded:DIR",
            destination.url, source.url
        )));
    }
    Ok(())
}

/// The first note stays, so of two runs with different batches only one goes on.
pub(super) fn begin(source: &Side, destination: &Side, note: Note) -> Result<(), Error> {
    put(destination, source.id, note, false)?;
    if note_of(source, destination)? != Some(note) {
        return Err(Error::Refused(format!(
            "{} holds part of an earlier migration from {}, which has changed since, and that run's staged batches are not here; repeat it on the host and with the data directory that it had, or migrate into an empty store",
            destination.url, source.url
        )));
    }
    // Their markers stay behind, so without a digest an unfinished one cannot be resumed here.
    notes(source)?.into_iter().try_for_each(|(id, note)| put(destination, id, Note { digest: 0, ..note }, false))
}

pub(super) fn finish(source: &Side, destination: &Side, note: Note) -> Result<(), Error> {
    put(destination, source.id, Note { finished: true, ..note }, true)
}

//! Says in the store that some daemon holds batches back to merge them. The open minute then has the
//! samples of different series up to different times, so rates must not be taken from it.

use crate::model::{Micros, SECOND, Step};
use crate::store::{Error, Metadata};

/// In the store's metadata: when the batches that are being held will be sent.
const HELD_UNTIL: &str = "held_until";
/// The time that is allowed for a merged batch to reach the store.
const SEND_TIME: Micros = 5 * SECOND;

/// A time that is over a minute ahead came from a wrong clock.
fn held_until(metadata: &dyn Metadata, now: Micros) -> Result<Option<Micros>, Error> {
    Ok(metadata.get(HELD_UNTIL)?.and_then(|time| time.parse().ok()).filter(|time| *time < now + 60 * SECOND))
}

pub fn announce_hold(metadata: &dyn Metadata, until: Micros) -> Result<(), Error> {
    if held_until(metadata, until)? >= Some(until) { Ok(()) } else { metadata.put(HELD_UNTIL, &until.to_string()) }
}

/// While batches are held, the end of the last minute that the store has from every daemon.
pub fn complete_until(metadata: &dyn Metadata, now: Micros) -> Option<Micros> {
    let is_held = held_until(metadata, now).is_ok_and(|until| until > Some(now - SEND_TIME));
    is_held.then(|| Step::Minute.bucket_at(now - SEND_TIME).start())
}

//! A lock is one row, its grant and its owner, which expires with it. All locks share one fence.

use super::advance;
use super::rows::{Place, Rows};
use crate::store::Error;
use crate::store::atomic::{Answer, Grant, Kind, Millis, Refusal};

type Lock = (Grant, String);

pub(super) fn acquire(
    rows: &mut Rows,
    place: Place,
    token: String,
    owner: String,
    ttl: Millis,
) -> Result<Answer, Error> {
    if let Some(((_, holder), _)) = rows.get::<Lock>(&place)? {
        return Ok(Refusal::Busy(holder).into());
    }
    let fence = advance(rows, (Kind::Fence.name(), "0".into()), |last| last.saturating_add(1))?;
    let lock = (Grant { token, fence, holds: 1 }, owner);
    rows.put(place, &lock, Some(rows.now + ttl))?;
    Ok(Answer::Granted(lock.0))
}

/// If `token` holds the lock, adds `holds` and changes the time that is left.
pub(super) fn change(
    rows: &mut Rows,
    place: Place,
    token: &str,
    holds: i64,
    ttl: impl FnOnce(Millis) -> Millis,
) -> Result<Answer, Error> {
    let Some((mut lock, Some(expires))) = rows.get::<Lock>(&place)?.filter(|(lock, _)| lock.0.token == token) else {
        return Ok(Refusal::NotHeld.into());
    };
    lock.0.holds += holds;
    if lock.0.holds > 0 {
        rows.put(place, &lock, Some(rows.now + ttl(expires - rows.now)))?;
    } else {
        rows.remove(place);
    }
    Ok(Answer::Granted(lock.0))
}

//! Counters, rate limits, id sequences and locks.

pub(super) fn routes() -> super::Routes {
    super::Routes::new()
}

//! The wall clock. Stages that must be testable on a virtual clock are told the time instead.

use crate::model::Micros;

/// Microseconds since the Unix epoch.
pub fn now() -> Micros {
    jiff::Timestamp::now().as_microsecond()
}

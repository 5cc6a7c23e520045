//! The statsd grammar: bytes in, borrowed lines out. No I/O, no clock, no allocation for a usual line.
//!
//! [`scan`] cuts a datagram into lines and finds each one's value, which is all that a known
//! spelling needs. [`parse`] reads a line's structure, and [`identity`] its name and tags.

mod identity;
mod line;
mod mask;
mod number;
mod reason;
mod scan;

pub use identity::{Identity, Tags, identity};
pub use line::{Line, Parsed, Sample, Type, parse};
pub use mask::mask;
pub use number::{Amount, amount};
pub use reason::Reason;
pub use scan::{Scanned, scan};

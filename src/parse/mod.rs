//! The statsd grammar: bytes in, borrowed lines out. No I/O, no clock, no allocation for a usual line.
//!
//! A [`Scanner`] cuts text into lines and finds each one's value, which is all that a known
//! spelling needs. [`parse`] reads a line's structure, and [`identity`] its name and tags.

mod identity;
mod line;
mod mask;
mod number;
mod reason;
mod scan;
mod short;

pub use identity::{Identity, identity};
pub use line::{Line, PADDING, Parsed, Sample, Type, parse};
pub use mask::mask;
pub use number::{Amount, amount};
pub use reason::Reason;
pub use scan::{GROUP, Scanned, Scanner};
pub use short::Short;

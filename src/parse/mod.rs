//! The statsd grammar: bytes in, borrowed lines out. No I/O, no clock, no allocation for a typical line.
//!
//! A [`Scanner`] cuts text into lines and finds each one's value, which is all that the aggregator
//! needs of a line whose key, the rest of the line, it has cached. [`parse`] reads a line's structure, and [`identity`] its name and tags.

mod identity;
mod line;
mod mask;
mod number;
mod reason;
mod scan;
mod separators;
mod short_key;
mod split;
mod tag_order;

pub use identity::{Identity, identity};
pub use line::{MetricLine, PADDING, Parsed, Sample, Type, parse};
pub use mask::mask;
pub use number::{ParsedNumber, amount};
pub use reason::Reason;
pub use scan::{GROUP, ScannedLine, Scanner};
pub use separators::Separators;
pub use short_key::ShortKey;
pub use tag_order::push_with_ordered_tags;

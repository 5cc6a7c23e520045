//! The nouns that every stage shares: series, buckets, mergeable values and batches.
//! Nothing here does I/O or reads a clock.

mod batch;
mod bins;
mod bucket;
pub mod codec;
mod column;
mod coverage;
mod encoded_timer;
mod gauge;
mod level;
mod number;
mod pattern;
mod retention;
mod series;
mod set;
mod timer;
mod value;

pub use batch::{Batch, Entry, Header, Item, Items, SessionEvent};
pub use bucket::{
    Bucket, MAX_AHEAD, MAX_CLOCK_LEAD, Micros, Minute, SECOND, Step, Steps, is_in_future, minute_of, second_of,
};
pub use codec::Damaged;
pub use column::{Column, ColumnValues, Counters, Detail, Gauges, Timers};
pub use coverage::Coverage;
pub use encoded_timer::EncodedTimer;
pub use gauge::{Current, Gauge, Stat};
pub use level::{Level, steady_gap};
pub use number::Number;
pub use pattern::Pattern;
pub use retention::Retention;
pub use series::{Kind, Series, Tags, sort_tags};
pub use set::Set;
pub use timer::{Timer, Unit, bin_of, converted_bin, value_of, weight_up_to};
pub use value::{Value, ValueDecoder, ValueRef};

//! Containers for millions of small entries. Unlike a library's, they can prefetch an entry.

mod hash_index;
mod latest_events;
mod slab;
mod table;

pub use hash_index::HashIndex;
pub use latest_events::LatestEvents;
pub use slab::Slab;
pub use table::Table;

/// The memory that an allocation of this size takes, with glibc's header and rounding.
#[inline]
pub const fn allocated(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16) }
}

//! What a store does for counters, rate limits, id sequences and leases.

pub trait Atomics {}

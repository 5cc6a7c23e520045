//! Counters, rate limits, id sequences and leases.

impl crate::store::atomic::Atomics for super::Embedded {}

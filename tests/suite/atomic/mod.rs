//! Counters, rate limits, id sequences and locks.

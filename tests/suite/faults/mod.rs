//! Outages, crashes and failover: real servers under steady load, and then stored totals against what was sent.

mod access;
mod clients;
mod cluster;
mod disk;
mod flood;
mod hold;
mod inject;
mod managed;
mod redis;
mod replicas;
pub mod rig;
pub mod sentinel;
mod soak;
pub mod spool;
mod truth;

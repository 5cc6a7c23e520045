//! Outages, crashes and failover.

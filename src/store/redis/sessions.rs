//! User sessions.

impl crate::store::sessions::Sessions for super::Redis {}

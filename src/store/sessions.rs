//! What a store does for user sessions.

pub trait Sessions {}

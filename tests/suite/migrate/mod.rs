//! `tallyd migrate`.

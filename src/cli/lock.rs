//! `tallyd lock`.

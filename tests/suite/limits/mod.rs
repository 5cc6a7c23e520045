//! Each limit and guard, just under and just over.

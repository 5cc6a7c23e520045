//! User sessions and the reconciler.

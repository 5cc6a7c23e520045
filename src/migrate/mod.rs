//! Moves everything from one store into another.

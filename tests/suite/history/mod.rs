//! The main job: samples in, history out.

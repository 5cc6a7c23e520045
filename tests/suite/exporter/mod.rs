//! Mappings, `/metrics`, rollups and transports.

//! The command line, systemd and the package.

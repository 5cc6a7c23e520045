//! What the daemon changes about its own process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use crate::http::SPARE_CONNECTIONS;
use crate::settings::Limits;

/// Descriptors that clients may not use: for the spool, the store's files or connections, and listeners.
const RESERVED_FILES: usize = 256;

/// Raises the soft limit on open files to the hard one. The usual 1,024 is too few for `limits.connections`.
pub(super) fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// Lowers both limits on connections in proportion, if the descriptors would not be enough for them.
pub(super) fn fit_connections_to_file_limit(limits: &mut Limits) {
    let Some(files) = getrlimit(Resource::Nofile).current.map(|files| files as usize) else { return };
    let available = (files - RESERVED_FILES.min(files / 4 * 3)).saturating_sub(SPARE_CONNECTIONS);
    let wanted = limits.connections as u128 + limits.http_connections as u128;
    if wanted > available as u128 {
        for cap in [&mut limits.connections, &mut limits.http_connections] {
            *cap = ((*cap as u128 * available as u128 / wanted) as usize).max(1).min(*cap);
        }
        warn!(
            "the process may open only {files} files, so limits.connections is lowered to {} and limits.http_connections to {}; raise LimitNOFILE or `ulimit -Hn`",
            limits.connections, limits.http_connections
        );
    }
}

/// Makes glibc return large blocks to the kernel when they are freed. By default it raises its mmap threshold up to
/// 32 MiB, and then keeps the memory of every table that has been outgrown. A heap keeps up to 4 MiB free, so that
/// a query does not fault its buffers in again for each window that it reads.
pub(super) fn fix_malloc_thresholds() {
    // SAFETY: both calls only set numbers in the allocator, and no other thread runs yet.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// Returns to the kernel the heap that start-up has freed: 2 MB, about half of an idle daemon's heap. Most of it
/// built `/openapi.json`. Building that on first request would not replace this, as the router builds its schemas too.
pub(super) fn return_freed_memory() {
    // SAFETY: the call has no precondition, and takes the allocator's own locks.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

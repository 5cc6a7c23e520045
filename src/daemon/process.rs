//! What the daemon changes about its own process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The usual soft limit of 1,024 files is below `limits.connections` with the daemon's own.
pub(super) fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// Has large blocks go back to the kernel when they are freed. Left alone, glibc raises this
/// threshold up to 32 MiB, and then keeps every table that has been outgrown.
pub(super) fn return_large_blocks() {
    // SAFETY: both calls only set numbers in the allocator, and no other thread runs yet.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives back what start-up has used and freed: two megabytes, most of it for `/openapi.json`.
pub(super) fn return_freed_memory() {
    // SAFETY: the call has no precondition, and takes the allocator's own locks.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

//! The data directory, held by one process at a time. The kernel frees the lock when that process ends.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data directory {} is locked by another tallyd; stop it, or choose another with --data-dir", .0.display())]
    Locked(PathBuf),
    #[error("cannot use the data directory {}: {cause}; choose another with --data-dir", path.display())]
    Unusable { path: PathBuf, cause: std::io::Error },
}

pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Makes it, private, if it is not there.
    pub fn lock(path: &Path) -> Result<DataDir, Error> {
        let unusable = |cause| Error::Unusable { path: path.into(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let lock =
            OpenOptions::new().append(true).create(true).mode(0o600).open(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(DataDir { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(path.into())),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

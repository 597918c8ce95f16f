//! What can go wrong with the data folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Position;
use crate::paged::Fault;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the data folder {folder} is in use by another tidegate; stop it or pass another --data-dir"
    )]
    Locked { folder: PathBuf },
    #[error(
        "cannot write to the data folder {folder}: {cause}; fix that or pass another --data-dir"
    )]
    Unwritable { folder: PathBuf, cause: Arc<io::Error> },
    #[error(
        "the data folder {folder} has format {found} and this tidegate reads up to {supported}; \
         upgrade tidegate"
    )]
    NewerFormat { folder: PathBuf, found: u32, supported: u32 },
    #[error("{file} does not name a tidegate format; restore it or pass another --data-dir")]
    Foreign { file: PathBuf },
    #[error("{folder} is a backup or a restore that did not finish; delete it and start again")]
    Incomplete { folder: PathBuf },
    #[error("{folder} holds no tidegate data; check the path")]
    NoData { folder: PathBuf },
    #[error("{folder} is not empty; name a new or an empty folder")]
    NotEmpty { folder: PathBuf },
    #[error("no file is removed while a backup is being taken")]
    BackingUp,
    /// The operation left no trace.
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    /// Frames that were refused may come back after a crash, until the log is repaired.
    #[error("a failed write to {file} could not be undone yet: {cause}")]
    InDoubt { file: PathBuf, cause: Arc<io::Error> },
    #[error("{file} is damaged at offset {offset}: {reason}; restore it from a backup")]
    Damaged { file: PathBuf, offset: u64, reason: &'static str },
    #[error("retention has removed everything before item {}", start.item)]
    Trimmed { start: Position },
    #[error("the log has been deleted")]
    Deleted,
    #[error("{bytes} bytes are too many to store in one write, where the limit is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("the checkpoint store failed: {0}")]
    Checkpoint(Arc<io::Error>),
    #[error("the query's state cannot be read or written: {0}")]
    State(#[from] Fault),
}

impl StoreError {
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Unwritable { cause, .. }
            | Self::Io { cause, .. }
            | Self::InDoubt { cause, .. }
            | Self::Checkpoint(cause) => {
                matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            _ => false,
        }
    }
}

/// Says what was being done to which file.
pub(super) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, StoreError>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, StoreError> {
        self.map_err(|cause| StoreError::Io { action, path: path.into(), cause: Arc::new(cause) })
    }
}

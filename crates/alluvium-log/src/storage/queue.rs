//! Lets the processes of one machine take turns at committing to a table on a local disk.
//!
//! Put-if-absent alone decides who gets a version. But when many writers race, all but one sync a
//! file for nothing, and an unlucky one loses for many seconds. An advisory lock on the log's folder
//! spares that. Other engines do not take it, and a writer that cannot get it goes on without.

use std::fs::{File, TryLockError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::{LOG_FOLDER, TableLocation};

/// The process that has the turn may be suspended, and must not hold up the others for good.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Turn(File);

impl Turn {
    pub async fn wait_for(table: &TableLocation) -> Option<Self> {
        let url = Some(table.url()).filter(|url| url.scheme() == "file")?;
        let folder = File::open(url.to_file_path().ok()?.join(LOG_FOLDER)).ok()?;
        match folder.try_lock() {
            Ok(()) => return Some(Self(folder)),
            Err(TryLockError::Error(_)) => return None,
            Err(TryLockError::WouldBlock) => {}
        }
        // Not a task of the runtime, whose shutdown would wait for it.
        let (granted, turn) = oneshot::channel();
        let wait = move || drop(granted.send(folder.lock().ok().map(|()| Self(folder))));
        std::thread::Builder::new().spawn(wait).ok()?;
        tokio::time::timeout(LONGEST_WAIT, turn).await.ok()?.ok()?
    }
}

impl Drop for Turn {
    /// Closing the folder would not release the lock while a forked child shares it.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

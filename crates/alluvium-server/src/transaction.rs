//! A client that has turned autocommit off may read, and may not write.
//!
//! Each write commits at once, so a rollback could not undo it. To report that there are no
//! transactions is not enough: Python's ADBC driver then carries on in autocommit, and its
//! `rollback()` does nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_error::err;
use bytes::Bytes;
use uuid::Uuid;

use crate::status::{Result, status};

/// Whether a session is inside a transaction.
#[derive(Default)]
pub struct Transaction {
    is_open: AtomicBool,
}

impl Transaction {
    /// Returns the id that the client then sends with its statements.
    pub fn begin(&self) -> Bytes {
        self.is_open.store(true, Ordering::Relaxed);
        Bytes::copy_from_slice(Uuid::new_v4().as_bytes())
    }

    /// Nothing was written, so there is nothing to commit or to undo.
    pub fn end(&self) {
        self.is_open.store(false, Ordering::Relaxed);
    }

    /// `id` is the transaction that the request names. It may have begun in another session.
    pub fn allow_write(&self, id: Option<&Bytes>) -> Result<()> {
        if !self.is_open.load(Ordering::Relaxed) && id.is_none_or(Bytes::is_empty) {
            return Ok(());
        }
        Err(status(err!(
            UNSUPPORTED_FEATURE,
            "A write in a transaction is not supported, as a rollback could \
             not undo it. Turn autocommit on, as with connect(..., autocommit=True)"
        )))
    }
}

//! Flight SQL's transactions, each of which is the SQL transaction of its client's session.

use std::sync::Weak;

use alluvium::DeltaSessionExt;
use alluvium::front_end::fail_transaction;
use alluvium_error::err;
use arrow_flight::sql::{ActionEndTransactionRequest, EndTransaction};
use bytes::Bytes;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::clients::Client;
use crate::status::{Result, malformed, status};

/// The ids by which a client names its session's transactions.
pub struct Transaction {
    /// Each id starts with this.
    session: Uuid,
    latest: Mutex<Option<Bytes>>,
}

impl Transaction {
    pub fn new(session: Uuid) -> Self {
        let latest = Mutex::default();
        Self { session, latest }
    }

    /// Returns the id that the client then sends with its statements.
    pub async fn begin(&self, ctx: &SessionContext) -> Result<Bytes> {
        ctx.delta_sql("BEGIN TRANSACTION").await.map_err(status)?;
        let id = Bytes::from([self.session.into_bytes(), Uuid::new_v4().into_bytes()].concat());
        *self.latest.lock() = Some(id.clone());
        Ok(id)
    }

    pub async fn end(
        &self,
        ctx: &SessionContext,
        request: ActionEndTransactionRequest,
    ) -> Result<()> {
        let is_latest = self
            .latest
            .lock()
            .take_if(|id| *id == request.transaction_id);
        let outcome = match (request.action(), is_latest.is_some()) {
            (EndTransaction::Unspecified, _) => {
                *self.latest.lock() = is_latest;
                return Err(malformed("A transaction ends by a commit or a rollback"));
            }
            (EndTransaction::Commit, false) => return Err(not_open()),
            (EndTransaction::Rollback, false) => return Ok(()),
            (EndTransaction::Commit, true) => ctx.delta_sql("COMMIT").await.map(drop),
            (EndTransaction::Rollback, true) => Ok(()),
        };
        // The client takes its transaction for ended even if the commit was refused.
        ctx.delta_sql("ROLLBACK").await.map_err(status)?;
        outcome.map_err(status)
    }

    /// Refuses a request that names the transaction `id`, and would run outside any. A prepared
    /// statement keeps the id under which it was made, and so joins the session's later ones too.
    pub fn check(&self, ctx: &SessionContext, id: Option<&Bytes>, writes: bool) -> Result<()> {
        let Some(id) = id.filter(|id| !id.is_empty()) else {
            return Ok(());
        };
        match id.starts_with(self.session.as_bytes()) && (!writes || ctx.in_delta_transaction()) {
            true => Ok(()),
            false => Err(not_open()),
        }
    }
}

fn not_open() -> tonic::Status {
    status(err!(
        NO_ACTIVE_TRANSACTION,
        "The request names a transaction that is not open in this session"
    ))
}

/// Shared by the connections that have used a session. When the last of them closes, the session's
/// transaction is undone. It stays in place as a failed one, or a client that comes back would
/// commit the rest of its statements one by one.
pub struct Presence(pub Weak<Client>);

impl Drop for Presence {
    fn drop(&mut self) {
        if let Some(client) = self.0.upgrade() {
            fail_transaction(&client.ctx);
        }
    }
}

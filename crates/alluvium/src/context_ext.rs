//! The entry point of Spark's dialect.

use std::sync::Arc;

use alluvium_engine::plan::spark_state;
use alluvium_engine::session::Session;
use alluvium_warehouse::settings::DEFAULT_TIME_ZONE;
use async_trait::async_trait;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::describe::{Description, describe};
use crate::front_end::{Planned, open_transaction};

mod sealed {
    pub trait Sealed {}
    impl Sealed for datafusion::prelude::SessionContext {}
}

/// Spark's SQL with Delta's statements, on a session that [`install`](crate::install) set up.
#[async_trait]
pub trait DeltaSessionExt: sealed::Sealed {
    /// Runs one statement against the newest version of each table that it names.
    ///
    /// As in Spark, a query runs when its DataFrame is executed. Any other statement has acted,
    /// once, when this returns, and its DataFrame holds the result, or has no columns.
    /// `EXPLAIN` without `ANALYZE` changes nothing.
    async fn delta_sql(&self, sql: &str) -> Result<DataFrame>;

    /// Like [`delta_sql`](Self::delta_sql), with a list of values for `?` or a map for `:name`.
    async fn delta_sql_with_params(&self, sql: &str, params: ParamValues) -> Result<DataFrame>;

    /// The parameters that a statement takes and the columns that it gives. Nothing is run.
    async fn describe_delta_sql(&self, sql: &str) -> Result<Description>;

    /// A session for one client of a service, with its own `SET`, `USE` and temporary views.
    ///
    /// It starts with this one's settings, and shares its warehouse, cached snapshots, memory
    /// pool, and the host's catalog: a table that one registers, all see. It shares the stores too,
    /// and so cannot `SET` their options.
    fn new_delta_session(&self) -> Result<SessionContext>;

    /// Whether `BEGIN TRANSACTION` has opened a transaction that has not ended.
    ///
    /// Everything that this context and its clones do with Delta tables is then a part of it.
    fn in_delta_transaction(&self) -> bool;

    /// The zone that `SET TIME ZONE` chose. Arrow results always hold timestamps in UTC.
    fn delta_time_zone(&self) -> String;

    /// The warnings since the last call, such as for a Spark setting that has no effect here,
    /// or for a key that `SET` gave a value and no `${key}` has read.
    fn take_delta_warnings(&self) -> Vec<String>;
}

#[async_trait]
impl DeltaSessionExt for SessionContext {
    async fn delta_sql(&self, sql: &str) -> Result<DataFrame> {
        self.delta_sql_with_params(sql, ParamValues::List(Vec::new()))
            .await
    }

    async fn delta_sql_with_params(&self, sql: &str, params: ParamValues) -> Result<DataFrame> {
        Planned::new(self, sql, Some(params)).await?.act().await
    }

    async fn describe_delta_sql(&self, sql: &str) -> Result<Description> {
        describe(&spark_state(self), sql).await
    }

    fn new_delta_session(&self) -> Result<SessionContext> {
        let ctx = SessionContext::new_with_state(self.state());
        let shared_state = ctx.state_ref();
        let mut state = shared_state.write();
        let session = Session::of(&*state)?.fork(Arc::downgrade(&shared_state));
        state.config_mut().set_extension(Arc::new(session));
        Ok(ctx)
    }

    fn in_delta_transaction(&self) -> bool {
        open_transaction(self).is_some()
    }

    fn delta_time_zone(&self) -> String {
        match Session::of(&*self.state_ref().read()) {
            Ok(session) => session.settings().time_zone().to_owned(),
            Err(_) => DEFAULT_TIME_ZONE.to_owned(),
        }
    }

    fn take_delta_warnings(&self) -> Vec<String> {
        Session::of(&*self.state_ref().read())
            .map(|session| {
                session.warn_of_unread_variables();
                session.take_warnings()
            })
            .unwrap_or_default()
    }
}

/// The statements of a script, split at each `;` outside strings, backticks, comments and
/// `BEGIN ... END` blocks.
///
/// In a Databricks notebook each cell ends a statement too, `%sql` cells count, and `%md` cells are
/// left out. A notebook with any other cell, such as `%run`, is returned in one piece, which
/// `delta_sql` refuses, so that none of it runs.
pub fn split_script(script: &str) -> Vec<String> {
    alluvium_sql::split_script(script)
}

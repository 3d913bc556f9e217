//! The entry point of Spark's dialect.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::bind;
use crate::plan::SparkDialect;
use crate::session::Session;
use crate::settings::DEFAULT_TIME_ZONE;

mod sealed {
    pub trait Sealed {}
    impl Sealed for datafusion::prelude::SessionContext {}
}

/// Spark's SQL with Delta's statements, on a session that [`install`](crate::install) set up.
#[async_trait]
pub trait DeltaSessionExt: sealed::Sealed {
    /// Plans one statement against the newest version of each table that it names.
    ///
    /// Nothing changes until the DataFrame is executed, and that holds for `CREATE` and `SET`
    /// too. A statement without a result has no columns.
    async fn delta_sql(&self, sql: &str) -> Result<DataFrame>;

    /// Like [`delta_sql`](Self::delta_sql), with a list of values for `?` or a map for `:name`.
    async fn delta_sql_with_params(&self, sql: &str, params: ParamValues) -> Result<DataFrame>;

    /// The zone that `SET TIME ZONE` chose. Arrow results always hold timestamps in UTC.
    fn delta_time_zone(&self) -> String;

    /// The warnings since the last call, such as for a Spark setting that has no effect here.
    fn take_delta_warnings(&self) -> Vec<String>;
}

#[async_trait]
impl DeltaSessionExt for SessionContext {
    async fn delta_sql(&self, sql: &str) -> Result<DataFrame> {
        self.delta_sql_with_params(sql, ParamValues::List(Vec::new()))
            .await
    }

    async fn delta_sql_with_params(&self, sql: &str, params: ParamValues) -> Result<DataFrame> {
        let state = spark_state(self);
        let plan = bind::plan_sql(&state, sql, params).await?;
        Ok(DataFrame::new(state, plan))
    }

    fn delta_time_zone(&self) -> String {
        match Session::of(&*self.state_ref().read()) {
            Ok(session) => session.settings().time_zone().to_owned(),
            Err(_) => DEFAULT_TIME_ZONE.to_owned(),
        }
    }

    fn take_delta_warnings(&self) -> Vec<String> {
        Session::of(&*self.state_ref().read())
            .map(|session| session.take_warnings())
            .unwrap_or_default()
    }
}

/// The state in which one statement of Spark's dialect is planned and run.
pub(crate) fn spark_state(ctx: &SessionContext) -> SessionState {
    let mut state = ctx.state();
    state.config_mut().set_extension(Arc::new(SparkDialect));
    // That rule mixes up columns when it moves a struct's field below an alias.
    state
        .config_mut()
        .options_mut()
        .optimizer
        .enable_leaf_expression_pushdown = false;
    state
}

/// The statements of a script, split at each `;` outside strings, backticks and comments.
pub fn split_script(script: &str) -> Vec<String> {
    alluvium_sql::split_script(script)
}

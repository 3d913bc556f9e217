//! An operation builds a statement, which is then bound, planned and run like one that was parsed.

use alluvium_commands::maintain::DeletableFiles;
use alluvium_engine::bind::Request;
use alluvium_engine::command::Reports;
use alluvium_engine::plan::spark_state;
use alluvium_engine::transaction::{Metric, Receipt, Staged};
use alluvium_sql::Statement;
use alluvium_warehouse::settings::{TXN_APP_ID, TXN_AUTO_RESET, TXN_VERSION};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;

use super::DeltaTable;
use crate::dispatch::{self, failing_transaction};

/// What every builder gathers.
pub(super) struct Call {
    pub table: DeltaTable,
    pub request: Request,
    /// The application and the version of an idempotent operation.
    pub batch: Option<(String, i64)>,
}

impl Call {
    pub fn new(table: &DeltaTable) -> Self {
        Self {
            table: table.clone(),
            request: Request {
                current: Some(table.current.clone()),
                ..Request::default()
            },
            batch: None,
        }
    }

    pub fn with(mut self, statement: Statement) -> Built {
        if let Some((app_id, version)) = self.batch.take() {
            self.request.settings.extend([
                (TXN_APP_ID, app_id),
                (TXN_VERSION, version.to_string()),
                (TXN_AUTO_RESET, "false".to_owned()),
            ]);
        }
        Built {
            statement,
            call: self,
        }
    }
}

pub(super) struct Built {
    pub statement: Statement,
    call: Call,
}

impl Built {
    pub async fn plan(self) -> Result<DataFrame> {
        let state = spark_state(&self.call.table.ctx);
        self.plan_in(state).await
    }

    pub async fn explain(mut self) -> Result<DataFrame> {
        self.statement = Statement::Explain {
            analyze: false,
            verbose: false,
            statement: Box::new(self.statement),
        };
        self.plan().await
    }

    pub async fn run(self) -> Result<Done> {
        let mut state = spark_state(&self.call.table.ctx);
        let (commits, deletable) = (Reports::listen(&mut state), Reports::listen(&mut state));
        let staged = Reports::listen(&mut state);
        self.plan_in(state).await?.collect().await?;
        Ok(Done {
            staged: staged.take().pop(),
            commits: commits.take(),
            deletable: deletable.take().pop(),
        })
    }

    async fn plan_in(self, state: SessionState) -> Result<DataFrame> {
        let plan = dispatch::plan(&state, self.statement, self.call.request);
        let plan = failing_transaction(&state, plan).await?;
        Ok(DataFrame::new(state, plan))
    }
}

/// What an operation has reported.
pub(super) struct Done {
    pub commits: Vec<Receipt>,
    /// Takes the place of a commit in an open transaction.
    staged: Option<Staged>,
    pub deletable: Option<DeletableFiles>,
}

impl Done {
    /// Of the statement's own commit, which an auto compaction may follow.
    pub fn version(&self) -> Option<i64> {
        self.commits.first().map(|commit| commit.version)
    }

    /// A metric of that commit; zero if there was nothing to commit.
    pub fn metric(&self, metric: Metric) -> u64 {
        match &self.staged {
            Some(Staged(metrics)) => metrics.get(&metric).copied().unwrap_or(0),
            None => sum(&self.commits[..self.commits.len().min(1)], &metric),
        }
    }

    /// A metric over all commits, for an operation that makes several.
    pub fn total(&self, metric: Metric) -> u64 {
        sum(&self.commits, &metric)
    }
}

fn sum(commits: &[Receipt], metric: &Metric) -> u64 {
    commits
        .iter()
        .filter_map(|commit| commit.metrics.get(metric))
        .sum()
}

/// Gives a builder with a field `call` and a method `build` what all builders share.
macro_rules! operation {
    ($builder:ident -> $metrics:ty, $measure:expr) => {
        impl $builder {
            /// Records a note in the table's history.
            pub fn user_metadata(mut self, note: impl Into<String>) -> Self {
                let setting = (alluvium_warehouse::settings::USER_METADATA, note.into());
                self.call.request.settings.push(setting);
                self
            }

            /// The plan, as `EXPLAIN` gives it. Nothing changes.
            pub async fn explain(self) -> Result<datafusion::prelude::DataFrame> {
                self.build().await?.explain().await
            }
        }

        impl IntoFuture for $builder {
            type Output = Result<$metrics>;
            type IntoFuture = futures::future::BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                Box::pin(async move { self.build().await?.run().await.map($measure) })
            }
        }

        impl std::fmt::Debug for $builder {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($builder))
                    .field("table", &self.call.table)
                    .finish_non_exhaustive()
            }
        }
    };
}

/// Adds to [`operation`] what the builders that change rows share.
macro_rules! row_operation {
    ($builder:ident -> $metrics:ty, $measure:expr) => {
        super::call::operation!($builder -> $metrics, $measure);

        impl $builder {
            /// The value of `:name` in the operation's expressions. It is never read as SQL.
            pub fn param(
                mut self,
                name: impl Into<String>,
                value: impl Into<datafusion::common::ScalarValue>,
            ) -> Self {
                let named = &mut self.call.request.parameters.named;
                named.insert(name.into(), value.into());
                self
            }

            /// Does nothing if the table has `version`, or a later one, of this application.
            pub fn idempotent(mut self, app_id: &str, version: i64) -> Self {
                self.call.batch = Some((app_id.to_owned(), version));
                self
            }
        }
    };
}

pub(super) use operation;
pub(super) use row_operation;

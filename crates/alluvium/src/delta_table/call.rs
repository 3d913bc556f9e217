//! An operation is spelt as SQL, so that it is bound, planned and run exactly as the statement is.

use std::sync::Arc;

use alluvium_error::bail;
use alluvium_sql::{SourceExpr, Statement, TableName, ast, parse_expr, parse_statement};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::error::Result;
use datafusion::prelude::DataFrame;
use itertools::Itertools;

use super::DeltaTable;
use crate::bind::{self, Request};
use crate::command::{Receipt, Receipts};
use crate::context_ext::spark_state;
use crate::settings::{TXN_APP_ID, TXN_AUTO_RESET, TXN_VERSION};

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

    pub fn with_sql(mut self, sql: &str) -> Result<Spelt> {
        if let Some((app_id, version)) = self.batch.take() {
            self.request.settings.extend([
                (TXN_APP_ID, app_id),
                (TXN_VERSION, version.to_string()),
                (TXN_AUTO_RESET, "false".to_owned()),
            ]);
        }
        Ok(Spelt {
            statement: parse_statement(sql)?,
            call: self,
        })
    }
}

pub(super) struct Spelt {
    pub statement: Statement,
    call: Call,
}

impl Spelt {
    pub async fn plan(self) -> Result<DataFrame> {
        self.plan_with(Arc::default()).await
    }

    pub async fn explain(mut self) -> Result<DataFrame> {
        self.statement = Statement::Explain {
            analyze: false,
            verbose: false,
            statement: Box::new(self.statement),
        };
        self.plan().await
    }

    pub async fn run(self) -> Result<Outcome> {
        let receipts = Arc::<Receipts>::default();
        let frame = self.plan_with(Arc::clone(&receipts)).await?;
        let rows = frame.collect().await?;
        let commits = std::mem::take(&mut *receipts.0.lock());
        Ok(Outcome { rows, commits })
    }

    async fn plan_with(self, receipts: Arc<Receipts>) -> Result<DataFrame> {
        let mut state = spark_state(&self.call.table.ctx);
        state.config_mut().set_extension(receipts);
        let plan = bind::plan(&state, self.statement, self.call.request).await?;
        Ok(DataFrame::new(state, plan))
    }
}

pub(super) struct Outcome {
    pub rows: Vec<RecordBatch>,
    pub commits: Vec<Receipt>,
}

impl Outcome {
    /// Of the statement's own commit, which an auto compaction may follow.
    pub fn version(&self) -> Option<i64> {
        self.commits.first().map(|commit| commit.version)
    }

    /// A column of the result's one row; zero if it has none.
    pub fn count(&self, column: &str) -> u64 {
        let columns = self
            .rows
            .iter()
            .filter_map(|rows| rows.column_by_name(column));
        let counts = columns.filter_map(|column| column.as_primitive_opt::<Int64Type>());
        counts.flatten().flatten().map(i64::unsigned_abs).sum()
    }

    /// A metric of the history, summed over the commits.
    pub fn metric(&self, name: &str) -> u64 {
        let texts = self
            .commits
            .iter()
            .filter_map(|commit| commit.metrics.get(name));
        texts.filter_map(|text| text.parse::<u64>().ok()).sum()
    }
}

pub(super) fn source_expr(text: &str) -> Result<SourceExpr> {
    Ok(SourceExpr {
        expr: parse_expr(text)?,
        sql: text.trim().to_owned(),
    })
}

/// A caller's expression, for use inside a statement. It is parsed by itself first, so it can add
/// no clause, and a line break ends any comment in it.
pub(super) fn expression(text: &str) -> Result<String> {
    Ok(source_expr(text)?.sql + "\n")
}

/// `keyword` and that all `conditions` hold, or nothing if there are none.
pub(super) fn conditions(keyword: &str, conditions: &[String]) -> Result<String> {
    let all: Vec<_> = conditions
        .iter()
        .map(|text| expression(text))
        .try_collect()?;
    Ok(match all.as_slice() {
        [] => String::new(),
        [only] => format!(" {keyword} {only}"),
        _ => format!(" {keyword} ({})", all.join(") AND (")),
    })
}

/// The parts of a caller's column name.
pub(super) fn column_path(text: &str) -> Result<Vec<String>> {
    if !text.contains('`') {
        return Ok(owned(text.split('.')));
    }
    match parse_expr(text) {
        Ok(ast::Expr::Identifier(name)) => Ok(vec![name.value]),
        Ok(ast::Expr::CompoundIdentifier(parts)) => {
            Ok(parts.into_iter().map(|part| part.value).collect())
        }
        _ => bail!(
            PARSE_SYNTAX_ERROR,
            "{text} is not a column; a name with a backtick goes in backticks, with that one \
             doubled"
        ),
    }
}

/// Columns with commas between them.
pub(crate) fn column_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String> {
    let spell = |name| Ok(TableName(column_path(AsRef::as_ref(&name))?).to_sql());
    (names.into_iter().map(spell)).process_results(|mut paths| paths.join(", "))
}

/// `a = 1, b = 2`
pub(super) fn assignments(values: &[(String, String)]) -> Result<String> {
    let assignment = |(column, value): &(String, String)| -> Result<String> {
        Ok(format!(
            "{} = {}",
            column_list([column])?,
            expression(value)?
        ))
    };
    values
        .iter()
        .map(assignment)
        .process_results(|mut all| all.join(", "))
}

pub(super) fn owned(texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    texts.into_iter().map(Into::into).collect()
}

/// Gives a builder with a field `call` and a method `spell` what all builders share.
macro_rules! operation {
    ($builder:ident -> $metrics:ty, $measure:expr) => {
        impl $builder {
            /// Records a note in the table's history.
            pub fn user_metadata(mut self, note: impl Into<String>) -> Self {
                let setting = (crate::settings::USER_METADATA, note.into());
                self.call.request.settings.push(setting);
                self
            }

            /// The plan, as `EXPLAIN` gives it. Nothing changes.
            pub async fn explain(self) -> Result<datafusion::prelude::DataFrame> {
                self.spell().await?.explain().await
            }
        }

        impl IntoFuture for $builder {
            type Output = Result<$metrics>;
            type IntoFuture = futures::future::BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                Box::pin(async move { self.spell().await?.run().await.map($measure) })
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

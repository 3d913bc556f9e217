//! A handle on one table, and the builders and metrics of its operations.
//!
//! ```
//! use alluvium::datafusion::prelude::SessionContext;
//! use alluvium::{DeltaTable, Options};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let ctx = SessionContext::new();
//! alluvium::install(&ctx, Options::new())?;
//!
//! let table = DeltaTable::for_path(&ctx, folder.path())?;
//! table.write(ctx.sql("SELECT value AS id FROM range(10)").await?).await?;
//! let deleted = table.delete("id >= :first").param("first", 3).await?;
//!
//! assert_eq!((deleted.version, deleted.deleted_rows), (Some(1), 7));
//! assert_eq!(table.at_version(0).to_df().await?.count().await?, 10);
//! # Ok(())
//! # }
//! ```

mod arguments;
mod call;
mod change;
mod inspect;
mod maintain;
mod merge;
mod rows;
mod write;

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use alluvium_engine::bind::Context;
use alluvium_engine::bind::time_travel::instant;
use alluvium_engine::live::LiveTable;
use alluvium_engine::plan::spark_state;
use alluvium_engine::session::Session;
use alluvium_engine::table::Table;
use alluvium_error::{Class, Classified, bail, class};
use alluvium_exec::Source;
use alluvium_exec::scan::DeltaScan;
use alluvium_sql::{Statement, TableName, TimeTravel, trees};
use alluvium_warehouse::{CurrentSchema, PATH_SCHEMA, path_url};
use chrono::{DateTime, SecondsFormat, Utc};
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionContext};

pub(crate) use self::arguments::column_path;
use self::call::Call;
pub use self::change::{ChangeMetrics, Delete, Update};
pub use self::inspect::{Detail, HistoryEntry};
pub use self::maintain::{
    CloneMetrics, CloneTo, Convert, ConvertMetrics, Optimize, OptimizeMetrics, Restore,
    RestoreMetrics, Vacuum, VacuumMetrics,
};
pub use self::merge::{Merge, MergeClause};
pub use self::rows::Rows;
pub use self::write::{Write, WriteMetrics, WriteMode};
use crate::errors;

/// A Delta table, on a session that [`install`](crate::install) set up.
///
/// A handle is cheap to clone and holds no snapshot: each operation finds the table anew, at its
/// latest version unless the handle is pinned to one. An operation is a builder that runs when it
/// is awaited, as the statement of the same name would. Conditions and values are in Spark's
/// SQL, and take values through `param`. In a column's name a dot leads into a struct, unless it is
/// in backticks.
#[derive(Clone)]
#[non_exhaustive]
pub struct DeltaTable {
    pub(crate) ctx: SessionContext,
    name: TableName,
    /// As it was when the handle was made.
    current: CurrentSchema,
    pin: Option<Pin>,
}

#[derive(Debug, Clone, Copy)]
enum Pin {
    Version(i64),
    Time(DateTime<Utc>),
}

impl Pin {
    fn travel(self) -> TimeTravel {
        match self {
            Self::Version(version) => TimeTravel::Version(trees::integer(version)),
            Self::Time(time) => TimeTravel::Timestamp(trees::string(
                time.to_rfc3339_opts(SecondsFormat::Millis, true),
            )),
        }
    }
}

impl DeltaTable {
    /// The table of this name, as SQL spells it. It need not exist yet, and a later `USE` does not
    /// change which one is meant.
    pub fn for_name(ctx: &SessionContext, name: &str) -> Result<Self> {
        let name = alluvium_sql::parse_table_name(name)?;
        Self::named(ctx, name)
    }

    /// The table in this folder or at this URL. It need not exist yet.
    pub fn for_path(ctx: &SessionContext, path: impl AsRef<Path>) -> Result<Self> {
        let url = path_url(path.as_ref())?;
        Self::named(ctx, TableName(vec![PATH_SCHEMA.to_owned(), url.into()]))
    }

    fn named(ctx: &SessionContext, name: TableName) -> Result<Self> {
        let session = Session::of(&*ctx.state_ref().read())?;
        let current = session.current_schema().clone();
        Ok(Self {
            ctx: ctx.clone(),
            name,
            current,
            pin: None,
        })
    }

    /// A handle that reads this version, and cannot write.
    #[must_use]
    pub fn at_version(&self, version: i64) -> Self {
        self.pinned(Pin::Version(version))
    }

    /// A handle that reads the version that was the latest at `time`, and cannot write.
    ///
    /// As in SQL, reading fails if `time` is after the last commit: the answer could still change.
    #[must_use]
    pub fn at_time(&self, time: impl Into<SystemTime>) -> Self {
        self.pinned(Pin::Time(instant(time.into())))
    }

    fn pinned(&self, pin: Pin) -> Self {
        Self {
            pin: Some(pin),
            ..self.clone()
        }
    }

    /// Whether there is a table of this name, or in this folder.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.try_open().await?.is_some())
    }

    /// The version that the handle reads now.
    pub async fn version(&self) -> Result<i64> {
        Ok(self.open().await?.snapshot.version())
    }

    /// The rows. Unless the handle is pinned, each execution reads the latest version.
    pub async fn to_df(&self) -> Result<DataFrame> {
        let table = self.open().await?;
        // DataFusion tells scans apart by name alone, so two tables or versions must not share one.
        let name = match self.pin {
            Some(_) => format!("{}@v{}", table.id, table.snapshot.version()),
            None => table.id.to_string(),
        };
        let scan = alluvium_engine::table::scan(name, self.provider_of(table))?.build()?;
        Ok(DataFrame::new(self.ctx.state(), scan))
    }

    /// The table for [`SessionContext::register_table`], which needs no warehouse.
    pub async fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(self.provider_of(self.open().await?))
    }

    fn provider_of(&self, table: Table) -> Arc<dyn TableProvider> {
        match self.pin {
            Some(_) => DeltaScan::new(table.snapshot).into_provider(),
            None => LiveTable::new(table).into_provider(),
        }
    }

    /// The change feed of these versions, as `table_changes` gives it.
    ///
    /// A range without an end reaches to the version that the handle reads.
    pub async fn changes(&self, versions: impl RangeBounds<i64>) -> Result<DataFrame> {
        let first = match versions.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let last = match versions.end_bound() {
            Bound::Included(last) => *last,
            Bound::Excluded(after) => after.saturating_sub(1),
            Bound::Unbounded => self.version().await?,
        };
        let arguments = [
            trees::name(&self.name.0),
            trees::integer(first),
            trees::integer(last),
        ];
        let query = trees::select_all(trees::table_function("table_changes", arguments));
        Call::new(self).with(Statement::Query(query)).plan().await
    }

    pub(crate) async fn open(&self) -> Result<Table> {
        let state = spark_state(&self.ctx);
        let mut context = Context::without_params(&state)?.in_current_transaction();
        context.current = self.current.clone();
        let mut table = context.open(&self.name).await?;
        let version = match self.pin {
            None => return Ok(table),
            Some(Pin::Version(version)) => version,
            Some(Pin::Time(time)) => {
                let version = table.log.version_at(time.timestamp_millis()).await;
                version?
            }
        };
        table.snapshot = table.log.at_version(version).await?;
        Ok(table)
    }

    async fn try_open(&self) -> Result<Option<Table>> {
        const ABSENT: [Class; 2] = [
            class::TABLE_OR_VIEW_NOT_FOUND,
            class::DELTA_MISSING_DELTA_TABLE,
        ];
        match self.open().await {
            Err(error) if error.class().is_some_and(|class| ABSENT.contains(&class)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// For what changes the table or follows it.
    pub(crate) fn unpinned(&self) -> Result<&Self> {
        match self.pin {
            Some(_) => bail!(
                ALLUVIUM_READ_ONLY,
                "this handle of {} is pinned to a version, so it can be neither changed nor \
                 followed",
                self.name
            ),
            None => Ok(self),
        }
    }

    /// The name, for a statement that changes the table.
    fn target(&self) -> Result<TableName> {
        Ok(self.unpinned()?.name.clone())
    }

    /// Like [`target`](Self::target), for a statement that `other` runs.
    fn target_of(&self, other: &Self) -> Result<TableName> {
        if !Arc::ptr_eq(&self.ctx.state_ref(), &other.ctx.state_ref()) {
            return Err(errors::unsupported("A target from another session"));
        }
        Ok(self.current.table(&self.unpinned()?.name)?.to_table_name())
    }
}

impl fmt::Debug for DeltaTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaTable")
            .field("name", &self.name.to_string())
            .field("pin", &self.pin)
            .finish_non_exhaustive()
    }
}

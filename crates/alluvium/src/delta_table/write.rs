//! `INSERT` and `CREATE TABLE AS`.

use alluvium_engine::bind::GIVEN_ROWS;
use alluvium_engine::table::Table;
use alluvium_engine::transaction::Metric;
use alluvium_error::bail;
use alluvium_log::canonical_property_key;
use alluvium_sql::{CreateMode, CreateTable, Insert, InsertMode, Statement, TableSource, trees};
use alluvium_warehouse::settings::OPTIMIZE_WRITE;
use datafusion::error::Result;
use itertools::Itertools;

use super::arguments::{column_paths, owned, partition_column, source_expr};
use super::call::{Built, Call, Done, row_operation};
use super::{DeltaTable, Rows};
use crate::errors;

impl DeltaTable {
    /// Appends `rows`, matching columns by name. A table that is not there is created.
    pub fn write(&self, rows: impl Into<Rows>) -> Write {
        Write {
            call: Call::new(self),
            rows: rows.into(),
            mode: WriteMode::Append,
            merges_schema: false,
            definition: Definition::default(),
        }
    }
}

/// What a write does to a table that exists.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum WriteMode {
    /// Fails.
    Create,
    /// Adds the rows.
    Append,
    /// Replaces the rows, as `INSERT OVERWRITE` does in this session.
    Overwrite,
    /// Replaces the rows for which this condition holds. It must hold for all new rows.
    ReplaceWhere(String),
    /// Replaces rows, columns, layout and properties, and keeps the history.
    Replace,
}

/// See [`DeltaTable::write`].
#[must_use = "it runs when it is awaited"]
pub struct Write {
    call: Call,
    rows: Rows,
    mode: WriteMode,
    merges_schema: bool,
    definition: Definition,
}

/// What a write did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct WriteMetrics {
    /// `None` if there was nothing to commit.
    pub version: Option<i64>,
    /// The number of new rows.
    pub inserted_rows: u64,
}

impl Write {
    /// The default is [`WriteMode::Append`].
    pub fn mode(mut self, mode: WriteMode) -> Self {
        self.mode = mode;
        self
    }

    /// Adds the columns that the table lacks, as `WITH SCHEMA EVOLUTION` does.
    pub fn merge_schema(mut self) -> Self {
        self.merges_schema = true;
        self
    }

    /// The partition columns of a new table. One that exists must have the same.
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.definition.partitioned_by = owned(columns);
        self
    }

    /// The clustering keys of a new table. One that exists must have the same.
    pub fn cluster_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.definition.clustered_by = owned(columns);
        self
    }

    /// A property of a new table. One that exists must have the same value.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.definition.properties.push((key.into(), value.into()));
        self
    }

    /// Writes few, large files for each partition, whatever the table's property says.
    pub fn optimized(mut self) -> Self {
        let setting = (OPTIMIZE_WRITE, "true".to_owned());
        self.call.request.settings.push(setting);
        self
    }

    async fn build(mut self) -> Result<Built> {
        self.call.request.rows = Some(self.rows.into_plan()?);
        let name = self.call.table.target()?;
        let query = trees::select_all(trees::table(GIVEN_ROWS, None));
        let existing = match self.mode {
            // A repeated write goes on as an append, which does nothing.
            WriteMode::Create => match &self.call.batch {
                Some((app_id, version)) => (self.call.table.try_open().await?)
                    .filter(|table| table.snapshot.txn_version(app_id) >= Some(*version)),
                None => None,
            },
            WriteMode::Replace => None,
            _ => self.call.table.try_open().await?,
        };
        let Some(table) = existing else {
            let mode = match self.mode {
                WriteMode::Replace => CreateMode::CreateOrReplace,
                // Only a table's columns give the condition a meaning.
                WriteMode::ReplaceWhere(_) => {
                    return Err(errors::table_not_found(&self.call.table.name, None));
                }
                _ => CreateMode::Create,
            };
            let create = CreateTable::from_source(mode, name, TableSource::Query(query));
            let create = self.definition.added_to(create)?;
            return Ok(self.call.with(Statement::CreateTable(Box::new(create))));
        };
        self.definition.check_matches(&table)?;
        let mode = match &self.mode {
            WriteMode::Overwrite => InsertMode::Overwrite,
            WriteMode::ReplaceWhere(condition) => {
                InsertMode::ReplaceWhere(Box::new(source_expr(condition)?))
            }
            _ => InsertMode::Append,
        };
        let insert = Insert {
            with: None,
            table: name,
            mode,
            partition: Vec::new(),
            columns: Vec::new(),
            by_name: true,
            evolves_schema: self.merges_schema,
            source: query,
        };
        Ok(self.call.with(Statement::Insert(Box::new(insert))))
    }
}

row_operation!(Write -> WriteMetrics, |done: Done| WriteMetrics {
    version: done.version(),
    // Replacing some rows of a file may copy its others.
    inserted_rows: done.metric(Metric::NumOutputRows) - done.metric(Metric::NumCopiedRows),
});

#[derive(Default)]
struct Definition {
    partitioned_by: Vec<String>,
    clustered_by: Vec<String>,
    properties: Vec<(String, String)>,
}

impl Definition {
    fn added_to(self, create: CreateTable) -> Result<CreateTable> {
        if let Some(key) = self
            .properties
            .iter()
            .map(|(key, _)| key)
            .duplicates()
            .next()
        {
            return Err(alluvium_sql::errors::repeated_key(key).into());
        }
        let partitions = self
            .partitioned_by
            .iter()
            .map(|name| partition_column(name));
        Ok(CreateTable {
            partitioned_by: partitions.try_collect()?,
            clustered_by: column_paths(&self.clustered_by)?,
            properties: self.properties,
            ..create
        })
    }

    fn check_matches(&self, table: &Table) -> Result<()> {
        let metadata = table.descriptor().metadata();
        let mismatch = |what: &str, given: String, found: String| {
            let (table, what) = (table.id.to_string(), what.to_owned());
            let found = if found.is_empty() {
                "none".into()
            } else {
                found
            };
            bail!(
                DELTA_METADATA_MISMATCH,
                "the write gives {given} as the {what} of {table}, which has {found}; alter or \
                 replace the table"
            )
        };
        let partitions = metadata
            .partition_columns
            .iter()
            .map(|name| vec![name.clone()]);
        let keys = table.snapshot.clustering_columns()?;
        let spell = |paths: &[Vec<String>]| paths.iter().map(|path| path.join(".")).join(", ");
        for (what, given, found) in [
            (
                "partition columns",
                &self.partitioned_by,
                partitions.collect(),
            ),
            ("clustering keys", &self.clustered_by, keys),
        ] {
            let given = column_paths(given)?;
            let (given, found) = (spell(&given), spell(&found));
            if !given.is_empty() && given.to_lowercase() != found.to_lowercase() {
                return mismatch(what, given, found);
            }
        }
        for (key, value) in &self.properties {
            let found = metadata.configuration.get(&canonical_property_key(key));
            if found != Some(value) {
                return mismatch(key, value.clone(), found.cloned().unwrap_or_default());
            }
        }
        Ok(())
    }
}

//! `INSERT` and `CREATE TABLE AS`.

use alluvium_error::bail;
use alluvium_log::canonical_property_key;
use alluvium_sql::{InsertMode, Statement, quote_identifier, quote_string};
use datafusion::error::Result;
use itertools::Itertools;

use super::call::{
    Call, Outcome, Spelt, column_list, column_path, owned, row_operation, source_expr,
};
use super::{DeltaTable, Rows};
use crate::bind::GIVEN_ROWS;
use crate::command::results::INSERTED_ROWS;
use crate::errors;
use crate::settings::OPTIMIZE_WRITE;
use crate::table::Table;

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

    async fn spell(mut self) -> Result<Spelt> {
        self.call.request.rows = Some(self.rows.into_plan()?);
        let name = self.call.table.target()?;
        let query = format!("SELECT * FROM {}", quote_identifier(GIVEN_ROWS));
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
            let verb = match self.mode {
                WriteMode::Replace => "CREATE OR REPLACE",
                // Only a table's columns give the condition a meaning.
                WriteMode::ReplaceWhere(_) => {
                    return Err(errors::table_not_found(&self.call.table.name, None));
                }
                _ => "CREATE",
            };
            let clauses = self.definition.clauses()?;
            return (self.call).with_sql(&format!("{verb} TABLE {name}{clauses} AS {query}"));
        };
        self.definition.check_matches(&table)?;
        let mut spelt = (self.call).with_sql(&format!("INSERT INTO {name} BY NAME {query}"))?;
        if let Statement::Insert(insert) = &mut spelt.statement {
            insert.evolves_schema = self.merges_schema;
            insert.mode = match &self.mode {
                WriteMode::Overwrite => InsertMode::Overwrite,
                WriteMode::ReplaceWhere(condition) => {
                    InsertMode::ReplaceWhere(Box::new(source_expr(condition)?))
                }
                _ => InsertMode::Append,
            };
        }
        Ok(spelt)
    }
}

row_operation!(Write -> WriteMetrics, |outcome: Outcome| WriteMetrics {
    version: outcome.version(),
    // `CREATE TABLE AS` gives no row.
    inserted_rows: match outcome.rows.iter().any(|rows| rows.num_rows() > 0) {
        true => outcome.count(INSERTED_ROWS),
        false => outcome.metric("numOutputRows"),
    },
});

#[derive(Default)]
struct Definition {
    partitioned_by: Vec<String>,
    clustered_by: Vec<String>,
    properties: Vec<(String, String)>,
}

impl Definition {
    fn clauses(&self) -> Result<String> {
        let pair = |(key, value): &(String, String)| {
            format!("{} = {}", quote_string(key), quote_string(value))
        };
        let clauses = [
            ("PARTITIONED BY", column_list(&self.partitioned_by)?),
            ("CLUSTER BY", column_list(&self.clustered_by)?),
            ("TBLPROPERTIES", self.properties.iter().map(pair).join(", ")),
        ];
        let given = clauses.iter().filter(|(_, list)| !list.is_empty());
        Ok(given
            .map(|(clause, list)| format!(" {clause} ({list})"))
            .join(""))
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
            let given: Vec<_> = given.iter().map(|name| column_path(name)).try_collect()?;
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

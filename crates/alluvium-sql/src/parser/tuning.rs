//! Statements that tune Spark: caches, repairs of its catalog, statistics and indexes.

use alluvium_error::Result;

use super::Parser;
use crate::statement::{ColumnPath, CreateMode, Maintenance, Statement, TableName, Tune, Tuning};

pub(super) fn tune(
    kind: Tuning,
    table: Option<TableName>,
    columns: Vec<ColumnPath>,
) -> Result<Statement> {
    Ok(Statement::Tune(Tune {
        kind,
        table,
        columns,
    }))
}

impl Parser<'_> {
    pub(super) fn cache(&mut self) -> Result<Statement> {
        if self.sees("SELECT") {
            return self
                .query()
                .and_then(|_| tune(Tuning::Cache, None, Vec::new()));
        }
        self.eat("LAZY");
        self.expect("TABLE")?;
        let name = self.table_name()?;
        self.after("OPTIONS", Self::properties)?;
        if self.sees_end() {
            return tune(Tuning::Cache, Some(name), Vec::new());
        } else if name.0.len() > 1 {
            return self.incompatible(
                "A qualified name",
                "the temporary view that CACHE TABLE ... AS makes",
            );
        }
        self.view(CreateMode::Create, name, true, false)
    }

    pub(super) fn uncache(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        let (must_exist, name) = (!self.eat("IF EXISTS"), self.table_name()?);
        tune(Tuning::Cache, must_exist.then_some(name), Vec::new())
    }

    pub(super) fn clear_cache(&mut self) -> Result<Statement> {
        self.expect("CACHE")?;
        tune(Tuning::Cache, None, Vec::new())
    }

    /// `REFRESH` of a function, a path or a table.
    pub(super) fn refresh_cached(&mut self) -> Result<Statement> {
        let table = if self.peek().is_string() {
            self.string().map(|_| None)?
        } else if self.ahead(1).is_name() && self.eat("FUNCTION") {
            self.table_name().map(|_| None)?
        } else {
            self.eat("TABLE");
            Some(self.table_name()?)
        };
        tune(
            Tuning::Refresh {
                full: self.eat("FULL"),
            },
            table,
            Vec::new(),
        )
    }

    pub(super) fn msck(&mut self) -> Result<Statement> {
        self.expect("REPAIR")?;
        self.repair()
    }

    pub(super) fn repair(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        let name = self.table_name()?;
        self.eat_any(&[
            "ADD PARTITIONS",
            "DROP PARTITIONS",
            "SYNC PARTITIONS",
            "SYNC METADATA",
        ]);
        tune(Tuning::Repair, Some(name), Vec::new())
    }

    pub(super) fn analyze(&mut self) -> Result<Statement> {
        let table = match self.eat("TABLES") {
            true => self.within(Self::schema_name).map(|_| None)?,
            false => Some(self.expect("TABLE").and_then(|()| self.table_name())?),
        };
        if let Some(table) = &table
            && self.eat("COMPUTE DELTA STATISTICS")
        {
            return Ok(Statement::Maintain(
                table.clone(),
                Box::new(Maintenance::Analyze),
            ));
        }
        self.partition_spec(false)?;
        self.expect("COMPUTE STATISTICS")?;
        self.eat_any(&["NOSCAN", "FOR ALL COLUMNS"]);
        tune(
            Tuning::Statistics,
            table,
            self.list_after("FOR COLUMNS", Self::dotted_names)?,
        )
    }

    /// What follows `CREATE BLOOMFILTER INDEX` or `DROP BLOOMFILTER INDEX`.
    pub(super) fn bloom_filter_index(&mut self) -> Result<Statement> {
        self.expect("ON")?;
        self.eat("TABLE");
        let table = self.table_name()?;
        let column = |p: &mut Self| {
            let path = p.dotted_names()?;
            p.after("OPTIONS", Self::properties).map(|_| path)
        };
        let columns = self.after("FOR COLUMNS", |p| p.parenthesized_list(column))?;
        self.after("OPTIONS", Self::properties)?;
        tune(
            Tuning::BloomFilter,
            Some(table),
            columns.unwrap_or_default(),
        )
    }
}

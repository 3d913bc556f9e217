//! `CREATE FLOW`, `DROP FLOW`, and `AUTO CDC` with its older name `APPLY CHANGES`.

use alluvium_error::Result;

use super::Parser;
use super::pipelines::{Sources, pipeline};
use crate::{ChangeRules, ColumnChoice, Flow, Pipeline, Statement, TableName};

const CHANGES: &[&str] = &["AUTO CDC", "APPLY CHANGES"];

impl Parser<'_> {
    /// Parses from after `CREATE`.
    pub(super) fn create_flow(&mut self) -> Result<Statement> {
        self.expect("FLOW")?;
        let name = self.table_name()?.0.pop();
        self.after("COMMENT", Self::string)?;
        self.expect("AS")?;
        self.flow_into(name)
    }

    pub(super) fn unnamed_flow(&mut self) -> Result<Statement> {
        self.flow_into(None)
    }

    fn flow_into(&mut self, name: Option<String>) -> Result<Statement> {
        let applies_changes = self.flow_verb()?;
        let mut once = self.eat("ONCE");
        self.expect("INTO")?;
        // A table may be called `once`.
        once |=
            self.ahead(1).is_name() && !self.ahead(1).is_any(&["BY", "FROM"]) && self.eat("ONCE");
        let table: TableName = self.table_name()?;
        let flow = self.flow_source(applies_changes, once)?;
        Ok(pipeline(Pipeline::CreateFlow { table, name, flow }))
    }

    /// Parses from after the `FLOW` of `CREATE STREAMING TABLE`.
    pub(super) fn flow_clause(&mut self) -> Result<Flow> {
        let applies_changes = self.flow_verb()?;
        let once = self.eat("ONCE");
        self.flow_source(applies_changes, once)
    }

    /// Returns whether the flow applies changes, rather than appending.
    fn flow_verb(&mut self) -> Result<bool> {
        match self.eat_any(CHANGES) {
            Some(_) => Ok(true),
            None if self.eat("INSERT") => Ok(false),
            None => self.expected("INSERT or AUTO CDC"),
        }
    }

    fn flow_source(&mut self, applies_changes: bool, once: bool) -> Result<Flow> {
        self.sources = Sources::Streams;
        self.expect(if applies_changes { "FROM" } else { "BY NAME" })?;
        self.refuse(&["REPLACE WHERE", "REPLACE USING", "SNAPSHOT ("])?;
        let first = self.at;
        if !applies_changes {
            self.query()?;
            let sql = self.text_since(first).to_owned();
            return Ok(Flow {
                once,
                sql,
                changes: None,
            });
        }
        let is_keys =
            |p: &Self, at| at > first && p.token(at).is("KEYS") && p.token(at + 1).is("(");
        self.up_to(is_keys, Self::table_factor)?;
        let (sql, first) = (format!("SELECT * FROM {}", self.text_since(first)), self.at);
        self.change_rules()?;
        let changes = Some(self.text_since(first).to_owned());
        Ok(Flow { once, sql, changes })
    }

    pub(crate) fn change_rules(&mut self) -> Result<ChangeRules> {
        self.expect("KEYS")?;
        let keys = self.parenthesized_list(Self::name)?;
        let (mut filter, mut ignored_nulls, mut deletes, mut truncates) = (None, None, None, None);
        let (mut sequence, mut columns, mut has_history, mut tracked) = (None, None, None, None);
        let all = || ColumnChoice::AllExcept(Vec::new());
        while self.once("WHERE", &mut filter, Self::expr)?
            || self.once("IGNORE NULL UPDATES", &mut ignored_nulls, |p| {
                Ok(p.after("ON", Self::column_choice)?.unwrap_or_else(all))
            })?
            || self.once("APPLY AS DELETE WHEN", &mut deletes, Self::expr)?
            || self.once("APPLY AS TRUNCATE WHEN", &mut truncates, Self::expr)?
            || self.once("SEQUENCE BY", &mut sequence, Self::expr)?
            || self.once("COLUMNS", &mut columns, Self::column_choice)?
            || self.once("STORED AS", &mut has_history, Self::keeps_history)?
            || self.once("TRACK HISTORY ON", &mut tracked, Self::column_choice)?
        {}
        let Some(sequence) = sequence else {
            return self.expected("SEQUENCE BY");
        };
        let has_history = has_history == Some(true);
        if has_history && truncates.is_some() {
            return self.incompatible("APPLY AS TRUNCATE WHEN", "SCD TYPE 2");
        } else if !has_history && tracked.is_some() {
            return self.incompatible("TRACK HISTORY", "SCD TYPE 1");
        }
        Ok(ChangeRules {
            keys,
            filter,
            ignored_nulls: ignored_nulls.unwrap_or(ColumnChoice::Only(Vec::new())),
            deletes,
            truncates,
            sequence,
            columns: columns.unwrap_or_else(all),
            tracked: has_history.then(|| tracked.unwrap_or_else(all)),
        })
    }

    fn keeps_history(&mut self) -> Result<bool> {
        self.refuse(&["BITEMPORAL"])?;
        match self.eat_any(&["SCD TYPE 1", "SCD TYPE 2"]) {
            Some(kind) => Ok(kind.ends_with('2')),
            None => self.expected("SCD TYPE 1 or SCD TYPE 2"),
        }
    }

    fn column_choice(&mut self) -> Result<ColumnChoice> {
        if !self.eat("*") {
            return self.loose_list(Self::name).map(ColumnChoice::Only);
        }
        let left_out = self.after("EXCEPT", |p| p.loose_list(Self::name))?;
        Ok(ColumnChoice::AllExcept(left_out.unwrap_or_default()))
    }

    /// Parses from after `DROP`.
    pub(super) fn drop_flow(&mut self) -> Result<Statement> {
        self.expect("FLOW")?;
        let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
        self.expect("ON")?;
        Ok(pipeline(Pipeline::DropFlow {
            table: self.table_name()?,
            name,
            if_exists,
        }))
    }
}

//! Writes one batch to a derived table: evolves the schema, applies the expectations, writes the
//! files, and commits them together with the new progress.

use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::rules::Target;
use alluvium_engine::table::{Table, schema_of_rows};
use alluvium_engine::transaction::{Metric, Operation};
use alluvium_exec::write::WriteOutcome;
use alluvium_files::{Purpose, Retyped};
use alluvium_log::TableDescriptor;
use alluvium_sql::OnViolation;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::expectations::Judged;
use super::quarantine::{hold_quarantined, settle_quarantine};
use super::row_changes::Editor;
use super::{Derivation, Output};
use crate::plans::{self, Effect};
use crate::state;

pub(super) struct Delivery<'a> {
    pub context: &'a Context<'a>,
    pub output: Output,
    /// The state to commit. Its batch is this one.
    pub derivation: Derivation,
    pub replaces_rows: bool,
    pub metrics: Vec<(Metric, u64)>,
    driver: &'a Driver,
    had_state: bool,
    written: WriteOutcome,
    /// The table's definition with the new high-water marks of its identity columns.
    numbered: Option<TableDescriptor>,
    has_read_rows: bool,
    warnings: Vec<String>,
}

impl<'a> Delivery<'a> {
    /// The batch after the one that `stored` records. With `replaces_rows`, it removes all old rows.
    pub fn new(
        context: &'a Context<'a>,
        output: Output,
        stored: &Derivation,
        next: Derivation,
        replaces_rows: bool,
        driver: &'a Driver,
    ) -> Self {
        Self {
            context,
            output,
            derivation: Derivation {
                batch: stored.batch + 1,
                quarantined: None,
                ..next
            },
            replaces_rows,
            metrics: Vec::new(),
            driver,
            had_state: !stored.states().is_empty(),
            written: WriteOutcome::default(),
            numbered: None,
            has_read_rows: false,
            warnings: Vec::new(),
        }
    }

    /// Gives the table the columns of `shape`, unless its statement has listed them.
    pub fn fit(&mut self, shape: &LogicalPlan) -> Result<()> {
        let is_shared = self.derivation.all_flows().len() > 1;
        self.output = match self.output.clone() {
            same if self.derivation.query.declares_columns => same,
            output if self.replaces_rows && !is_shared => {
                output.with_columns(schema_of_rows(shape.schema().as_arrow())?)?
            }
            output => output.with_room_for(shape, is_shared)?,
        };
        Ok(())
    }

    /// The `rows` that the expectations keep, in the table's types if it has listed its columns.
    /// A row for which `exempt` holds is not judged.
    pub async fn judge(&mut self, rows: LogicalPlan, exempt: Expr) -> Result<LogicalPlan> {
        let (query, columns) = (&self.derivation.query, self.output.table.schema());
        let declared = |name| {
            Some(columns.field(name)?.data_type.to_arrow()).filter(|_| query.declares_columns)
        };
        let types: Vec<_> = rows
            .schema()
            .fields()
            .iter()
            .map(|field| declared(field.name()))
            .collect();
        let rows = Retyped::new(rows, &types, Purpose::Cast)?;
        if query.expectations.is_empty() {
            return rows.into_plan();
        }
        let judged = Judged::new(
            self.context,
            rows,
            query.expectations.clone(),
            exempt,
            self.driver,
        )
        .await?;
        for (rule, failed) in judged.rules.iter().zip(&judged.failures) {
            self.metrics.extend([
                (Metric::Passed(rule.name.clone()), judged.total - failed),
                (Metric::Failed(rule.name.clone()), *failed),
            ]);
            if rule.on_violation == OnViolation::Warn && *failed > 0 {
                self.warnings.push(format!(
                    "The expectation {} of {} is violated by {failed} rows",
                    rule.name, self.output.id
                ));
            }
        }
        if let Some(broken) = judged.quarantined()? {
            self.derivation.quarantined = hold_quarantined(self, broken, self.driver).await?;
        }
        judged.kept()
    }

    /// Writes the files for `effect`. Rows that are appended or that replace all are judged first.
    pub async fn write(&mut self, effect: Effect) -> Result<()> {
        self.replaces_rows |= matches!(effect, Effect::Replace(_));
        match effect {
            Effect::Append(rows) | Effect::Replace(rows) => {
                let rows = self.judge(rows, lit(false)).await?;
                self.append(rows).await
            }
            Effect::Upsert { keys, rows } => match self.editor()? {
                Some(editor) => {
                    self.written = editor.upsert(&keys, rows).await?;
                    (self.numbered, self.has_read_rows) =
                        (editor.target.rules.numbered_table()?, true);
                    Ok(())
                }
                None => {
                    let mut values = plans::values_of(&rows);
                    let is_gone = values.pop().unwrap_or_default();
                    self.append(plans::select(
                        alluvium_spark::filter(rows, !is_gone)?,
                        values,
                    )?)
                    .await
                }
            },
            Effect::Signed(parts) => {
                let editor = self.editor()?.ok_or_else(|| {
                    datafusion::common::internal_datafusion_err!("a new view has no rows to change")
                })?;
                (self.written, self.has_read_rows) = (editor.apply(parts).await?, true);
                Ok(())
            }
        }
    }

    async fn append(&mut self, rows: LogicalPlan) -> Result<()> {
        (
            self.written.actions,
            self.written.counts.inserted,
            self.numbered,
        ) = self.output.write(self.context, rows, self.driver).await?;
        Ok(())
    }

    /// `None` if none of the table's rows stays.
    fn editor(&self) -> Result<Option<Editor<'a>>> {
        let Output {
            id,
            log,
            base,
            table,
            ..
        } = self.output.clone();
        let Some(base) = base.filter(|_| !self.replaces_rows && !self.output.starts_empty()) else {
            return Ok(None);
        };
        let table = Table {
            id,
            managed: true,
            log,
            snapshot: Arc::new(base.redefined(table)),
        };
        let target = Target::new(self.context, table, TableReference::bare("derived table"))?;
        Ok(Some(Editor {
            context: self.context,
            target,
            driver: self.driver,
        }))
    }

    /// Commits, and returns the number of rows that were written or deleted.
    pub async fn commit(
        self,
        operation: Operation,
        parameters: Vec<(&str, String)>,
    ) -> Result<u64> {
        let (driver, rows, batch, states) = (
            self.driver,
            self.written.counts,
            self.derivation.batch,
            self.derivation.states(),
        );
        let mut commit = self.output.begin(operation, self.replaces_rows).await?;
        parameters
            .iter()
            .for_each(|(name, value)| commit.parameter(name, value));
        commit.add_written(self.written.actions);
        self.numbered
            .into_iter()
            .for_each(|table| commit.set_table(table));
        commit.metrics(commit.files().write_metrics(rows.inserted + rows.updated));
        commit.metrics(self.metrics);
        if self.has_read_rows {
            commit.read_all();
            commit.metrics([
                (Metric::NumUpdatedRows, rows.updated),
                (Metric::NumDeletedRows, rows.deleted),
                (Metric::NumCopiedRows, rows.copied),
            ]);
        }
        if !states.is_empty() {
            let (count, bytes) = (
                states.iter().map(|state| state.rows()).sum(),
                states.iter().map(|state| state.bytes_of(batch)).sum(),
            );
            commit.metrics([
                (Metric::NumStateRows, count),
                (Metric::NumStateBytesWritten, bytes),
            ]);
        }
        commit.extend([self.derivation.to_action()?]);
        driver.publish(commit).await?;
        self.warnings
            .into_iter()
            .for_each(|warning| driver.session.warn(warning));
        if self.had_state || !states.is_empty() {
            let swept = state::sweep(self.output.log.location(), batch, states).await;
            driver
                .session
                .warn_of("Old files of the table's state could not be deleted", swept);
        }
        settle_quarantine(&self.output, &self.derivation, driver).await?;
        Ok(rows.inserted + rows.updated + rows.deleted)
    }
}

//! Writes one batch to a derived table: evolves the schema, applies the expectations, writes the
//! files, and commits them together with the new progress.

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::table::schema_of_rows;
use alluvium_engine::transaction::{Metric, Operation};
use alluvium_files::{Purpose, Retyped};
use alluvium_sql::OnViolation;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::expectations::Judged;
use super::quarantine::{hold_quarantined, settle_quarantine};
use super::{Derivation, Output};

pub(super) struct Delivery<'a> {
    pub context: &'a Context<'a>,
    pub output: Output,
    /// The state to commit, with its progress already advanced past this batch.
    pub derivation: Derivation,
    pub operation: Operation,
    pub parameters: Vec<(&'static str, String)>,
    pub replaces_rows: bool,
}

impl Delivery<'_> {
    /// Returns the number of rows written. If `rows` is `None`, only the progress is committed.
    pub async fn run(mut self, rows: Option<LogicalPlan>, driver: &Driver) -> Result<u64> {
        if let Some(rows) = rows
            .as_ref()
            .filter(|_| !self.derivation.query.declares_columns)
        {
            self.output = match self.replaces_rows {
                true => self
                    .output
                    .with_columns(schema_of_rows(rows.schema().as_arrow())?)?,
                false => self.output.with_room_for(rows)?,
            };
        }
        let mut commit = self
            .output
            .begin(self.operation, self.replaces_rows)
            .await?;
        self.parameters
            .iter()
            .for_each(|(name, value)| commit.parameter(name, value));
        self.derivation.batch += 1;
        self.derivation.quarantined = None;
        let (mut written, mut warnings) = (0, Vec::new());
        if let Some(rows) = rows {
            let (columns, given) = (self.output.table.schema(), rows.schema().fields().iter());
            let types: Vec<_> = given
                .map(|field| Some(columns.field(field.name())?.data_type.to_arrow()))
                .map(|declared| declared.filter(|_| self.derivation.query.declares_columns))
                .collect();
            let rows = Retyped::new(rows, &types, Purpose::Cast)?;
            let rows = if self.derivation.query.expectations.is_empty() {
                rows.into_plan()?
            } else {
                let judged = Judged::new(
                    self.context,
                    rows,
                    self.derivation.query.expectations.clone(),
                    driver,
                )
                .await?;
                for (rule, failed) in judged.rules.iter().zip(&judged.failures) {
                    commit.metrics([
                        (Metric::Passed(rule.name.clone()), judged.total - failed),
                        (Metric::Failed(rule.name.clone()), *failed),
                    ]);
                    warnings.extend(
                        (rule.on_violation == OnViolation::Warn && *failed > 0).then(|| {
                            format!(
                                "The expectation {} of {} is violated by {failed} rows",
                                rule.name, self.output.id
                            )
                        }),
                    );
                }
                if let Some(broken) = judged.quarantined()? {
                    self.derivation.quarantined = hold_quarantined(&self, broken, driver).await?;
                }
                judged.kept()?
            };
            let (actions, count, numbered) = self.output.write(self.context, rows, driver).await?;
            commit.add_written(actions);
            numbered
                .into_iter()
                .for_each(|table| commit.set_table(table));
            written = count;
        }
        commit.metrics(commit.files().write_metrics(written));
        commit.extend([self.derivation.to_action()?]);
        driver.publish(commit).await?;
        warnings
            .into_iter()
            .for_each(|warning| driver.session.warn(warning));
        settle_quarantine(&self.output, &self.derivation, driver).await?;
        Ok(written)
    }
}

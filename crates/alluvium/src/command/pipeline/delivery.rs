//! One batch on its way into a derived table: expectations, the write, and the commit.

use alluvium_log::{Action, Add};
use alluvium_sql::OnViolation;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::derivation::Quarantined;
use super::expectations::Judged;
use super::quarantine::{settle_quarantine, side_table};
use super::{Derivation, Output};
use crate::bind::Context;
use crate::plan::Driver;
use crate::table::schema_of_rows;

pub(super) struct Delivery<'a> {
    pub context: &'a Context<'a>,
    pub output: Output,
    /// With the progress that the batch makes.
    pub derivation: Derivation,
    pub operation: &'static str,
    pub parameters: Vec<(&'static str, String)>,
    pub replaces_rows: bool,
}

impl Delivery<'_> {
    /// Returns the number of rows that the table got. Without `rows`, only the progress is recorded.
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
        if let Some(mut rows) = rows {
            if !self.derivation.query.expectations.is_empty() {
                let judged = Judged::new(
                    self.context,
                    rows,
                    self.derivation.query.expectations.clone(),
                    driver,
                )
                .await?;
                for (rule, failed) in judged.rules.iter().zip(&judged.failures) {
                    let counts = [("passed", judged.total - failed), ("failed", *failed)];
                    counts.into_iter().for_each(|(kind, count)| {
                        commit.metrics([(
                            format!("expectation.{}.{kind}", rule.name).as_str(),
                            count,
                        )])
                    });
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
                    self.derivation.quarantined = self.write_quarantined(broken, driver).await?;
                }
                rows = judged.kept()?;
            }
            let (actions, count, numbered) = self.output.write(self.context, rows, driver).await?;
            commit.add_written(actions);
            numbered
                .into_iter()
                .for_each(|table| commit.set_table(table));
            written = count;
        }
        commit.metrics(commit.files().write_metrics(written));
        commit.extend([self.derivation.to_action()?]);
        commit.finish_write(driver).await?;
        warnings
            .into_iter()
            .for_each(|warning| driver.session.warn(warning));
        settle_quarantine(&self.output, &self.derivation, driver).await?;
        Ok(written)
    }

    async fn write_quarantined(
        &self,
        rows: LogicalPlan,
        driver: &Driver,
    ) -> Result<Option<Quarantined>> {
        let Some(mut side) = side_table(&self.derivation, driver).await? else {
            return Ok(None);
        };
        side = match side.clone().with_room_for(&rows) {
            Err(_) if self.replaces_rows => {
                side.with_columns(schema_of_rows(rows.schema().as_arrow())?)?
            }
            evolved => evolved?,
        };
        if side.is_redefined() {
            side.begin("UPDATE SCHEMA", false)
                .await?
                .finish(driver)
                .await?;
        }
        let (actions, ..) = side.write(self.context, rows, driver).await?;
        let files = actions.into_iter().filter_map(|action| match action {
            // Statistics would put the rows' values into the main table's log.
            Action::Add(file) => Some(
                Add {
                    stats: None,
                    ..file.clone()
                }
                .with_num_records(file.num_records().unwrap_or(0)),
            ),
            _ => None,
        });
        Ok(Some(Quarantined {
            files: files.collect(),
            replaces: self.replaces_rows,
        })
        .filter(|batch| batch.replaces || !batch.files.is_empty()))
    }
}

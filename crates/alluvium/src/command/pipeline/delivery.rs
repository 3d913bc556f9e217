//! One batch on its way into a derived table: expectations, the write, and the commit.
//!
//! Quarantined rows belong to another table, and no commit spans two. So their files are written
//! first, the batch's own commit names them, and only then does the side table commit them, under
//! the batch's number. Whoever refreshes next finishes that if it is left undone.

use std::sync::Arc;

use alluvium_catalog::QualifiedName;
use alluvium_exec::{Spool, external};
use alluvium_log::{Action, Add, StructField, StructType, TableDefinition, Txn};
use alluvium_spark::project;
use alluvium_sql::{OnViolation, parse_expr};
use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::functions::string::expr_fn::concat_ws;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use futures::TryStreamExt;
use itertools::Itertools;
use url::Url;

use super::derivation::{Expectation, Quarantined};
use super::{Derivation, Output};
use crate::bind::Context;
use crate::error::{Error, conflicting_version};
use crate::plan::Driver;
use crate::table::{self, Table, schema_of_rows};
use crate::warehouse::TableId;

/// The side table's column that names the expectations which a row broke.
const RULE_COLUMN: &str = "_rule";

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

async fn side_table(derivation: &Derivation, driver: &Driver) -> Result<Option<Output>> {
    let Some(location) = &derivation.quarantine else {
        return Ok(None);
    };
    let log = driver
        .session
        .warehouse
        .log(&Url::parse(location).map_err(external)?)?;
    let snapshot = log.latest().await.map_err(external)?;
    Output::of(Table {
        id: TableId::Path(log.location().url().clone()),
        managed: true,
        log,
        snapshot,
    })
    .map(Some)
}

/// Gives the side table the rows of the last batch, unless it has them.
pub(super) async fn settle_quarantine(
    main: &Output,
    derivation: &Derivation,
    driver: &Driver,
) -> Result<()> {
    let app_id = format!("alluvium.quarantine.{}", main.table.metadata().id);
    while let Some(Quarantined { files, replaces }) = &derivation.quarantined
        && let Some(side) = side_table(derivation, driver).await?
        && side
            .base
            .as_ref()
            .and_then(|base| base.txn_version(&app_id))
            < Some(derivation.batch)
    {
        let mut commit = side.begin("QUARANTINE", *replaces).await?;
        commit.extend(files.iter().cloned().map(Action::Add));
        commit.extend([Action::Txn(Txn {
            app_id: app_id.clone(),
            version: derivation.batch,
            last_updated: Some(i64::MAX),
        })]);
        match commit.finish_write(driver).await {
            Err(error) if conflicting_version(&error).is_some() => {}
            outcome => return outcome,
        }
    }
    Ok(())
}

/// Finds or creates the side table `<name>_quarantine`, and returns its location.
pub(super) async fn prepare_quarantine(
    context: &Context<'_>,
    name: &QualifiedName,
    main: &Output,
    driver: &Driver,
) -> Result<String> {
    let side_name = QualifiedName::new(
        &name.catalog,
        &name.schema,
        &format!("{}_quarantine", name.table),
    );
    let warehouse = &driver.session.warehouse;
    if let Some(content) = warehouse
        .content(&TableId::Named(side_name.clone()))
        .await?
    {
        let location = content
            .folder()
            .map(|folder| folder.location.clone())
            .ok_or_else(|| Error::TableExists(side_name.to_string()))?;
        let table = warehouse.log(&location)?.latest().await.map_err(external)?;
        return table
            .table()
            .schema()
            .field(RULE_COLUMN)
            .map(|_| location.to_string())
            .ok_or_else(|| Error::TableExists(side_name.to_string()).into());
    }
    // The rows bring the other columns, in the types that they have before the table's casts.
    let rule = StructField::new(RULE_COLUMN, alluvium_log::DataType::String, true);
    let mapping = main
        .table
        .stated_properties()
        .into_iter()
        .filter(|(key, _)| key == "delta.columnMapping.mode");
    let definition = TableDefinition {
        schema: StructType::new([rule]),
        properties: mapping.collect(),
        ..TableDefinition::default()
    };
    let side = Output::define(context, side_name, None, definition, Vec::new())?;
    side.publish(
        side.begin("CREATE TABLE", false)
            .await?
            .finish(driver)
            .await,
        driver,
    )
    .await?;
    Ok(side.log.location().url().to_string())
}

/// A batch's rows, each with a flag for every expectation, computed once.
struct Judged {
    rows: LogicalPlan,
    names: Vec<String>,
    rules: Vec<Expectation>,
    total: u64,
    failures: Vec<u64>,
}

fn breaks(rule: usize) -> String {
    format!("__alluvium_breaks_{rule}")
}

impl Judged {
    async fn new(
        context: &Context<'_>,
        rows: LogicalPlan,
        rules: Vec<Expectation>,
        driver: &Driver,
    ) -> Result<Self> {
        let names = rows
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect_vec();
        let mut values = rows
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect_vec();
        for (index, rule) in rules.iter().enumerate() {
            values.push(
                bind_expectation(context, &rule.sql, &rows)?
                    .is_not_true()
                    .alias(breaks(index)),
            );
        }
        let spool = Arc::new(
            Spool::collect(driver.stream(&project(rows, values)?).await?, &driver.task).await?,
        );
        let (mut failures, mut batches) = (vec![0; rules.len()], spool.read());
        while let Some(batch) = batches.try_next().await? {
            for ((rule, flags), failed) in rules
                .iter()
                .zip(&batch.columns()[names.len()..])
                .zip(&mut failures)
            {
                *failed += flags.as_boolean().true_count() as u64;
                if let Some(row) = flags
                    .as_boolean()
                    .values()
                    .set_indices()
                    .next()
                    .filter(|_| rule.on_violation == OnViolation::Fail)
                {
                    let values =
                        names.iter().zip(batch.columns()).map(|(name, column)| {
                            match column.is_null(row) {
                                true => format!("{name} = NULL"),
                                false => format!(
                                    "{name} = {}",
                                    array_value_to_string(column, row).unwrap_or_default()
                                ),
                            }
                        });
                    return Err(Error::ExpectationFailed(
                        format!("{} ({})", rule.name, rule.sql),
                        values.collect_vec().join(", "),
                    )
                    .into());
                }
            }
        }
        Ok(Self {
            total: spool.num_rows() as u64,
            rows: table::scan("judged rows".to_owned(), spool)?.build()?,
            names,
            rules,
            failures,
        })
    }

    fn flags(&self, actions: &'static [OnViolation]) -> impl Iterator<Item = (Expr, &Expectation)> {
        self.rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| actions.contains(&rule.on_violation))
            .map(|(index, rule)| (ident(breaks(index)), rule))
    }

    fn select(&self, condition: Expr, extra: Option<Expr>) -> Result<LogicalPlan> {
        LogicalPlanBuilder::from(self.rows.clone())
            .filter(condition)?
            .project(self.names.iter().map(ident).chain(extra))?
            .build()
    }

    fn kept(&self) -> Result<LogicalPlan> {
        self.select(
            self.flags(&[OnViolation::Drop, OnViolation::Quarantine])
                .fold(lit(true), |kept, (broken, _)| kept.and(!broken)),
            None,
        )
    }

    /// `None` if no expectation asks for a quarantine.
    fn quarantined(&self) -> Result<Option<LogicalPlan>> {
        let flags = || self.flags(&[OnViolation::Quarantine]);
        let names = flags()
            .map(|(broken, rule)| when(broken, lit(&rule.name)).end())
            .collect::<Result<_>>()?;
        let rule = cast(concat_ws(lit(","), names), DataType::Utf8View).alias(RULE_COLUMN);
        flags()
            .map(|(broken, _)| broken)
            .reduce(Expr::or)
            .map(|broken| self.select(broken, Some(rule)))
            .transpose()
    }
}

pub(super) fn bind_expectation(context: &Context, sql: &str, rows: &LogicalPlan) -> Result<Expr> {
    context
        .expr_binder()
        .condition(&parse_expr(sql).map_err(external)?, rows.schema())
}

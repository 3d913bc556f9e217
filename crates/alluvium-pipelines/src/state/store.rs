//! A store as one batch sees it: its runs, and the rows that the batch has added.
//!
//! Each row starts with two numbers. Its *order* is what it is found by. Its *expiry* is the
//! watermark from which it no longer counts, so rows are evicted without a write.
//!
//! A new run absorbs each preceding one that is at most twice its size. That keeps the number of
//! runs logarithmic in the number of rows.

use alluvium_engine::bind::views::stored_type_text;
use datafusion::execution::SessionState;
use std::sync::Arc;

use alluvium_engine::command::Driver;
use alluvium_exec::Spool;
use alluvium_log::TableLocation;
use alluvium_spark::{StructMatch, Tz, store_assign};
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, not, sum};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::run::{Run, converted};
use super::{Layout, Stored, Wanted};
use crate::plans;

/// The expiry of a row that never expires.
pub(crate) const FOREVER: i64 = i64::MAX;
/// The watermark before any time was seen. It is also the expiry of a tombstone.
pub(crate) const NO_WATERMARK: i64 = i64::MIN;
const OWN_COLUMNS: [&str; 2] = ["__order", "__expiry"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keeps {
    /// Every row that was [added](Store::add).
    All,
    /// For each order, the rows that last [replaced](Store::replace) it.
    Newest,
}

/// Gives fewer rows that mean the same, in [`stored_form`], when runs are merged.
pub(crate) type Reduce<'a> = &'a (dyn Fn(&Arc<Spool>) -> Result<LogicalPlan> + Send + Sync + 'a);

pub(crate) struct Store {
    table: TableLocation,
    layout: Layout,
    schema: SchemaRef,
    runs: Vec<Run>,
    /// Oldest first.
    added: Vec<Arc<Spool>>,
}

/// The rows of `input` as a store takes them.
pub(crate) fn stored_form(
    input: LogicalPlan,
    order: Expr,
    expiry: Expr,
    values: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    plans::select_anew(input, [order, expiry].into_iter().chain(values))
}

/// The rows that a store has given, without its own columns, and under `names`.
pub(crate) fn payload(rows: &Arc<Spool>, names: &[Column]) -> Result<LogicalPlan> {
    let rows = plans::scan(rows)?;
    let values = plans::values_of(&rows).split_off(OWN_COLUMNS.len());
    plans::select_as(rows, values, names)
}

impl Store {
    pub(super) fn new(table: TableLocation, layout: Layout, runs: Vec<Run>) -> Self {
        let own = OWN_COLUMNS.map(|name| Arc::new(Field::new(name, DataType::Int64, true)));
        let schema = Arc::new(Schema::new([&own[..], &layout.columns[..]].concat()));
        Self {
            table,
            layout,
            schema,
            runs,
            added: Vec::new(),
        }
    }

    /// Computes `rows`, which are in [`stored_form`]. They are not added yet.
    pub async fn collect(&self, rows: &LogicalPlan, driver: &Driver) -> Result<Arc<Spool>> {
        self.spool(driver.stream(rows).await?, driver).await
    }

    /// Like [`collect`](Self::collect), for rows with two more columns: the watermark from which the
    /// row is late, and how many rows it stands for. Late rows are left out, and counted.
    pub async fn collect_punctual(
        &self,
        rows: &LogicalPlan,
        watermark: i64,
        driver: &Driver,
    ) -> Result<(Arc<Spool>, u64)> {
        let (late, deadline) = (Arc::new(Mutex::new(0)), self.schema.fields().len());
        let counted = Arc::clone(&late);
        let punctual = driver.stream(rows).await?.map(move |batch| {
            let batch = batch?;
            let is_punctual = is_after(batch.column(deadline), watermark);
            let weights = arrow::compute::filter(batch.column(deadline + 1), &not(&is_punctual)?)?;
            *counted.lock() += sum(weights.as_primitive::<Int64Type>())
                .unwrap_or(0)
                .unsigned_abs();
            Ok(filter_record_batch(&batch, &is_punctual)?)
        });
        let rows = self.spool(punctual, driver).await?;
        Ok((rows, *late.lock()))
    }

    async fn spool(
        &self,
        rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
        driver: &Driver,
    ) -> Result<Arc<Spool>> {
        let schema = Arc::clone(&self.schema);
        let rows = rows.map(move |batch| converted(batch?.into_parts().1.into_iter(), &schema));
        let rows = RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows);
        Spool::collect(Box::pin(rows), &driver.task)
            .await
            .map(Arc::new)
    }

    pub fn add(&mut self, rows: &Arc<Spool>) {
        self.added
            .extend((rows.num_rows() > 0).then(|| Arc::clone(rows)));
    }

    /// Makes `rows` all that the store has for their own orders, and for those of `old`.
    pub async fn replace(&mut self, old: &Spool, rows: &Arc<Spool>, driver: &Driver) -> Result<()> {
        if old.num_rows() > 0 {
            let kept = Wanted::values_in(rows, 0).await?.listed().to_vec();
            let gone = Wanted::values_in(old, 0)
                .await?
                .without(kept)
                .listed()
                .to_vec();
            let count = gone.len();
            let own = [
                Int64Array::from(gone),
                Int64Array::from_value(NO_WATERMARK, count),
            ];
            let nulls = self
                .layout
                .columns
                .iter()
                .map(|field| new_null_array(field.data_type(), count));
            let columns = own
                .into_iter()
                .map(|column| Arc::new(column) as ArrayRef)
                .chain(nulls);
            let tombstones = stream::iter([converted(columns, &self.schema)]);
            self.add(&self.spool(tombstones, driver).await?);
        }
        self.add(rows);
        Ok(())
    }

    /// The `wanted` rows that have not expired at `watermark`.
    pub async fn find(
        &self,
        wanted: Wanted,
        watermark: i64,
        driver: &Driver,
    ) -> Result<Arc<Spool>> {
        self.spool(
            self.read(&self.runs, wanted, Some(watermark), driver),
            driver,
        )
        .await
    }

    /// The rows that have the order of one of `rows`.
    pub async fn find_like(
        &self,
        rows: &Spool,
        watermark: i64,
        driver: &Driver,
    ) -> Result<Arc<Spool>> {
        let wanted = match self.runs.is_empty() && self.added.is_empty() {
            true => Wanted::all(),
            false => Wanted::values_in(rows, 0).await?,
        };
        self.find(wanted, watermark, driver).await
    }

    /// The wanted rows of the added ones and of `runs`. Without a watermark, tombstones too.
    fn read(
        &self,
        runs: &[Run],
        wanted: Wanted,
        watermark: Option<i64>,
        driver: &Driver,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        type Part = Box<dyn FnOnce(Wanted) -> BoxStream<'static, Result<RecordBatch>> + Send>;
        let mut parts = Vec::<Part>::new();
        for run in runs {
            let (run, table, schema, state) = (
                run.clone(),
                self.table.clone(),
                Arc::clone(&self.schema),
                Arc::clone(&driver.state),
            );
            parts.push(Box::new(move |wanted| {
                let rows = run.read(&table, wanted, state.config().target_partitions());
                rows.map(move |batch| by_name(&batch?, &schema, &state))
                    .boxed()
            }));
        }
        for rows in self.added.clone() {
            parts.push(Box::new(move |wanted| {
                let pick = move |batch: RecordBatch| {
                    filter_record_batch(&batch, &wanted.mask(batch.column(0).as_primitive()))
                };
                rows.read().map(move |batch| Ok(pick(batch?)?)).boxed()
            }));
        }
        // The parts are read newest first, and each hides its orders in those that follow.
        let (found, hides, mut wanted) = (
            Arc::new(Mutex::new(Vec::new())),
            self.layout.keeps == Keeps::Newest,
            wanted,
        );
        let rows =
            stream::iter(parts.into_iter().enumerate().rev()).flat_map(move |(older, part)| {
                wanted = wanted.without(std::mem::take(&mut found.lock()));
                let found = Arc::clone(&found);
                part(wanted.clone()).inspect_ok(move |batch| {
                    if hides && older > 0 {
                        found.lock().extend_from_slice(
                            batch.column(0).as_primitive::<Int64Type>().values(),
                        );
                    }
                })
            });
        let unexpired = move |batch: RecordBatch| match watermark {
            Some(watermark) => filter_record_batch(&batch, &is_after(batch.column(1), watermark)),
            None => Ok(batch),
        };
        rows.map(move |batch| Ok(unexpired(batch?)?)).boxed()
    }

    /// Writes what the batch of this number has added, and returns the record for its commit.
    pub async fn save(
        &self,
        batch: i64,
        watermark: i64,
        reduce: Option<Reduce<'_>>,
        driver: &Driver,
    ) -> Result<Stored> {
        let is_bag = self.layout.keeps == Keeps::All;
        let mut runs = self.runs.clone();
        runs.retain(|run| !is_bag || run.until > watermark);
        let mut size = self
            .added
            .iter()
            .map(|rows| rows.num_rows() as u64)
            .sum::<u64>();
        let mut absorbed = Vec::new();
        while let Some(run) = runs.pop_if(|run| run.rows <= 2 * size) {
            size += run.rows;
            absorbed.insert(0, run);
        }
        if size > 0 {
            // A tombstone must stay while an older run may have the rows that it hides.
            let expired = (is_bag || runs.is_empty()).then_some(watermark);
            let rows = self
                .spool(self.read(&absorbed, Wanted::all(), expired, driver), driver)
                .await?;
            let rows = match reduce.filter(|_| !absorbed.is_empty()) {
                Some(reduce) => reduce(&rows)?,
                None => plans::scan(&rows)?,
            };
            let order = plans::values_of(&rows).swap_remove(0).sort(true, false);
            let sorted = LogicalPlanBuilder::from(rows).sort([order])?.build()?;
            runs.extend(
                Run::write(
                    &self.table,
                    batch,
                    &self.schema,
                    driver.stream(&sorted).await?,
                )
                .await?,
            );
        }
        Ok(Stored {
            meaning: self.layout.meaning.clone(),
            runs,
        })
    }
}

fn is_after(times: &ArrayRef, watermark: i64) -> BooleanArray {
    BooleanArray::from_unary(times.as_primitive::<Int64Type>(), |time| time > watermark)
}

/// The rows of a run, with the columns of `schema`. Its table may have gained columns and fields
/// since, or wider types.
fn by_name(rows: &RecordBatch, schema: &SchemaRef, state: &SessionState) -> Result<RecordBatch> {
    let column = |field: &Arc<Field>| match rows.column_by_name(field.name()) {
        None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        Some(column)
            if stored_type_text(column.data_type()) == stored_type_text(field.data_type()) =>
        {
            Ok(Arc::clone(column))
        }
        Some(column) => {
            let old = Expr::Column(Column::new_unqualified(field.name()));
            let value = store_assign(
                old,
                column.data_type(),
                field,
                StructMatch::ByNameOrNull,
                Tz::UTC,
            )?;
            let value = state.create_physical_expr(value, &DFSchema::try_from(rows.schema())?)?;
            value.evaluate(rows)?.into_array(rows.num_rows())
        }
    };
    let columns = schema
        .fields()
        .iter()
        .map(column)
        .collect::<Result<Vec<_>>>()?;
    converted(columns.into_iter(), schema)
}

//! What is asked of every file of a scan, prepared once.

use std::sync::Arc;

use alluvium_error::{Error, bail};
use alluvium_log::{FileLocation, TableDescriptor, TableLocation};
use alluvium_spark::Tz;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use itertools::Itertools;
use url::Url;

use super::data_file::DataFile;
use super::filter::RowFilter;
use crate::scan::file::ScanFile;
use crate::scan::inputs::{Input, Inputs};
use crate::scan::metrics::ReadMetrics;
use crate::scan::schema::{ScanColumn, ScanSchema};
use crate::scan::skipping::Condition;
use crate::scan::text::Replacements;
use crate::streams::batch_of;

/// The expressions of a scan, over the columns of its [`ScanSchema`].
pub(in crate::scan) struct Query<'a> {
    pub schema: &'a ScanSchema,
    pub projection: Vec<PhysicalExprRef>,
    pub output_schema: SchemaRef,
    /// Every output row passes these.
    pub filters: &'a [PhysicalExprRef],
    /// These change while the query runs, and rows that fail them may be left out.
    pub dynamic_filters: &'a [PhysicalExprRef],
    /// No more rows than this are needed.
    pub limit: Option<usize>,
    /// Told of strings that are not UTF-8.
    pub replacements: Replacements,
}

pub(in crate::scan) struct ReadRequest {
    pub(super) table: Arc<TableDescriptor>,
    pub(super) location: TableLocation,
    pub(super) time_zone: Tz,
    pub(super) replacements: Replacements,
    pub(super) footers: Arc<FileMetadataCache>,
    pub metrics: ReadMetrics,
    pub(super) batch_size: usize,
    /// How many rows to read at most; only without filters is that known.
    pub(super) row_limit: Option<usize>,

    pub(super) filter_inputs: Inputs,
    pub(super) filter_schema: SchemaRef,
    filters: Vec<PhysicalExprRef>,
    dynamic_filters: Vec<PhysicalExprRef>,
    condition: Condition,

    /// The filters' inputs that the projection uses too.
    pub(super) shared_slots: Vec<usize>,
    /// The projection's remaining inputs.
    pub(super) other_inputs: Vec<Input>,
    /// For each input of the projection, whether it is a shared one.
    is_shared: Vec<bool>,
    /// The inputs of the projection that are NOT NULL columns, and their names.
    required: Vec<(usize, String)>,
    projection_schema: SchemaRef,
    projection: Vec<PhysicalExprRef>,
    output_schema: SchemaRef,
}

impl ReadRequest {
    pub fn new(
        query: Query<'_>,
        location: TableLocation,
        footers: Arc<FileMetadataCache>,
        metrics: ReadMetrics,
        batch_size: usize,
    ) -> Result<Self> {
        let bind = |inputs: &mut Inputs, exprs: &[PhysicalExprRef]| -> Result<Vec<_>> {
            exprs
                .iter()
                .map(|expr| inputs.bind(expr, query.schema))
                .collect()
        };
        let (mut filter_inputs, mut inputs) = (Inputs::default(), Inputs::default());
        let filters = bind(&mut filter_inputs, query.filters)?;
        let dynamic_filters = bind(&mut filter_inputs, query.dynamic_filters)?;
        let projection = bind(&mut inputs, &query.projection)?;
        let slots = inputs
            .iter()
            .map(|input| filter_inputs.slot_of(input))
            .collect_vec();
        let others = inputs.iter().zip(&slots).filter(|(_, slot)| slot.is_none());
        let table = query.schema.table();
        let required = inputs.iter().enumerate().filter_map(|(slot, input)| {
            let (ScanColumn::Data(index) | ScanColumn::Partition(index)) = input.column else {
                return None;
            };
            let field = query.schema.arrow().field(index);
            (input.path.is_empty() && !field.is_nullable()).then(|| (slot, field.name().clone()))
        });
        Ok(Self {
            table: Arc::clone(table),
            location,
            time_zone: query.schema.time_zone(),
            replacements: query.replacements,
            required: required.collect(),
            footers,
            metrics,
            batch_size: batch_size.max(1),
            row_limit: query
                .limit
                .filter(|_| filters.is_empty() && dynamic_filters.is_empty()),
            filter_schema: filter_inputs.schema(),
            condition: Condition::some_row_passes(&filters, &filter_inputs),
            filter_inputs,
            filters,
            dynamic_filters,
            shared_slots: slots.iter().flatten().copied().collect(),
            other_inputs: others.map(|(input, _)| input.clone()).collect(),
            is_shared: slots.iter().map(Option::is_some).collect(),
            projection_schema: inputs.schema(),
            projection,
            output_schema: query.output_schema,
        })
    }

    /// Opens `file`, or its copy, at `location`.
    pub(super) async fn open(
        &self,
        location: FileLocation,
        file: &ScanFile,
    ) -> Result<DataFile, Error> {
        let (footers, scanned) = (
            Arc::clone(&self.footers),
            self.metrics.bytes_scanned.clone(),
        );
        DataFile::open(location, &file.add, footers, scanned).await
    }

    /// The filters as they stand now, for statistics and for rows.
    pub(super) fn current_filters(&self) -> Result<(Condition, RowFilter)> {
        let mut dynamic = Vec::new();
        for filter in &self.dynamic_filters {
            let current = snapshot_physical_expr(Arc::clone(filter))?;
            dynamic.extend(split_conjunction(&current).into_iter().cloned());
        }
        let condition = Condition::some_row_passes(&dynamic, &self.filter_inputs);
        let condition = Condition::all([self.condition.clone(), condition]);
        Ok((condition, RowFilter::new(self.filters.clone(), dynamic)))
    }

    /// Computes the output from the same rows of the shared and the other inputs of the file at `url`.
    pub(super) fn project(
        &self,
        shared: &RecordBatch,
        others: Vec<ArrayRef>,
        url: &Url,
    ) -> Result<RecordBatch> {
        let len = shared.num_rows();
        if len == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.output_schema)));
        }
        let (mut shared, mut others) = (shared.columns().iter().cloned(), others.into_iter());
        let next = |is_shared: &bool| {
            if *is_shared {
                shared.next()
            } else {
                others.next()
            }
        };
        let inputs = batch_of(
            &self.projection_schema,
            self.is_shared.iter().filter_map(next).collect(),
            len,
        )?;
        let has_null = |(slot, _): &&(usize, String)| inputs.column(*slot).null_count() > 0;
        if let Some((_, column)) = self.required.iter().find(has_null) {
            let url = Box::new(url.clone());
            bail!(
                DELTA_NOT_NULL_CONSTRAINT_VIOLATED,
                "The data file {url} has a null in `{column}`, which the table declares NOT NULL. \
                 To read or mend such rows, first run ALTER TABLE ... ALTER COLUMN `{column}` \
                 DROP NOT NULL"
            );
        }
        let columns = self
            .projection
            .iter()
            .map(|expr| expr.evaluate(&inputs)?.into_array(len));
        batch_of(&self.output_schema, columns.try_collect()?, len)
    }
}

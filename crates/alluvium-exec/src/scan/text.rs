//! Strings whose bytes are not UTF-8, which Spark stores and Arrow cannot hold.
//!
//! A read gives U+FFFD for the bad bytes, so such rows can be found, mended and deleted. It also
//! notes that it did so, and from then on whoever writes its rows refuses strings with that
//! character: storing them would lose the bytes. Until then the check costs nothing.

use std::sync::{Arc, OnceLock};

use alluvium_error::bail;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{Stream, StreamExt};
use url::Url;

use crate::leaves::leaves;
use crate::scan::wire::Scan;

/// The extension of a session's configuration that marks the plans of a command on a cluster.
///
/// A worker cannot tell the process that stores its rows what it replaced. So there, the scans of
/// such a plan guard their own output.
#[derive(Debug)]
pub struct MayStoreRows;

/// The first file in which a read replaced bytes. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Replacements(Arc<OnceLock<Url>>);

impl Replacements {
    /// Fails if storing `columns` might lose the bytes that were replaced.
    pub fn check(&self, columns: &[ArrayRef]) -> Result<()> {
        let Some(url) = self.0.get() else {
            return Ok(());
        };
        if columns.iter().any(|column| has_replacement(column)) {
            let url = Box::new(url.clone());
            bail!(
                INVALID_UTF8_STRING,
                "The data file {url} has a string that is not UTF-8. It reads with U+FFFD for the \
                 bad bytes, and storing it that way would lose them. First delete the rows where \
                 contains(column, '\\uFFFD'), or update that column to a value without this \
                 character"
            );
        }
        Ok(())
    }
}

/// The `rows` that `plan` gives, for a caller that stores them. They fail rather than lose bytes
/// which a scan of `plan` replaced in this process.
pub fn guard_replaced_text(
    plan: &Arc<dyn ExecutionPlan>,
    rows: SendableRecordBatchStream,
) -> Result<SendableRecordBatchStream> {
    let mut scans = Vec::new();
    plan.apply(|node| {
        scans.extend(Scan::of(node.as_ref()).map(|scan| scan.replacements()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let rows = guard(scans, rows);
    Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), rows)))
}

/// Runs all partitions of `plan`, each [guarded](guard_replaced_text).
pub(crate) fn execute_guarded(
    plan: &Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<Vec<SendableRecordBatchStream>> {
    let partitions = execute_stream_partitioned(Arc::clone(plan), context)?.into_iter();
    partitions
        .map(|rows| guard_replaced_text(plan, rows))
        .collect()
}

/// `batches`, each of which must pass the check of all `reads`.
pub(crate) fn guard(
    reads: Vec<Replacements>,
    batches: impl Stream<Item = Result<RecordBatch>>,
) -> impl Stream<Item = Result<RecordBatch>> {
    batches.map(move |batch| {
        let batch = batch?;
        reads
            .iter()
            .try_for_each(|read| read.check(batch.columns()))?;
        Ok(batch)
    })
}

/// Whether a string anywhere in `values` has U+FFFD.
pub(crate) fn has_replacement(values: &dyn Array) -> bool {
    let has = |text: &str| !text.is_ascii() && text.contains(char::REPLACEMENT_CHARACTER);
    leaves(values).iter().any(|leaf| match leaf.data_type() {
        DataType::Utf8 => leaf.as_string::<i32>().iter().flatten().any(has),
        DataType::Utf8View => leaf.as_string_view().iter().flatten().any(has),
        _ => false,
    })
}

/// Turns the bytes of one file into strings.
#[derive(Debug, Clone)]
pub(crate) struct TextDecoder {
    pub url: Url,
    pub replacements: Replacements,
}

impl TextDecoder {
    /// `stored` is of the type `target`, except that it may have bytes for strings.
    pub fn decode(&self, stored: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
        let children = match target {
            _ if stored.data_type() == target => return Ok(Arc::clone(stored)),
            DataType::Struct(fields) => fields.as_ref(),
            DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
            _ => return cast(&self.decode_strings(stored)?, target),
        };
        let data = stored.to_data();
        let children = (data.child_data().iter().zip(children)).map(|(child, field)| {
            let child = self.decode(&make_array(child.clone()), field.data_type())?;
            Ok(child.to_data())
        });
        let children = children.collect::<Result<_, ArrowError>>()?;
        let data = data.into_builder().data_type(target.clone());
        Ok(make_array(data.child_data(children).build()?))
    }

    fn decode_strings(&self, stored: &ArrayRef) -> Result<StringViewArray, ArrowError> {
        let bytes = cast(stored, &DataType::BinaryView)?;
        let bytes = bytes.as_binary_view();
        Ok(bytes.clone().to_string_view().unwrap_or_else(|_| {
            self.replacements.0.get_or_init(|| self.url.clone());
            let strings = bytes.iter().map(|bytes| bytes.map(String::from_utf8_lossy));
            strings.collect()
        }))
    }
}

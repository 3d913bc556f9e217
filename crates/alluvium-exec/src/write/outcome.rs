//! What a write hands to the commit, and its form as Arrow rows.

use std::ops::AddAssign;
use std::sync::{Arc, LazyLock};

use alluvium_error::Error;
use alluvium_log::Action;
use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::cast::as_string_array;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

const ROWS_PER_BATCH: usize = 1024;

/// What happened to rows. No row is in two of the counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub updated_not_matched_by_source: u64,
    pub deleted_not_matched_by_source: u64,
    /// Unchanged rows of rewritten files.
    pub copied: u64,
    /// A vector that replaces another counts as added, removed and updated.
    pub deletion_vectors_added: u64,
    pub deletion_vectors_removed: u64,
    pub deletion_vectors_updated: u64,
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.updated_not_matched_by_source += other.updated_not_matched_by_source;
        self.deleted_not_matched_by_source += other.deleted_not_matched_by_source;
        self.copied += other.copied;
        self.deletion_vectors_added += other.deletion_vectors_added;
        self.deletion_vectors_removed += other.deletion_vectors_removed;
        self.deletion_vectors_updated += other.deletion_vectors_updated;
    }
}

/// The file actions to commit, and the counts to report.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WriteOutcome {
    pub actions: Vec<Action>,
    pub counts: RowCounts,
}

/// One output row of a writing node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Row {
    Action(Box<Action>),
    Counts(RowCounts),
}

impl WriteOutcome {
    /// The output schema of the writing nodes: one JSON text for each action, and one for counts.
    pub fn schema() -> SchemaRef {
        static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
            Arc::new(Schema::new(vec![Field::new(
                "outcome",
                DataType::Utf8,
                false,
            )]))
        });
        Arc::clone(&SCHEMA)
    }

    /// Adds up the output of any number of writing nodes.
    pub fn from_batches(batches: &[RecordBatch]) -> Result<Self> {
        let mut outcome = Self::default();
        for column in batches.iter().flat_map(RecordBatch::columns) {
            for json in as_string_array(column)?.iter().flatten() {
                match serde_json::from_str(json).map_err(Error::from)? {
                    Row::Action(action) => outcome.actions.push(*action),
                    Row::Counts(counts) => outcome.counts += counts,
                }
            }
        }
        Ok(outcome)
    }

    pub(crate) fn into_batches(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let actions = self.actions.into_iter().map(|a| Row::Action(Box::new(a)));
        let mut rows = actions.chain([Row::Counts(self.counts)]).peekable();
        std::iter::from_fn(move || {
            rows.peek()?;
            Some(to_batch(rows.by_ref().take(ROWS_PER_BATCH)))
        })
    }
}

fn to_batch(rows: impl Iterator<Item = Row>) -> Result<RecordBatch> {
    let texts = rows.map(|row| Ok(serde_json::to_string(&row).map_err(Error::from)?));
    let column = StringArray::from(texts.collect::<Result<Vec<_>>>()?);
    Ok(RecordBatch::try_new(
        WriteOutcome::schema(),
        vec![Arc::new(column)],
    )?)
}

//! What becomes of values and records that do not fit: an error, a null, or a place of their own.

use std::ops::Range;
use std::sync::Arc;

use alluvium_spark::type_name;
use arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringViewArray, new_null_array,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::error::Result;
use serde_json::{Map, Value};

use crate::ReadOptions;
use crate::blocks::Block;
use crate::error::shown;
use crate::options::Mode;

/// Something of a record that has no place in its row.
pub(crate) struct Fault {
    pub row: usize,
    /// Its name and value among the rescued data.
    pub rescued: (String, Value),
    /// `None` if it is no error: a field that the schema leaves out.
    pub message: Option<String>,
}

impl Fault {
    /// A value, spelled `text`, that does not fit its column.
    pub fn of_value(row: usize, column: &Field, text: &str, rescued: Value) -> Self {
        let (name, to) = (column.name(), column.data_type());
        let hint = match to {
            DataType::Date32 => "; the option dateFormat gives another spelling",
            DataType::Timestamp(_, None) => {
                "; the option timestampNTZFormat gives another spelling"
            }
            DataType::Timestamp(..) => "; the option timestampFormat gives another spelling",
            _ if to.is_numeric() && text.contains(',') => {
                "; in CSV, the option decimalSeparator tells what a comma means"
            }
            _ => "",
        };
        let (value, to) = (shown(text), type_name(to));
        Self {
            row,
            rescued: (name.clone(), rescued),
            message: Some(format!(
                "in column {name}, {value} is not a valid {to}{hint}"
            )),
        }
    }
}

/// The rows of a block.
pub(crate) struct Parsed {
    /// For each column of the files' schema, its values if they were read.
    pub columns: Vec<Option<ArrayRef>>,
    /// Where in the block each row's record is.
    pub records: Vec<Range<usize>>,
    pub faults: Vec<Fault>,
}

impl Parsed {
    /// The columns of `schema` at `projection`, with faults handled as `options` say.
    pub fn into_batch<L>(
        mut self,
        block: &Block<L>,
        schema: &SchemaRef,
        projection: &[usize],
        options: &ReadOptions,
    ) -> Result<RecordBatch> {
        let rows = self.records.len();
        self.faults.sort_by_key(|fault| fault.row);
        let errors = self
            .faults
            .iter()
            .filter_map(|fault| Some((fault.row, fault.message.as_ref()?)));
        if let (Mode::FailFast, Some((row, message))) = (options.mode(), errors.clone().next()) {
            return Err(block
                .malformed(self.records[row].start, fail_fast(message))
                .into());
        }
        let mut is_sound = vec![true; rows];
        errors.for_each(|(row, _)| is_sound[row] = false);
        let column = |index: &usize| -> ArrayRef {
            let (field, name) = (schema.field(*index), Some(schema.field(*index).name()));
            if name == options.rescued_column.as_ref() {
                Arc::new(self.rescued(&block.url))
            } else if name == options.corrupt_column.as_ref() {
                let text = |(record, sound): (&Range<usize>, &bool)| {
                    (!sound).then(|| block.text[record.clone()].trim_end())
                };
                Arc::new(
                    self.records
                        .iter()
                        .zip(&is_sound)
                        .map(text)
                        .collect::<StringViewArray>(),
                )
            } else {
                self.columns[*index]
                    .clone()
                    .unwrap_or_else(|| new_null_array(field.data_type(), rows))
            }
        };
        let (columns, count) = (
            projection.iter().map(column).collect(),
            RecordBatchOptions::new().with_row_count(Some(rows)),
        );
        let batch = RecordBatch::try_new_with_options(
            Arc::new(schema.project(projection)?),
            columns,
            &count,
        )?;
        Ok(match options.mode() {
            Mode::DropMalformed => filter_record_batch(&batch, &BooleanArray::from(is_sound))?,
            _ => batch,
        })
    }

    fn rescued(&self, url: &str) -> StringViewArray {
        let mut texts = vec![None; self.records.len()];
        for faults in self.faults.chunk_by(|a, b| a.row == b.row) {
            let mut members: Map<_, _> = faults.iter().map(|fault| fault.rescued.clone()).collect();
            members.insert("_file_path".to_owned(), url.into());
            texts[faults[0].row] = Some(Value::Object(members).to_string());
        }
        texts.into_iter().collect()
    }
}

/// The message of a fault that stops the statement.
pub(crate) fn fail_fast(fault: &str) -> String {
    format!(
        "{fault}. To go on regardless, use the option rescuedDataColumn, or the mode PERMISSIVE or DROPMALFORMED"
    )
}

/// The name under which a record that cannot be taken apart is rescued.
pub(crate) const WHOLE_RECORD: &str = "_corrupt_record";

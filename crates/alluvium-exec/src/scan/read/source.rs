//! Where an input's values are found in one particular file.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use alluvium_error::{Error, err};
use alluvium_log::{CHANGE_TYPE, StructField, TableDescriptor};
use alluvium_spark::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StructArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::is_not_null;
use arrow::compute::kernels::numeric::add;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::calendar::Calendar;
use super::conversion::{Conventions, Conversion, find_field, find_name, is_readable_as};
use super::data_file::DataFile;
use crate::scan::file::ScanFile;
use crate::scan::inputs::Input;
use crate::scan::schema::{METADATA_FIELDS, ScanColumn, metadata_fields};
use crate::scan::text::TextDecoder;

#[derive(Debug, Clone)]
pub(in crate::scan) enum Source {
    Stored(StoredField),
    /// A value from the log, or null for a field that the file lacks.
    Constant(ScalarValue),
    /// This number plus the row's position in the file.
    Position(Option<i64>),
    /// The first, or the second where that is null.
    Coalesce(Box<[Source; 2]>),
    Struct(Fields, Vec<Source>),
}

/// A column of the file, or a field inside its structs.
#[derive(Debug, Clone)]
pub(in crate::scan) struct StoredField {
    names: Vec<String>,
    /// Its Parquet columns.
    pub leaves: Range<usize>,
    pub stored_type: DataType,
    target: DataType,
    conversion: Conversion,
}

/// Decoded rows, before they are converted.
pub(super) struct RawRows {
    pub columns: RecordBatch,
    /// Present if some source needs them.
    pub positions: Option<ArrayRef>,
}

/// Finds the sources of inputs in one file.
pub(super) struct Resolver<'a> {
    pub table: &'a TableDescriptor,
    pub file: &'a ScanFile,
    pub time_zone: Tz,
    pub url: &'a url::Url,
    pub text: &'a TextDecoder,
    /// Absent if no input [is stored](is_stored).
    pub data: Option<&'a DataFile>,
}

/// Whether the values of `input` can depend on the contents of a data file.
pub(super) fn is_stored(input: &Input) -> bool {
    !input.column.is_constant_per_file() && input.column != ScanColumn::RowIndex
}

impl Resolver<'_> {
    pub fn resolve(&self, input: &Input) -> Result<Source> {
        let (table, add) = (self.table, &self.file.add);
        let or_else = |name: Option<&str>, default: Source| {
            Ok(
                match name
                    .map(|name| self.hidden_column(name, &input.data_type))
                    .transpose()?
                    .flatten()
                {
                    Some(stored) => Source::Coalesce(Box::new([Source::Stored(stored), default])),
                    None => default,
                },
            )
        };
        match input.column {
            ScanColumn::Data(_) => Ok(
                match self.table_field(&input.fields(table), &input.data_type)? {
                    Some(stored) => Source::Stored(stored),
                    None => Source::Constant(ScalarValue::try_new_null(&input.data_type)?),
                },
            ),
            ScanColumn::RowIndex => Ok(Source::Position(Some(0))),
            ScanColumn::RowId => or_else(
                table.materialized_row_id_column(),
                Source::Position(add.base_row_id),
            ),
            ScanColumn::RowCommitVersion => or_else(
                table.materialized_row_commit_version_column(),
                Source::Constant(add.default_row_commit_version.into()),
            ),
            ScanColumn::ChangeType => {
                let known = self
                    .file
                    .change
                    .as_ref()
                    .and_then(|change| change.change_type());
                let constant = Source::Constant(ScalarValue::Utf8View(known.map(String::from)));
                or_else(known.is_none().then_some(CHANGE_TYPE), constant)
            }
            ScanColumn::Metadata => {
                let fields = metadata_fields(table);
                let columns = METADATA_FIELDS.iter().take(fields.len());
                let children = columns.map(|(_, column)| self.resolve(&Input::new(*column, table)));
                Ok(Source::Struct(fields, children.collect::<Result<_>>()?))
            }
            column => self
                .file
                .constant(column, table, self.time_zone, self.url)
                .map(Source::Constant),
        }
    }

    /// Follows `path` through the file's structs. `None` if the file lacks one of the fields.
    fn table_field(&self, path: &[&StructField], target: &DataType) -> Result<Option<StoredField>> {
        let (Some(data), Some(last)) = (self.data, path.last()) else {
            return Ok(None);
        };
        let mode = self.table.column_mapping();
        let mismatch = |found: &DataType| {
            column_type(
                self.url,
                path.iter()
                    .map(|field| field.name.as_str())
                    .collect::<Vec<_>>()
                    .join("."),
                found,
                &last.data_type,
            )
        };
        let mut stored = StoredField::root(data, target);
        for field in path {
            let DataType::Struct(siblings) = stored.stored_type.clone() else {
                return Err(mismatch(&stored.stored_type).into());
            };
            match find_field(&siblings, field, mode) {
                Some(index) if !siblings[index].data_type().is_null() => {
                    stored.enter(&siblings, index)
                }
                _ => return Ok(None),
            }
        }
        let file = Conventions {
            mapping: mode,
            calendar: Calendar::of(data.footer(), self.time_zone),
            text: self.text,
        };
        stored.conversion = Conversion::plan(&stored.stored_type, &last.data_type, target, &file)
            .ok_or_else(|| mismatch(&stored.stored_type))?;
        Ok(Some(stored))
    }

    /// A column that is stored beside the table's own.
    fn hidden_column(&self, name: &str, target: &DataType) -> Result<Option<StoredField>> {
        let Some(data) = self.data else {
            return Ok(None);
        };
        let columns = data.schema().fields();
        let Some(index) = find_name(columns, name) else {
            return Ok(None);
        };
        let mut stored = StoredField::root(data, target);
        stored.enter(columns, index);
        if !is_readable_as(&stored.stored_type, target) {
            return Err(column_type(self.url, name, stored.stored_type, target).into());
        }
        Ok(Some(stored))
    }
}

impl Source {
    /// Adds the Parquet columns to decode.
    pub fn collect_leaves(&self, leaves: &mut Vec<usize>) {
        if let Self::Stored(stored) = self {
            leaves.extend(stored.leaves.clone());
        }
        self.children()
            .iter()
            .for_each(|child| child.collect_leaves(leaves));
    }

    /// Whether values that are decoded as views are copied into arrays with 32-bit offsets.
    pub fn may_be_large(&self) -> bool {
        matches!(self, Self::Stored(stored) if stored.target != DataType::Utf8View && has_views(&stored.stored_type))
    }

    pub fn needs_positions(&self) -> bool {
        matches!(self, Self::Position(_)) || self.children().iter().any(Self::needs_positions)
    }

    fn children(&self) -> &[Self] {
        match self {
            Self::Coalesce(children) => children.as_slice(),
            Self::Struct(_, children) => children,
            _ => &[],
        }
    }

    pub(super) fn values(&self, rows: &RawRows) -> Result<ArrayRef> {
        let len = rows.columns.num_rows();
        let children = self.children().iter().map(|child| child.values(rows));
        let children = children.collect::<Result<Vec<_>>>()?;
        Ok(match self {
            Self::Stored(stored) => stored.convert(&stored.extract(&rows.columns)?)?,
            Self::Constant(value) => value.to_array_of_size(len)?,
            Self::Position(base) => match (base, &rows.positions) {
                (Some(0), Some(positions)) => Arc::clone(positions),
                (Some(base), Some(positions)) => add(positions, &Int64Array::new_scalar(*base))?,
                _ => Arc::new(Int64Array::new_null(len)),
            },
            Self::Coalesce(_) if children[0].null_count() == 0 => Arc::clone(&children[0]),
            Self::Coalesce(_) => zip(&is_not_null(&children[0])?, &children[0], &children[1])?,
            Self::Struct(fields, _) => {
                Arc::new(StructArray::try_new(fields.clone(), children, None)?)
            }
        })
    }
}

impl StoredField {
    /// The whole file, as a struct to [`enter`](Self::enter).
    fn root(data: &DataFile, target: &DataType) -> Self {
        Self {
            names: Vec::new(),
            leaves: 0..0,
            stored_type: DataType::Struct(data.schema().fields().clone()),
            target: target.clone(),
            conversion: Conversion::Primitive,
        }
    }

    fn enter(&mut self, fields: &Fields, index: usize) {
        let before = fields[..index]
            .iter()
            .map(|field| leaf_count(field.data_type()));
        let start = self.leaves.start + before.sum::<usize>();
        self.stored_type = fields[index].data_type().clone();
        self.leaves = start..start + leaf_count(&self.stored_type);
        self.names.push(fields[index].name().clone());
    }

    fn convert(&self, stored: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        self.conversion.apply(stored, &self.target)
    }

    /// Converts a footer's bounds to bounds of the converted values.
    pub fn convert_bounds(
        &self,
        min: ArrayRef,
        max: ArrayRef,
    ) -> Result<[ArrayRef; 2], ArrowError> {
        self.conversion.apply_to_bounds(min, max, &self.target)
    }

    /// By name, because the fields that nothing reads are left out of `columns`.
    fn extract(&self, columns: &RecordBatch) -> Result<ArrayRef, ArrowError> {
        let missing = || ArrowError::SchemaError(format!("{} is ambiguous", self.names.join(".")));
        let (first, rest) = self.names.split_first().ok_or_else(missing)?;
        let mut array = Arc::clone(columns.column_by_name(first).ok_or_else(missing)?);
        for name in rest {
            let parent = array.as_struct_opt().ok_or_else(missing)?;
            let child = parent.column_by_name(name).ok_or_else(missing)?;
            // The decoder gives a required field no nulls, even under a null struct.
            let nulls = NullBuffer::union(parent.nulls(), child.nulls());
            array = match nulls.as_ref().map_or(0, NullBuffer::null_count) == child.null_count() {
                true => Arc::clone(child),
                false => make_array(child.to_data().into_builder().nulls(nulls).build()?),
            };
        }
        (*array.data_type() == self.stored_type)
            .then_some(array)
            .ok_or_else(missing)
    }
}

fn has_views(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| has_views(field.data_type())),
        DataType::List(inner) | DataType::Map(inner, _) => has_views(inner.data_type()),
        leaf => matches!(leaf, DataType::Utf8View | DataType::BinaryView),
    }
}

fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields
            .iter()
            .map(|field| leaf_count(field.data_type()))
            .sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaf_count(inner.data_type()),
        _ => 1,
    }
}

fn column_type(
    url: impl Display,
    column: impl Display,
    found: impl Display,
    expected: impl Display,
) -> Error {
    err!(
        FAILED_READ_FILE::PARQUET_COLUMN_DATA_TYPE_MISMATCH,
        "The data file {url} holds `{column}` as {found}, which cannot be read as the table's \
         type {expected}"
    )
}

//! Enforces NOT NULL, the precision of decimals, and row checks on new rows.

use std::sync::Arc;

use alluvium_error::{Error, bail};
use alluvium_log::{DataType, StructField, TableDescriptor};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, Scalar, make_array, new_null_array};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{filter, is_not_null, nullif};
use arrow::datatypes::{DataType as Arrow, Decimal128Type, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;

use super::{RowCheck, WriteSpec};
use crate::with_positive_nans;

/// How much of a row an error shows.
const SHOWN_COLUMNS: usize = 20;
const SHOWN_CHARACTERS: usize = 100;

/// Refuses an input whose columns do not have exactly the `expected` types.
pub(crate) fn check_input_types(input: &Schema, expected: Vec<Arrow>) -> Result<()> {
    let found: Vec<Arrow> = input
        .fields()
        .iter()
        .map(|f| f.data_type().clone())
        .collect();
    if found != expected {
        bail!(
            INTERNAL_ERROR,
            "The writer needs columns of the types {expected:?}, but its input has {found:?}."
        );
    }
    Ok(())
}

/// Replaces empty partition values by null, which is how they will be read back.
pub(crate) fn null_empty_partitions(
    table: &TableDescriptor,
    columns: &mut [ArrayRef],
) -> Result<()> {
    for &index in table.partition_columns() {
        let column = &mut columns[index];
        let empty: ArrayRef = match column.data_type() {
            Arrow::Utf8View => Arc::new(arrow::array::StringViewArray::from(vec![""])),
            Arrow::Binary => Arc::new(arrow::array::BinaryArray::from_vec(vec![b""])),
            _ => continue,
        };
        let is_empty = eq(column, &Scalar::new(empty))?;
        if is_empty.true_count() > 0 {
            *column = nullif(column, &is_empty)?;
        }
    }
    Ok(())
}

/// Checks whole rows, whose first columns are those of the table.
pub fn check_rows(spec: &WriteSpec, rows: &RecordBatch) -> Result<()> {
    let columns = spec.table.schema().fields.iter().zip(rows.columns());
    let columns: Vec<_> = columns.collect();
    check_not_null(&columns)?;
    for (field, values) in &columns {
        check_digits(&field.name, values.as_ref())?;
    }
    if spec.checks.is_empty() {
        return Ok(());
    }
    let rows = with_positive_nans(rows)?;
    spec.checks
        .iter()
        .try_for_each(|check| run_check(check, &rows, &columns))
}

/// Arrow lets a decimal exceed its precision, and Parquet would keep only its lowest bits.
fn check_digits(column: &str, values: &dyn Array) -> Result<()> {
    if values.data_type().is_nested() {
        let data = values.to_data();
        let mut children = data.child_data().iter().cloned().map(make_array);
        return children.try_for_each(|child| check_digits(column, child.as_ref()));
    }
    let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() else {
        return Ok(());
    };
    let limit = 10_u128.saturating_pow(decimals.precision().into());
    let exceeds = |value: &i128| value.unsigned_abs() >= limit;
    let mut rows = decimals.values().iter().positions(exceeds);
    match rows.find(|row| decimals.is_valid(*row)) {
        None => Ok(()),
        Some(_) => bail!(
            CAST_OVERFLOW_IN_TABLE_INSERT,
            "A decimal for `{column}` has more than the {} digits of its own type.",
            decimals.precision()
        ),
    }
}

/// Checks some columns of the table against their own declarations.
pub(crate) fn check_not_null(columns: &[(&StructField, &ArrayRef)]) -> Result<()> {
    for (field, values) in columns {
        if find_null(field, values, Parent::Struct)?.is_none() {
            continue;
        }
        for row in 0..values.len() {
            if let Some(column) = find_null(field, &values.slice(row, 1), Parent::Struct)? {
                let row = show_row(columns, row)?;
                bail!(
                    DELTA_NOT_NULL_CONSTRAINT_VIOLATED,
                    "NOT NULL constraint violated for column `{column}` by the row with values: \
                     {row}."
                );
            }
        }
    }
    Ok(())
}

fn run_check(
    check: &RowCheck,
    rows: &RecordBatch,
    columns: &[(&StructField, &ArrayRef)],
) -> Result<()> {
    let passed = check
        .predicate
        .evaluate(rows)?
        .into_array(rows.num_rows())?;
    let passed = as_boolean_array(&passed)?;
    if passed.true_count() == rows.num_rows() {
        return Ok(());
    }
    let row = passed
        .iter()
        .take_while(|passed| *passed == Some(true))
        .count();
    let used = collect_columns(&check.predicate)
        .into_iter()
        .map(|column| column.index());
    let used: Vec<_> = used
        .sorted()
        .filter_map(|index| columns.get(index).copied())
        .collect();
    let row = show_row(if used.is_empty() { columns } else { &used }, row)?;
    let message = format!(
        "{} is violated by the row with values: {row}.",
        check.description
    );
    Err(Error::new(check.class, message).into())
}

/// Where a value lies.
#[derive(Clone, Copy, PartialEq)]
enum Parent {
    /// In the row or in structs alone. As in Spark, a null struct makes its fields null.
    Struct,
    /// Somewhere in an array or a map, where a null struct has no fields to check.
    Collection,
}

/// The path to a field that is null against its declaration.
fn find_null(field: &StructField, values: &ArrayRef, parent: Parent) -> Result<Option<String>> {
    find_null_at(
        &field.name,
        &field.data_type,
        field.nullable,
        values,
        parent,
    )
}

fn find_null_at(
    name: &str,
    data_type: &DataType,
    nullable: bool,
    values: &ArrayRef,
    parent: Parent,
) -> Result<Option<String>> {
    if !nullable && values.logical_null_count() > 0 {
        return Ok(Some(name.to_owned()));
    }
    if !data_type.contains(&forbids_null) {
        return Ok(None);
    }
    let inside = |name, data_type, nullable, values: ArrayRef| {
        find_null_at(name, data_type, nullable, &values, Parent::Collection)
    };
    let present = filter(values, &is_not_null(values)?)?;
    let below = match data_type {
        DataType::Struct(inner) => {
            let has_null = parent == Parent::Struct && present.len() < values.len();
            let mut children = inner.fields.iter().zip(present.as_struct().columns());
            let found = children.find_map(|(field, child)| {
                let null = || find_null(field, &new_null_array(child.data_type(), 1), parent);
                let found = find_null(field, child, parent).transpose();
                found.or_else(|| has_null.then(null)?.transpose())
            });
            found.transpose()?
        }
        DataType::Array(array) => {
            let list = present.as_list::<i32>();
            let elements = listed(list.offsets(), list.values());
            inside(
                "element",
                &array.element_type,
                array.contains_null,
                elements,
            )?
        }
        DataType::Map(map) => {
            let entries = present.as_map();
            let [keys, values] =
                [entries.keys(), entries.values()].map(|v| listed(entries.offsets(), v));
            let value = inside("value", &map.value_type, map.value_contains_null, values)?;
            inside("key", &map.key_type, false, keys)?.or(value)
        }
        _ => None,
    };
    Ok(below.map(|below| format!("{name}.{below}")))
}

/// Whether a type declares one of its direct children NOT NULL.
fn forbids_null(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(inner) => inner.fields.iter().any(|field| !field.nullable),
        DataType::Array(array) => !array.contains_null,
        DataType::Map(map) => !map.value_contains_null,
        _ => false,
    }
}

/// The values that these offsets span.
fn listed(offsets: &[i32], values: &ArrayRef) -> ArrayRef {
    let (start, end) = (offsets[0], offsets[offsets.len() - 1]);
    values.slice(start as usize, (end - start) as usize)
}

fn show_row(columns: &[(&StructField, &ArrayRef)], row: usize) -> Result<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut shown = Vec::new();
    for (field, values) in columns.iter().take(SHOWN_COLUMNS) {
        let mut value = ArrayFormatter::try_new(values, &options)?
            .value(row)
            .to_string();
        if let Some((end, _)) = value.char_indices().nth(SHOWN_CHARACTERS) {
            value.replace_range(end.., "...");
        }
        shown.push(format!("{} = {value}", field.name));
    }
    if columns.len() > SHOWN_COLUMNS {
        shown.push(format!("and {} more", columns.len() - SHOWN_COLUMNS));
    }
    Ok(shown.join(", "))
}

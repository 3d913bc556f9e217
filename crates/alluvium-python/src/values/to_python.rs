//! Arrow arrays as Python's own values.

use alluvium_error::err;
use alluvium_spark::{is_variant, type_name};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type,
    IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType, TimeUnit,
    TimestampMicrosecondType,
};
use chrono::{DateTime, NaiveDate, TimeDelta};
use parquet_variant_compute::variant_to_json;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};

use super::decimal_type;
use crate::errors::{after, raised};

type Values<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

/// `values` must have no views and no dictionaries.
pub fn to_python<'py>(py: Python<'py>, values: &ArrayRef, column: &str) -> Values<'py> {
    convert(py, values).map_err(|cause| raised(after(cause, |cause| err!(INVALID_PYTHON_VALUE, "a value of `{column}` has no form in Python ({cause}); cast it, or fetch it as Arrow"))))
}

fn each<'py, T, U: IntoPyObject<'py>>(
    py: Python<'py>,
    values: impl IntoIterator<Item = Option<T>>,
    convert: impl Fn(T) -> PyResult<U>,
) -> Values<'py> {
    values
        .into_iter()
        .map(|value| value.map(&convert).transpose()?.into_bound_py_any(py))
        .collect()
}

fn in_range<T>(value: Option<T>) -> PyResult<T> {
    value.ok_or_else(|| PyOverflowError::new_err("the year is out of range"))
}

fn convert<'py>(py: Python<'py>, values: &ArrayRef) -> Values<'py> {
    let widened = |data_type| cast(values, &data_type).map_err(raised);
    let rows = || (0..values.len()).map(|row| values.is_valid(row).then_some(row));
    match values.data_type() {
        DataType::Null => Ok(vec![py.None().into_bound(py); values.len()]),
        DataType::Boolean => each(py, values.as_boolean(), Ok),
        integer if integer.is_integer() => each(
            py,
            widened(DataType::Int64)?.as_primitive::<Int64Type>(),
            Ok,
        ),
        float if float.is_floating() => each(
            py,
            widened(DataType::Float64)?.as_primitive::<Float64Type>(),
            Ok,
        ),
        DataType::Utf8 => each(py, values.as_string::<i32>(), Ok),
        DataType::Binary => each(py, values.as_binary::<i32>(), |bytes| {
            Ok(PyBytes::new(py, bytes))
        }),
        DataType::Decimal128(..) => {
            let (decimals, decimal) = (values.as_primitive::<Decimal128Type>(), decimal_type(py)?);
            each(py, rows(), |row| {
                decimal.call1((decimals.value_as_string(row),))
            })
        }
        DataType::Date32 => each(py, values.as_primitive::<Date32Type>(), |days| {
            in_range(NaiveDate::from_epoch_days(days))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => each(
            py,
            values.as_primitive::<TimestampMicrosecondType>(),
            |micros| {
                let time = in_range(DateTime::from_timestamp_micros(micros))?;
                if zone.is_some() {
                    time.into_bound_py_any(py)
                } else {
                    time.naive_utc().into_bound_py_any(py)
                }
            },
        ),
        DataType::Duration(TimeUnit::Microsecond) => each(
            py,
            values.as_primitive::<DurationMicrosecondType>(),
            |micros| Ok(TimeDelta::microseconds(micros)),
        ),
        DataType::Interval(IntervalUnit::YearMonth) => {
            each(py, values.as_primitive::<IntervalYearMonthType>(), Ok)
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => each(
            py,
            values.as_primitive::<IntervalMonthDayNanoType>(),
            |span| Ok((span.months, span.days, span.nanoseconds)),
        ),
        variant if is_variant(variant) => each(py, &variant_to_json(values).map_err(raised)?, Ok),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let (items, bounds) = children(py, lists.values(), lists.value_offsets())?;
            each(py, rows(), |row| {
                PyList::new(py, &items[bounds[row]..bounds[row + 1]])
            })
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let (keys, bounds) = children(py, maps.keys(), maps.value_offsets())?;
            let (items, _) = children(py, maps.values(), maps.value_offsets())?;
            each(py, rows(), |row| {
                dict(
                    py,
                    (bounds[row]..bounds[row + 1]).map(|entry| (&keys[entry], &items[entry])),
                )
            })
        }
        DataType::Struct(fields) => {
            let names = fields
                .iter()
                .map(|field| field.name().into_bound_py_any(py))
                .collect::<Values>()?;
            let columns = values
                .as_struct()
                .columns()
                .iter()
                .map(|column| convert(py, column))
                .collect::<PyResult<Vec<_>>>()?;
            each(py, rows(), |row| {
                dict(
                    py,
                    names.iter().zip(columns.iter().map(|column| &column[row])),
                )
            })
        }
        other => Err(PyTypeError::new_err(format!(
            "its type is {}",
            type_name(other)
        ))),
    }
}

/// The items that `offsets` reach, and the offsets among those.
fn children<'py>(
    py: Python<'py>,
    items: &ArrayRef,
    offsets: &[i32],
) -> PyResult<(Vec<Bound<'py, PyAny>>, Vec<usize>)> {
    let bounds: Vec<_> = offsets
        .iter()
        .map(|offset| (offset - offsets[0]) as usize)
        .collect();
    Ok((
        convert(
            py,
            &items.slice(offsets[0] as usize, bounds[bounds.len() - 1]),
        )?,
        bounds,
    ))
}

fn dict<'a, 'py: 'a>(
    py: Python<'py>,
    entries: impl ExactSizeIterator<Item = (&'a Bound<'py, PyAny>, &'a Bound<'py, PyAny>)>,
) -> PyResult<Bound<'py, PyDict>> {
    let (dict, count) = (PyDict::new(py), entries.len());
    for (key, value) in entries {
        dict.set_item(key, value)?;
    }
    match dict.len() == count {
        true => Ok(dict),
        false => Err(PyTypeError::new_err("two of its keys or fields are equal")),
    }
}

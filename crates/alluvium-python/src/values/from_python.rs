//! Python's values as those of SQL: parameters, and the results of functions.

use std::sync::Arc;

use alluvium_error::err;
use alluvium_spark::type_name;
use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, MapArray, StringArray,
    StructArray, new_empty_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat;
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type, Field};
use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::binary::type_union_resolution;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDate, PyDateTime, PyDelta, PyDict, PyFloat, PyInt, PyList,
    PyMemoryView, PyString, PyTuple,
};

use super::decimal_type;
use crate::errors::raised;
use crate::fitting::fit;

const MAX_DIGITS: usize = 38;
/// It also ends a list that holds itself.
const MAX_DEPTH: usize = 100;

fn refused(value: &Bound<PyAny>, reason: impl std::fmt::Display) -> PyErr {
    let kind = value
        .get_type()
        .name()
        .map(|name| name.to_string())
        .unwrap_or_default();
    raised(err!(
        INVALID_PYTHON_VALUE,
        "a value of the type {kind} {reason}"
    ))
}

/// The value as a literal would be typed. A dict is a struct.
pub fn from_python(value: &Bound<PyAny>) -> PyResult<ScalarValue> {
    convert(value, MAX_DEPTH)
}

fn convert(value: &Bound<PyAny>, depth: usize) -> PyResult<ScalarValue> {
    let depth = depth
        .checked_sub(1)
        .ok_or_else(|| refused(value, "is nested too deeply"))?;
    Ok(if value.is_none() {
        ScalarValue::Null
    } else if let Ok(text) = value.cast::<PyString>() {
        text.to_str()
            .map_err(|cause| refused(value, format!("is no UTF-8: {cause}")))?
            .into()
    } else if let Ok(flag) = value.cast::<PyBool>() {
        flag.is_true().into()
    } else if value.is_instance_of::<PyInt>() {
        match value.extract::<i64>() {
            Ok(number) => i32::try_from(number).map_or(number.into(), Into::into),
            Err(_) => decimal(&decimal_type(value.py())?.call1((value,))?)?,
        }
    } else if let Ok(number) = value.cast::<PyFloat>() {
        // Arrow would sort a negative NaN first.
        Some(number.value())
            .filter(|number| !number.is_nan())
            .unwrap_or(f64::NAN)
            .into()
    } else if value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyMemoryView>()
    {
        ScalarValue::Binary(Some(
            value
                .py()
                .get_type::<PyBytes>()
                .call1((value,))?
                .extract::<&[u8]>()?
                .to_vec(),
        ))
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        list(
            value,
            value
                .try_iter()?
                .map(|item| convert(&item?, depth))
                .collect::<PyResult<_>>()?,
        )?
    } else if let Ok(members) = value.cast::<PyDict>() {
        let member = |(name, member): (Bound<PyAny>, _)| {
            let name: String = name
                .extract()
                .map_err(|_| refused(value, "is a struct, so its keys must be strings"))?;
            let member = convert(&member, depth)?;
            Ok((
                Arc::new(Field::new(name, member.data_type(), true)),
                member.to_array().map_err(raised)?,
            ))
        };
        let (fields, columns): (Vec<_>, _) = members
            .iter()
            .map(member)
            .collect::<PyResult<(Vec<_>, Vec<_>)>>()?;
        ScalarValue::Struct(Arc::new(
            StructArray::try_new_with_length(fields.into(), columns, None, 1).map_err(raised)?,
        ))
    } else if value.is_instance(decimal_type(value.py())?)? {
        decimal(value)?
    } else {
        return other(value, depth);
    })
}

fn other(value: &Bound<PyAny>, depth: usize) -> PyResult<ScalarValue> {
    let has_nanoseconds = |name| {
        value
            .getattr_opt(name)?
            .map_or(Ok(false), |count| count.is_truthy())
    };
    Ok(match value.get_type().name()?.to_str()? {
        // Those of pandas.
        "NAType" | "NaTType" => ScalarValue::Null,
        _ if has_nanoseconds("nanosecond")? || has_nanoseconds("nanoseconds")? => {
            return Err(refused(
                value,
                "has nanoseconds, and SQL keeps microseconds",
            ));
        }
        "UUID" => value.str()?.to_str()?.into(),
        _ if value.is_instance_of::<PyDateTime>() => {
            let offset: Option<TimeDelta> = value.call_method0("utcoffset")?.extract()?;
            let naive = PyDict::new(value.py());
            naive.set_item("tzinfo", value.py().None())?;
            let local: NaiveDateTime = value.call_method("replace", (), Some(&naive))?.extract()?;
            let micros = (local - offset.unwrap_or_default())
                .and_utc()
                .timestamp_micros();
            ScalarValue::TimestampMicrosecond(Some(micros), offset.map(|_| "UTC".into()))
        }
        _ if value.is_instance_of::<PyDate>() => {
            ScalarValue::Date32(Some(value.extract::<NaiveDate>()?.to_epoch_days()))
        }
        _ if value.is_instance_of::<PyDelta>() => {
            let micros = value.extract::<TimeDelta>()?.num_microseconds();
            ScalarValue::DurationMicrosecond(Some(
                micros.ok_or_else(|| refused(value, "is too long"))?,
            ))
        }
        // NumPy's `tolist` gives a number for a time in nanoseconds.
        "datetime64" | "timedelta64" | "ndarray"
            if value.getattr("dtype")?.str()?.to_str()?.ends_with("[ns]") =>
        {
            return Err(refused(
                value,
                "has nanoseconds, and SQL keeps microseconds",
            ));
        }
        _ if value.hasattr("tolist")? => return convert(&value.call_method0("tolist")?, depth),
        _ if value.hasattr("as_py")? => return convert(&value.call_method0("as_py")?, depth),
        _ => return Err(refused(value, "has no type in SQL")),
    })
}

fn decimal(value: &Bound<PyAny>) -> PyResult<ScalarValue> {
    let misfit = || {
        refused(
            value,
            format!("must be a number of at most {MAX_DIGITS} digits"),
        )
    };
    let exponent: i64 = value
        .call_method0("as_tuple")?
        .getattr("exponent")?
        .extract()
        .map_err(|_| misfit())?;
    if exponent.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(misfit());
    }
    let text: String = value.call_method1("__format__", ("f",))?.extract()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let digits = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    if digits > MAX_DIGITS {
        return Err(misfit());
    }
    let (precision, scale) = (digits as u8, fraction.len() as i8);
    Ok(ScalarValue::Decimal128(
        Some(parse_decimal::<Decimal128Type>(&text, precision, scale).map_err(|_| misfit())?),
        precision,
        scale,
    ))
}

fn list(value: &Bound<PyAny>, items: Vec<ScalarValue>) -> PyResult<ScalarValue> {
    let types: Vec<_> = items
        .iter()
        .filter(|item| **item != ScalarValue::Null)
        .map(ScalarValue::data_type)
        .collect();
    let common = match types.as_slice() {
        [] => Some(DataType::Null),
        _ if types
            .iter()
            .any(|own| own.is_string() != types[0].is_string()) =>
        {
            None
        }
        _ => type_union_resolution(&types),
    };
    let common = common.ok_or_else(|| refused(value, "has items of different types"))?;
    let items = items
        .iter()
        .map(|item| item.cast_to(&common))
        .collect::<Result<Vec<_>, _>>()
        .map_err(raised)?;
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(
        &items, &common,
    )))
}

/// An array that [`fit`] turns into `data_type`. A number is never cut to fit.
pub fn array_from_python(values: &[Bound<PyAny>], data_type: &DataType) -> PyResult<ArrayRef> {
    let misfit =
        |value: &Bound<PyAny>| refused(value, format!("does not fit {}", type_name(data_type)));
    let nulls = || {
        Some(NullBuffer::from_iter(
            values.iter().map(|value| !value.is_none()),
        ))
    };
    let exact = |values: &[Bound<PyAny>], field: &Field| {
        fit(
            &array_from_python(values, field.data_type())?,
            field.data_type(),
        )
        .map_err(|reason| raised(err!(INVALID_PYTHON_VALUE, "a value {reason}")))
    };
    macro_rules! all {
        ($array:ty, $native:ty) => {
            Arc::new(
                values
                    .iter()
                    .map(|value| {
                        value
                            .extract::<Option<$native>>()
                            .map_err(|_| misfit(value))
                    })
                    .collect::<PyResult<$array>>()?,
            )
        };
    }
    Ok(match data_type {
        DataType::Boolean => all!(BooleanArray, bool),
        DataType::Utf8 => all!(StringArray, &str),
        integer if integer.is_integer() => all!(Int64Array, i64),
        float if float.is_floating() => all!(Float64Array, f64),
        DataType::List(item) => {
            let (offsets, items) = flattened(values, |value| {
                if value.is_instance_of::<PyString>() {
                    Err(misfit(value))
                } else {
                    Ok(value.clone())
                }
            })?;
            Arc::new(
                ListArray::try_new(Arc::clone(item), offsets, exact(&items, item)?, nulls())
                    .map_err(raised)?,
            )
        }
        DataType::Map(entry, _) => {
            let (offsets, entries) = flattened(values, |value| {
                value.call_method0("items").map_err(|_| misfit(value))
            })?;
            let entries = arrow::array::as_struct_array(&exact(&entries, entry)?).clone();
            Arc::new(
                MapArray::try_new(Arc::clone(entry), offsets, entries, nulls(), false)
                    .map_err(raised)?,
            )
        }
        DataType::Struct(fields) => {
            let column = |(index, field): (usize, &Arc<Field>)| {
                let member = |value| match value {
                    value if Bound::is_none(value) => Ok(value.clone()),
                    value if value.len()? != fields.len() => Err(misfit(value)),
                    value if value.is_instance_of::<PyDict>() => value.get_item(field.name()),
                    value => value.get_item(index),
                };
                exact(
                    &values.iter().map(member).collect::<PyResult<Vec<_>>>()?,
                    field,
                )
            };
            let columns = fields
                .iter()
                .enumerate()
                .map(column)
                .collect::<PyResult<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls()).map_err(raised)?)
        }
        _ if values.is_empty() => new_empty_array(data_type),
        _ => {
            let single = |value| match from_python(value)? {
                ScalarValue::Null => Ok(new_null_array(data_type, 1)),
                scalar if scalar.data_type().is_numeric() != data_type.is_numeric() => {
                    Err(misfit(value))
                }
                scalar => {
                    fit(&scalar.to_array().map_err(raised)?, data_type).map_err(|_| misfit(value))
                }
            };
            let singles = values.iter().map(single).collect::<PyResult<Vec<_>>>()?;
            concat(&singles.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(raised)?
        }
    })
}

/// The items of all `values` that are not `None`, and where those of each end.
fn flattened<'py>(
    values: &[Bound<'py, PyAny>],
    items_of: impl Fn(&Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<(OffsetBuffer<i32>, Vec<Bound<'py, PyAny>>)> {
    let (mut lengths, mut items) = (Vec::new(), Vec::new());
    for value in values {
        let before = items.len();
        if !value.is_none() {
            items.extend(items_of(value)?.try_iter()?.collect::<PyResult<Vec<_>>>()?);
        }
        lengths.push(items.len() - before);
    }
    Ok((OffsetBuffer::from_lengths(lengths), items))
}

//! Values as Java's `toString` shows them, which differs from a cast to STRING. Spark uses it for
//! `%s` in `format_string`, and for decimals and the keys of maps in JSON.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use itertools::Itertools;

use super::{BIGINT, STRING};
use crate::cast::Caster;
use crate::cast::format::write_decimal;
use crate::columns::input::{At, Column, Span};
use crate::columns::output::collect;
use crate::errors::unsupported;
use crate::interval::{Units, amounts};
use crate::operators::access::struct_fields;
use crate::time_zone::Tz;
use crate::types::{is_datetime, is_variant, type_name};

/// Dates, timestamps and intervals are the numbers that hold them.
pub(super) fn java_texts(array: &ArrayRef) -> Result<ArrayRef> {
    let (caster, rows) = (Caster::strict(Tz::UTC), 0..array.len());
    let present = Column::<At>::new(array)?;
    match array.data_type() {
        DataType::Decimal128(_, scale) => {
            let values = Column::<i128>::new(array)?;
            collect(
                rows.map(|row| Some(decimal(values.get(row)?, *scale))),
                &STRING,
            )
        }
        time if is_datetime(time) => caster.cast(&arrow::compute::cast(array, &BIGINT)?, &STRING),
        span if Units::of(span).is_some() => Ok(arrow::compute::cast(&amounts(array)?, &STRING)?),
        DataType::List(_) => {
            let items = java_texts(array.as_list::<i32>().values())?;
            let (lists, items) = (Column::<Span>::new(array)?, Column::<&str>::new(&items)?);
            let list = |row| Some(bracketed(lists.get(row)?.map(|index| items.get(index))));
            collect(rows.map(list), &STRING)
        }
        record if struct_fields(record).is_some() => {
            let fields = array.as_struct().columns().iter().map(java_texts);
            let fields = fields.collect::<Result<Vec<_>>>()?;
            let fields = fields.iter().map(Column::<&str>::new);
            let fields = fields.collect::<Result<Vec<_>>>()?;
            let record = |At(row)| bracketed(fields.iter().map(|field| field.get(row)));
            collect(rows.map(|row| present.get(row).map(record)), &STRING)
        }
        // Java shows only an address for these.
        other if *other == DataType::Binary || (other.is_nested() && !is_variant(other)) => {
            let name = type_name(other);
            Err(unsupported(format!(
                "Showing {name} as text without a cast to STRING"
            )))
        }
        _ => caster.cast(array, &STRING),
    }
}

fn bracketed<'a>(items: impl Iterator<Item = Option<&'a str>>) -> String {
    format!("[{}]", items.map(|item| item.unwrap_or("null")).format(","))
}

/// As `BigDecimal`, which gives a number below 0.000001 an exponent.
fn decimal(unscaled: i128, scale: i8) -> Result<String> {
    let later_digits = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as i8;
    let mut text = String::new();
    match later_digits - scale {
        -6.. => write_decimal(&mut text, unscaled, scale)?,
        exponent => {
            write_decimal(&mut text, unscaled, later_digits)?;
            text += &format!("E{exponent}");
        }
    }
    Ok(text)
}

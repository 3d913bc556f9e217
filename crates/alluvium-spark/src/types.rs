//! Spark's types as Arrow types, and expressions that know theirs.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use alluvium_error::bail;
use alluvium_sql::SqlType;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::collation::{Collation, Strength, check_map_keys, has_collation, is_collated};
use crate::interval::Units;

pub(crate) const MAX_PRECISION: u8 = 38;
pub(crate) const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// INTERVAL YEAR TO MONTH, in months.
pub(crate) const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// INTERVAL DAY TO SECOND, in microseconds.
pub(crate) const DAY_TIME: DataType = DataType::Duration(TimeUnit::Microsecond);
/// INTERVAL DAY. [`Units`] has the types of the other intervals.
pub(crate) const DAYS: DataType = DataType::Interval(IntervalUnit::DayTime);
/// The calendar interval that `make_interval` gives.
pub(crate) const CALENDAR_INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// A bound expression with its type.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Arg {
    pub expr: Expr,
    pub data_type: DataType,
}

impl Arg {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type }
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let data_type = value.data_type();
        Self::new(Expr::Literal(value, None), data_type)
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }
}

pub(crate) fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn array_of(element: &DataType) -> DataType {
    DataType::List(nested_field("item", element))
}

pub(crate) fn map_of(key: &DataType, value: &DataType) -> DataType {
    let key = Arc::new(Field::new("key", nested_type(key), false));
    let entry = DataType::Struct([key, nested_field("value", value)].into());
    DataType::Map(Arc::new(Field::new("entries", entry, false)), false)
}

pub(crate) fn struct_of<'a>(fields: impl IntoIterator<Item = (&'a str, &'a DataType)>) -> DataType {
    let fields = fields.into_iter();
    DataType::Struct(fields.map(|(name, t)| nested_field(name, t)).collect())
}

pub(crate) fn variant() -> DataType {
    let marker = HashMap::from([("variant".to_owned(), "true".to_owned())]);
    DataType::Struct(Fields::from(vec![
        Field::new("metadata", DataType::Binary, true).with_metadata(marker),
        Field::new("value", DataType::Binary, true),
    ]))
}

fn nested_field(name: &str, data_type: &DataType) -> FieldRef {
    Arc::new(Field::new(name, nested_type(data_type), true))
}

/// The layout that a value of this type has inside an array, map or struct.
pub(crate) fn nested_type(data_type: &DataType) -> DataType {
    match canonical(data_type) {
        DataType::Utf8View => DataType::Utf8,
        other => other,
    }
}

/// The layout in which the binder holds values of any Arrow type, such as a host table's.
pub(crate) fn canonical(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Decimal256(precision @ ..=MAX_PRECISION, scale) => Decimal128(*precision, *scale),
        LargeUtf8 => Utf8View,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Timestamp(_, Some(_)) => timestamp(),
        Timestamp(_, None) => TIMESTAMP_NTZ,
        Duration(_) => DAY_TIME,
        Dictionary(_, values) => canonical(values),
        RunEndEncoded(_, values) => canonical(values.data_type()),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => array_of(&declared_type(item)),
        Map(entries, _) => match entries.data_type() {
            Struct(parts) if let [key, value] = &parts[..] => {
                map_of(&declared_type(key), &declared_type(value))
            }
            _ => data_type.clone(),
        },
        Struct(_) if is_variant(data_type) => variant(),
        Struct(_) if is_interval(data_type) || is_collated(data_type) => data_type.clone(),
        Struct(fields) => {
            let field = |field: &FieldRef| nested_field(field.name(), &declared_type(field));
            Struct(fields.iter().map(field).collect())
        }
        other => other.clone(),
    }
}

/// A field's type, with the units that a table declares for its intervals.
fn declared_type(field: &Field) -> Cow<'_, DataType> {
    match Units::declared(field) {
        Some(units) => Cow::Owned(units.data_type()),
        None => Cow::Borrowed(field.data_type()),
    }
}

/// A map's key and value types.
pub(crate) fn map_types(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else {
        return None;
    };
    match entries.data_type() {
        DataType::Struct(fields) => Some((fields.first()?.data_type(), fields.get(1)?.data_type())),
        _ => None,
    }
}

pub(crate) fn is_string(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_string(values),
        other => other.is_string(),
    }
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields)
        if fields.first().is_some_and(|field| field.metadata().contains_key("variant")))
}

/// DATE, TIMESTAMP or TIMESTAMP_NTZ.
pub(crate) fn is_datetime(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

pub fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
        || Units::of(data_type).is_some()
}

/// An array, map, struct or variant. Collated strings and some intervals are nested only in
/// Arrow's eyes.
pub(crate) fn is_complex(data_type: &DataType) -> bool {
    data_type.is_nested() && !is_interval(data_type) && !is_collated(data_type)
}

/// Whether values can be compared and sorted: maps and variants cannot.
pub fn is_orderable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(..) => false,
        DataType::List(item) => is_orderable(item.data_type()),
        DataType::Struct(fields) => {
            !is_variant(data_type) && fields.iter().all(|field| is_orderable(field.data_type()))
        }
        _ => true,
    }
}

/// The precision and scale of a decimal, or of the decimal that holds an integer type.
pub(crate) fn decimal_digits(data_type: &DataType) -> Option<(u8, i8)> {
    match data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((20, 0)),
        DataType::Decimal128(precision, scale) => Some((*precision, *scale)),
        _ => None,
    }
}

/// Names are the same whatever their case.
pub fn same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.to_lowercase() == right.to_lowercase()
}

/// The Arrow type of a top-level column of this SQL type.
pub fn arrow_type(sql_type: &SqlType) -> Result<DataType> {
    Ok(match sql_type {
        SqlType::Void => DataType::Null,
        SqlType::Boolean => DataType::Boolean,
        SqlType::TinyInt => DataType::Int8,
        SqlType::SmallInt => DataType::Int16,
        SqlType::Int => DataType::Int32,
        SqlType::BigInt => DataType::Int64,
        SqlType::Float => DataType::Float32,
        SqlType::Double => DataType::Float64,
        SqlType::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
        SqlType::String | SqlType::Char(_) | SqlType::Varchar(_) => DataType::Utf8View,
        SqlType::Collated(name) => Collation::named(name)?.data_type(Strength::Implicit),
        SqlType::CalendarInterval => CALENDAR_INTERVAL,
        SqlType::Binary => DataType::Binary,
        SqlType::Date => DataType::Date32,
        SqlType::Timestamp => timestamp(),
        SqlType::TimestampNtz => TIMESTAMP_NTZ,
        SqlType::Variant => variant(),
        SqlType::Array(element) => array_of(&arrow_type(element)?),
        SqlType::Map(key, value) => {
            let map = map_of(&arrow_type(key)?, &arrow_type(value)?);
            check_map_keys(&map)?;
            map
        }
        SqlType::Struct(fields) => {
            let fields = fields.iter();
            let fields = fields.map(|f| Ok(nested_field(&f.name, &arrow_type(&f.data_type)?)));
            DataType::Struct(fields.collect::<Result<_>>()?)
        }
        SqlType::IntervalYearMonth(first, last) | SqlType::IntervalDayTime(first, last) => {
            Units::new(*first, *last).data_type()
        }
    })
}

/// A type in Spark's spelling, as `typeof` and DESCRIBE give it: `array<decimal(10,2)>`.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let data_type = canonical(data_type);
    if let Some((key, value)) = map_types(&data_type) {
        return format!("map<{},{}>", type_name(key), type_name(value));
    }
    match &data_type {
        Null => "void".into(),
        Boolean => "boolean".into(),
        Int8 => "tinyint".into(),
        Int16 => "smallint".into(),
        Int32 => "int".into(),
        Int64 => "bigint".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        Utf8 | Utf8View => "string".into(),
        Binary => "binary".into(),
        Date32 => "date".into(),
        Timestamp(_, Some(_)) => "timestamp".into(),
        Timestamp(_, None) => "timestamp_ntz".into(),
        other if let Some(units) = Units::of(other) => units.name().into(),
        Interval(_) => "interval".into(),
        other if let Some((collation, _)) = Collation::of(other) => match collation.is_binary() {
            true => "string".into(),
            false => format!("string collate {collation}"),
        },
        List(item) => format!("array<{}>", type_name(item.data_type())),
        Struct(_) if is_variant(&data_type) => "variant".into(),
        Struct(fields) => {
            let describe = |f: &FieldRef| format!("{}:{}", f.name(), type_name(f.data_type()));
            format!("struct<{}>", fields.iter().map(describe).join(","))
        }
        other => other.to_string(),
    }
}

/// Like [`arrow_type`], for the schema of data that is read from text or from files.
pub fn uncollated_type(sql_type: &SqlType) -> Result<DataType> {
    let data_type = arrow_type(sql_type)?;
    if has_collation(&data_type) {
        bail!(
            UNSUPPORTED_FEATURE::COLLATION,
            "This schema cannot have a collation. Apply COLLATE to the result."
        );
    }
    Ok(data_type)
}

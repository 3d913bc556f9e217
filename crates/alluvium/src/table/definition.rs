//! Delta schemas for new tables, from a column list or from rows.

use alluvium_exec::external;
use alluvium_log::{DataType, StructField, StructType};
use alluvium_sql::{ColumnDefinition, SqlField, SqlType};
use arrow::datatypes::Schema;
use datafusion::error::Result;

use super::char_varchar::{DECLARED_TYPE_KEY, has_length_limit};
use crate::error::Error;

pub(crate) fn schema_of_columns(columns: &[ColumnDefinition]) -> Result<StructType> {
    let fields = columns.iter().map(column_field);
    Ok(StructType::new(fields.collect::<Result<Vec<_>>>()?))
}

/// The Delta schema of rows in any Arrow layout. Every field may be null, whatever these rows
/// happen to promise.
pub(crate) fn nullable_schema(rows: &Schema) -> Result<StructType> {
    let mut schema = StructType::try_from_arrow(rows).map_err(external)?;
    for field in &mut schema.fields {
        field.nullable = true;
        // Nested fields are always nullable in a table's Arrow types.
        field.data_type =
            DataType::try_from_arrow(&field.data_type.to_arrow()).map_err(external)?;
    }
    Ok(schema)
}

fn column_field(column: &ColumnDefinition) -> Result<StructField> {
    let declared = &column.data_type;
    let metadata = [
        ("comment", column.comment.clone()),
        (
            DECLARED_TYPE_KEY,
            has_length_limit(declared).then(|| spell(declared)),
        ),
        (
            "CURRENT_DEFAULT",
            column.default.as_ref().map(|value| value.sql.clone()),
        ),
        (
            "delta.generationExpression",
            column.generated.as_ref().map(|value| value.sql.clone()),
        ),
    ];
    let field = StructField::new(&column.name, delta_type(declared)?, column.nullable);
    Ok(with_metadata(field, metadata))
}

fn nested_field(field: &SqlField) -> Result<StructField> {
    let plain = StructField::new(&field.name, delta_type(&field.data_type)?, field.nullable);
    Ok(with_metadata(plain, [("comment", field.comment.clone())]))
}

fn with_metadata<const N: usize>(
    field: StructField,
    entries: [(&str, Option<String>); N],
) -> StructField {
    entries.into_iter().fold(field, |field, entry| match entry {
        (key, Some(value)) => field.with_metadata(key, value),
        (_, None) => field,
    })
}

/// Spark's spelling of a type in column metadata.
fn spell(sql_type: &SqlType) -> String {
    match sql_type {
        SqlType::Array(element) => format!("array<{}>", spell(element)),
        SqlType::Map(key, value) => format!("map<{},{}>", spell(key), spell(value)),
        SqlType::Struct(fields) => {
            let spell_field = |field: &SqlField| {
                let name = alluvium_sql::quote_identifier(&field.name);
                format!("{name}:{}", spell(&field.data_type))
            };
            let fields: Vec<_> = fields.iter().map(spell_field).collect();
            format!("struct<{}>", fields.join(","))
        }
        simple => simple.to_string().to_lowercase().replace(' ', ""),
    }
}

fn delta_type(sql_type: &SqlType) -> Result<DataType> {
    Ok(match sql_type {
        SqlType::Boolean => DataType::Boolean,
        SqlType::TinyInt => DataType::Byte,
        SqlType::SmallInt => DataType::Short,
        SqlType::Int => DataType::Integer,
        SqlType::BigInt => DataType::Long,
        SqlType::Float => DataType::Float,
        SqlType::Double => DataType::Double,
        SqlType::Decimal(precision, scale) => DataType::Decimal(*precision, *scale),
        SqlType::String | SqlType::Char(_) | SqlType::Varchar(_) => DataType::String,
        SqlType::Binary => DataType::Binary,
        SqlType::Date => DataType::Date,
        SqlType::Timestamp => DataType::Timestamp,
        SqlType::TimestampNtz => DataType::TimestampNtz,
        SqlType::Variant => DataType::Variant,
        SqlType::Void => DataType::Void,
        SqlType::Array(element) => DataType::array(delta_type(element)?, true),
        SqlType::Map(key, value) => DataType::map(delta_type(key)?, delta_type(value)?, true),
        SqlType::Struct(fields) => {
            let fields = fields.iter().map(nested_field);
            DataType::Struct(StructType::new(fields.collect::<Result<Vec<_>>>()?))
        }
        SqlType::IntervalYearMonth(..) | SqlType::IntervalDayTime(..) => {
            return Err(Error::UnsupportedColumnType(sql_type.to_string()).into());
        }
    })
}

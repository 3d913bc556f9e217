//! Giving a frame's columns the types of SQL. A value that would change is refused by its column.

use std::sync::Arc;

use alluvium_error::{Error, err};
use alluvium_exec::with_positive_nans;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, TimeUnit, TimestampNanosecondType};
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

/// Extension types whose stored values mean something by themselves, unlike the ordinal of a period.
const PLAIN_EXTENSIONS: [&str; 3] = ["arrow.", "geoarrow.", "pandas.interval"];

/// The Delta type that holds every value of a column.
pub fn delta_type(field: &Field) -> Result<alluvium_log::DataType> {
    if let Some(name) = field
        .extension_type_name()
        .filter(|name| !PLAIN_EXTENSIONS.iter().any(|plain| name.starts_with(plain)))
    {
        return Err(in_column(
            field,
            &err!(
                UNSUPPORTED_FEATURE,
                "Delta has no type for {name}; convert it first"
            ),
        )
        .into());
    }
    let found = alluvium_log::StructField::try_from_arrow(field);
    Ok(found.map_err(|error| in_column(field, &error))?.data_type)
}

pub fn arrow_type_of(sql: &str) -> Result<DataType> {
    Ok(alluvium_engine::table::delta_type(&alluvium_sql::parse_data_type(sql)?)?.to_nested_arrow())
}

fn in_column(field: &Field, error: &Error) -> Error {
    Error::new(
        error.class(),
        format!(
            "the column `{}` cannot be used: {}",
            field.name(),
            error.message()
        ),
    )
}

/// `rows`, in which each column has the type that `wanted` gives for it. Only the columns that a
/// statement reads are converted.
pub fn fitted(
    rows: LogicalPlan,
    wanted: impl Fn(&Field) -> Result<DataType>,
) -> Result<LogicalPlan> {
    let column = |(table, field): (_, &Arc<Field>)| {
        let (value, data_type) = (Expr::Column(Column::from((table, field))), wanted(field)?);
        let may_hold_nan = data_type.is_floating() || data_type.is_nested();
        // SQL takes either layout of strings, so these need no copy.
        let is_same = data_type == *field.data_type()
            || (field.data_type(), &data_type) == (&DataType::Utf8, &DataType::Utf8View);
        if is_same && !may_hold_nan {
            return Ok(value);
        }
        let fit = Fit {
            column: field.name().clone(),
            data_type,
            signature: Signature::any(1, Volatility::Immutable),
        };
        Ok(ScalarUDF::from(fit).call(vec![value]).alias(field.name()))
    };
    let columns = rows
        .schema()
        .iter()
        .map(column)
        .collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(rows).project(columns)?.build()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Fit {
    column: String,
    data_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Fit {
    fn name(&self) -> &str {
        "fit"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let misfit = |reason| {
            err!(
                FRAME_VALUE_MISFIT,
                "a value of the column `{}` {reason}",
                self.column
            )
        };
        Ok(fit(&values, &self.data_type).map_err(misfit)?.into())
    }
}

/// The error says what is wrong with a value.
pub fn fit(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, String> {
    if has_nanoseconds(values) {
        return Err("has nanoseconds, and Delta keeps microseconds; round it first, as by pandas' dt.floor('us')".to_owned());
    }
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let converted = cast_with_options(values, data_type, &options).and_then(|values| {
        let rows = with_positive_nans(&RecordBatch::try_from_iter([("", values)])?)?;
        Ok(Arc::clone(rows.column(0)))
    });
    converted.map_err(|cause| {
        format!(
            "does not fit {}: {cause}",
            alluvium_spark::type_name(data_type)
        )
    })
}

fn has_nanoseconds(values: &ArrayRef) -> bool {
    match values.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => values
            .as_primitive::<TimestampNanosecondType>()
            .iter()
            .flatten()
            .any(|time| time % 1000 != 0),
        DataType::Duration(TimeUnit::Nanosecond) => values
            .as_primitive::<arrow::datatypes::DurationNanosecondType>()
            .iter()
            .flatten()
            .any(|time| time % 1000 != 0),
        other if other.is_nested() || matches!(other, DataType::Dictionary(..)) => values
            .to_data()
            .child_data()
            .iter()
            .any(|child| has_nanoseconds(&make_array(child.clone()))),
        _ => false,
    }
}

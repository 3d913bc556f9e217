//! What can be wrong with a query, under Spark's error classes.

use arrow::datatypes::DataType;
use datafusion::common::DataFusionError;

use crate::types::type_name;

/// An [`Error`] travels as [`DataFusionError::External`], beside DataFusion's own errors.
pub type Result<T, E = DataFusionError> = std::result::Result<T, E>;

/// A fault in a query or in the values that it meets.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("[{}] There is no column `{name}`.{}", self.class(), did_you_mean(.nearest))]
    UnresolvedColumn { name: String, nearest: Vec<String> },
    #[error("[{}] There is no field `{name}` in the struct.{}", self.class(), did_you_mean(.nearest))]
    FieldNotFound { name: String, nearest: Vec<String> },
    #[error("[{}] There is no function `{name}`.{}", self.class(), did_you_mean(.nearest))]
    UnresolvedFunction { name: String, nearest: Vec<String> },
    #[error("[{}] `{name}` could be {}. Qualify it, or rename one of them.", self.class(), .candidates.join(" or "))]
    AmbiguousReference {
        name: String,
        candidates: Vec<String>,
    },
    #[error("[{}] `{function}` takes {expected} argument(s), but was given {actual}.", self.class())]
    WrongArgumentCount {
        function: String,
        expected: String,
        actual: usize,
    },
    /// `position` counts from 1.
    #[error("[{}] Argument {position} of `{function}` must be {expected}, but is {}.", self.class(), type_name(.actual))]
    WrongArgumentType {
        function: String,
        position: usize,
        expected: String,
        actual: DataType,
    },
    #[error("[{}] {what} must be a constant.", self.class())]
    NotConstant { what: String },
    #[error("[{}] {what} cannot combine {} and {}. Cast one of them.", self.class(), type_name(.left), type_name(.right))]
    NoCommonType {
        class: &'static str,
        what: String,
        left: DataType,
        right: DataType,
    },
    #[error("[{}] {} cannot be cast to {}.", self.class(), type_name(.from), type_name(.to))]
    CannotCast { from: DataType, to: DataType },
    #[error("[{}] A value of type {} cannot be stored in `{column}`, which is {}.", self.class(), type_name(.from), type_name(.to))]
    CannotStore {
        column: String,
        from: DataType,
        to: DataType,
    },
    #[error("[{}] The value '{value}' is not a valid {}. Correct it, or use `try_cast` to get NULL instead.", self.class(), type_name(.to))]
    CastInvalidInput { value: String, to: DataType },
    #[error("[{}] The value {value} does not fit in {}. Use a wider type, or `try_cast` to get NULL instead.", self.class(), type_name(.to))]
    CastOverflow { value: String, to: DataType },
    #[error("[{}] The value {value} does not fit in `{column}`, which is {}.", self.class(), type_name(.to))]
    StoreOverflow {
        value: String,
        column: String,
        to: DataType,
    },
    #[error("[{}] The result of {operation} does not fit in {}. Use a wider type, or a `try_` function to get NULL instead.", self.class(), type_name(.data_type))]
    ArithmeticOverflow {
        operation: String,
        data_type: DataType,
    },
    #[error("[{}] Division by zero. Use `try_divide` to get NULL instead.", self.class())]
    DivideByZero,
    #[error("[{}] `{zone}` is not a time zone. Give a region such as Europe/Paris, or an offset such as +02:00.", self.class())]
    InvalidTimeZone { zone: String },
    /// A query that breaks the rule of SQL that `class` names.
    #[error("[{class}] {message}")]
    InvalidQuery {
        class: &'static str,
        message: String,
    },
    /// A value that an operator or function rejects, for the reason that `class` names.
    #[error("[{class}] {message}")]
    InvalidValue {
        class: &'static str,
        message: String,
    },
    #[error("[{}] {feature} is not supported.", self.class())]
    Unsupported { feature: String },
    #[error(transparent)]
    Syntax(#[from] alluvium_sql::Error),
}

impl Error {
    /// The stable name of this kind of error: Spark's, where it has one.
    pub fn class(&self) -> &'static str {
        match self {
            Self::UnresolvedColumn { nearest, .. } if nearest.is_empty() => {
                "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION"
            }
            Self::UnresolvedColumn { .. } => "UNRESOLVED_COLUMN.WITH_SUGGESTION",
            Self::FieldNotFound { .. } => "FIELD_NOT_FOUND",
            Self::UnresolvedFunction { .. } => "UNRESOLVED_ROUTINE",
            Self::AmbiguousReference { .. } => "AMBIGUOUS_REFERENCE",
            Self::WrongArgumentCount { .. } => "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
            Self::WrongArgumentType { .. } => "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
            Self::NotConstant { .. } => "DATATYPE_MISMATCH.NON_FOLDABLE_INPUT",
            Self::CannotCast { .. } => "DATATYPE_MISMATCH.CAST_WITHOUT_SUGGESTION",
            Self::CannotStore { .. } => "INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST",
            Self::CastInvalidInput { .. } => "CAST_INVALID_INPUT",
            Self::CastOverflow {
                to: DataType::Decimal128(..),
                ..
            }
            | Self::ArithmeticOverflow {
                data_type: DataType::Decimal128(..),
                ..
            } => "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION",
            Self::CastOverflow { .. } => "CAST_OVERFLOW",
            Self::StoreOverflow { .. } => "CAST_OVERFLOW_IN_TABLE_INSERT",
            Self::ArithmeticOverflow { data_type, .. } => match data_type {
                DataType::Int8 | DataType::Int16 => "BINARY_ARITHMETIC_OVERFLOW",
                DataType::Date32 | DataType::Timestamp(..) => "DATETIME_OVERFLOW",
                DataType::Interval(_) | DataType::Duration(_) => "INTERVAL_ARITHMETIC_OVERFLOW",
                _ => "ARITHMETIC_OVERFLOW",
            },
            Self::DivideByZero => "DIVIDE_BY_ZERO",
            Self::InvalidTimeZone { .. } => "INVALID_TIMEZONE",
            Self::NoCommonType { class, .. }
            | Self::InvalidQuery { class, .. }
            | Self::InvalidValue { class, .. } => class,
            Self::Unsupported { .. } => "UNSUPPORTED_FEATURE",
            Self::Syntax(error) => error.class(),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

pub(crate) fn invalid_query(class: &'static str, message: impl Into<String>) -> DataFusionError {
    let message = message.into();
    Error::InvalidQuery { class, message }.into()
}

pub(crate) fn invalid_value(class: &'static str, message: impl Into<String>) -> DataFusionError {
    let message = message.into();
    Error::InvalidValue { class, message }.into()
}

pub(crate) fn unsupported(feature: impl Into<String>) -> DataFusionError {
    let feature = feature.into();
    Error::Unsupported { feature }.into()
}

/// Up to three of `candidates`, the most like `name` first.
pub fn nearest_names<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    // Edit distance is quadratic, and a name may be as long as the statement.
    let comparable = |text: &str| text.chars().take(128).collect::<String>().to_lowercase();
    let name = comparable(name);
    let mut ranked: Vec<_> = candidates
        .into_iter()
        .map(|other| (strsim::osa_distance(&name, &comparable(other)), other))
        .collect();
    ranked.sort_unstable();
    ranked.dedup();
    let nearest = ranked.into_iter().take(3);
    nearest.map(|(_, other)| other.to_owned()).collect()
}

fn did_you_mean(names: &[String]) -> String {
    match names {
        [] => String::new(),
        _ => format!(" Did you mean `{}`?", names.join("`, `")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_column_suggests_the_nearest_first() {
        let error = Error::UnresolvedColumn {
            name: "AMUONT".into(),
            nearest: nearest_names("AMUONT", ["id", "amount", "count", "description"]),
        };
        assert_eq!(
            error.to_string(),
            "[UNRESOLVED_COLUMN.WITH_SUGGESTION] There is no column `AMUONT`. \
             Did you mean `amount`, `count`, `id`?"
        );
    }
}

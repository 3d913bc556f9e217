//! The ways in which writing rows can fail.

use arrow::datatypes::DataType;
use datafusion::error::DataFusionError;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(
        "[{}] NOT NULL constraint violated for column `{column}` by the row with values: {row}.",
        self.class()
    )]
    NotNull { column: String, row: String },
    #[error("[{}] A decimal for `{column}` has more than the {precision} digits of its own type.", self.class())]
    Digits { column: String, precision: u8 },
    #[error("[{class}] {description} is violated by the row with values: {row}.")]
    Check {
        class: &'static str,
        description: String,
        row: String,
    },
    #[error(
        "[{}] The writer needs columns of the types {expected:?}, but its input has {found:?}.",
        self.class()
    )]
    InputTypes {
        expected: Vec<DataType>,
        found: Vec<DataType>,
    },
    #[error(
        "[{}] The rows do not fit in memory, and the session's spill files are not on a local \
         disk. Raise the memory limit, or configure a local temporary folder.",
        self.class()
    )]
    RemoteSpill,
    #[error(transparent)]
    File(#[from] alluvium_parquet::Error),
}

impl WriteError {
    /// The stable name of this kind of error.
    pub fn class(&self) -> &'static str {
        match self {
            Self::NotNull { .. } => "DELTA_NOT_NULL_CONSTRAINT_VIOLATED",
            Self::Digits { .. } => "CAST_OVERFLOW_IN_TABLE_INSERT",
            Self::Check { class, .. } => class,
            Self::InputTypes { .. } => "INTERNAL_ERROR",
            Self::RemoteSpill => "SPILL_OUT_OF_MEMORY",
            Self::File(error) => error.class(),
        }
    }
}

impl From<WriteError> for DataFusionError {
    fn from(error: WriteError) -> Self {
        crate::external(error)
    }
}

//! The ways in which changing rows can fail.

use datafusion::error::DataFusionError;

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(
        "[{}] MERGE matched a row of the target with more than one row of the source, so its \
         result would be ambiguous. Remove duplicate keys from the source, or make the ON \
         condition stricter.",
        self.class()
    )]
    MultipleMatches,
    #[error(
        "[{}] The data file {path} does not have the rows that the table's log says it has. \
         Restore the file, or the table to an earlier version.",
        self.class()
    )]
    RowsMissing { path: String },
    #[error("[{}] A change names no valid kind, file or position.", self.class())]
    InvalidChange,
    #[error(
        "[{}] The carried and assigned columns do not fit the table or the changes.",
        self.class()
    )]
    InvalidColumns,
}

impl ChangeError {
    /// The stable name of this kind of error.
    pub fn class(&self) -> &'static str {
        match self {
            Self::MultipleMatches => "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE",
            Self::RowsMissing { .. } => "DELTA_NUM_RECORDS_MISMATCH",
            Self::InvalidChange | Self::InvalidColumns => "INTERNAL_ERROR",
        }
    }
}

impl From<ChangeError> for DataFusionError {
    fn from(error: ChangeError) -> Self {
        crate::external(error)
    }
}

//! What can be wrong with files, or with the options for them.

use alluvium_sql::FileFormat;
use arrow::datatypes::Field;
use datafusion::error::DataFusionError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Write(alluvium_parquet::Error),
    #[error("[{class}] there is no file at {0}", class = self.class())]
    PathNotFound(String),
    #[error("[{class}] '{pattern}' is not a valid pattern: {reason}", class = self.class())]
    InvalidGlob { pattern: String, reason: String },
    #[error("[{class}] {0} is a Delta table, whose folder holds removed rows too; read it as delta.`{0}`", class = self.class())]
    DeltaAsFiles(String),
    #[error("[{class}] the folders of {0} and {1} name different partition columns", class = self.class())]
    ConflictingFolders(String, String),
    #[error("[{class}] column {column} is {found} in {file}, but {others} in other files", class = self.class())]
    ConflictingFiles {
        file: String,
        column: String,
        found: String,
        others: String,
    },
    #[error("[{class}] {file} cannot be read: {cause}", class = self.class())]
    Unreadable { file: String, cause: String },
    #[error("[{class}] {file}, line {line}: {fault}", class = self.class())]
    Malformed {
        file: String,
        line: u64,
        fault: String,
    },
    #[error("[{class}] {place}: {doubt}", class = self.class())]
    Ambiguous { place: String, doubt: String },
    #[error("[{class}] no columns can be told from {0}; give them with the option schema", class = self.class())]
    NoColumns(String),
    #[error("[{class}] the format of {0} cannot be told from its name; give the option format", class = self.class())]
    UnknownFormat(String),
    #[error("[{class}] the column {0} is named twice", class = self.class())]
    DuplicateColumn(String),
    #[error("[{class}] the option {key} is not supported for {purpose}", class = self.class())]
    UnknownOption { key: String, purpose: String },
    #[error("[{class}] the option {key} cannot be '{value}': expected {expected}", class = self.class())]
    InvalidOption {
        key: String,
        value: String,
        expected: &'static str,
    },
    #[error("[{class}] {format} files cannot hold the column {column} of type {data_type}", class = self.class())]
    UnsupportedType {
        format: &'static str,
        column: String,
        data_type: String,
    },
}

impl Error {
    pub fn class(&self) -> &'static str {
        match self {
            Self::PathNotFound(_) => "PATH_NOT_FOUND",
            Self::InvalidGlob { .. } => "INVALID_LOCATION",
            Self::Write(cause) => cause.class(),
            Self::DeltaAsFiles(_) => "DELTA_INVALID_FORMAT",
            Self::ConflictingFolders(..) => "CONFLICTING_PARTITION_COLUMN_NAMES",
            Self::ConflictingFiles { .. } => "CANNOT_MERGE_SCHEMAS",
            Self::Unreadable { .. } => "FAILED_READ_FILE",
            Self::Malformed { .. } => "MALFORMED_RECORD_IN_PARSING",
            Self::Ambiguous { .. } => "AMBIGUOUS_FILE_CONTENT",
            Self::NoColumns(_) | Self::UnknownFormat(_) => "UNABLE_TO_INFER_SCHEMA",
            Self::DuplicateColumn(_) => "COLUMN_ALREADY_EXISTS",
            Self::UnknownOption { .. } | Self::InvalidOption { .. } => "INVALID_OPTIONS",
            Self::UnsupportedType { .. } => "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
        }
    }

    pub(crate) fn unsupported_type(format: FileFormat, column: &Field) -> Self {
        Self::UnsupportedType {
            format: format.name(),
            column: column.name().clone(),
            data_type: alluvium_spark::type_name(column.data_type()),
        }
    }

    pub(crate) fn unreadable(file: &str, cause: impl ToString) -> Self {
        Self::Unreadable {
            file: file.to_owned(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn malformed(file: &str, line: u64, fault: impl Into<String>) -> Self {
        Self::Malformed {
            file: file.to_owned(),
            line,
            fault: fault.into(),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        crate::external(error)
    }
}

/// A value from a file, fit for a message.
pub(crate) fn shown(value: &str) -> String {
    const LONGEST: usize = 80;
    let start: String = value
        .chars()
        .take(LONGEST)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    format!(
        "'{start}{}'",
        if value.chars().nth(LONGEST).is_some() {
            "..."
        } else {
            ""
        }
    )
}

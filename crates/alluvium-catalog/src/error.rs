//! What can go wrong in the catalog.

use url::Url;

use crate::format::FORMAT;
use crate::{Namespace, QualifiedName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "[{}] The table {name} already exists: choose another name, drop it, or use \
         CREATE OR REPLACE or IF NOT EXISTS", self.class()
    )]
    AlreadyExists { name: QualifiedName },
    #[error("[{}] The table or view {name} does not exist", self.class())]
    NotFound { name: QualifiedName },
    #[error("[{}] Another table is now named {name}: rename that one first", self.class())]
    NameReused { name: QualifiedName },
    #[error("[{}] The {} {} does not exist", self.class(), .0.kind(), .0)]
    NamespaceNotFound(Namespace),
    #[error("[{}] The {} {} already exists: use IF NOT EXISTS", self.class(), .0.kind(), .0)]
    NamespaceExists(Namespace),
    #[error("[{}] The {} {} is not empty: use CASCADE to drop all that it holds", self.class(), .0.kind(), .0)]
    NotEmpty(Namespace),
    #[error("[{}] The default {} {} cannot be dropped", self.class(), .0.kind(), .0)]
    BuiltIn(Namespace),
    #[error("[{}] A name cannot be empty", self.class())]
    EmptyName,
    #[error("[{}] {url} cannot be a warehouse: {source}", self.class())]
    InvalidWarehouse {
        url: Box<Url>,
        source: Box<object_store::path::Error>,
    },
    #[error("[{}] {url} is not a new managed location of this warehouse", self.class())]
    InvalidManagedLocation { url: Box<Url> },
    #[error(
        "[{}] The catalog file {file} has format {format}, and this version of Alluvium reads \
         formats up to {FORMAT}: upgrade Alluvium", self.class()
    )]
    NewerFormat { file: String, format: u64 },
    #[error(
        "[{}] The catalog file {file} is damaged: {damage}. Restore it from a backup; meanwhile \
         each table can be read by its path", self.class()
    )]
    Damaged { file: String, damage: Damage },
    #[error("[{}] The catalog could not be read or written: {source}", self.class())]
    Store { source: Box<object_store::Error> },
    #[error(
        "[{}] The catalog may or may not have been changed; look at it before running the \
         statement again: {source}", self.class()
    )]
    OutcomeUnknown { source: Box<object_store::Error> },
}

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it is missing")]
    Missing,
    #[error("it is not UTF-8 text")]
    NotText,
    #[error("its first line is not a header ({0})")]
    Header(serde_json::Error),
    #[error("it belongs elsewhere in the log, or to another catalog")]
    Misplaced,
    #[error("its checksum does not match")]
    Checksum,
    #[error("line {line} is not a record ({source})")]
    Record {
        line: usize,
        source: serde_json::Error,
    },
    #[error("its record of the table {id} contradicts the entries before it")]
    Contradiction { id: String },
}

impl Error {
    pub fn class(&self) -> &'static str {
        match self {
            Self::AlreadyExists { .. } | Self::NameReused { .. } => "TABLE_OR_VIEW_ALREADY_EXISTS",
            Self::NotFound { .. } => "TABLE_OR_VIEW_NOT_FOUND",
            Self::NamespaceNotFound(name) if name.schema.is_some() => "SCHEMA_NOT_FOUND",
            Self::NamespaceNotFound(_) => "CATALOG_NOT_FOUND",
            Self::NamespaceExists(name) if name.schema.is_some() => "SCHEMA_ALREADY_EXISTS",
            Self::NamespaceExists(_) => "CATALOG_ALREADY_EXISTS",
            Self::NotEmpty(name) if name.schema.is_some() => "SCHEMA_NOT_EMPTY",
            Self::NotEmpty(_) => "CATALOG_NOT_EMPTY",
            Self::BuiltIn(_) => "UNSUPPORTED_FEATURE",
            Self::EmptyName => "INVALID_SCHEMA_OR_RELATION_NAME",
            Self::InvalidWarehouse { .. } | Self::InvalidManagedLocation { .. } => {
                "INVALID_LOCATION"
            }
            Self::NewerFormat { .. } => "CATALOG_FORMAT_TOO_NEW",
            Self::Damaged { .. } => "CATALOG_DAMAGED",
            Self::Store { .. } => "CATALOG_STORAGE_ERROR",
            Self::OutcomeUnknown { .. } => "DELTA_COMMIT_OUTCOME_UNKNOWN",
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Store {
            source: Box::new(error),
        }
    }
}

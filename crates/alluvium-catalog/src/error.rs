//! What can go wrong in the catalog.

use url::Url;

use crate::QualifiedName;
use crate::format::FORMAT;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "[{}] The table {name} already exists: choose another name, drop it, or use \
         CREATE OR REPLACE or IF NOT EXISTS", self.class()
    )]
    AlreadyExists { name: QualifiedName },
    #[error(
        "[{}] The schema `{catalog}`.`{schema}` does not exist: the only one is main.default",
        self.class()
    )]
    SchemaNotFound { catalog: String, schema: String },
    #[error("[{}] A table's name cannot be empty", self.class())]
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
            Self::AlreadyExists { .. } => "TABLE_OR_VIEW_ALREADY_EXISTS",
            Self::SchemaNotFound { .. } => "SCHEMA_NOT_FOUND",
            Self::EmptyName => "INVALID_SCHEMA_OR_RELATION_NAME",
            Self::InvalidWarehouse { .. } | Self::InvalidManagedLocation { .. } => {
                "INVALID_LOCATION"
            }
            Self::NewerFormat { .. } => "CATALOG_FORMAT_TOO_NEW",
            Self::Damaged { .. } => "CATALOG_DAMAGED",
            Self::Store { .. } => "CATALOG_STORAGE_ERROR",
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

//! The ways in which two commits conflict.

use std::fmt;

use alluvium_error::{Class, class};

/// How a concurrent commit conflicts with the transaction that is trying to commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Conflict {
    ProtocolChanged,
    MetadataChanged,
    Append,
    /// The transaction is exclusive, so any concurrent commit conflicts.
    Write,
    DeleteRead {
        file: String,
    },
    DeleteDelete {
        file: String,
    },
    Transaction {
        app_id: String,
    },
    Domain {
        domain: String,
    },
}

impl Conflict {
    pub fn class(&self) -> Class {
        match self {
            Self::ProtocolChanged => class::DELTA_PROTOCOL_CHANGED,
            Self::MetadataChanged => class::DELTA_METADATA_CHANGED,
            Self::Append => class::DELTA_CONCURRENT_APPEND,
            Self::Write => class::DELTA_CONCURRENT_WRITE,
            Self::DeleteRead { .. } => class::DELTA_CONCURRENT_DELETE_READ,
            Self::DeleteDelete { .. } => class::DELTA_CONCURRENT_DELETE_DELETE,
            Self::Transaction { .. } | Self::Domain { .. } => class::DELTA_CONCURRENT_TRANSACTION,
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a concurrent writer ")?;
        match self {
            Self::ProtocolChanged => f.write_str("created the table or changed its protocol"),
            Self::MetadataChanged => f.write_str("changed the table's schema or properties"),
            Self::Write => f.write_str("changed the table"),
            Self::Append => f.write_str("added rows that this statement should have read"),
            Self::DeleteRead { file } => write!(f, "changed {file}, which this statement read,"),
            Self::DeleteDelete { file } => write!(f, "changed {file}, as this statement does,"),
            Self::Transaction { app_id } => write!(f, "committed for the application '{app_id}'"),
            Self::Domain { domain } => write!(f, "changed the metadata domain '{domain}'"),
        }
    }
}

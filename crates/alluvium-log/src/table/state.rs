//! The actions that define a table, as opposed to those that list its files.

use std::collections::BTreeMap;

use crate::{DomainMetadata, Metadata, Protocol, Txn};

/// The newest of the actions that are not about data files.
#[derive(Debug, Clone, Default)]
pub(crate) struct TableState {
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub txns: BTreeMap<String, Txn>,
    /// Removed domains included.
    pub domains: BTreeMap<String, DomainMetadata>,
}

impl TableState {
    pub fn apply(&mut self, newer: Self) {
        self.protocol = newer.protocol.or(self.protocol.take());
        self.metadata = newer.metadata.or(self.metadata.take());
        self.txns.extend(newer.txns);
        self.domains.extend(newer.domains);
    }

    pub fn changes_table(&self) -> bool {
        self.protocol.is_some() || self.metadata.is_some()
    }
}

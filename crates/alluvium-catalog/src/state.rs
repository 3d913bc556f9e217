//! The catalog's content at one position of its log.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::QualifiedName;
use crate::error::Damage;
use crate::format::{File, Position, Record, Table};

#[derive(Debug, Default)]
pub(crate) struct State {
    /// `None` before the first entry.
    position: Option<Position>,
    tables: BTreeMap<QualifiedName, Table>,
    names: HashMap<Uuid, QualifiedName>,
}

impl State {
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub fn next_number(&self) -> u64 {
        self.position
            .map_or(1, |last| last.number.saturating_add(1))
    }

    pub fn table(&self, name: &QualifiedName) -> Option<&Table> {
        self.tables.get(name)
    }

    pub fn has_id(&self, id: Uuid) -> bool {
        self.names.contains_key(&id)
    }

    /// In the order of their names.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.values()
    }

    /// Takes the state by value, since a failure leaves it between two positions.
    pub fn apply(mut self, file: File) -> Result<Self, Damage> {
        let contradiction = |id: Uuid| Damage::Contradiction { id: id.to_string() };
        for record in file.records {
            match record {
                Record::CreateTable(table) => {
                    let name = QualifiedName::new(&table.catalog, &table.schema, &table.name);
                    if self.has_id(table.id) || self.tables.contains_key(&name) {
                        return Err(contradiction(table.id));
                    }
                    self.names.insert(table.id, name.clone());
                    self.tables.insert(name, table);
                }
                Record::DropTable { id, .. } => {
                    let name = self.names.remove(&id).ok_or_else(|| contradiction(id))?;
                    self.tables.remove(&name);
                }
            }
        }
        self.position = Some(file.position);
        Ok(self)
    }

    /// The records that build this state from nothing.
    pub fn records(&self) -> Vec<Record> {
        self.tables().cloned().map(Record::CreateTable).collect()
    }
}

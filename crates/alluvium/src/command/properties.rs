//! Showing and changing a table's properties.

use std::collections::BTreeMap;
use std::fmt;

use alluvium_exec::external;
use alluvium_log::{TableDescriptor, canonical_property_key};
use alluvium_sql::{AlterTableProperties, PropertyChange};
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use serde_json::json;

use super::commit::Commit;
use super::results::{key_value_rows, key_value_schema};
use crate::bind::Context;
use crate::error::Error;
use crate::plan::{Command, Driver, Work};
use crate::table::Table;

/// The stored properties, and those that stand for the protocol.
pub(super) fn shown_properties(table: &TableDescriptor) -> BTreeMap<String, String> {
    let (mut shown, protocol) = (table.metadata().configuration.clone(), table.protocol());
    let versions = [
        ("delta.minReaderVersion", protocol.min_reader_version),
        ("delta.minWriterVersion", protocol.min_writer_version),
    ];
    shown.extend(versions.map(|(key, version)| (key.to_owned(), version.to_string())));
    let features = protocol.writer_features.iter().flatten();
    shown.extend(features.map(|name| (format!("delta.feature.{name}"), "supported".to_owned())));
    shown
}

pub(super) struct Show {
    pub table: Table,
    pub key: Option<String>,
}

impl fmt::Display for Show {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SHOW TBLPROPERTIES {}", self.table.id)
    }
}

impl Command for Show {
    fn result_schema(&self) -> Schema {
        key_value_schema()
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, _: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let shown = shown_properties(self.table.descriptor());
            let Some(key) = &self.key else {
                return Ok(key_value_rows(
                    shown.iter().map(|(k, v)| (k.as_str(), v.as_str())),
                ));
            };
            let missing = format!("Table {} does not have property: {key}", self.table.id);
            Ok(key_value_rows([(
                key.as_str(),
                shown.get(key).unwrap_or(&missing).as_str(),
            )]))
        })
    }
}

pub(super) async fn bind_alter(context: &Context<'_>, sql: AlterTableProperties) -> Result<Alter> {
    let table = context.open(&sql.table).await?;
    table.descriptor().check_writable().map_err(external)?;
    if let PropertyChange::Set(entries) = &sql.change {
        check_not_reserved(entries)?;
    }
    Ok(Alter {
        table,
        change: sql.change,
    })
}

/// Spark gives these keys the meaning of clauses, or refuses them.
pub(super) fn check_not_reserved(entries: &[(String, String)]) -> Result<()> {
    const RESERVED: [&str; 5] = ["comment", "external", "location", "owner", "provider"];
    match entries
        .iter()
        .find(|(key, _)| RESERVED.contains(&key.as_str()))
    {
        Some((key, _)) => Err(Error::ReservedProperty(key.clone()).into()),
        None => Ok(()),
    }
}

pub(super) struct Alter {
    table: Table,
    change: PropertyChange,
}

impl Alter {
    fn operation(&self) -> &'static str {
        match self.change {
            PropertyChange::Set(_) => "SET TBLPROPERTIES",
            PropertyChange::Unset { .. } => "UNSET TBLPROPERTIES",
        }
    }
}

impl fmt::Display for Alter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ALTER TABLE {} {}", self.table.id, self.operation())
    }
}

impl Command for Alter {
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let old = self.table.descriptor();
            let mut commit = Commit::to(&self.table, self.operation());
            let (set, unset): (&[(String, String)], &[String]) = match &self.change {
                PropertyChange::Set(entries) => {
                    let entries_by_key: BTreeMap<_, _> = entries.iter().cloned().collect();
                    commit.parameter("properties", json!(entries_by_key));
                    (entries, &[])
                }
                PropertyChange::Unset { keys, if_exists } => {
                    let stored = &old.metadata().configuration;
                    let is_missing =
                        |key: &&String| !stored.contains_key(&canonical_property_key(key));
                    if let Some(key) = keys.iter().find(is_missing).filter(|_| !if_exists) {
                        return Err(Error::UnsetMissingProperty(key.clone()).into());
                    }
                    commit.parameter("properties", json!(keys));
                    commit.parameter("ifExists", if_exists);
                    (&[], keys)
                }
            };
            let set = set.iter().map(|(key, value)| (key, value));
            let new = old.with_properties(set, unset).map_err(external)?;
            if (new.metadata(), new.protocol()) != (old.metadata(), old.protocol()) {
                commit.set_table(new);
            }
            commit.finish(driver).await?;
            Ok(Vec::new())
        })
    }
}

//! From the names and paths in SQL to catalog entries and Delta logs.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use alluvium_catalog::{Catalog, QualifiedName, TableEntry};
pub(crate) use alluvium_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA};
use alluvium_exec::{external, table_location};
use alluvium_log::{DeltaLog, TableLocation};
use alluvium_sql::{TableName, quote_identifier};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use url::Url;

use crate::error::Error;

/// The schema in which a table's name is its path.
pub(crate) const PATH_SCHEMA: &str = "delta";

/// Past this many, the cached snapshots of tables that no statement is using are dropped.
const MAX_IDLE_LOGS: usize = 256;

#[derive(Debug, Clone)]
pub(crate) enum TableId {
    Path(Url),
    Named(QualifiedName),
}

impl TableId {
    pub fn parse(name: &TableName) -> Result<Self> {
        let (catalog, schema, table) = match name.0.as_slice() {
            [schema, path] if schema.eq_ignore_ascii_case(PATH_SCHEMA) => {
                return Ok(Self::Path(folder_url(path)?));
            }
            [table] => (DEFAULT_CATALOG, DEFAULT_SCHEMA, table),
            [schema, table] => (DEFAULT_CATALOG, schema.as_str(), table),
            [catalog, schema, table] => (catalog.as_str(), schema.as_str(), table),
            _ => return Err(Error::table_not_found(name, None)),
        };
        Ok(Self::Named(QualifiedName::new(catalog, schema, table)))
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(url) => write!(f, "{PATH_SCHEMA}.{}", quote_identifier(url.as_str())),
            Self::Named(name) => name.fmt(f),
        }
    }
}

/// The URL of a path as users write it: absolute, relative to the current folder, or a URL.
pub(crate) fn folder_url(text: &str) -> Result<Url> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    let is_url = text.starts_with("file:/")
        || scheme.is_some_and(|scheme| scheme.chars().all(|c| c.is_ascii_alphanumeric()));
    if !is_url {
        return local_folder_url(Path::new(text));
    }
    let mut url = Url::parse(text).map_err(|error| Error::invalid_path(text, error))?;
    if url.query().is_some() || url.fragment().is_some() {
        let reason = "in a URL, write ? as %3F and # as %23";
        return Err(Error::invalid_path(text, reason));
    }
    if !url.path().ends_with('/') {
        url.set_path(&format!("{}/", url.path()));
    }
    Ok(url)
}

fn local_folder_url(path: &Path) -> Result<Url> {
    let invalid = |reason: &dyn fmt::Display| Error::invalid_path(path.display(), reason);
    let absolute = std::path::absolute(path).map_err(|error| invalid(&error))?;
    let url = Url::from_directory_path(absolute).map_err(|()| invalid(&"it has no URL"))?;
    // Parsing resolves `..`, which object store paths cannot hold.
    Url::parse(url.as_str()).map_err(|error| invalid(&error))
}

#[derive(Debug)]
pub(crate) struct Warehouse {
    catalog: Option<Catalog>,
    runtime: Arc<RuntimeEnv>,
    logs: Mutex<HashMap<Url, Arc<DeltaLog>>>,
}

impl Warehouse {
    pub fn new(folder: Option<&Path>, runtime: &Arc<RuntimeEnv>) -> Result<Self> {
        let open = |folder: &Path| -> Result<Catalog> {
            let url = folder
                .to_str()
                .map_or_else(|| local_folder_url(folder), folder_url)?;
            let store = Arc::clone(table_location(runtime, &url)?.store());
            Catalog::new(store, url).map_err(external)
        };
        Ok(Self {
            catalog: folder.map(open).transpose()?,
            runtime: Arc::clone(runtime),
            logs: Mutex::default(),
        })
    }

    pub fn catalog(&self) -> Result<&Catalog> {
        Ok(self.catalog.as_ref().ok_or(Error::NoWarehouse)?)
    }

    /// Where a table lives. A path always has an entry, whether or not a table is there.
    pub async fn entry(&self, id: &TableId) -> Result<Option<TableEntry>> {
        match (id, &self.catalog) {
            (TableId::Path(url), _) => Ok(Some(TableEntry {
                location: url.clone(),
                managed: false,
            })),
            (TableId::Named(name), Some(catalog)) => catalog.get(name).await.map_err(external),
            (TableId::Named(_), None) => Ok(None),
        }
    }

    pub async fn table_names(&self, catalog: &str, schema: &str) -> Result<Vec<String>> {
        match &self.catalog {
            Some(tables) => tables.list(catalog, schema).await.map_err(external),
            None => Ok(Vec::new()),
        }
    }

    /// Refuses a table that would go when a managed one is dropped.
    pub fn check_apart(&self, entry: &TableEntry) -> Result<()> {
        let managed = self
            .catalog
            .as_ref()
            .and_then(|catalog| catalog.new_managed_location().join("..").ok());
        match managed.is_some_and(|root| entry.location.as_str().starts_with(root.as_str())) {
            true if !entry.managed => {
                Err(Error::LocationOverlap(entry.location.to_string()).into())
            }
            _ => Ok(()),
        }
    }

    pub fn location(&self, url: &Url) -> Result<TableLocation> {
        table_location(&self.runtime, url)
    }

    /// The session's one log of the table at `url`, which keeps its newest snapshot.
    pub fn log(&self, url: &Url) -> Result<Arc<DeltaLog>> {
        let mut logs = self.logs.lock();
        if let Some(log) = logs.get(url) {
            return Ok(Arc::clone(log));
        }
        if logs.len() >= MAX_IDLE_LOGS {
            logs.retain(|_, log| Arc::strong_count(log) > 1);
        }
        let log = DeltaLog::new(self.location(url)?);
        logs.insert(url.clone(), Arc::clone(&log));
        Ok(log)
    }

    /// Lets go of a table that the catalog does not name, deleting its folder if it is managed.
    pub async fn discard(&self, entry: &TableEntry) -> Result<()> {
        let url = &entry.location;
        if !entry.managed {
            return Ok(());
        }
        self.logs.lock().remove(url);
        // A store would leave the empty folders behind, and follow symbolic links.
        if let ("file", Ok(folder)) = (url.scheme(), url.to_file_path()) {
            return match tokio::fs::remove_dir_all(folder).await {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            };
        }
        let location = self.location(url)?;
        let files = location.store().list(Some(location.root()));
        let paths = files.map_ok(|file| file.location).boxed();
        let deletions = location.store().delete_stream(paths);
        Ok(deletions.try_for_each(|_| async { Ok(()) }).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text() {
        let url = folder_url("/data/a b/100%/x#1?/../y").unwrap();
        assert_eq!(url.as_str(), "file:///data/a%20b/100%25/y/");
        let odd = folder_url("/data/http://x").unwrap();
        assert_eq!(odd.scheme(), "file");
    }

    #[test]
    fn spellings_of_one_folder_agree() {
        let spellings = ["/t/a", "/t/a/", "/t/./a", "file:/t/a", "file:///t/b/../a"];
        for spelling in spellings {
            assert_eq!(folder_url(spelling).unwrap().as_str(), "file:///t/a/");
        }
    }

    #[test]
    fn a_url_never_loses_its_tail() {
        assert!(folder_url("file:///t/a#b").is_err());
        assert!(folder_url("").is_err());
    }
}

//! A handle on one version of a table, and what its log says.

use std::path::PathBuf;
use std::sync::Arc;

use alluvium_engine::session::Session as Engine;
use alluvium_engine::table::Table as Open;
use alluvium_error::class;
use alluvium_log::{DeltaLog, before};
use alluvium_warehouse::{TableId, path_url, stores};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::json;

use crate::errors::raised;
use crate::runtime::{Owned, wait};
use crate::session::Session;

#[pyclass(frozen, module = "alluvium._native")]
pub struct Table(Owned<Place>, pub(super) Current);

/// The version that a handle is at. `None` while there is no table.
pub(super) type Current = Arc<Mutex<Option<Arc<alluvium_log::Snapshot>>>>;

#[derive(Clone)]
pub struct Place {
    pub context: SessionContext,
    pub log: Arc<DeltaLog>,
}

impl Table {
    pub fn place(&self) -> PyResult<Place> {
        self.0.get().cloned().map_err(raised)
    }

    pub fn open(&self) -> PyResult<Open> {
        let log = self.place()?.log;
        let snapshot = self
            .1
            .lock()
            .clone()
            .ok_or_else(|| raised(alluvium_log::errors::not_a_table(log.location())))?;
        Ok(Open {
            id: TableId::Path(log.location().url().clone()),
            managed: false,
            log,
            snapshot,
        })
    }
}

#[pymethods]
impl Table {
    /// Reads nothing.
    #[new]
    fn new(session: &Session, path: PathBuf) -> PyResult<Self> {
        let context = session.context()?;
        let log = || -> Result<_> {
            Engine::of(&*context.state_ref().read())?
                .warehouse
                .log(&path_url(&path)?)
        };
        let log = log().map_err(raised)?;
        Ok(Self(Owned::new(Place { context, log }), Current::default()))
    }

    /// Moves to `version`, or to the latest. Returns whether there is a table.
    #[pyo3(signature = (version = None))]
    fn load(&self, py: Python, version: Option<i64>) -> PyResult<bool> {
        let log = self.place()?.log;
        let snapshot = wait(py, async move {
            Ok(match (log.try_latest().await?, version) {
                (Some(_), Some(version)) => Some(log.at_version(version).await?),
                (latest, _) => latest,
            })
        })?;
        Ok(snapshot
            .map(|snapshot| *self.1.lock() = Some(snapshot))
            .is_some())
    }

    #[getter]
    fn url(&self) -> PyResult<String> {
        Ok(self.place()?.log.location().url().to_string())
    }

    #[getter]
    fn version(&self) -> PyResult<i64> {
        Ok(self.open()?.snapshot.version())
    }

    fn latest_version(&self, py: Python) -> PyResult<i64> {
        let log = self.place()?.log;
        wait(py, async move { Ok(log.latest().await?.version()) })
    }

    /// The `protocol` and `metaData` actions, as a JSON array.
    fn definition(&self) -> PyResult<String> {
        let table = self.open()?;
        Ok(json!([table.descriptor().protocol(), table.descriptor().metadata()]).to_string())
    }

    fn transaction_version(&self, app_id: &str) -> PyResult<Option<i64>> {
        Ok(self.open()?.snapshot.txn_version(app_id))
    }

    /// The version in force at a time, in milliseconds. `None` before the first.
    fn version_at(&self, py: Python, time: i64) -> PyResult<Option<i64>> {
        let log = self.place()?.log;
        wait(py, async move {
            match log.version_at(time).await {
                Err(error) if error.is(class::DELTA_TIMESTAMP_GREATER_THAN_COMMIT) => {
                    Ok(Some(log.latest().await?.version()))
                }
                Err(error) if error.is(class::DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION) => {
                    Ok(None)
                }
                found => Ok(Some(found?)),
            }
        })
    }

    /// The versions up to the handle's, the newest first, each with its `commitInfo` as JSON.
    #[pyo3(signature = (limit = None))]
    fn history(&self, py: Python, limit: Option<usize>) -> PyResult<Vec<(i64, String)>> {
        let Open { log, snapshot, .. } = self.open()?;
        wait(py, async move {
            let mut asked = limit;
            loop {
                let mut entries = log.history(asked).await?;
                let (found, newer) = (
                    entries.len(),
                    entries.partition_point(|entry| entry.version > snapshot.version()),
                );
                if asked == Some(found) && limit > Some(found - newer) {
                    asked = Some(2 * found);
                    continue;
                }
                let entries = entries.drain(newer..).take(limit.unwrap_or(usize::MAX));
                return Ok(entries
                    .map(|entry| (entry.version, json!(entry.info).to_string()))
                    .collect());
            }
        })
    }

    fn checkpoint(&self, py: Python) -> PyResult<()> {
        let Open { log, snapshot, .. } = self.open()?;
        wait(py, async move { Ok(log.checkpoint(&snapshot).await?) })
    }

    fn compact_log(&self, py: Python, first: i64, last: i64) -> PyResult<()> {
        let table = self.open()?;
        wait(py, async move {
            table.descriptor().check_writable()?;
            Ok(table.log.compact(first..=last).await?)
        })
    }

    fn clean_up_log(&self, py: Python) -> PyResult<()> {
        let log = self.place()?.log;
        wait(py, async move {
            let latest = log.latest().await?;
            latest.table().check_writable()?;
            if let Some(retention) = latest.table().config().log_retention {
                log.clean_up(&latest, before(log.clock().now_millis(), retention))
                    .await?;
            }
            Ok(())
        })
    }
}

/// The setting for a key of `storage_options`, which may lack the `prefix` of its store.
#[pyfunction]
pub fn store_setting(prefix: &str, key: &str) -> PyResult<String> {
    let spellings = [
        key.to_owned(),
        format!("{prefix}{key}"),
        format!("{prefix}storage_{key}"),
    ];
    let known = spellings
        .into_iter()
        .find(|name| stores::check_setting(name).is_ok());
    known.ok_or_else(|| {
        raised(crate::errors::unsupported(format!(
            "The storage option {key}"
        )))
    })
}

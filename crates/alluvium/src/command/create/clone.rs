//! `CLONE`: a table with the definition and the files of a version of another.
//!
//! A shallow clone reads the source's files. It records that in the catalog before it looks for
//! them, so a VACUUM of the source either spares them or has begun already, and is then seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_catalog::{Folder, Loan, Pin, QualifiedName};
use alluvium_exec::external;
use alluvium_log::{Action, DeltaLog, Snapshot};
use alluvium_sql::{CloneSource, CreateTable};
use arrow::array::ArrayRef;
use datafusion::error::Result;
use serde_json::json;

use super::clone_files::{self, Copies, fingerprint};
use crate::bind::{Context, Found, time_travel};
use crate::command::commit::Commit;
use crate::command::maintain::{
    Difference, ParquetSource, check_files_exist, check_no_vacuum, domain_changes,
};
use crate::command::results::counts;
use crate::error::Error;
use crate::plan::Driver;
use crate::warehouse::{Warehouse, folders};

pub(super) const RESULT: [&str; 6] = [
    "source_table_size",
    "source_num_of_files",
    "num_removed_files",
    "num_copied_files",
    "removed_files_size",
    "copied_files_size",
];
const METRICS: [&str; 6] = [
    "sourceTableSize",
    "sourceNumOfFiles",
    "numRemovedFiles",
    "numCopiedFiles",
    "removedFilesSize",
    "copiedFilesSize",
];

pub(super) struct Cloning {
    name: String,
    source: Arc<Snapshot>,
    /// A folder of Parquet files has none.
    log: Option<Arc<DeltaLog>>,
    pub is_shallow: bool,
    properties: BTreeMap<String, String>,
    comment: Option<String>,
}

impl Cloning {
    pub async fn bind(
        context: &Context<'_>,
        source: &CloneSource,
        sql: &CreateTable,
    ) -> Result<Self> {
        let name = &source.table;
        let (shown, snapshot, log) = match context.find(name).await? {
            Found::Delta { id, log, .. } => (
                id.to_string(),
                time_travel::snapshot(context, &log, source.travel.as_ref()).await?,
                Some(log),
            ),
            _ if source.travel.is_some() => {
                return Err(Error::TimeTravelOnOther(name.to_string()).into());
            }
            other => {
                let files = ParquetSource::of(name, other)?
                    .open(context, None, true)
                    .await?;
                (name.to_string(), files.into_snapshot()?, None)
            }
        };
        let properties = sql.properties.iter().cloned().collect();
        Ok(Self {
            name: shown,
            source: snapshot,
            log,
            is_shallow: source.shallow,
            properties,
            comment: sql.comment.clone(),
        })
    }

    pub fn check_apart(&self, target: &DeltaLog) -> Result<()> {
        match folders::real_url(target.location().url())
            == folders::real_url(self.source.location().url())
        {
            true => Err(Error::CloneOntoSource(self.name.clone()).into()),
            false => Ok(()),
        }
    }

    /// The managed folder that this deep clone gets each time, so that it finds the copies of an
    /// interrupted run. `None` if a table has had it.
    pub async fn resumable_folder(
        &self,
        name: &QualifiedName,
        warehouse: &Warehouse,
    ) -> Result<Option<Folder>> {
        if self.is_shallow {
            return Ok(None);
        }
        let (catalog, id) = (
            warehouse.catalog()?,
            fingerprint(&format!("{name} {}", self.source.location())),
        );
        let location = catalog
            .managed_root()
            .join(&format!("{id}/"))
            .map_err(external)?;
        let is_used = catalog.names_folder(&location).await.map_err(external)?
            || folders::has_log(&warehouse.location(&location)?).await?;
        Ok((!is_used).then_some(Folder {
            location,
            managed: true,
        }))
    }

    pub async fn commit(
        &self,
        commit: Commit,
        log: &Arc<DeltaLog>,
        replaced: Option<&Snapshot>,
        driver: &Driver,
    ) -> Result<Vec<ArrayRef>> {
        let warehouse = &driver.session.warehouse;
        let (Some(source), true) = (&self.log, self.is_shallow) else {
            return self.commit_files(commit, log, replaced, driver).await;
        };
        let Some(catalog) = warehouse.try_catalog()? else {
            driver.session.warn("Without a warehouse to record it in, a VACUUM of the source can break this shallow clone".to_owned());
            return self.commit_files(commit, log, replaced, driver).await;
        };
        let pin = Pin {
            table: source.location().url().clone(),
            version: self.source.version(),
            since_ms: warehouse.now_ms(),
        };
        let loans = catalog
            .borrow(log.location().url(), &pin)
            .await
            .map_err(external)?;
        if let Err(error) = self.check_lenders(source, &loans, driver).await {
            return catalog
                .settle(&loans, false)
                .await
                .map_err(external)
                .and(Err(error));
        }
        let result = self.commit_files(commit, log, replaced, driver).await;
        // After a failure the commit may have landed, and a needless loan costs little.
        driver.session.warn_of(
            "The source keeps the cloned version's files for a day",
            catalog.settle(&loans, true).await.map_err(external),
        );
        result
    }

    async fn check_lenders(
        &self,
        source: &DeltaLog,
        loans: &[Loan],
        driver: &Driver,
    ) -> Result<()> {
        let warehouse = &driver.session.warehouse;
        let purged = warehouse
            .catalog()?
            .purged_now(warehouse.now_ms())
            .await
            .map_err(external)?;
        if purged
            .iter()
            .filter_map(|entry| entry.content.folder())
            .any(|folder| folder.managed && folder.location == *source.location().url())
        {
            return Err(Error::table_not_found(&self.name, None));
        }
        for loan in loans {
            check_no_vacuum(
                &*warehouse.log(&loan.lender)?,
                source,
                self.source.version(),
                driver,
            )
            .await?;
        }
        Ok(())
    }

    async fn commit_files(
        &self,
        mut commit: Commit,
        log: &Arc<DeltaLog>,
        replaced: Option<&Snapshot>,
        driver: &Driver,
    ) -> Result<Vec<ArrayRef>> {
        let source = &self.source;
        let table = source
            .table()
            .cloned(replaced.map(|old| old.table().as_ref()))
            .and_then(|table| {
                let mut edit = table.edit();
                edit.set_description(
                    self.comment
                        .clone()
                        .or(table.metadata().description.clone()),
                );
                edit.finish()?.with_properties(&self.properties, [""; 0])
            });
        let table = table.map_err(external)?;
        commit.parameter("source", &self.name);
        commit.parameter("sourceVersion", source.version());
        commit.parameter("isShallow", json!(self.is_shallow));
        commit.exclude_others();
        check_files_exist(source, source.files()).await?;
        let mut copies = Copies::default();
        let take = |file| match self.is_shallow {
            true => clone_files::borrowed(source, file),
            false => copies.plan(source, file),
        };
        let difference = Difference::between(replaced, source, take).await?;
        let (copied_files, copied_bytes) = copies.run(log.location()).await?;
        let values = [
            difference.total_bytes,
            difference.total_files,
            difference.removed.len() as u64,
            copied_files,
            difference.removed_bytes(),
            copied_bytes,
        ];
        commit.metrics(METRICS.into_iter().zip(values));
        commit.remove(&difference.removed);
        commit.extend(difference.added.into_iter().map(Action::Add));
        commit.extend(domain_changes(replaced, source));
        commit.set_table(table);
        commit.finish(driver).await?;
        Ok(counts(&values))
    }
}

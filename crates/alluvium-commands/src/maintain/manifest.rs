//! Symlink manifests: for each partition, a text file that lists its data files, for engines that
//! cannot read a Delta log. `GENERATE` writes them once, and `KeepManifests` after each commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::command::{Command, CommitHook, Driver, FollowUp, Outcome};
use alluvium_engine::table::{Table, files_where};
use alluvium_engine::transaction::Commit;
use alluvium_log::{
    Action, Add, DeltaLog, Snapshot, TableDescriptor, encode_path, partition_directory,
};
use alluvium_warehouse::folders;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use percent_encoding::percent_decode_str;

const FOLDER: &str = "_symlink_format_manifest";
const CONCURRENT_WRITES: usize = 16;

/// Refuses a snapshot whose files would be misread as plain Parquet, for example because they have
/// deletion vectors.
pub(crate) async fn check_manifest_allowed(snapshot: &Snapshot) -> Result<()> {
    snapshot.table().check_plain_files()?;
    match files_where(snapshot, |file| file.deletion_vector.is_some())
        .await?
        .is_empty()
    {
        true => Ok(()),
        false => Err(alluvium_log::errors::manifest_with_vectors().into()),
    }
}

/// The commit hook that keeps a table's symlink manifests up to date, if the table enables that.
pub struct KeepManifests;

impl CommitHook for KeepManifests {
    fn after<'a>(&self, commit: &Commit, _: &'a Driver) -> Option<FollowUp<'a>> {
        let (manifests, log) = (Manifests::outdated_by(commit)?, Arc::clone(commit.log()));
        Some(FollowUp {
            work: Box::pin(async move { manifests.write(&log).await }),
            failure: "The commit succeeded, but the manifest is out of date",
        })
    }
}

/// The manifests to write, as paths relative to the table's root. `None` means all of them.
struct Manifests(Option<BTreeSet<String>>);

fn manifest_of(table: &TableDescriptor, file: &Add) -> String {
    match partition_directory(
        &table.metadata().partition_columns,
        &table.partition_texts(file),
    )
    .as_str()
    {
        "" => format!("{FOLDER}/manifest"),
        partition => format!("{FOLDER}/{partition}/manifest"),
    }
}

impl Manifests {
    /// The manifests that `commit` makes stale: those of the partitions it touches, or all if it
    /// sets the table's definition. `None` if there are none, or automatic manifests are off.
    fn outdated_by(commit: &Commit) -> Option<Self> {
        let table = commit
            .table()
            .filter(|table| table.config().symlink_manifest)?;
        let touched = commit.actions().iter().filter_map(|action| match action {
            Action::Add(file) => Some(manifest_of(table, file)),
            Action::Remove(file) => Some(manifest_of(table, &file.clone().into_add())),
            _ => None,
        });
        Some(Self(
            commit.new_table().is_none().then(|| touched.collect()),
        ))
        .filter(|Self(names)| names.as_ref().is_none_or(|names| !names.is_empty()))
    }

    /// Writes the manifests of the latest version, and repeats if a commit landed meanwhile.
    /// Otherwise a slow writer could overwrite a newer manifest with an older one.
    async fn write(&self, log: &DeltaLog) -> Result<()> {
        let mut snapshot = log.latest().await?;
        loop {
            self.write_version(&snapshot).await?;
            match log.latest().await? {
                latest if latest.version() == snapshot.version() => return Ok(()),
                latest => snapshot = latest,
            }
        }
    }

    async fn write_version(&self, snapshot: &Snapshot) -> Result<()> {
        check_manifest_allowed(snapshot).await?;
        let (table, location) = (snapshot.table(), snapshot.location());
        let mut lists = BTreeMap::<_, String>::new();
        lists.extend(
            table
                .partition_columns()
                .is_empty()
                .then(|| (manifest_of(table, &Add::default()), String::new())),
        );
        for file in files_where(snapshot, |file| {
            self.0
                .as_ref()
                .is_none_or(|names| names.contains(&manifest_of(table, file)))
        })
        .await?
        {
            let url = location.resolve(&file.path)?.url;
            lists
                .entry(manifest_of(table, &file))
                .or_default()
                .extend([&percent_decode_str(url.as_str()).decode_utf8_lossy(), "\n"]);
        }
        let mut stale: Vec<_> = match &self.0 {
            Some(names) => names.iter().cloned().collect(),
            None => {
                let old: Vec<_> = location
                    .store()
                    .list(Some(&location.root().clone().join(FOLDER)))
                    .try_collect()
                    .await?;
                old.iter()
                    .map(|file| folders::below(location, &file.location).to_owned())
                    .collect()
            }
        };
        stale.retain(|name| !lists.contains_key(name));
        let put = |(name, list): (String, String)| async move {
            let file = location.resolve(&encode_path(&name))?;
            Ok::<_, datafusion::error::DataFusionError>(
                file.store.put(&file.path, list.into()).await.map(drop)?,
            )
        };
        stream::iter(lists)
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_WRITES, put)
            .await?;
        // Delete the emptied folders too: their names hold partition values, which may be data that
        // must be erased.
        let parents = stale.iter().flat_map(|name| folders::parents(name));
        let parents: Vec<_> = parents.map(str::to_owned).collect();
        folders::delete_by_store(location, &stale).await?;
        folders::delete_empty(location, parents).await
    }
}

pub(super) struct Generate(pub Table);

impl fmt::Display for Generate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "GENERATE symlink_format_manifest FOR TABLE {}",
            self.0.id
        )
    }
}

impl Command for Generate {
    fn run<'a>(&'a self, _: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            Manifests(None)
                .write(&self.0.log)
                .await
                .map(|()| Outcome::default())
        })
    }
}

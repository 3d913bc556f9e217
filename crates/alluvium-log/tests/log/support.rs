//! A table to test on, and shorthands for actions.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use alluvium_error::Result;
use alluvium_log::{
    Action, Add, Clock, DataType, DeletionVectorDescriptor, DeltaLog, LocalStores, Operation,
    Snapshot, StoreRegistry, StructField, StructType, TableDefinition, TableDescriptor,
    TableLocation, Transaction,
};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use url::Url;

/// The time at which a table's clock starts.
pub const NOW: i64 = 1_700_000_000_000;

pub const DAY: i64 = 86_400_000;

pub type Properties<'a> = &'a [(&'a str, &'a str)];

#[derive(Debug)]
struct OneStore(Arc<dyn ObjectStore>);

impl StoreRegistry for OneStore {
    fn store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::clone(&self.0))
    }
}

#[derive(Debug)]
struct ManualClock(AtomicI64);

impl Clock for ManualClock {
    fn now_millis(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Table {
    pub log: Arc<DeltaLog>,
    clock: Arc<ManualClock>,
}

impl Table {
    /// A place in memory that holds no table yet.
    pub fn absent() -> Self {
        Self::in_store(Arc::new(InMemory::new()))
    }

    pub fn in_store(store: Arc<dyn ObjectStore>) -> Self {
        let url = Url::parse("memory:///a table").unwrap();
        Self::at(TableLocation::new(url, Arc::new(OneStore(store))).unwrap())
    }

    pub fn on_disk(folder: &std::path::Path) -> Self {
        let url = Url::from_directory_path(folder).unwrap();
        Self::at(TableLocation::new(url, Arc::new(LocalStores)).unwrap())
    }

    fn at(location: TableLocation) -> Self {
        let clock = Arc::new(ManualClock(NOW.into()));
        let log = DeltaLog::with_clock(location, clock.clone());
        Self { log, clock }
    }

    /// Version 0 of a table in memory.
    pub async fn new(properties: Properties<'_>) -> Self {
        let table = Self::absent();
        table.create(properties).await.unwrap();
        table
    }

    /// A table whose version `n` adds the file `fn`, with a checkpoint at every third version.
    pub async fn with_versions(last: i64, properties: Properties<'_>) -> Self {
        let table = Self::new(&[&[("delta.checkpointInterval", "3")], properties].concat()).await;
        for version in 1..=last {
            table.append(&format!("f{version}")).await;
        }
        table
    }

    /// The same table, as another process sees it.
    pub fn reopened(&self) -> Self {
        Self::at(self.location().clone())
    }

    pub fn location(&self) -> &TableLocation {
        self.log.location()
    }

    pub fn set_time(&self, millis: i64) {
        self.clock.0.store(millis, Ordering::Relaxed);
    }

    pub async fn create(&self, properties: Properties<'_>) -> Result<i64> {
        let mut transaction = Transaction::new(Arc::clone(&self.log), None);
        transaction.set_table(TableDescriptor::create(definition(properties), None)?);
        commit(transaction).await
    }

    pub async fn latest(&self) -> Arc<Snapshot> {
        self.log.latest().await.unwrap()
    }

    pub async fn begin(&self, actions: impl IntoIterator<Item = Action>) -> Transaction {
        let mut transaction = Transaction::new(Arc::clone(&self.log), Some(self.latest().await));
        transaction.extend(actions);
        transaction
    }

    pub async fn commit(&self, actions: impl IntoIterator<Item = Action>) -> i64 {
        commit(self.begin(actions).await).await.unwrap()
    }

    pub async fn append(&self, path: &str) -> i64 {
        self.commit([add(path)]).await
    }

    pub async fn alter(&self, properties: Properties<'_>) -> i64 {
        let old = self.latest().await;
        let new = old.table().with_properties(properties.to_vec(), [""; 0]);
        let mut transaction = self.begin([]).await;
        transaction.set_table(new.unwrap());
        commit(transaction).await.unwrap()
    }

    /// The live paths of the latest version, sorted.
    pub async fn paths(&self) -> Result<Vec<String>> {
        paths(&*self.log.latest().await?).await
    }

    fn log_path(&self, name: &str) -> Path {
        let file = self.location().resolve(&format!("_delta_log/{name}"));
        file.unwrap().path
    }

    pub async fn get(&self, name: &str) -> Bytes {
        let file = self.location().store().get(&self.log_path(name)).await;
        file.unwrap().bytes().await.unwrap()
    }

    pub async fn put(&self, name: &str, contents: impl Into<PutPayload>) {
        let store = self.location().store();
        store
            .put(&self.log_path(name), contents.into())
            .await
            .unwrap();
    }

    pub async fn delete(&self, name: &str) {
        let store = self.location().store();
        store.delete(&self.log_path(name)).await.unwrap();
    }

    /// The names in `_delta_log` that contain `part`, sorted.
    pub async fn names(&self, part: &str) -> Vec<String> {
        let files = self.location().store().list(Some(self.location().root()));
        let files: Vec<_> = files.try_collect().await.unwrap();
        let names = files.iter().filter_map(|file| {
            let (_, name) = file.location.as_ref().split_once("_delta_log/")?;
            name.contains(part).then(|| name.to_owned())
        });
        sorted(names)
    }

    /// Deletes the commits and checkpoints below `version`, as log cleanup does.
    pub async fn clean_up_before(&self, version: i64) {
        for name in self.names("").await {
            if name < format!("{version:020}") {
                self.delete(&name).await;
            }
        }
    }

    pub async fn drop_log(&self) {
        for name in self.names("").await {
            self.delete(&name).await;
        }
    }
}

/// The columns `id BIGINT, part STRING`.
pub fn definition(properties: Properties<'_>) -> TableDefinition {
    let owned = |(key, value): &(&str, &str)| ((*key).to_owned(), (*value).to_owned());
    TableDefinition {
        schema: StructType::new([
            StructField::new("id", DataType::Long, true),
            StructField::new("part", DataType::String, true),
        ]),
        properties: properties.iter().map(owned).collect(),
        ..TableDefinition::default()
    }
}

pub async fn commit(transaction: Transaction) -> Result<i64> {
    let operation = Operation {
        name: "WRITE".to_owned(),
        ..Operation::default()
    };
    transaction.commit(operation).await
}

/// A data file of ten rows.
pub fn file(path: &str) -> Add {
    Add {
        path: path.to_owned(),
        size: 100,
        data_change: true,
        stats: Some(r#"{"numRecords":10}"#.to_owned()),
        ..Add::default()
    }
}

pub fn add(path: &str) -> Action {
    Action::Add(file(path))
}

pub fn remove(path: &str) -> Action {
    Action::Remove(file(path).to_remove(NOW, true))
}

/// A descriptor whose vector is never loaded.
pub fn vector(offset: i32) -> DeletionVectorDescriptor {
    DeletionVectorDescriptor {
        storage_type: "u".to_owned(),
        path_or_inline_dv: "0".repeat(20),
        offset: Some(offset),
        size_in_bytes: 34,
        cardinality: 1,
    }
}

pub fn lines(actions: &[Action]) -> String {
    let line = |action| serde_json::to_string(action).unwrap() + "\n";
    actions.iter().map(line).collect()
}

pub fn commit_name(version: i64) -> String {
    format!("{version:020}.json")
}

pub fn checkpoint_name(version: i64) -> String {
    format!("{version:020}.checkpoint.parquet")
}

/// The live files, sorted by path.
pub async fn files(snapshot: &Snapshot) -> Result<Vec<Add>> {
    let mut files = Vec::new();
    let mut batches = snapshot.files();
    while let Some(batch) = batches.try_next().await? {
        files.extend(batch.live_adds()?);
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

pub async fn paths(snapshot: &Snapshot) -> Result<Vec<String>> {
    let files = files(snapshot).await?;
    Ok(files.into_iter().map(|file| file.path).collect())
}

pub async fn tombstones(snapshot: &Snapshot) -> Vec<String> {
    let removes = snapshot.tombstones().try_concat().await.unwrap();
    sorted(removes.into_iter().map(|remove| remove.path))
}

/// The paths of [`Table::with_versions`].
pub fn first_files(count: i64) -> Vec<String> {
    sorted((1..=count).map(|version| format!("f{version}")))
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, class: &str, mentions: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.class().name(), class, "{error}");
    assert!(error.to_string().contains(mentions), "{error}");
}

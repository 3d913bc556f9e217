//! Reads the table and its clones between rounds, with nothing in its way.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium::arrow::array::AsArray;
use alluvium::arrow::datatypes::Int64Type;
use alluvium::error_class;
use alluvium_log::{Add, DeltaLog, Feature, StoreRegistry, TableLocation, load_or_empty};
use bytes::Bytes;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectStore;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use url::Url;

use super::World;
use super::bucket::{ROOT, TABLE_FOLDER};
use super::client::{Client, Outcome};
use super::history::{History, printed};
use super::network::Connection;
use super::statement::{Row, Statement};

pub struct Observer<'a> {
    world: &'a World,
    session: Client<'a>,
    table: TableLocation,
    /// The rows of the data files that were read so far.
    files: HashMap<String, Vec<Row>>,
    versions: Vec<Vec<Row>>,
    deletions: usize,
}

impl StoreRegistry for Connection {
    fn store(&self, _: &Url) -> alluvium_error::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(self.clone()))
    }
}

impl<'a> Observer<'a> {
    /// Creates the table, with its first rows.
    pub async fn new(world: &'a World) -> Self {
        let mut session = Client::direct(world);
        session.query(&world.scenario.create_table()).await;
        for job in world.scenario.first_jobs() {
            session.run(job).await;
        }
        let store = Connection {
            bucket: Arc::clone(&world.bucket),
            network: None,
        };
        let url = format!("{ROOT}/{TABLE_FOLDER}").parse().unwrap();
        let table = TableLocation::new(url, Arc::new(store)).unwrap();
        let mut observer = Self {
            world,
            session,
            table,
            files: HashMap::new(),
            versions: Vec::new(),
            deletions: 0,
        };
        observer.read_new_versions().await;
        observer
    }

    pub async fn check_round(&mut self) {
        let known = self.versions.len();
        self.read_new_versions().await;
        let (records, commits) = (
            self.world.records.borrow().clone(),
            self.world.bucket.commits(),
        );
        let versions = self.versions.clone();
        let is_serializable = self.world.scenario.is_serializable;
        let history = History {
            is_serializable,
            records: &records,
            commits: &commits,
            versions: &versions,
        };
        history.check();

        let deletions = self.world.bucket.deleted().len();
        if std::mem::replace(&mut self.deletions, deletions) < deletions {
            let now = self.world.clock.elapsed();
            for version in (0..known).filter(|version| history.is_retained(*version, now)) {
                assert_eq!(
                    self.read(version).await,
                    versions[version],
                    "version {version} has changed"
                );
            }
        }
        self.check_clones(&history).await;
        if self.world.scenario.change_feed && known < versions.len() {
            self.check_changes(&history, known).await;
        }
        if self.world.scenario.row_tracking {
            let ids = self.session.query("SELECT _metadata.row_id FROM t").await;
            assert_eq!(
                ids.iter().unique().count(),
                versions.last().unwrap().len(),
                "row ids repeat"
            );
        }
    }

    async fn read_new_versions(&mut self) {
        let commits = self.world.bucket.commits();
        for (version, commit) in commits.iter().enumerate().skip(self.versions.len()) {
            assert_eq!(
                commit.version, version,
                "a commit landed off the end of the log"
            );
            let rows = self.read(version).await;
            self.versions.push(rows);
        }
    }

    /// Reads the files without SQL, which takes many times as long.
    async fn read(&mut self, version: usize) -> Vec<Row> {
        let rows = self.try_read(version).await;
        rows.unwrap_or_else(|error| panic!("version {version} cannot be read: {error}"))
    }

    async fn try_read(&mut self, version: usize) -> alluvium_error::Result<Vec<Row>> {
        let snapshot = DeltaLog::new(self.table.clone())
            .at_version(version as i64)
            .await?;
        snapshot.verify_checksum().await?;
        let allows_vectors = snapshot
            .table()
            .protocol()
            .supports(Feature::DELETION_VECTORS);
        let (mut rows, mut batches) = (Vec::new(), snapshot.files());
        while let Some(batch) = batches.try_next().await? {
            for file in batch.live_adds()? {
                assert!(allows_vectors || file.deletion_vector.is_none());
                let hidden = load_or_empty(file.deletion_vector.as_ref(), &self.table).await?;
                let (_, data) = self
                    .world
                    .bucket
                    .read(&self.table.resolve(&file.path)?.path)?;
                let stored = self
                    .files
                    .entry(file.path.clone())
                    .or_insert_with(|| decode(&file, data));
                let live = (0..)
                    .zip(&*stored)
                    .filter(|(position, _)| !hidden.contains(*position));
                rows.extend(live.map(|(_, row)| *row));
            }
        }
        rows.sort();
        Ok(rows)
    }

    /// A clone is whole or absent, and stays as it was made.
    async fn check_clones(&self, history: &History<'_>) {
        for record in history.records {
            let Statement::Clone { name, .. } = &record.job.statement else {
                continue;
            };
            match (
                self.session
                    .try_query(&format!("SELECT * FROM {name}"))
                    .await,
                &record.outcome,
            ) {
                (Ok(_), Outcome::Refused { .. }) => panic!("refused, but made: {record}"),
                (Ok(found), _) => {
                    let mut readable = history.readable_by(record).iter();
                    assert!(
                        readable.any(|rows| printed(rows) == found),
                        "{name} has {found:?}"
                    );
                }
                (Err(error), outcome) => {
                    let is_absent = error_class(&error) == Some("TABLE_OR_VIEW_NOT_FOUND");
                    assert!(
                        is_absent && !matches!(outcome, Outcome::Acknowledged(_)),
                        "{name}: {error}"
                    );
                }
            }
        }
    }

    /// The feed leads from each version to the next, and has nothing for maintenance.
    async fn check_changes(&self, history: &History<'_>, first: usize) {
        let sql = format!(
            "SELECT _commit_version, _change_type, id, p, v FROM table_changes('t', {first})"
        );
        let feed = self.session.query(&sql).await;
        for commit in &history.commits[first..] {
            let version = commit.version;
            let changes = |kinds: [&str; 2]| {
                let prefixes = kinds.map(|kind| format!("{version} {kind} "));
                let rows = feed.iter().cartesian_product(prefixes);
                rows.filter_map(|(row, prefix)| Some(row.strip_prefix(&prefix)?.to_owned()))
                    .collect_vec()
            };
            let (added, removed) = (
                changes(["insert", "update_postimage"]),
                changes(["delete", "update_preimage"]),
            );
            assert!(
                history.author(commit).is_some() || added.is_empty(),
                "version {version} has changes"
            );
            let with = |version: usize, rows| {
                [printed(&history.versions[version]), rows]
                    .concat()
                    .into_iter()
                    .counts()
            };
            assert_eq!(
                with(version - 1, added),
                with(version, removed),
                "the feed of version {version} is wrong"
            );
        }
    }
}

fn decode(file: &Add, data: Bytes) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReader::try_new(data, 1024).unwrap() {
        let batch = batch.unwrap();
        let value = |name: &str, row| match file.partition_values.get(name) {
            Some(text) => text.as_ref().unwrap().parse().unwrap(),
            None => batch[name].as_primitive::<Int64Type>().value(row),
        };
        rows.extend((0..batch.num_rows()).map(|row| Row {
            id: value("id", row),
            p: value("p", row),
            v: value("v", row),
        }));
    }
    rows
}

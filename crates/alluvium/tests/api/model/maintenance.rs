//! The same writes on a family of clones, among the commands that restore, rewrite and delete
//! files. Every version within the retention of each VACUUM must keep its rows and its changes.

use std::ops::Range;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Row, Step, seeds, sorted};
use crate::support::class_of;
use crate::timed::Timed;

const STEPS: i64 = 40;

struct Version {
    rows: Vec<Row>,
    /// `None` where whole files come and go, so that only the sum of the changes is known.
    feed: Option<Vec<String>>,
    hour: i64,
}

/// Each table is `t` in a schema of its own, so that any step can run on it.
struct Table {
    schema: String,
    versions: Vec<Version>,
}

struct Family {
    db: Timed,
    rng: StdRng,
    seed: u64,
    is_clustered: bool,
    tables: Vec<Table>,
    hour: i64,
    /// The latest hour up to which a VACUUM was free to delete.
    cutoff: i64,
}

fn texts(rows: &[Row]) -> Vec<String> {
    sorted(rows.iter().map(|row| row.text(" ")))
}

impl Table {
    fn rows(&self) -> &[Row] {
        &self.versions[self.versions.len() - 1].rows
    }

    fn retained(&self, cutoff: i64) -> Range<usize> {
        let expired = self.versions.partition_point(|v| v.hour <= cutoff);
        expired.saturating_sub(1)..self.versions.len()
    }
}

impl Family {
    async fn new(seed: u64) -> Self {
        let (db, is_clustered) = (Timed::new(), seed % 3 == 2);
        let layout = match is_clustered {
            true => "CLUSTER BY (id)",
            false => "PARTITIONED BY (part)",
        };
        db.run(&format!(
            "SET spark.databricks.delta.retentionDurationCheck.enabled = false;
             CREATE TABLE t (id INT, part INT, value INT) {layout} TBLPROPERTIES (
               'delta.enableDeletionVectors' = '{}', 'delta.enableRowTracking' = '{}',
               'delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '4',
               'delta.deletedFileRetentionDuration' = 'interval 4 hours')",
            seed % 4 != 3,
            seed % 2 == 1,
        ))
        .await;
        let first = Version {
            rows: Vec::new(),
            feed: None,
            hour: 0,
        };
        let tables = vec![Table {
            schema: "default".to_owned(),
            versions: vec![first],
        }];
        let rng = StdRng::seed_from_u64(seed);
        Self {
            db,
            rng,
            seed,
            is_clustered,
            tables,
            hour: 0,
            cutoff: -1,
        }
    }

    async fn step(&mut self) {
        self.hour += 1;
        self.db.advance(1);
        let table = self.rng.random_range(0..self.tables.len());
        self.db
            .run(&format!("USE {}", self.tables[table].schema))
            .await;
        match self.rng.random_range(0..20) {
            _ if self.hour < 4 => self.write(table).await,
            0..8 => self.write(table).await,
            8..10 => self.restore(table).await,
            10..13 => self.make_clone(table).await,
            13..16 => self.vacuum(table).await,
            16 => self.keep_rows(table, "REORG TABLE t APPLY (PURGE)").await,
            _ => self.optimize(table).await,
        }
    }

    fn record(&mut self, table: usize, rows: Vec<Row>, feed: Option<Vec<String>>) {
        self.tables[table].versions.push(Version {
            rows,
            feed,
            hour: self.hour,
        });
    }

    async fn write(&mut self, table: usize) {
        let old = self.tables[table].rows();
        let step = Step::random(&mut self.rng, old);
        if step.is_ambiguous || self.is_clustered && step.sql.contains("dynamic") {
            return;
        }
        assert_eq!(
            self.db.run(&step.sql).await,
            [step.counts()],
            "seed {}: {}",
            self.seed,
            step.sql
        );
        let (rows, feed) = step.apply(old);
        if !feed.is_empty() {
            self.record(table, rows, Some(feed));
        }
    }

    /// Runs a statement that ends in any version of `table`, and gives that version's rows.
    /// Only an expired version may be refused.
    async fn with_version(&mut self, table: usize, sql: &str) -> Option<Vec<Row>> {
        let table = &self.tables[table];
        let back = self.rng.random_range(0..table.versions.len().min(8));
        let version = table.versions.len() - 1 - back;
        let sql = format!("{sql} VERSION AS OF {version}");
        match self.db.try_run(&sql).await {
            Ok(_) => Some(table.versions[version].rows.clone()),
            refused => {
                let is_retained = table.retained(self.cutoff).contains(&version);
                assert!(!is_retained, "seed {}: {sql}: {refused:?}", self.seed);
                assert_eq!(class_of(refused), "DELTA_MISSING_FILES_UNEXPECTED_VERSION");
                None
            }
        }
    }

    async fn restore(&mut self, table: usize) {
        if let Some(rows) = self.with_version(table, "RESTORE t").await {
            self.record(table, rows, None);
        }
    }

    /// Onto a new table, or over any other: even over one that the source borrows from.
    async fn make_clone(&mut self, source: usize) {
        let count = self.tables.len();
        let other = self.rng.random_range(0..count.max(4));
        let target = if other == source {
            count
        } else {
            other.min(count)
        };
        let schema = self
            .tables
            .get(target)
            .map_or(format!("s{target}"), |t| t.schema.clone());
        let depth = if self.rng.random_bool(0.7) {
            "SHALLOW"
        } else {
            "DEEP"
        };
        self.db
            .run(&format!("CREATE SCHEMA IF NOT EXISTS {schema}"))
            .await;
        let sql = format!("CREATE OR REPLACE TABLE {schema}.t {depth} CLONE t");
        if let Some(rows) = self.with_version(source, &sql).await {
            self.tables.extend((target == count).then_some(Table {
                schema,
                versions: Vec::new(),
            }));
            self.record(target, rows, None);
        }
    }

    async fn vacuum(&mut self, table: usize) {
        let hours = self.rng.random_range(0..8);
        let mode = if self.rng.random_bool(0.3) {
            "LITE"
        } else {
            "FULL"
        };
        self.keep_rows(table, &format!("VACUUM t {mode} RETAIN {hours} HOURS"))
            .await;
        self.cutoff = self.cutoff.max(self.hour - hours);
        self.check().await;
    }

    async fn optimize(&mut self, table: usize) {
        let sql = match (self.rng.random_range(0..3), self.is_clustered) {
            (0, _) => "OPTIMIZE t",
            (1, false) => "OPTIMIZE t ZORDER BY (value, id)",
            (_, false) => "OPTIMIZE t WHERE part > 0 ZORDER BY (value)",
            (1, true) => "ALTER TABLE t CLUSTER BY (value, part); OPTIMIZE t FULL",
            (_, true) => "ALTER TABLE t CLUSTER BY (id); OPTIMIZE t",
        };
        self.keep_rows(table, sql).await;
    }

    /// Runs statements whose commits, however many, change no row.
    async fn keep_rows(&mut self, table: usize, sql: &str) {
        self.db.run(sql).await;
        for _ in self.tables[table].versions.len()..=self.db.version("t").await {
            self.record(table, self.tables[table].rows().to_vec(), Some(Vec::new()));
        }
    }

    async fn check(&self) {
        let reader = self.db.other_session();
        for table in &self.tables {
            let name = format!("{}.t", table.schema);
            assert_eq!(
                reader.version(&name).await,
                table.versions.len() - 1,
                "seed {}",
                self.seed
            );
            for number in table.retained(self.cutoff) {
                let place = format!("seed {}, hour {}, {name} at {number}", self.seed, self.hour);
                let read = async |sql: String| {
                    let rows = reader.try_run(&sql).await;
                    sorted(rows.unwrap_or_else(|error| panic!("{place}: {error}")))
                };
                let version = &table.versions[number];
                let rows = read(format!("SELECT * FROM {name} VERSION AS OF {number}")).await;
                assert_eq!(rows, texts(&version.rows), "{place}");
                if version.hour <= self.cutoff {
                    continue;
                }
                let changes = format!("table_changes('{name}', {number}, {number})");
                let feed = read(format!(
                    "SELECT _change_type, id, part, value FROM {changes}"
                ))
                .await;
                if let Some(expected) = &version.feed {
                    assert_eq!(&feed, expected, "{place}");
                } else {
                    let old = number
                        .checked_sub(1)
                        .map(|old| texts(&table.versions[old].rows));
                    let with = |rows: Vec<String>, kind: &str| {
                        let changed = feed.iter().filter_map(|change| change.strip_prefix(kind));
                        changed.map(str::to_owned).chain(rows).counts()
                    };
                    assert_eq!(
                        with(old.unwrap_or_default(), "insert "),
                        with(rows, "delete "),
                        "{place}"
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn retained_versions_of_tables_and_clones_agree_with_the_model() {
    for seed in seeds() {
        let mut family = Family::new(seed).await;
        for _ in 0..STEPS {
            family.step().await;
        }
        family.check().await;
    }
}

//! What a seed stands for: a kind of table, the state of the network, and each session's work.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use super::bucket::{ROOT, TABLE_FOLDER};
use super::statement::{Assignment, Merge, Predicate, Row, Statement};

const IDS: i64 = 16;
const PARTITIONS: i64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    Plain,
    Partitioned,
    Clustered,
}

pub struct Scenario {
    pub seed: u64,
    layout: Layout,
    pub is_serializable: bool,
    deletion_vectors: bool,
    pub change_feed: bool,
    pub row_tracking: bool,
    properties: Vec<(&'static str, String)>,
    /// Those of every session.
    pub settings: Vec<&'static str>,
    pub threads: usize,
    pub fault_rate: f64,
    /// Whether each session runs a statement again after a conflict.
    pub retries: Vec<bool>,
    pub rounds: Vec<Round>,
}

pub struct Round {
    /// How long all sessions are idle before it.
    pub after: Duration,
    /// For each session, the seeds of its statements.
    pub work: Vec<Vec<u64>>,
}

/// A statement, and the `txnAppId` and `txnVersion` that it runs under.
#[derive(Debug, Clone)]
pub struct Job {
    pub statement: Statement,
    pub txn: Option<(char, usize)>,
}

fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let random = &mut SmallRng::seed_from_u64(seed);
        let layout = pick(
            random,
            &[Layout::Plain, Layout::Partitioned, Layout::Clustered],
        );
        let [
            is_serializable,
            deletion_vectors,
            change_feed,
            row_tracking,
            auto_compact,
            timestamps,
            dynamic,
        ] = [0.4, 0.7, 0.25, 0.25, 0.25, 0.3, 0.5].map(|share| random.random_bool(share));
        let isolation = if is_serializable {
            "Serializable"
        } else {
            "WriteSerializable"
        };
        let properties = vec![
            ("isolationLevel", isolation.to_owned()),
            ("enableDeletionVectors", deletion_vectors.to_string()),
            ("enableChangeDataFeed", change_feed.to_string()),
            ("enableRowTracking", row_tracking.to_string()),
            ("enableInCommitTimestamps", timestamps.to_string()),
            ("autoOptimize.autoCompact", auto_compact.to_string()),
            (
                "checkpointInterval",
                pick(random, &[3, 5, 10, 100]).to_string(),
            ),
            (
                "checkpointPolicy",
                pick(random, &["classic", "v2"]).to_owned(),
            ),
        ];
        let mut settings = Vec::new();
        settings
            .extend(auto_compact.then_some("spark.databricks.delta.autoCompact.minNumFiles = 2"));
        settings.extend((dynamic && layout == Layout::Partitioned).then_some(DYNAMIC_OVERWRITE));
        let retries = (0..random.random_range(3..=4))
            .map(|_| random.random_bool(0.75))
            .collect_vec();
        let rounds = (0..random.random_range(1..=3))
            .map(|_| Round::new(random, retries.len()))
            .collect();
        Self {
            seed,
            layout,
            is_serializable,
            deletion_vectors,
            change_feed,
            row_tracking,
            properties,
            settings,
            threads: pick(random, &[1, 1, 2]),
            fault_rate: pick(random, &[0.0, 0.002, 0.01]),
            retries,
            rounds,
        }
    }

    pub fn create_table(&self) -> String {
        let layout = match self.layout {
            Layout::Plain => "",
            Layout::Partitioned => "PARTITIONED BY (p)",
            Layout::Clustered => "CLUSTER BY (id, v)",
        };
        let mut properties = self
            .properties
            .iter()
            .map(|(key, value)| format!("'delta.{key}' = '{value}'"));
        format!(
            "CREATE TABLE t (id BIGINT, p BIGINT, v BIGINT) {layout} LOCATION '{ROOT}/{TABLE_FOLDER}' TBLPROPERTIES ({})",
            properties.join(", ")
        )
    }

    /// They leave some ids free.
    pub fn first_jobs(&self) -> [Job; 2] {
        [0..8, 8..12].map(|ids| Job {
            statement: Statement::Insert(
                ids.map(|id| Row {
                    id,
                    p: id % 2,
                    v: id,
                })
                .collect(),
            ),
            txn: None,
        })
    }

    /// The statement `number`, which begins when the table is at the version `latest`.
    pub fn job(&self, seed: u64, number: usize, latest: usize) -> Job {
        let random = &mut SmallRng::seed_from_u64(seed);
        let older = latest.saturating_sub(random.random_range(1..8));
        let (p, rows, predicate) = (
            random.random_range(0..PARTITIONS),
            rows(random),
            predicate(random),
        );
        let statement = match random.random_range(0..100) {
            0..4 => Statement::Select,
            4..20 => Statement::Insert(rows),
            20..23 => Statement::InsertSum(rows[0], predicate),
            23..25 if self.settings.contains(&DYNAMIC_OVERWRITE) => {
                Statement::OverwritePartitions(rows)
            }
            23..25 => Statement::Overwrite(rows),
            25..27 => Statement::ReplacePartition(
                p,
                rows.into_iter().map(|row| Row { p, ..row }).collect(),
            ),
            27..39 => Statement::Update(Assignment::AddToValue(rows[0].v), predicate),
            39..47 => Statement::Update(
                pick(
                    random,
                    &[Assignment::Id(rows[0].id), Assignment::Partition(p)],
                ),
                predicate,
            ),
            47..57 => Statement::Delete(predicate),
            57..69 => {
                let kinds = [
                    Merge::Upsert,
                    Merge::Upsert,
                    Merge::InsertNew,
                    Merge::DeleteMatched,
                    Merge::Mirror(p),
                ];
                Statement::Merge(pick(random, &kinds), rows)
            }
            69..74 => Statement::Restore(older),
            74..78 => Statement::Clone {
                name: format!("c{number}"),
                is_shallow: random.random_bool(0.7),
                version: random.random_bool(0.5).then_some(older),
            },
            _ => Statement::Maintain(self.maintenance(random, p)),
        };
        let is_write = statement.may_change_rows() && statement.source_version().is_none();
        let txn = (is_write && random.random_bool(0.2))
            .then(|| (pick(random, &['a', 'a', 'b']), latest / 2));
        Job { statement, txn }
    }

    fn maintenance(&self, random: &mut SmallRng, p: i64) -> String {
        let set = |key, value| format!("ALTER TABLE t SET TBLPROPERTIES ('{key}' = '{value}')");
        match (random.random_range(0..22), self.layout) {
            (0..3, Layout::Clustered) => "OPTIMIZE t FULL".to_owned(),
            (0..3, _) => "OPTIMIZE t ZORDER BY id, v".to_owned(),
            (3..5, Layout::Partitioned) => format!("OPTIMIZE t WHERE p = {p}"),
            (3..9, _) => "OPTIMIZE t".to_owned(),
            (9..12, _) => "REORG TABLE t APPLY (PURGE)".to_owned(),
            (12..13, _) => "ANALYZE TABLE t COMPUTE DELTA STATISTICS".to_owned(),
            (13..14, _) if self.deletion_vectors => set("delta.enableDeletionVectors", p > 0),
            (13..15, _) => set("note", p > 0),
            _ => pick(
                random,
                &[
                    "VACUUM t",
                    "VACUUM t",
                    "VACUUM t LITE",
                    "VACUUM t RETAIN 240 HOURS",
                ],
            )
            .to_owned(),
        }
    }
}

const DYNAMIC_OVERWRITE: &str = "spark.sql.sources.partitionOverwriteMode = dynamic";

impl Round {
    fn new(random: &mut SmallRng, sessions: usize) -> Self {
        // Around the retentions of removed files and of the log, which are 7 and 30 days.
        let after = Duration::from_hours(24 * pick(random, &[0, 4, 8, 8, 40]));
        let mut work = || {
            (0..pick(random, &[0, 1, 1, 2, 2]))
                .map(|_| random.random())
                .collect()
        };
        Self {
            after,
            work: (0..sessions).map(|_| work()).collect(),
        }
    }
}

/// A few rows with different ids.
fn rows(random: &mut SmallRng) -> Vec<Row> {
    let count = random.random_range(1..=3);
    let ids = (0..IDS).choose_multiple(random, count);
    let row = |id| Row {
        id,
        p: random.random_range(0..PARTITIONS),
        v: random.random_range(1..100_000),
    };
    ids.into_iter().map(row).collect()
}

fn predicate(random: &mut SmallRng) -> Predicate {
    let id = random.random_range(0..IDS - 2);
    match random.random_range(0..12) {
        0..5 => Predicate::Id(id),
        5..8 => Predicate::IdBetween(id, id + 2),
        8..9 => Predicate::Partition(id % PARTITIONS),
        9..11 => Predicate::Remainder(id % 5),
        _ => Predicate::Greatest,
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            settings,
            retries,
            threads,
            ..
        } = self;
        write!(
            f,
            "{}\nsettings {settings:?}, retries {retries:?}, {threads} threads",
            self.create_table()
        )
    }
}

//! Random sequences of writes against a list of rows. The table must agree with the list on its
//! rows, on each statement's counts, and on the change feed of every version.

mod maintenance;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::Fixture;

const SEEDS: u64 = 6;
const STEPS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Row {
    id: i32,
    part: Option<i32>,
    value: Option<i32>,
}

impl Row {
    fn random(rng: &mut StdRng) -> Self {
        Self {
            id: rng.random_range(0..30),
            part: rng.random_bool(0.85).then(|| rng.random_range(0..3)),
            value: rng.random_bool(0.8).then(|| rng.random_range(0..10)),
        }
    }

    fn text(&self, separator: &str) -> String {
        let cell = |value: Option<i32>| value.map_or("NULL".to_owned(), |value| value.to_string());
        [Some(self.id), self.part, self.value]
            .map(cell)
            .join(separator)
    }
}

fn random_rows(rng: &mut StdRng) -> Vec<Row> {
    (0..rng.random_range(1..10))
        .map(|_| Row::random(rng))
        .collect()
}

fn values(rows: &[Row]) -> String {
    let rows = rows
        .iter()
        .map(|row| format!("({})", row.text(", ")))
        .join(", ");
    format!("SELECT int(a) AS id, int(b) AS part, int(c) AS value FROM VALUES {rows} AS v(a, b, c)")
}

#[derive(Debug, Clone, Copy)]
enum Predicate {
    IdBelow(i32),
    IdMultipleOf(i32),
    Part(i32),
    NoPart,
    ValueNot(i32),
}

impl Predicate {
    fn random(rng: &mut StdRng) -> Self {
        match rng.random_range(0..5) {
            0 => Self::IdBelow(rng.random_range(0..20)),
            1 => Self::IdMultipleOf(rng.random_range(2..6)),
            2 => Self::Part(rng.random_range(0..3)),
            3 => Self::NoPart,
            _ => Self::ValueNot(rng.random_range(0..10)),
        }
    }

    fn sql(self, table: &str) -> String {
        match self {
            Self::IdBelow(id) => format!("{table}.id < {id}"),
            Self::IdMultipleOf(factor) => format!("{table}.id % {factor} = 0"),
            Self::Part(part) => format!("{table}.part = {part}"),
            Self::NoPart => format!("{table}.part IS NULL"),
            Self::ValueNot(value) => format!("NOT {table}.value = {value}"),
        }
    }

    fn holds(self, row: &Row) -> bool {
        match self {
            Self::IdBelow(id) => row.id < id,
            Self::IdMultipleOf(factor) => row.id % factor == 0,
            Self::Part(part) => row.part == Some(part),
            Self::NoPart => row.part.is_none(),
            Self::ValueNot(value) => row.value.is_some_and(|found| found != value),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    Deleted,
    Updated(Row),
}

/// A statement, and what it should do to each old row.
struct Step {
    sql: String,
    fates: Vec<Fate>,
    inserted: Vec<Row>,
    is_ambiguous: bool,
}

impl Step {
    fn new(sql: String, old: &[Row], fate: impl Fn(&Row) -> Fate, inserted: Vec<Row>) -> Self {
        Self {
            sql,
            fates: old.iter().map(fate).collect(),
            inserted,
            is_ambiguous: false,
        }
    }

    fn random(rng: &mut StdRng, old: &[Row]) -> Self {
        let (test, new) = (Predicate::random(rng), random_rows(rng));
        let (condition, source) = (test.sql("t"), values(&new));
        let when = |holds: bool, fate: Fate| if holds { fate } else { Fate::Kept };
        let delete = |row: &Row| when(test.holds(row), Fate::Deleted);
        let update = |set: &str, change: fn(&Row) -> Row| {
            let fate = |row: &Row| when(test.holds(row), Fate::Updated(change(row)));
            Self::new(
                format!("UPDATE t SET {set} WHERE {condition}"),
                old,
                fate,
                Vec::new(),
            )
        };
        match rng.random_range(0..24) {
            0..5 => Self::new(format!("INSERT INTO t {source}"), old, |_| Fate::Kept, new),
            5..8 => Self::new(
                format!("DELETE FROM t WHERE {condition}"),
                old,
                delete,
                Vec::new(),
            ),
            8 => {
                let sql = format!("DELETE FROM t WHERE id IN (SELECT id FROM ({source}))");
                let listed = |row: &Row| when(new.iter().any(|s| s.id == row.id), Fate::Deleted);
                Self::new(sql, old, listed, Vec::new())
            }
            9..11 => update("value = value + 1", |row| Row {
                value: row.value.map(|v| v + 1),
                ..*row
            }),
            11 => update("part = id % 3, value = part", |row| Row {
                part: Some(row.id % 3),
                value: row.part,
                ..*row
            }),
            12..14 => {
                let source = format!("SELECT * FROM ({source}) s WHERE {}", test.sql("s"));
                let inside = new.into_iter().filter(|row| test.holds(row)).collect();
                Self::new(
                    format!("INSERT INTO t REPLACE WHERE {condition} {source}"),
                    old,
                    delete,
                    inside,
                )
            }
            14 => {
                let sql = format!(
                    "SET spark.sql.sources.partitionOverwriteMode = dynamic; INSERT OVERWRITE t {source}"
                );
                let replaced =
                    |row: &Row| when(new.iter().any(|s| s.part == row.part), Fate::Deleted);
                Self::new(sql, old, replaced, new.clone())
            }
            15 => {
                let sql = format!(
                    "SET spark.sql.sources.partitionOverwriteMode = static; INSERT OVERWRITE t {source}"
                );
                Self::new(sql, old, |_| Fate::Deleted, new)
            }
            _ => Self::merge(rng, old, new),
        }
    }

    fn merge(rng: &mut StdRng, old: &[Row], mut source: Vec<Row>) -> Self {
        if rng.random_bool(0.8) {
            source = source.into_iter().unique_by(|row| row.id).collect();
        }
        let mut maybe = |chance| rng.random_bool(chance).then(|| Predicate::random(rng));
        let (delete, copy, insert, orphan) = (maybe(0.4), maybe(0.4), maybe(0.7), maybe(0.25));
        let add = rng.random_bool(0.6) || insert.is_none();

        let mut sql = format!("MERGE INTO t USING ({}) s ON t.id = s.id", values(&source));
        let mut clause = |kind: &str, test: Option<Predicate>, table: &str, action: &str| {
            sql.extend(
                test.map(|test| format!(" WHEN {kind} AND {} THEN {action}", test.sql(table))),
            );
        };
        clause("MATCHED", delete, "t", "DELETE");
        clause("MATCHED", copy, "s", "UPDATE SET *");
        clause(
            "MATCHED",
            add.then_some(Predicate::IdBelow(99)),
            "t",
            "UPDATE SET value = t.value + s.id",
        );
        clause("NOT MATCHED", insert, "s", "INSERT *");
        clause(
            "NOT MATCHED BY SOURCE",
            orphan,
            "t",
            "UPDATE SET value = NULL",
        );

        let holds = |test: Option<Predicate>, row: &Row| test.is_some_and(|test| test.holds(row));
        let fate = |row: &Row| match source.iter().find(|s| s.id == row.id) {
            Some(_) if holds(delete, row) => Fate::Deleted,
            Some(s) if holds(copy, s) => Fate::Updated(*s),
            Some(s) if add => Fate::Updated(Row {
                value: row.value.map(|v| v + s.id),
                ..*row
            }),
            None if holds(orphan, row) => Fate::Updated(Row {
                value: None,
                ..*row
            }),
            _ => Fate::Kept,
        };
        let is_new = |s: &&Row| holds(insert, s) && old.iter().all(|row| row.id != s.id);
        let only_inserts = !add && delete.or(copy).or(orphan).is_none();
        let matched_twice = |row: &Row| source.iter().filter(|s| s.id == row.id).count() > 1;
        Self {
            is_ambiguous: !only_inserts && old.iter().any(matched_twice),
            ..Self::new(
                sql,
                old,
                fate,
                source.iter().filter(is_new).copied().collect(),
            )
        }
    }

    fn counts(&self) -> String {
        let deleted = self
            .fates
            .iter()
            .filter(|fate| **fate == Fate::Deleted)
            .count();
        let updated = self
            .fates
            .iter()
            .filter(|fate| matches!(fate, Fate::Updated(_)))
            .count();
        let inserted = self.inserted.len();
        match &self.sql[..5] {
            "DELET" | "UPDAT" => (deleted + updated).to_string(),
            "MERGE" => format!(
                "{} {updated} {deleted} {inserted}",
                updated + deleted + inserted
            ),
            _ => format!("{inserted} {inserted}"),
        }
    }

    /// The new rows, and the change feed.
    fn apply(&self, old: &[Row]) -> (Vec<Row>, Vec<String>) {
        let change = |kind: &str, row: &Row| format!("{kind} {}", row.text(" "));
        let mut rows = self.inserted.clone();
        let mut feed: Vec<_> = rows.iter().map(|row| change("insert", row)).collect();
        for (row, fate) in old.iter().zip(&self.fates) {
            match fate {
                Fate::Kept => rows.push(*row),
                Fate::Deleted => feed.push(change("delete", row)),
                Fate::Updated(new) => {
                    rows.push(*new);
                    feed.extend([
                        change("update_preimage", row),
                        change("update_postimage", new),
                    ]);
                }
            }
        }
        (rows, sorted(feed))
    }
}

fn sorted(rows: impl IntoIterator<Item = String>) -> Vec<String> {
    rows.into_iter().sorted().collect()
}

async fn check_seed(seed: u64, deletion_vectors: bool) {
    let (db, mut rng) = (Fixture::new(), StdRng::seed_from_u64(seed));
    let has_feed = seed % 3 != 2;
    db.run(&format!(
        "CREATE TABLE t (id INT, part INT, value INT) PARTITIONED BY (part) TBLPROPERTIES (
           'delta.enableDeletionVectors' = '{deletion_vectors}', 'delta.checkpointInterval' = '4',
           'delta.enableChangeDataFeed' = '{has_feed}', 'delta.enableRowTracking' = '{}')",
        seed % 2 == 1,
    ))
    .await;

    let mut versions = vec![(Vec::new(), Vec::new())];
    for _ in 0..STEPS {
        let old = &versions[versions.len() - 1].0;
        let step = Step::random(&mut rng, old);
        let place = format!("seed {seed}: {}", step.sql);
        if step.is_ambiguous {
            let class = crate::support::class_of(db.try_run(&step.sql).await);
            assert_eq!(
                class, "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE",
                "{place}"
            );
        } else {
            assert_eq!(db.run(&step.sql).await, [step.counts()], "{place}");
            let (rows, feed) = step.apply(old);
            versions.extend((!feed.is_empty()).then_some((rows, feed)));
        }
        assert_eq!(db.version("t").await, versions.len() - 1, "{place}");
    }

    let reader = db.other_session(alluvium::Options::new());
    for (version, (rows, feed)) in versions.into_iter().enumerate() {
        let place = format!("seed {seed}, version {version}");
        let found = reader
            .run(&format!("SELECT * FROM t VERSION AS OF {version}"))
            .await;
        assert_eq!(
            sorted(found),
            sorted(rows.iter().map(|row| row.text(" "))),
            "{place}"
        );
        if has_feed {
            let changes = format!("table_changes('t', {version}, {version})");
            let found = reader
                .run(&format!(
                    "SELECT _change_type, id, part, value FROM {changes}"
                ))
                .await;
            assert_eq!(sorted(found), feed, "{place}");
        }
    }
}

/// `ALLUVIUM_SEEDS` asks for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ALLUVIUM_SEEDS").map_or(SEEDS, |count| count.parse().unwrap())
}

#[tokio::test]
async fn deletion_vectors_agree_with_the_model() {
    for seed in seeds() {
        check_seed(seed, true).await;
    }
}

#[tokio::test]
async fn copy_on_write_agrees_with_the_model() {
    for seed in seeds() {
        check_seed(seed, false).await;
    }
}

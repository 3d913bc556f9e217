//! The steps of `docs/maintenance.md`, after which no file may hold a trace of the erased value.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use alluvium::arrow::util::pretty::pretty_format_batches;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{UNCHECKED, ids};
use crate::support::files_in;
use crate::timed::Timed;

/// The greatest name, so that statistics hold it.
const SECRET: &str = "zoe.quintana";

fn decoded(file: &Path) -> String {
    let mut text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    if text.starts_with("PAR1") {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(file).unwrap()).unwrap();
        let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        text += &pretty_format_batches(&batches).unwrap().to_string();
    }
    text
}

/// The files and folders that have the secret in their name, their bytes or their values.
fn traces(db: &Timed) -> Vec<PathBuf> {
    let mut found = files_in(&db.path(""));
    found.retain(|file| decoded(file).contains(SECRET));
    let mut paths = vec![db.path("")];
    while let Some(path) = paths.pop() {
        paths.extend(
            fs::read_dir(&path)
                .into_iter()
                .flatten()
                .map(|entry| entry.unwrap().path()),
        );
        found.extend(path.to_str().unwrap().contains(SECRET).then_some(path));
    }
    found
}

async fn people(clauses: &str, properties: &str) -> Timed {
    let db = Timed::new();
    db.run(&format!(
        "{UNCHECKED}; CREATE TABLE t (id INT, name STRING, visits INT) {clauses}
         TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', {properties});
         INSERT INTO t VALUES (1, 'ann', 0), (2, '{SECRET}', 0), (3, 'bob', 0);
         UPDATE t SET visits = 1 WHERE name = '{SECRET}';
         INSERT INTO t VALUES (4, 'cy', 0), (5, '{SECRET}', 0)"
    ))
    .await;
    db
}

async fn on_each(db: &Timed, tables: &[&str], sql: &str) {
    for table in tables {
        db.run(&sql.replace("{}", table)).await;
    }
}

#[tokio::test]
async fn an_erased_value_is_in_no_file() {
    for (clauses, properties) in [
        ("", "'delta.checkpointInterval' = '2'"),
        (
            "",
            "'delta.enableDeletionVectors' = 'false', 'delta.checkpointInterval' = '1'",
        ),
        (
            "",
            "'delta.checkpointPolicy' = 'v2', 'delta.checkpointInterval' = '3'",
        ),
        (
            "CLUSTER BY (name)",
            "'delta.enableInCommitTimestamps' = 'true', 'delta.enableRowTracking' = 'true'",
        ),
        (
            "PARTITIONED BY (name)",
            "'delta.checkpointInterval' = '100'",
        ),
    ] {
        let (db, tables) = (people(clauses, properties).await, ["t", "shallow", "deep"]);
        db.run("CREATE TABLE shallow SHALLOW CLONE t; CREATE TABLE deep CLONE shallow")
            .await;
        for step in [
            &format!("DELETE FROM {{}} WHERE name = '{SECRET}'"),
            "REORG TABLE {} APPLY (PURGE)",
            "VACUUM {} RETAIN 0 HOURS",
            "ALTER TABLE {} TRUNCATE HISTORY",
        ] {
            assert!(!traces(&db).is_empty(), "before {step}");
            on_each(&db, &tables, step).await;
        }
        assert_eq!(traces(&db), [] as [PathBuf; 0], "{clauses} {properties}");
        on_each(&db, &tables, "INSERT INTO {} VALUES (6, 'di', 0)").await;
        for table in tables {
            assert_eq!(ids(&db, table).await, "1 3 4 6");
            assert_eq!(
                db.other_session()
                    .run(&format!("SELECT sum(id) FROM {table}"))
                    .await,
                ["14"]
            );
        }
    }
}

#[tokio::test]
async fn a_dropped_column_is_in_no_file() {
    let db = people("", "'delta.columnMapping.mode' = 'name'").await;
    db.run(&format!(
        "REORG TABLE t APPLY (PURGE); ALTER TABLE t ADD COLUMN home STRUCT<town: STRING, owner: STRING>;
         ALTER TABLE t DROP COLUMN name;
         INSERT INTO t VALUES (6, 0, named_struct('town', 'Oslo', 'owner', '{SECRET}'));
         ALTER TABLE t DROP COLUMN home.owner;
         REORG TABLE t APPLY (PURGE); VACUUM t RETAIN 0 HOURS; ALTER TABLE t TRUNCATE HISTORY"
    ))
    .await;
    assert_eq!(traces(&db), [] as [PathBuf; 0]);
    assert_eq!(
        db.run("SELECT count(*), max(home.town) FROM t").await,
        ["6 Oslo"]
    );
}

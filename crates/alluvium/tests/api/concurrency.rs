//! Statements that lose the race. Each is planned, overtaken by another session, and then run.

use alluvium::datafusion::error::Result;
use alluvium::{DeltaSessionExt, Options};
use futures::future::join_all;

use crate::support::{Fixture, class_of, files_in, rows};

const ALL: &str = "SELECT id, p FROM t ORDER BY id";

async fn overtaken(loser: &str, winner: &str) -> (Fixture, Result<Vec<String>>) {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT, p INT) PARTITIONED BY (p); INSERT INTO t VALUES (1, 1), (2, 1), (3, 2)")
        .await;
    let planned = db.ctx.delta_sql(loser).await.unwrap();
    db.other_session(Options::new()).run(winner).await;
    let result = rows(planned).await;
    (db, result)
}

#[tokio::test]
async fn a_blind_append_goes_on_after_any_change_of_rows() {
    let (db, result) = overtaken("INSERT INTO t VALUES (4, 1)", "DELETE FROM t").await;
    result.unwrap();
    assert_eq!(db.run(ALL).await, ["4 1"]);
}

#[tokio::test]
async fn a_blind_append_fails_after_a_change_of_metadata() {
    let winner = "ALTER TABLE t SET TBLPROPERTIES ('team' = 'x')";
    let (db, result) = overtaken("INSERT INTO t VALUES (4, 1)", winner).await;
    assert_eq!(class_of(result), "DELTA_METADATA_CHANGED");
    assert_eq!(db.run(ALL).await.len(), 3);
}

#[tokio::test]
async fn changes_to_one_file_conflict() {
    let (db, result) = overtaken("DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 2").await;
    assert!(class_of(result).starts_with("DELTA_CONCURRENT_"));
    assert_eq!(db.run(ALL).await, ["1 1", "3 2"]);
}

#[tokio::test]
async fn changes_to_different_files_both_commit() {
    let (db, result) = overtaken(
        "DELETE FROM t WHERE id = 1",
        "UPDATE t SET id = 30 WHERE p = 2",
    )
    .await;
    result.unwrap();
    assert_eq!(db.run(ALL).await, ["2 1", "30 2"]);
}

#[tokio::test]
async fn what_a_source_or_subquery_read_counts_as_read() {
    for loser in [
        "INSERT INTO t SELECT id + 10, 3 FROM t",
        "DELETE FROM t WHERE p = 1 AND id < (SELECT max(id) FROM t)",
        "UPDATE t SET id = (SELECT max(id) FROM t) WHERE p = 1",
    ] {
        let (db, result) = overtaken(loser, "DELETE FROM t WHERE p = 2").await;
        assert_eq!(class_of(result), "DELTA_CONCURRENT_DELETE_READ", "{loser}");
        assert_eq!(db.run(ALL).await, ["1 1", "2 1"]);
    }
}

#[tokio::test]
async fn two_merges_cannot_both_insert_one_key() {
    let merge = "MERGE INTO t USING (SELECT 9 AS id, 9 AS p) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *";
    let (db, result) = overtaken(merge, merge).await;
    assert_eq!(class_of(result), "DELTA_CONCURRENT_APPEND");
    assert_eq!(db.run("SELECT count(*) FROM t WHERE id = 9").await, ["1"]);
}

#[tokio::test]
async fn a_write_never_revives_a_dropped_table() {
    let winner = "DROP TABLE t; CREATE TABLE t (id INT, p INT)";
    let (db, result) = overtaken("INSERT INTO t VALUES (4, 1)", winner).await;
    result.unwrap_err();
    assert!(db.run(ALL).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_appends_all_land_once() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT)").await;
    let writers = (0..4).map(|writer| {
        let session = db.other_session(Options::new());
        tokio::spawn(async move {
            for row in 0..6 {
                session
                    .run(&format!("INSERT INTO t VALUES ({})", writer * 6 + row))
                    .await;
            }
        })
    });
    join_all(writers)
        .await
        .into_iter()
        .for_each(|writer| writer.unwrap());
    assert_eq!(
        db.run("SELECT count(*), count(DISTINCT id) FROM t").await,
        ["24 24"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_racing_creators_wins_and_the_others_leave_nothing() {
    let db = Fixture::new();
    let creators = (0..4).map(|id| {
        let session = db.other_session(Options::new());
        tokio::spawn(async move {
            session
                .try_run(&format!("CREATE TABLE t AS SELECT {id} AS id"))
                .await
        })
    });
    let mut winners = Vec::new();
    for (id, result) in join_all(creators).await.into_iter().enumerate() {
        match result.unwrap() {
            Ok(_) => winners.push(id.to_string()),
            lost => assert_eq!(class_of(lost), "TABLE_OR_VIEW_ALREADY_EXISTS"),
        }
    }
    assert_eq!(db.run("SELECT id FROM t").await, winners);
    let files = files_in(&db.path("warehouse"));
    assert_eq!(
        files
            .iter()
            .filter(|file| file.extension().is_some_and(|e| e == "parquet"))
            .count(),
        1
    );
}

#[tokio::test]
async fn no_table_is_made_where_dropping_another_would_delete_it() {
    let db = Fixture::new();
    let inside = db.path("warehouse/tables/some/folder");
    for target in [
        format!("x LOCATION '{}'", inside.display()),
        format!("delta.`{}`", inside.display()),
    ] {
        let made = db
            .try_run(&format!("CREATE TABLE {target} AS SELECT 1 AS id"))
            .await;
        assert_eq!(class_of(made), "LOCATION_OVERLAP");
    }
}

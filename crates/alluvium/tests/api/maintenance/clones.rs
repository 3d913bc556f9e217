//! The files of clones: which are copied, and how long borrowed ones last.

use std::fs;

use super::{PAST_RETENTION, UNCHECKED, data_files, four_rows, ids, names, put};
use crate::support::{class_of, files_in};
use crate::timed::Timed;

const VACUUM: &str = "VACUUM t RETAIN 0 HOURS";

#[tokio::test]
async fn vacuum_spares_what_a_clone_reads_and_no_more() {
    for clone in ["c", "delta.`${DIR}/c`"] {
        for mode in ["FULL", "LITE"] {
            let (db, vacuum) = (
                four_rows("").await,
                format!("VACUUM t {mode} RETAIN 0 HOURS"),
            );
            db.run(&format!(
                "DELETE FROM t WHERE id = 1; CREATE TABLE {clone} SHALLOW CLONE t"
            ))
            .await;
            assert_eq!(data_files(&db.path("")), 2);
            db.run(&format!("DELETE FROM t; {vacuum}")).await;
            assert_eq!(ids(&db, clone).await, "2 3 4");

            db.run(&format!("DELETE FROM {clone} WHERE p = 1; {vacuum}"))
                .await;
            assert_eq!(names(&db.path("t")).len(), 1, "{mode}");
            assert_eq!(ids(&db, clone).await, "3 4");
        }
    }
}

#[tokio::test]
async fn a_clones_past_is_spared_for_the_vacuums_retention() {
    let db = four_rows("").await;
    db.run("CREATE TABLE c SHALLOW CLONE t; DELETE FROM t")
        .await;
    db.advance(100);
    db.run("DELETE FROM c").await;
    db.advance(5);
    db.run("VACUUM t RETAIN 6 HOURS").await;
    assert_eq!(ids(&db, "c VERSION AS OF 0").await, "1 2 3 4");
    db.run("VACUUM t RETAIN 4 HOURS").await;
    assert_eq!(data_files(&db.path("t")), 0);
}

#[tokio::test]
async fn loans_outlast_renames_and_the_clone_in_the_middle() {
    let db = four_rows("").await;
    db.run(
        "CREATE TABLE middle SHALLOW CLONE t; INSERT INTO middle VALUES (5, 3);
         CREATE TABLE c SHALLOW CLONE middle; DROP TABLE middle PURGE;
         ALTER TABLE c RENAME TO d; ALTER TABLE t RENAME TO u;
         DELETE FROM u; VACUUM u RETAIN 0 HOURS",
    )
    .await;
    assert_eq!(ids(&db, "d").await, "1 2 3 4 5");
    db.run("DROP TABLE d PURGE; VACUUM u RETAIN 0 HOURS").await;
    assert_eq!(data_files(&db.path("")), 0);
}

#[tokio::test]
async fn a_dropped_clone_is_spared_while_it_can_come_back() {
    let db = four_rows("").await;
    db.run(&format!(
        "CREATE TABLE c SHALLOW CLONE t; DROP TABLE c; DELETE FROM t; {VACUUM}; UNDROP TABLE c"
    ))
    .await;
    assert_eq!(ids(&db, "c").await, "1 2 3 4");
    db.run("DROP TABLE c").await;
    db.advance(PAST_RETENTION);
    db.run(VACUUM).await;
    assert_eq!(data_files(&db.path("t")), 0);
}

#[tokio::test]
async fn a_purged_sources_files_go_with_its_last_clone() {
    for purge in ["PURGE", ""] {
        let db = Timed::new();
        db.run(
            "CREATE TABLE t AS SELECT 1 AS id;
             CREATE TABLE a SHALLOW CLONE t; CREATE TABLE b SHALLOW CLONE t;
             INSERT INTO t VALUES (2)",
        )
        .await;
        db.run(&format!("DROP TABLE t {purge}")).await;
        assert!(db.take_warnings().contains("shallow clones read"));
        db.advance(PAST_RETENTION);
        db.run("DROP TABLE a PURGE").await;
        assert_eq!(data_files(&db.path("")), 1);
        assert_eq!(ids(&db, "b").await, "1");
        db.run("DROP TABLE b PURGE").await;
        assert!(files_in(&db.path("warehouse/tables")).is_empty());
    }
}

#[tokio::test]
async fn a_purged_sources_files_go_once_the_clone_has_let_go_of_them() {
    let db = Timed::new();
    db.run(&format!(
        "{UNCHECKED}; CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE c SHALLOW CLONE t;
         DROP TABLE t PURGE; INSERT OVERWRITE c VALUES (2); VACUUM c"
    ))
    .await;
    assert_eq!(ids(&db, "c VERSION AS OF 0").await, "1");
    db.run("VACUUM c RETAIN 0 HOURS").await;
    assert_eq!(data_files(&db.path("")), 1);
}

#[tokio::test]
async fn a_deep_clone_needs_nothing_of_its_sources() {
    let db = four_rows("").await;
    db.run(
        "DELETE FROM t WHERE id = 1;
         CREATE TABLE s SHALLOW CLONE t LOCATION '${DIR}/s';
         DELETE FROM s WHERE id = 3; INSERT INTO s VALUES (5, 1);
         CREATE TABLE a CLONE t; CREATE TABLE b CLONE s;
         VACUUM a RETAIN 0 HOURS; VACUUM b RETAIN 0 HOURS",
    )
    .await;
    fs::remove_dir_all(db.path("t")).unwrap();
    fs::remove_dir_all(db.path("s")).unwrap();
    assert_eq!(ids(&db, "a").await, "2 3 4");
    assert_eq!(ids(&db, "b").await, "2 4 5");
}

#[tokio::test]
async fn a_folder_with_other_files_is_refused() {
    let db = four_rows("").await;
    put(&db.path("c/p=1/other.parquet"));
    for depth in ["SHALLOW", "DEEP"] {
        let refused = db
            .try_run(&format!(
                "CREATE TABLE c {depth} CLONE t LOCATION '${{DIR}}/c'"
            ))
            .await;
        assert_eq!(
            class_of(refused),
            "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION"
        );
    }
    assert_eq!(files_in(&db.path("c")).len(), 1);
}

#[tokio::test]
async fn a_clone_of_a_clone_that_the_catalog_does_not_know_is_spared() {
    let db = four_rows("").await;
    db.run(
        "CREATE TABLE unknown SHALLOW CLONE t LOCATION '${DIR}/unknown'; DROP TABLE unknown PURGE;
         CREATE TABLE c SHALLOW CLONE delta.`${DIR}/unknown`; DELETE FROM t",
    )
    .await;
    db.run(VACUUM).await;
    assert_eq!(ids(&db, "c").await, "1 2 3 4");
}

#[tokio::test]
async fn a_clone_of_plain_files_is_spared_after_their_conversion() {
    let db = four_rows("").await;
    db.run(
        "INSERT OVERWRITE DIRECTORY '${DIR}/plain' USING PARQUET SELECT * FROM t;
         CREATE TABLE c SHALLOW CLONE parquet.`${DIR}/plain`; CONVERT TO DELTA parquet.`${DIR}/plain`;
         DELETE FROM delta.`${DIR}/plain`; VACUUM delta.`${DIR}/plain` RETAIN 0 HOURS",
    )
    .await;
    assert_eq!(ids(&db, "c").await, "1 2 3 4");
}

#[tokio::test]
async fn a_purged_sources_files_cannot_be_taken_up_once_they_are_due() {
    let db = Timed::new();
    db.run(
        "CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE c SHALLOW CLONE t; DROP TABLE t PURGE;
         DELETE FROM c; RESTORE c VERSION AS OF 0; DELETE FROM c",
    )
    .await;
    db.advance(PAST_RETENTION);
    assert_eq!(
        class_of(db.try_run("RESTORE c VERSION AS OF 0").await),
        "DELTA_MISSING_FILES_UNEXPECTED_VERSION"
    );
    db.run(
        "ALTER TABLE c SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 2 weeks');
         RESTORE c VERSION AS OF 0",
    )
    .await;
    assert_eq!(ids(&db, "c").await, "1");
}

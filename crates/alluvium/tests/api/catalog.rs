//! What the catalog does over time, and between sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use alluvium::Options;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};
use alluvium_log::{Clock, SystemClock};
use futures::future::join_all;

use crate::support::{Fixture, class_of, files_in};

const HOUR_MS: i64 = 60 * 60 * 1000;

#[derive(Debug, Default)]
struct FastClock {
    ahead_ms: AtomicI64,
}

impl FastClock {
    fn skip_hours(&self, hours: i64) {
        self.ahead_ms.fetch_add(hours * HOUR_MS, Ordering::Relaxed);
    }
}

impl Clock for FastClock {
    fn now_millis(&self) -> i64 {
        SystemClock.now_millis() + self.ahead_ms.load(Ordering::Relaxed)
    }
}

fn with_clock() -> (Fixture, Arc<FastClock>) {
    let clock = Arc::new(FastClock::default());
    let config = SessionConfig::new().with_extension(Arc::new(clock.clone() as Arc<dyn Clock>));
    (Fixture::on(SessionContext::new_with_config(config)), clock)
}

fn managed_data_files(db: &Fixture) -> usize {
    let files = files_in(&db.path("warehouse/tables")).into_iter();
    files
        .filter(|file| file.extension().is_some_and(|end| end == "parquet"))
        .count()
}

#[tokio::test]
async fn a_dropped_table_is_deleted_after_seven_days() {
    let (db, clock) = with_clock();
    let outside = db.path("outside").display().to_string();
    db.run(&format!(
        "CREATE TABLE late AS SELECT 1 AS id; CREATE TABLE in_time AS SELECT 2 AS id;
         CREATE TABLE outside LOCATION '{outside}' AS SELECT 3 AS id;
         DROP TABLE late; DROP TABLE in_time; DROP TABLE outside"
    ))
    .await;

    clock.skip_hours(7 * 24 - 1);
    db.run("CREATE TABLE other (id INT); UNDROP TABLE in_time")
        .await;
    assert_eq!(db.run("SHOW TABLES DROPPED").await.len(), 2);
    assert_eq!(managed_data_files(&db), 2);

    clock.skip_hours(2);
    assert!(db.run("SHOW TABLES DROPPED").await.is_empty());
    let undrop = db.try_run("UNDROP TABLE late").await;
    assert_eq!(class_of(undrop), "TABLE_OR_VIEW_NOT_FOUND");
    db.run("CREATE TABLE another (id INT)").await;
    assert_eq!(managed_data_files(&db), 1);
    let kept =
        format!("SELECT * FROM in_time UNION ALL SELECT * FROM delta.`{outside}` ORDER BY 1");
    assert_eq!(db.run(&kept).await, ["2", "3"]);
}

#[tokio::test]
async fn purge_deletes_at_once() {
    let db = Fixture::new();
    db.run("CREATE TABLE t AS SELECT 1 AS id; DROP TABLE t PURGE")
        .await;
    assert!(files_in(&db.path("warehouse/tables")).is_empty());
}

#[tokio::test]
async fn an_older_table_of_one_name_comes_back_by_its_id() {
    let (db, clock) = with_clock();
    db.run("CREATE TABLE t AS SELECT 'older' AS note; DROP TABLE t")
        .await;
    let listed = db.run("SHOW TABLES DROPPED").await;
    let id = listed[0].split(' ').nth(3).unwrap();
    clock.skip_hours(1);
    db.run("CREATE TABLE t AS SELECT 'newer' AS note; DROP TABLE t")
        .await;
    let script = format!("UNDROP TABLE WITH ID '{id}'; SELECT * FROM t");
    assert_eq!(db.run(&script).await, ["older"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_sessions_that_create_one_name_exactly_one_wins() {
    let db = Fixture::new();
    let attempts = (0..4).map(|n| {
        let (session, sql) = (
            db.other_session(Options::new()),
            format!("CREATE TABLE t AS SELECT {n} AS maker"),
        );
        tokio::spawn(async move { session.try_run(&sql).await.map(|_| n.to_string()) })
    });
    let outcomes = join_all(attempts).await.into_iter().map(Result::unwrap);
    let (won, lost): (Vec<_>, Vec<_>) = outcomes.partition(Result::is_ok);
    let winners: Vec<_> = won.into_iter().flatten().collect();
    assert_eq!(db.run("SELECT * FROM t").await, winners);
    for outcome in lost {
        assert_eq!(class_of(outcome), "TABLE_OR_VIEW_ALREADY_EXISTS");
    }
    assert_eq!(managed_data_files(&db), 1);
}

#[tokio::test]
async fn descriptions_have_the_layout_of_databricks() {
    let db = Fixture::new();
    db.run(
        "CREATE SCHEMA s COMMENT 'old' WITH DBPROPERTIES (team = 'north');
         COMMENT ON SCHEMA s IS 'new'; CREATE TABLE s.t (id INT) COMMENT 'ids'",
    )
    .await;
    let without_location = |mut lines: Vec<String>| {
        let place = lines.iter().position(|line| line.starts_with("Location"));
        assert!(lines.remove(place.unwrap()).contains("/warehouse/tables"));
        lines
            .iter()
            .map(|line| line.trim().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        without_location(db.run("DESCRIBE SCHEMA EXTENDED s").await),
        [
            "Catalog Name main",
            "Namespace Name s",
            "Comment new",
            "Properties ((team,north))"
        ]
    );
    assert_eq!(
        without_location(db.run("DESCRIBE EXTENDED s.t").await),
        [
            "id int NULL",
            "",
            "# Detailed Table Information",
            "Catalog main",
            "Database s",
            "Table t",
            "Type MANAGED",
            "Comment ids",
            "Provider delta",
            "Table Properties [delta.enableDeletionVectors=true,delta.feature.appendOnly=supported,\
             delta.feature.deletionVectors=supported,delta.feature.invariants=supported,\
             delta.minReaderVersion=3,delta.minWriterVersion=7]"
        ]
    );
}

#[tokio::test]
async fn show_create_table_makes_or_adopts_the_same_table() {
    let db = Fixture::new();
    let location = db.path("a b%").display().to_string();
    db.run(&format!(
        r"CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, `a b` VARCHAR(3) DEFAULT 'x\'y',
         size INT GENERATED ALWAYS AS (length(`a b`)), s STRUCT<`x y`: CHAR(2) NOT NULL> COMMENT '\\',
         CONSTRAINT small CHECK (`a b` < 'z')) CLUSTER BY (id) LOCATION '{location}'
         TBLPROPERTIES (delta.columnMapping.mode = 'name', delta.enableRowTracking = true)"
    ))
    .await;
    let shown = db.run("SHOW CREATE TABLE t").await;
    let again = format!("DROP TABLE t; {}; SHOW CREATE TABLE t", shown[0]);
    assert_eq!(db.run(&again).await, shown);
    std::fs::remove_dir_all(location).unwrap();
    assert_eq!(db.run(&again).await, shown);
}

#[tokio::test]
async fn datafusions_own_sql_keeps_a_tables_rules() {
    let db = Fixture::new();
    db.run(
        "CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, n INT, code VARCHAR(2) DEFAULT 'no',
         twice INT GENERATED ALWAYS AS (n * 2), CONSTRAINT positive CHECK (n > 0))",
    )
    .await;
    let table = "main.default.t";
    db.host(&format!("INSERT INTO {table} (n) VALUES (1)"))
        .await;
    db.host(&format!("INSERT INTO {table} (n) VALUES (2)"))
        .await;
    db.host(&format!("UPDATE {table} SET n = 3 WHERE n = 2"))
        .await;
    for (sql, class) in [
        (
            "INSERT INTO # (n) VALUES (0)",
            "DELTA_VIOLATE_CONSTRAINT_WITH_VALUES",
        ),
        (
            "INSERT INTO # (id, n) VALUES (7, 1)",
            "DELTA_IDENTITY_COLUMNS_EXPLICIT_INSERT_NOT_SUPPORTED",
        ),
        (
            "UPDATE # SET code = 'long'",
            "DELTA_EXCEED_CHAR_VARCHAR_LIMIT",
        ),
    ] {
        assert_eq!(class_of(db.try_host(&sql.replace('#', table)).await), class);
    }
    assert_eq!(
        db.run("SELECT * FROM t ORDER BY id").await,
        ["1 1 no 2", "2 3 no 6"]
    );
}

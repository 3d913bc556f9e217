//! Transactions over several statements, beside other writers and through each Rust interface.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alluvium::arrow::datatypes::DataType;
use alluvium::datafusion::common::ScalarValue;
use alluvium::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use alluvium::{DeltaSessionExt, DeltaTable, Options};

use crate::support::{Fixture, class_of, files_in, rows};

const ACCOUNTS: &str = "SELECT * FROM t ORDER BY id";

/// Two sessions on a table `t` of three accounts, which lie in one file.
async fn two_sessions(properties: &str) -> (Fixture, Fixture) {
    let db = Fixture::new();
    let folder = db.path("t");
    db.run(&format!(
        "CREATE TABLE t (id INT, balance INT) LOCATION '{}' {properties};
         INSERT INTO t VALUES (1, 100), (2, 100), (3, 100)",
        folder.display()
    ))
    .await;
    let other = db.other_session(Options::new());
    (db, other)
}

#[tokio::test]
async fn reads_repeat_and_others_see_all_or_nothing() {
    let (db, other) = two_sessions("").await;
    db.run("CREATE TABLE rates AS SELECT 1 AS rate").await;
    db.run("BEGIN; TABLE rates; UPDATE t SET balance = 90 WHERE id = 1")
        .await;
    other
        .run("UPDATE rates SET rate = 2; INSERT INTO t VALUES (4, 0)")
        .await;
    db.run("UPDATE t SET balance = 110 WHERE id = 2").await;
    assert_eq!(db.run("TABLE rates").await, ["1"]);
    assert_eq!(db.run(ACCOUNTS).await, ["1 90", "2 110", "3 100"]);
    assert_eq!(
        other.run(ACCOUNTS).await,
        ["1 100", "2 100", "3 100", "4 0"]
    );
    db.run("COMMIT").await;
    assert_eq!(other.run(ACCOUNTS).await, ["1 90", "2 110", "3 100", "4 0"]);
    assert_eq!(other.version("t").await, 3);
}

#[tokio::test]
async fn transactions_on_different_rows_of_one_file_both_commit() {
    let (db, other) = two_sessions("TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')").await;
    for (session, id) in [(&db, 1), (&other, 2)] {
        let pay = format!("UPDATE t SET balance = balance - {id} WHERE id = {id}");
        session
            .run(&format!(
                "BEGIN; SELECT * FROM t WHERE id = {id}; {pay}; {pay}"
            ))
            .await;
    }
    db.run("COMMIT").await;
    other.run("COMMIT").await;
    assert_eq!(db.run(ACCOUNTS).await, ["1 98", "2 96", "3 100"]);
    let feed = "SELECT id, balance, _change_type FROM table_changes('t', 3) ORDER BY 2";
    assert_eq!(
        db.run(feed).await,
        ["2 96 update_postimage", "2 100 update_preimage"]
    );
}

#[tokio::test]
async fn whatever_a_transaction_has_read_of_its_table_can_conflict() {
    for read in [
        "SELECT balance FROM t WHERE id = 1",
        "SELECT count(*) FROM t",
        "SET VAR seen = (SELECT balance FROM t WHERE id = 1)",
        "DELETE FROM t WHERE id = 1 AND balance = 0",
        "UPDATE t SET balance = 7 WHERE id = 1",
    ] {
        let (db, other) = two_sessions("").await;
        db.run(&format!(
            "DECLARE seen INT; BEGIN; {read}; INSERT INTO t VALUES (4, 0); INSERT INTO t VALUES (5, 0)"
        ))
        .await;
        other.run("UPDATE t SET balance = 0 WHERE id = 1").await;
        let error = db.try_run("COMMIT").await.unwrap_err();
        assert_eq!(alluvium::conflicting_version(&error), Some(2), "{read}");
        assert!(error.to_string().contains("run the transaction again"));
        assert!(!db.ctx.in_delta_transaction());
        assert_eq!(db.run(ACCOUNTS).await, ["1 0", "2 100", "3 100"]);
        assert_eq!(data_files(&db), 3, "two of rows, and one of vectors");
    }
}

#[tokio::test]
async fn tables_that_were_only_read_count_under_serializable() {
    for (level, changed, commits) in [
        ("WriteSerializable", 1, true),
        ("Serializable", 2, true),
        ("Serializable", 1, false),
    ] {
        let (db, other) = two_sessions("").await;
        db.run(&format!(
            "CREATE TABLE copy (balance INT) TBLPROPERTIES ('delta.isolationLevel' = '{level}');
             BEGIN; INSERT INTO copy SELECT balance FROM t WHERE id = 1"
        ))
        .await;
        other
            .run(&format!("DELETE FROM t WHERE id = {changed}"))
            .await;
        assert_eq!(db.try_run("COMMIT").await.is_ok(), commits, "{level}");
        assert_eq!(db.run("TABLE copy").await.len(), usize::from(commits));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_atomic_block_that_loses_runs_again_from_the_same_variables() {
    let (db, _) = two_sessions("").await;
    // The rival shares the block's session, and must stay out of its transaction.
    let (rival, calls) = (db.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&calls);
    let overtake = move |_: &[ColumnarValue]| {
        if counted.fetch_add(1, Ordering::Relaxed) == 0 {
            let update = rival.run("UPDATE t SET balance = 50 WHERE id = 1");
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(update));
        }
        Ok(ColumnarValue::Scalar(ScalarValue::Int32(Some(0))))
    };
    let overtake = Arc::new(overtake);
    let function = create_udf(
        "overtake",
        vec![],
        DataType::Int32,
        Volatility::Volatile,
        overtake,
    );
    db.ctx.register_udf(function);
    db.run(
        "DECLARE fee INT DEFAULT 0;
         BEGIN ATOMIC
           SET fee = fee + 10;
           UPDATE t SET balance = balance - fee WHERE id = 1;
           SELECT overtake();
           UPDATE t SET balance = balance + fee WHERE id = 2;
         END",
    )
    .await;
    db.ctx.deregister_udf("overtake");
    assert_eq!(calls.load(Ordering::Relaxed), 2);
    assert_eq!(db.run(ACCOUNTS).await, ["1 40", "2 110", "3 100"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transfers_keep_the_total() {
    let (db, _) = two_sessions("TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')").await;
    let transfers = (1..=3).map(|from| {
        let session = db.other_session(Options::new());
        tokio::spawn(async move {
            session
                .run("SET alluvium.transaction.maxRetries = 100")
                .await;
            for _ in 0..3 {
                let to = from % 3 + 1;
                let transfer = format!(
                    "BEGIN ATOMIC
                       DECLARE held INT;
                       SET held = (SELECT balance FROM t WHERE id = {from});
                       UPDATE t SET balance = held - {from} WHERE id = {from};
                       UPDATE t SET balance = balance + {from} WHERE id = {to};
                     END"
                );
                session.run(&transfer).await;
                assert_eq!(session.run("SELECT sum(balance) FROM t").await, ["300"]);
            }
        })
    });
    futures::future::try_join_all(transfers).await.unwrap();
    assert_eq!(db.run(ACCOUNTS).await, ["1 106", "2 97", "3 97"]);
    assert_eq!(db.version("t").await, 10);
}

#[tokio::test]
async fn the_hosts_sql_and_table_handles_join_the_transaction() {
    let (db, other) = two_sessions("").await;
    let table = DeltaTable::for_name(&db.ctx, "t").unwrap();
    db.run("BEGIN").await;
    db.host("DELETE FROM t WHERE id = 1").await;
    let new = db.ctx.delta_sql("SELECT 4 AS id, 0 AS balance").await;
    let written = table.write(new.unwrap()).await.unwrap();
    assert_eq!((written.inserted_rows, written.version), (1, None));
    assert_eq!(db.host(ACCOUNTS).await, ["2 100", "3 100", "4 0"]);
    assert_eq!(other.run(ACCOUNTS).await, ["1 100", "2 100", "3 100"]);
    assert!(db.try_host("DROP TABLE t").await.is_err());
    db.run("ROLLBACK").await;
    assert_eq!(db.host(ACCOUNTS).await, ["1 100", "2 100", "3 100"]);
}

#[tokio::test]
async fn a_rollback_leaves_no_file_and_a_commit_only_those_it_needs() {
    let (db, _) = two_sessions("").await;
    let inserts = "BEGIN; INSERT INTO t VALUES (4, 0); INSERT INTO t VALUES (5, 0)";
    db.run(&format!("{inserts}; DELETE FROM t WHERE id = 1; ROLLBACK"))
        .await;
    assert_eq!(data_files(&db), 1);
    db.run(&format!("{inserts}; COMMIT")).await;
    assert_eq!(data_files(&db), 2);
}

#[tokio::test]
async fn a_query_of_the_transaction_can_be_read_after_its_commit() {
    let (db, _) = two_sessions("").await;
    db.run("BEGIN; INSERT INTO t VALUES (4, 0); INSERT INTO t VALUES (5, 0)")
        .await;
    let query = db.ctx.delta_sql("SELECT sum(id) FROM t").await.unwrap();
    db.run("COMMIT").await;
    assert_eq!(rows(query).await.unwrap(), ["15"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_table_is_the_same_under_any_path() {
    let (db, _) = two_sessions("").await;
    std::os::unix::fs::symlink(db.path("t"), db.path("link")).unwrap();
    let link = format!("delta.`{}`", db.path("link").display());
    db.run(&format!(
        "BEGIN; DELETE FROM t WHERE id = 1; DELETE FROM {link} WHERE id <= 2; COMMIT"
    ))
    .await;
    assert_eq!(db.run(ACCOUNTS).await, ["3 100"]);
}

#[tokio::test]
async fn vacuum_spares_an_open_transaction_within_its_retention() {
    let (db, other) = two_sessions("").await;
    db.run("BEGIN; INSERT INTO t VALUES (4, 0)").await;
    other.run("VACUUM t").await;
    db.run("COMMIT; BEGIN; INSERT INTO t VALUES (5, 0)").await;
    other
        .run("SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM t RETAIN 0 HOURS")
        .await;
    assert_eq!(
        class_of(db.try_run("COMMIT").await),
        "DELTA_CONCURRENT_VACUUM"
    );
    assert_eq!(db.run("SELECT sum(id) FROM t").await, ["10"]);
}

#[tokio::test]
async fn a_statement_runs_only_on_the_state_that_it_was_bound_to() {
    let (db, _) = two_sessions("").await;
    db.run("BEGIN").await;
    let overtaken = db.plan("UPDATE t SET balance = 1").await;
    let late = db.plan("DELETE FROM t").await;
    db.run("UPDATE t SET balance = 2").await;
    assert_eq!(
        class_of(rows(overtaken).await),
        "TRANSACTION_NOT_SUPPORTED.CONCURRENT_STATEMENTS"
    );
    db.run("ROLLBACK").await;
    assert_eq!(class_of(rows(late).await), "NO_ACTIVE_TRANSACTION");
    assert_eq!(db.version("t").await, 1);
}

#[tokio::test]
async fn a_name_keeps_standing_for_one_table() {
    let (db, other) = two_sessions("").await;
    db.run("BEGIN; TABLE t").await;
    other.run("DROP TABLE t; CREATE TABLE t (id INT)").await;
    assert_eq!(
        class_of(db.try_run("TABLE t").await),
        "DELTA_TABLE_REPLACED"
    );
}

/// The files of `t` outside its log.
fn data_files(db: &Fixture) -> usize {
    files_in(&db.path("t")).len() - files_in(&db.path("t/_delta_log")).len()
}

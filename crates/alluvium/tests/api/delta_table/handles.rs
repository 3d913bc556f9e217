//! Which table a handle means, and who may use it.

use std::time::SystemTime;

use alluvium::delta_table::{MergeClause, WriteMode};
use alluvium::stream::{Refresher, Sink, StreamOptions, follow};
use alluvium::{DeltaSessionExt, DeltaTable, Options};

use super::{ALL, three_rows, values};
use crate::support::{Fixture, class_of};

#[tokio::test]
async fn a_handle_keeps_its_table_after_a_use() {
    let (db, table) = three_rows().await;
    db.run("CREATE SCHEMA other; USE other; CREATE TABLE t AS SELECT 9 AS id, 'z' AS v")
        .await;
    assert_eq!(table.delete("id > 1").await.unwrap().deleted_rows, 2);
    assert_eq!(table.version().await.unwrap(), 1);
    assert_eq!(db.run(ALL).await, ["9 z"]);

    let other = DeltaTable::for_name(&db.ctx, "t").unwrap();
    table.clone_to(&other).or_replace().await.unwrap();
    assert_eq!(db.run(ALL).await, ["1 a"]);
}

#[tokio::test]
async fn a_clone_stays_in_its_session() {
    let ((db, table), elsewhere) = (three_rows().await, Fixture::new());
    db.run("CREATE TABLE mine AS SELECT 1 AS id").await;
    let target = DeltaTable::for_name(&elsewhere.ctx, "mine").unwrap();
    let refusal = table.clone_to(&target).or_replace().await.unwrap_err();
    assert!(refusal.to_string().contains("another session"));
    assert_eq!(db.version("mine").await, 0);
}

#[tokio::test]
async fn names_may_be_keywords_or_have_blanks() {
    let db = Fixture::new();
    let row = "SELECT 1 AS `order date`, 2 AS `null`, 3 AS `a.b`";
    let row = db.ctx.delta_sql(row).await.unwrap();
    for name in ["`table`", "`current_date`", "`select`"] {
        let table = DeltaTable::for_name(&db.ctx, name).unwrap();
        let create = table.write(row.clone()).partition_by(["order date"]);
        let create = create.property("delta.columnMapping.mode", "name");
        create
            .property("delta.enableChangeDataFeed", "true")
            .await
            .unwrap();
        let partitions = table.detail().await.unwrap().partition_columns;
        table
            .write(row.clone())
            .partition_by(partitions)
            .await
            .unwrap();
        table
            .update("true")
            .set("null", "4")
            .set("`a.b`", "5")
            .await
            .unwrap();
        let sink = Sink::new(&table, "app");
        sink.upsert(row.clone(), ["order date", "null"], 0)
            .await
            .unwrap();
        let all = db.run(&format!("SELECT * FROM {name} ORDER BY 2")).await;
        assert_eq!(all, ["1 2 3", "1 4 5", "1 4 5"]);
        assert_eq!(table.changes(3..).await.unwrap().count().await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_read_only_session_refuses_every_operation() {
    let (db, _) = three_rows().await;
    let reader = db.other_session(Options::new().with_read_only(true));
    let [table, new] = ["t", "new"].map(|name| DeltaTable::for_name(&reader.ctx, name).unwrap());
    let rows = values(&reader, "(1, 'x')").await;
    let merge = table.merge(rows.clone(), "true");
    let classes = [
        class_of(table.write(rows.clone()).await),
        class_of(table.write(rows.clone()).mode(WriteMode::Replace).await),
        class_of(new.write(rows.clone()).await),
        class_of(table.delete("true").await),
        class_of(table.update("true").set("v", "''").await),
        class_of(merge.when_matched(MergeClause::delete()).await),
        class_of(table.optimize().await),
        class_of(table.vacuum().await),
        class_of(table.restore_to_version(0).await),
        class_of(table.clone_to(&new).await),
        class_of(Sink::new(&table, "app").append(rows, 0).await),
    ];
    assert_eq!(classes, ["ALLUVIUM_READ_ONLY"; 11]);
    let own_rows = reader.ctx.table("t").await.unwrap();
    let written = own_rows.write_table("t", Default::default()).await;
    assert_eq!(class_of(written), "ALLUVIUM_READ_ONLY");
    assert_eq!(db.version("t").await, 0);
}

/// The compiler makes the check: an `async fn` is `Send` or not by what its body holds.
#[tokio::test]
async fn handles_can_be_shared_and_their_work_can_be_spawned() {
    fn shared(_: &(impl Send + Sync)) {}
    fn spawned(_: impl Send) {}
    let (db, table) = three_rows().await;
    let (sink, mut refresher) = (Sink::new(&table, "app"), Refresher::new(&db.ctx));
    let rows = table.to_df().await.unwrap();
    shared(&(
        &table,
        &sink,
        &refresher,
        Options::new(),
        StreamOptions::new(),
    ));
    spawned((
        table.exists(),
        table.version(),
        table.to_df(),
        table.provider(),
    ));
    spawned((table.changes(..), table.history(None), table.detail()));
    spawned((
        table.write(rows.clone()),
        table.merge(rows.clone(), "true").explain(),
    ));
    spawned(table.restore_to_time(SystemTime::now()).explain());
    spawned((
        sink.last_batch(),
        sink.append(rows.clone(), 0),
        sink.upsert(rows, ["id"], 0),
    ));
    spawned((refresher.refresh(), follow(&table, StreamOptions::new())));
    spawned(db.ctx.delta_sql("SELECT 1"));
}

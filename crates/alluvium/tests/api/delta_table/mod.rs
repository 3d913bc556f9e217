//! `DeltaTable` does what the statements of the same names do.

use std::time::{Duration, SystemTime};

use alluvium::datafusion::error::DataFusionError;
use alluvium::datafusion::execution::SendableRecordBatchStream;
use alluvium::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use alluvium::datafusion::prelude::{DataFrame, SessionContext};
use alluvium::delta_table::{MergeClause, WriteMode};
use alluvium::{DeltaSessionExt, DeltaTable, Options};
use futures::{StreamExt, stream};

use crate::support::{Fixture, class_of, rows};

mod arrow_types;
mod handles;
mod options;

const ALL: &str = "SELECT * FROM t ORDER BY id";

async fn values(db: &Fixture, list: &str) -> DataFrame {
    let sql = format!("SELECT * FROM VALUES {list} AS v(id, v)");
    db.ctx.delta_sql(&sql).await.unwrap()
}

async fn three_rows() -> (Fixture, DeltaTable) {
    let db = Fixture::new();
    let table = DeltaTable::for_name(&db.ctx, "t").unwrap();
    assert!(!table.exists().await.unwrap());
    let write = table.write(values(&db, "(1, 'a'), (2, 'b'), (3, 'c')").await);
    let written = write
        .property("delta.enableChangeDataFeed", "true")
        .await
        .unwrap();
    assert_eq!((written.version, written.inserted_rows), (Some(0), 3));
    (db, table)
}

#[tokio::test]
async fn each_write_mode_treats_the_old_rows_its_way() {
    let (db, table) = three_rows().await;
    let write = async |list, mode| table.write(values(&db, list).await).mode(mode).await;
    let created = write("(4, 'd')", WriteMode::Create).await;
    assert_eq!(class_of(created), "TABLE_OR_VIEW_ALREADY_EXISTS");
    assert_eq!(
        write("(4, 'd')", WriteMode::Append)
            .await
            .unwrap()
            .inserted_rows,
        1
    );
    let high = || WriteMode::ReplaceWhere("id > 2".into());
    assert_eq!(
        class_of(write("(0, 'z')", high()).await),
        "DELTA_REPLACE_WHERE_MISMATCH"
    );
    assert_eq!(write("(9, 'z')", high()).await.unwrap().inserted_rows, 1);
    assert_eq!(db.run(ALL).await, ["1 a", "2 b", "9 z"]);
    write("(5, 'e')", WriteMode::Overwrite).await.unwrap();
    assert_eq!(db.run(ALL).await, ["5 e"]);
    assert_eq!(
        write("('x', true)", WriteMode::Replace)
            .await
            .unwrap()
            .version,
        Some(4)
    );
    assert_eq!(db.run(ALL).await, ["x true"]);
}

#[tokio::test]
async fn a_write_matches_by_name_and_evolves_only_when_asked() {
    let (db, table) = three_rows().await;
    let wider = db
        .ctx
        .sql("SELECT true AS new, 'd' AS v, 4 AS id")
        .await
        .unwrap();
    assert!(table.write(wider.clone()).await.is_err());
    table.write(wider).merge_schema().await.unwrap();
    assert_eq!(db.run(ALL).await[2..], ["3 c NULL", "4 d true"]);
}

#[tokio::test]
async fn a_layout_is_made_or_checked() {
    let db = Fixture::new();
    let rows = values(&db, "(1, 'a'), (2, 'b')").await;
    let [parted, clustered] = ["p", "c"].map(|name| DeltaTable::for_name(&db.ctx, name).unwrap());
    parted
        .write(rows.clone())
        .partition_by(["v"])
        .await
        .unwrap();
    parted
        .write(rows.clone())
        .partition_by(["V"])
        .optimized()
        .await
        .unwrap();
    let other = parted.write(rows.clone()).partition_by(["id"]).await;
    assert_eq!(class_of(other), "DELTA_METADATA_MISMATCH");
    let detail = parted.detail().await.unwrap();
    assert_eq!(
        (detail.partition_columns, detail.files),
        (vec!["v".to_owned()], 4)
    );
    clustered.write(rows).cluster_by(["id"]).await.unwrap();
    assert_eq!(clustered.detail().await.unwrap().clustering_columns, ["id"]);
}

#[tokio::test]
async fn an_idempotent_write_lands_once_and_leaves_the_session_alone() {
    let (db, table) = three_rows().await;
    for version in [Some(1), None] {
        let write = table
            .write(values(&db, "(4, 'd')").await)
            .idempotent("app", 7);
        assert_eq!(write.user_metadata("note").await.unwrap().version, version);
    }
    db.run("INSERT INTO t VALUES (5, 'e')").await;
    let history = table.history(Some(2)).await.unwrap();
    let notes: Vec<_> = history
        .iter()
        .map(|e| (e.version, e.user_metadata.as_deref()))
        .collect();
    assert_eq!(notes, [(2, None), (1, Some("note"))]);
}

#[tokio::test]
async fn a_stream_lands_whole_or_not_at_all() {
    let (db, table) = three_rows().await;
    let stream = async |list| values(&db, list).await.execute_stream().await.unwrap();
    let good = stream("(4, 'd')").await;
    let failure = stream::iter([Err(DataFusionError::Execution("broke".into()))]);
    let broken: SendableRecordBatchStream = Box::pin(RecordBatchStreamAdapter::new(
        good.schema(),
        good.chain(failure),
    ));
    assert!(
        table
            .write(broken)
            .await
            .unwrap_err()
            .to_string()
            .contains("broke")
    );
    table.write(stream("(5, 'e')").await).await.unwrap();
    let merge = table.merge(stream("(1, 'x'), (6, 'f')").await, "target.id = source.id");
    let merge = merge.when_matched(MergeClause::update_all());
    merge
        .when_not_matched(MergeClause::insert_all())
        .await
        .unwrap();
    assert_eq!(db.run(ALL).await, ["1 x", "2 b", "3 c", "5 e", "6 f"]);
}

#[tokio::test]
async fn changes_give_their_counts_and_their_feed() {
    let (db, table) = three_rows().await;
    let update = table
        .update("id = 1 -- why")
        .set("v", ":text")
        .param("text", "'; --");
    assert_eq!(update.await.unwrap().updated_rows, 1);
    let merged = table
        .merge(
            values(&db, "(1, 'k'), (2, 'x'), (4, 'd')").await,
            "target.id = source.id",
        )
        .when_not_matched_by_source(MergeClause::delete())
        .when_matched(MergeClause::update([("v", "source.v")]).only_if("source.id > 1"))
        .when_not_matched(MergeClause::insert([("id", "source.id")]))
        .await
        .unwrap();
    assert_eq!(
        (
            merged.inserted_rows,
            merged.updated_rows,
            merged.deleted_rows
        ),
        (1, 1, 1)
    );
    assert_eq!(table.delete("id = 2").await.unwrap().deleted_rows, 1);
    assert_eq!(db.run(ALL).await, ["1 '; --", "4 NULL"]);
    let feed = table
        .changes(3..)
        .await
        .unwrap()
        .select_columns(&["id", "_change_type"]);
    assert_eq!(rows(feed.unwrap()).await.unwrap(), ["2 delete"]);
}

#[tokio::test]
async fn an_expression_cannot_add_a_clause() {
    let (db, table) = three_rows().await;
    assert_eq!(
        class_of(table.delete("true; DROP TABLE t").await),
        "PARSE_SYNTAX_ERROR"
    );
    assert_eq!(
        class_of(table.update("true").set("`id` = 0, v", "''").await),
        "PARSE_SYNTAX_ERROR"
    );
    let as_one_name = table.update("true").set("id = 0, v", "''").await;
    assert!(class_of(as_one_name).starts_with("UNRESOLVED_COLUMN"));
    assert_eq!(db.version("t").await, 0);
}

#[tokio::test]
async fn an_operation_has_the_plan_of_its_statement() {
    let (db, table) = three_rows().await;
    let copy = DeltaTable::for_name(&db.ctx, "copy").unwrap();
    let update = table.update("id = 1").set("v", "'x'");
    let vacuum = table
        .vacuum()
        .lite()
        .retain(Duration::from_secs(200 * 3600));
    for (plan, statement) in [
        (update.explain().await, "UPDATE t SET v = 'x' WHERE id = 1"),
        (
            table.delete("id = 1").explain().await,
            "DELETE FROM t WHERE id = 1",
        ),
        (
            table.optimize().zorder_by(["id"]).explain().await,
            "OPTIMIZE t ZORDER BY (id)",
        ),
        (vacuum.explain().await, "VACUUM t LITE RETAIN 200 HOURS"),
        (
            table.restore_to_version(0).explain().await,
            "RESTORE t TO VERSION AS OF 0",
        ),
        (
            table.clone_to(&copy).shallow().explain().await,
            "CREATE TABLE copy SHALLOW CLONE t",
        ),
    ] {
        let expected = db.run(&format!("EXPLAIN {statement}")).await;
        assert_eq!(rows(plan.unwrap()).await.unwrap(), expected);
    }
    assert_eq!(db.version("t").await, 0);
}

#[tokio::test]
async fn only_a_pinned_handle_stays_behind() {
    let (db, table) = three_rows().await;
    let (live, pinned) = (table.to_df().await.unwrap(), table.at_version(0));
    let created = table.history(None).await.unwrap()[0].timestamp;
    db.other_session(Options::new())
        .run("DELETE FROM t WHERE id > 1")
        .await;
    assert_eq!(live.clone().count().await.unwrap(), 1);
    let gone = pinned.to_df().await.unwrap().except(live).unwrap();
    assert_eq!(gone.count().await.unwrap(), 2);
    assert_eq!(table.at_time(created).version().await.unwrap(), 0);
    assert!(
        table
            .at_time(SystemTime::UNIX_EPOCH)
            .version()
            .await
            .is_err()
    );
    assert_eq!(class_of(pinned.delete("true").await), "ALLUVIUM_READ_ONLY");
}

#[tokio::test]
async fn maintenance_reports_what_it_did() {
    let (db, table) = three_rows().await;
    db.run("INSERT INTO t VALUES (4, 'd')").await;
    let optimized = table.optimize().zorder_by(["id"]).await.unwrap();
    assert_eq!((optimized.added_files, optimized.removed_files), (1, 2));
    let restored = table.restore_to_version(0).await.unwrap();
    assert_eq!((restored.restored_files, restored.removed_files), (1, 1));

    let copy = DeltaTable::for_path(&db.ctx, db.path("a `copy` 100%")).unwrap();
    let cloned = table.at_version(1).clone_to(&copy).await.unwrap();
    assert_eq!((cloned.source_files, cloned.copied_files), (2, 2));
    assert_eq!(copy.to_df().await.unwrap().count().await.unwrap(), 4);

    db.run("SET spark.databricks.delta.retentionDurationCheck.enabled = false")
        .await;
    let vacuum = || table.vacuum().retain(Duration::ZERO);
    assert_eq!(vacuum().dry_run().await.unwrap().deletable_files.len(), 2);
    assert_eq!(vacuum().await.unwrap().deleted_files, 2);
    assert_eq!(db.run(ALL).await, ["1 a", "2 b", "3 c"]);
}

#[tokio::test]
async fn a_converted_folder_can_be_registered_without_a_warehouse() {
    let (db, _) = three_rows().await;
    let folder = db.path("plain");
    db.run(&format!(
        "COPY t TO '{}' STORED AS PARQUET PARTITIONED BY (v)",
        folder.display()
    ))
    .await;
    let ctx = SessionContext::new();
    alluvium::install(&ctx, Options::new()).unwrap();
    let table = DeltaTable::for_path(&ctx, folder).unwrap();
    let converted = table
        .convert()
        .partition_column("v", "STRING")
        .await
        .unwrap();
    assert_eq!((converted.version, converted.converted_files), (Some(0), 3));
    ctx.register_table("mine", table.provider().await.unwrap())
        .unwrap();
    // From another task, as a service would.
    tokio::spawn(table.delete("id = 1").into_future())
        .await
        .unwrap()
        .unwrap();
    let left = ctx.sql("SELECT v FROM mine ORDER BY id").await.unwrap();
    assert_eq!(rows(left).await.unwrap(), ["b", "c"]);
}

//! Each option of a builder has its effect.

use std::time::{Duration, SystemTime};

use alluvium::delta_table::{MergeClause, Write, WriteMode};
use alluvium::{DeltaSessionExt, DeltaTable};

use super::{ALL, three_rows, values};
use crate::support::{Fixture, class_of, rows};

#[tokio::test]
async fn an_optimized_write_has_one_writer_in_each_mode() {
    let (db, table) = three_rows().await;
    let parts = ["SELECT int(id) AS id, 'x' AS v FROM range(100)"; 4].join(" UNION ALL ");
    let source = db.ctx.delta_sql(&parts).await.unwrap();
    let has_one_writer = async |write: Write| {
        let plan = rows(write.explain().await.unwrap()).await.unwrap();
        plan.concat().contains("CoalescePartitionsExec")
    };
    for mode in [WriteMode::Append, WriteMode::Create, WriteMode::Replace] {
        let write = || table.write(source.clone()).mode(mode.clone());
        assert!(has_one_writer(write().optimized()).await, "{mode:?}");
        assert!(!has_one_writer(write()).await, "{mode:?}");
    }
}

#[tokio::test]
async fn an_idempotent_creation_can_be_repeated() {
    let db = Fixture::new();
    let table = DeltaTable::for_name(&db.ctx, "t").unwrap();
    let create = async |batch| {
        let write = table.write(values(&db, "(1, 'a')").await);
        write.mode(WriteMode::Create).idempotent("app", batch).await
    };
    assert_eq!(create(1).await.unwrap().version, Some(0));
    assert_eq!(create(1).await.unwrap().version, None);
    assert_eq!(class_of(create(2).await), "TABLE_OR_VIEW_ALREADY_EXISTS");
    assert_eq!(db.run(ALL).await, ["1 a"]);
}

#[tokio::test]
async fn a_second_condition_narrows_the_first() {
    let (db, table) = three_rows().await;
    let middle = MergeClause::delete().only_if("source.id = 1 OR source.id = 2");
    let merge = table.merge(table.to_df().await.unwrap(), "target.id = source.id");
    merge
        .when_matched(middle.only_if("source.id > 1"))
        .await
        .unwrap();
    assert_eq!(db.run(ALL).await, ["1 a", "3 c"]);

    let parted = DeltaTable::for_name(&db.ctx, "p").unwrap();
    let rows = values(&db, "(1, 'a'), (2, 'b'), (3, 'c')").await;
    for _ in 0..2 {
        parted
            .write(rows.clone())
            .partition_by(["id"])
            .await
            .unwrap();
    }
    let optimize = parted.optimize().partitions("id > 1").partitions("id < 3");
    assert_eq!(optimize.await.unwrap().removed_files, 2);
}

#[tokio::test]
async fn a_merge_adds_columns_when_asked() {
    let (db, table) = three_rows().await;
    let wider = db.ctx.sql("SELECT 4 AS id, 'd' AS v, true AS new").await;
    let merge = table.merge(wider.unwrap(), "target.id = source.id");
    let merge = merge.when_not_matched(MergeClause::insert_all());
    merge.merge_schema().await.unwrap();
    assert_eq!(db.run(ALL).await[2..], ["3 c NULL", "4 d true"]);
}

#[tokio::test]
async fn a_full_optimize_rewrites_what_is_clustered_already() {
    let db = Fixture::new();
    let table = DeltaTable::for_name(&db.ctx, "t").unwrap();
    let rows = values(&db, "(1, 'a'), (2, 'b')").await;
    table.write(rows).cluster_by(["id"]).await.unwrap();
    table.optimize().await.unwrap();
    assert_eq!(table.optimize().await.unwrap().version, None);
    assert_eq!(table.optimize().full().await.unwrap().removed_files, 1);
}

#[tokio::test]
async fn a_clone_can_be_shallow_and_can_replace() {
    let (db, table) = three_rows().await;
    db.run("CREATE TABLE copy (other INT)").await;
    let copy = DeltaTable::for_name(&db.ctx, "copy").unwrap();
    let shallow = || table.clone_to(&copy).shallow();
    assert_eq!(class_of(shallow().await), "TABLE_OR_VIEW_ALREADY_EXISTS");
    let cloned = shallow().or_replace().await.unwrap();
    assert_eq!((cloned.source_files, cloned.copied_files), (1, 0));
    assert_eq!(db.run("SELECT max(v) FROM copy").await, ["c"]);
}

#[tokio::test]
async fn a_lite_vacuum_sees_only_what_the_log_names() {
    let (db, table) = three_rows().await;
    db.run("SET spark.databricks.delta.retentionDurationCheck.enabled = false")
        .await;
    let folder = url::Url::parse(&table.detail().await.unwrap().location).unwrap();
    let stray = std::fs::File::create(folder.to_file_path().unwrap().join("stray.parquet"));
    stray.unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let vacuum = || table.vacuum().retain(Duration::ZERO);
    assert_eq!(vacuum().lite().await.unwrap().deleted_files, 0);
    assert_eq!(vacuum().await.unwrap().deleted_files, 1);
}

#[tokio::test]
async fn a_conversion_can_leave_out_the_statistics() {
    let (db, _) = three_rows().await;
    let folder = db.path("plain");
    db.run(&format!(
        "COPY t TO '{}/' STORED AS PARQUET",
        folder.display()
    ))
    .await;
    let table = DeltaTable::for_path(&db.ctx, &folder).unwrap();
    table.convert().without_statistics().await.unwrap();
    let commit = std::fs::read_to_string(folder.join(format!("_delta_log/{:020}.json", 0)));
    assert!(!commit.unwrap().contains("minValues"));
    assert_eq!(table.to_df().await.unwrap().count().await.unwrap(), 3);
}

#[tokio::test]
async fn a_restore_goes_by_time_and_takes_a_note() {
    let (db, table) = three_rows().await;
    let created = table.history(None).await.unwrap()[0].timestamp;
    table.delete("true").await.unwrap();
    table
        .restore_to_time(created)
        .user_metadata("oops")
        .await
        .unwrap();
    assert_eq!(db.run(ALL).await, ["1 a", "2 b", "3 c"]);
    let last = table.history(Some(1)).await.unwrap().remove(0);
    assert_eq!(last.user_metadata.as_deref(), Some("oops"));

    let far_off = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 50);
    let too_late = "DELTA_TIMESTAMP_GREATER_THAN_COMMIT";
    assert_eq!(class_of(table.at_time(far_off).version().await), too_late);
    assert_eq!(class_of(table.restore_to_time(far_off).await), too_late);
}

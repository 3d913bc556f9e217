//! The ways out to engines that read plain Parquet.

use std::fs;

use itertools::Itertools;

use super::{four_rows, ids, names};
use crate::support::class_of;
use crate::timed::Timed;

const GENERATE: &str = "GENERATE symlink_format_manifest FOR TABLE t";
const NO_VECTORS: &str = "'delta.enableDeletionVectors' = 'false'";

/// What Presto would see: each manifest's name, and the ids in the files that it lists.
async fn manifests(db: &Timed) -> Vec<String> {
    let (folder, mut found) = (db.path("t/_symlink_format_manifest"), Vec::new());
    for name in names(&folder) {
        let mut listed = Vec::new();
        for file in fs::read_to_string(folder.join(&name)).unwrap().lines() {
            listed.push(
                ids(
                    db,
                    &format!("parquet.`{}`", file.strip_prefix("file://").unwrap()),
                )
                .await,
            );
        }
        found.push(format!("{name}: {}", listed.iter().sorted().join(" ")));
    }
    found
}

#[tokio::test]
async fn each_partition_has_a_manifest_of_its_live_files() {
    let db = Timed::new();
    db.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '${{DIR}}/t' TBLPROPERTIES ({NO_VECTORS})
         AS SELECT * FROM VALUES (1, 'a:b c'), (2, NULL), (3, 'x') AS v(id, p); {GENERATE};
         DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4, NULL)"
    ))
    .await;
    assert_eq!(manifests(&db).await.len(), 3);
    db.advance(1000);
    db.run(&format!("{GENERATE}; VACUUM t")).await;
    let expected = [
        "p=__HIVE_DEFAULT_PARTITION__/manifest: 2 4",
        "p=a%3Ab c/manifest: 1",
    ];
    assert_eq!(manifests(&db).await, expected);
}

#[tokio::test]
async fn an_empty_table_has_an_empty_manifest() {
    let db = Timed::new();
    db.run(&format!(
        "CREATE TABLE t LOCATION '${{DIR}}/t' TBLPROPERTIES ({NO_VECTORS}) AS SELECT 1 AS id;
         {GENERATE}; DELETE FROM t; {GENERATE}"
    ))
    .await;
    assert_eq!(manifests(&db).await, ["manifest: "]);
}

#[tokio::test]
async fn the_property_keeps_manifests_current() {
    let automatic = "'delta.compatibility.symlinkFormatManifest.enabled' = 'true'";
    let db = four_rows(&format!("TBLPROPERTIES ({NO_VECTORS}, {automatic})")).await;
    let first = ["p=1/manifest: 1 2", "p=2/manifest: 3 4"];
    assert_eq!(manifests(&db).await, first);
    db.run("DELETE FROM t WHERE id < 4; INSERT INTO t VALUES (5, 2); OPTIMIZE t; VACUUM t RETAIN 200 HOURS").await;
    assert_eq!(manifests(&db).await, ["p=2/manifest: 4 5"]);
    db.run("RESTORE t VERSION AS OF 0").await;
    assert_eq!(manifests(&db).await, first);
}

#[tokio::test]
async fn the_refusals_name_ways_out_that_lead_to_plain_parquet() {
    let db = four_rows("TBLPROPERTIES ('delta.columnMapping.mode' = 'name')").await;
    db.run("DELETE FROM t WHERE id = 1").await;
    assert_eq!(
        class_of(db.try_run(GENERATE).await),
        "DELTA_UNSUPPORTED_GENERATE_WITH_DELETION_VECTORS"
    );
    db.run(&format!("ALTER TABLE t SET TBLPROPERTIES ({NO_VECTORS})"))
        .await;
    db.try_run(GENERATE).await.unwrap_err();
    db.run("REORG TABLE t APPLY (PURGE)").await;
    assert_eq!(
        class_of(db.try_run(GENERATE).await),
        "DELTA_UNSUPPORTED_MANIFEST_GENERATION_WITH_COLUMN_MAPPING"
    );
    db.run(&format!(
        "ALTER TABLE t DROP FEATURE columnMapping; {GENERATE}"
    ))
    .await;
    assert_eq!(
        manifests(&db).await,
        ["p=1/manifest: 2", "p=2/manifest: 3 4"]
    );

    db.run("VACUUM t RETAIN 0 HOURS; DROP TABLE t").await;
    fs::remove_dir_all(db.path("t/_delta_log")).unwrap();
    assert_eq!(
        db.run("SELECT id, p FROM parquet.`${DIR}/t` ORDER BY id")
            .await,
        ["2 1", "3 2", "4 2"]
    );
}

//! The checkpoints that we write, and how the newest one is found.

use std::sync::Arc;

use alluvium_log::{Action, Add, DomainMetadata, FileBatch, TableDescriptor, Transaction, Txn};
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;

use crate::support::*;

const STATS: &str =
    r#"{"numRecords":10,"minValues":{"id":-4},"maxValues":{"id":9},"nullCount":{"id":0}}"#;

fn txn(app_id: &str, version: i64) -> Action {
    Action::Txn(Txn {
        app_id: app_id.to_owned(),
        version,
        last_updated: None,
    })
}

fn domain(name: &str, removed: bool) -> Action {
    Action::DomainMetadata(DomainMetadata {
        domain: name.to_owned(),
        configuration: "{}".to_owned(),
        removed,
    })
}

/// Leaves nothing but a checkpoint of the latest version, and opens that.
async fn only_checkpoint(table: &Table) -> Table {
    let snapshot = table.latest().await;
    table.log.checkpoint(&snapshot).await.unwrap();
    table.clean_up_before(snapshot.version()).await;
    table.delete(&commit_name(snapshot.version())).await;
    table.reopened()
}

#[tokio::test]
async fn a_checkpoint_holds_the_whole_state() {
    for (policy, sidecars) in [("classic", 0), ("v2", 1)] {
        let mut definition = definition(&[
            ("delta.checkpointPolicy", policy),
            ("delta.enableDeletionVectors", "true"),
            ("delta.enableRowTracking", "true"),
        ]);
        definition.partition_columns = vec!["part".to_owned()];
        definition.description = Some("a \"table\"".to_owned());
        let table = Table::absent();
        let mut creation = Transaction::new(Arc::clone(&table.log), None);
        creation.set_table(TableDescriptor::create(definition, None).unwrap());
        commit(creation).await.unwrap();
        let rich = Add {
            partition_values: [("part".to_owned(), None)].into(),
            modification_time: i64::MAX,
            stats: Some(STATS.to_owned()),
            tags: Some([("k".to_owned(), Some("v".to_owned()))].into()),
            deletion_vector: Some(vector(1)),
            clustering_provider: Some("liquid".to_owned()),
            ..file("p=%C3%A9/rich")
        };
        table
            .commit([Action::Add(rich), add("plain"), add("gone")])
            .await;
        table
            .commit([
                txn("app", 7),
                domain("kept", false),
                domain("dropped", false),
            ])
            .await;
        table
            .commit([txn("app", 3), domain("dropped", true), remove("gone")])
            .await;

        let before = table.latest().await;
        let after = only_checkpoint(&table).await.latest().await;
        assert_eq!(table.names("_sidecars").await.len(), sidecars);
        assert_eq!(after.version(), 3);
        assert_eq!(after.table().protocol(), before.table().protocol());
        assert_eq!(after.table().metadata(), before.table().metadata());
        assert_eq!(files(&after).await.unwrap(), files(&before).await.unwrap());
        assert_eq!(tombstones(&after).await, ["gone"]);
        assert_eq!(after.txn_version("app"), Some(3));
        assert_eq!(after.domain("kept").unwrap(), "{}");
        assert_eq!(after.domain("dropped"), None);
    }
}

#[tokio::test]
async fn thousands_of_files_and_tombstones_survive_a_checkpoint() {
    let table = Table::new(&[]).await;
    let names = |prefix, count| sorted((0..count).map(|n: i32| format!("{prefix}{n}")));
    let (live, gone) = (names("f", 17_000), names("gone", 1_500));
    table
        .commit(live.iter().chain(&gone).map(|path| add(path)))
        .await;
    table.commit(gone.iter().map(|path| remove(path))).await;
    let after = only_checkpoint(&table).await.latest().await;
    assert_eq!(paths(&after).await.unwrap(), live);
    assert_eq!(tombstones(&after).await, gone);
}

#[tokio::test]
async fn expired_tombstones_and_transactions_are_left_out() {
    let table = Table::new(&[("delta.setTransactionRetentionDuration", "interval 2 days")]).await;
    table.commit([add("old"), add("new")]).await;
    for (age, action) in [
        (8, remove("old")),
        (6, remove("new")),
        (3, txn("old", 1)),
        (0, txn("new", 1)),
    ] {
        table.set_time(NOW - age * DAY);
        table.commit([action]).await;
    }
    let after = only_checkpoint(&table).await.latest().await;
    assert_eq!(tombstones(&after).await, ["new"]);
    assert_eq!(after.txn_version("old"), None);
    assert_eq!(after.txn_version("new"), Some(1));
}

#[tokio::test]
async fn statistics_survive_checkpoints_that_hold_no_json() {
    let no_json = ("delta.checkpoint.writeStatsAsJson", "false");
    let as_struct = ("delta.checkpoint.writeStatsAsStruct", "true");
    for properties in [&[no_json, as_struct][..], &[no_json]] {
        let table = Table::new(properties).await;
        let stats = Some(STATS.to_owned());
        table
            .commit([Action::Add(Add { stats, ..file("a") })])
            .await;
        let table = only_checkpoint(&table).await;
        table.append("b").await;
        let after = only_checkpoint(&table).await.latest().await;
        let batch = FileBatch::from_adds(&files(&after).await.unwrap());
        let stats = batch.stats(after.table().stats_columns());
        assert_eq!(Vec::from_iter(&stats.num_records), [Some(10); 2]);
        let min = stats.columns[0].min.as_primitive::<Int64Type>();
        assert_eq!(Vec::from_iter(min), [Some(-4), None]);
    }
}

#[tokio::test]
async fn the_last_checkpoint_file_is_only_a_hint() {
    let table = Table::with_versions(7, &[]).await;
    assert_eq!(
        table.names(".checkpoint.").await,
        [3, 6].map(checkpoint_name)
    );
    let hint: serde_json::Value =
        serde_json::from_slice(&table.get("_last_checkpoint").await).unwrap();
    assert_eq!(
        (hint["version"].as_i64(), hint["size"].as_i64()),
        (Some(6), Some(8))
    );
    let older = table.log.at_version(4).await.unwrap();
    assert_eq!(paths(&older).await.unwrap(), first_files(4));

    table.clean_up_before(3).await;
    let versions = [3, 5, 7, 99, -1, i64::MAX].map(|n| format!(r#"{{"version":{n}}}"#));
    for hint in versions
        .into_iter()
        .chain(["", r#"{"vers"#].map(String::from))
    {
        table.put("_last_checkpoint", hint).await;
        assert_eq!(table.reopened().paths().await.unwrap(), first_files(7));
    }
    table.delete("_last_checkpoint").await;
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(7));
}

#[tokio::test]
async fn a_version_outside_a_cleaned_up_log_gives_the_range() {
    let table = Table::with_versions(7, &[]).await;
    table.clean_up_before(6).await;
    for version in [-1, 0, 5, 8, i64::MAX] {
        let result = table.log.at_version(version).await;
        assert_fails(result, "DELTA_VERSION_NOT_FOUND", "[6, 7]");
    }
}

#[tokio::test]
async fn checkpoints_go_on_after_the_cached_one_is_cleaned_up() {
    let table = Table::with_versions(3, &[]).await;
    table.commit([add("f4"), add("gone")]).await;
    table.commit([remove("gone")]).await;
    table.append("f5").await;
    table.append("f6").await;
    assert_eq!(table.paths().await.unwrap(), first_files(6));
    let other = table.reopened();
    other.log.checkpoint(&*other.latest().await).await.unwrap();
    other.clean_up_before(7).await;

    table.append("f7").await;
    table.append("f8").await;
    assert_eq!(
        table.names(".checkpoint.").await,
        [7, 9].map(checkpoint_name)
    );
    let after = table.reopened().latest().await;
    assert_eq!(paths(&after).await.unwrap(), first_files(8));
    assert_eq!(tombstones(&after).await, ["gone"]);
}

#[tokio::test]
async fn a_snapshot_of_a_dropped_table_is_not_checkpointed_into_its_successor() {
    let table = Table::with_versions(1, &[]).await;
    let old = table.latest().await;
    table.drop_log().await;
    table.create(&[]).await.unwrap();
    table.append("new").await;
    assert_fails(table.log.checkpoint(&old).await, "DELTA_TABLE_REPLACED", "");
    assert_eq!(table.reopened().paths().await.unwrap(), ["new"]);
}

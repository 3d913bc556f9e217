//! Which rows of which files the change data feed reads.

use alluvium_log::{Action, Cdc, ChangeKind, ChangedRows, DeletionVectorWriter};
use roaring::RoaringTreemap;

use crate::support::*;

const FEED: Properties = &[
    ("delta.enableChangeDataFeed", "true"),
    ("delta.enableDeletionVectors", "true"),
];

async fn changes(table: &Table, version: i64) -> Vec<(String, ChangeKind, ChangedRows)> {
    let feed = table.log.changes(version, Some(version)).await.unwrap();
    let mut changes = Vec::new();
    for change in &feed.commits[0].files {
        let rows = change.rows(table.location()).await.unwrap();
        changes.push((change.file.path.clone(), change.kind, rows));
    }
    changes
}

#[tokio::test]
async fn a_new_vector_changes_the_rows_in_which_it_differs() {
    let table = Table::new(FEED).await;
    let mut writer = DeletionVectorWriter::new(table.location());
    let [old, new] = [[1, 2], [2, 3]]
        .map(|rows| file("a").with_deletion_vector(writer.push(&rows.into()).unwrap()));
    writer.finish().await.unwrap();
    table.commit([Action::Add(old.clone())]).await;
    table
        .commit([Action::Add(new), Action::Remove(old.to_remove(NOW, true))])
        .await;

    let inserted = ChangedRows::Except([1, 2].into());
    assert_eq!(
        changes(&table, 1).await,
        [("a".to_owned(), ChangeKind::Insert, inserted)]
    );
    let only = |kind, row| {
        (
            "a".to_owned(),
            kind,
            ChangedRows::Only(RoaringTreemap::from([row])),
        )
    };
    assert_eq!(
        changes(&table, 2).await,
        [only(ChangeKind::Delete, 3), only(ChangeKind::Insert, 1)]
    );
}

#[tokio::test]
async fn change_files_outrank_the_other_actions_of_their_version() {
    let table = Table::new(FEED).await;
    let cdc = Action::Cdc(Cdc {
        path: "c".to_owned(),
        ..Cdc::default()
    });
    table.commit([remove("a"), add("b"), cdc]).await;
    assert_eq!(
        changes(&table, 1).await,
        [("c".to_owned(), ChangeKind::Cdc, ChangedRows::All)]
    );
}

#[tokio::test]
async fn a_range_that_the_feed_does_not_cover_is_refused() {
    let table = Table::with_versions(1, &[]).await;
    table.alter(FEED).await;
    for (from, to, class) in [
        (1, None, "DELTA_MISSING_CHANGE_DATA"),
        (3, None, "DELTA_CDC_START_VERSION_AFTER_LATEST"),
        (2, Some(1), "DELTA_INVALID_CDC_RANGE"),
    ] {
        assert_fails(
            table.log.changes(from, to).await,
            class,
            &format!("version {from}"),
        );
    }
}

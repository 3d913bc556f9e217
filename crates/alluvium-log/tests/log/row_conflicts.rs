//! Transactions that change one file at once, on tables with deletion vectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_log::{
    Action, Add, DeletionVectorWriter, Operation, ReadSet, Transaction, load_or_empty,
};
use futures::FutureExt;
use roaring::RoaringTreemap;

use crate::support::*;

const APPEND: &str = "DELTA_CONCURRENT_APPEND";
const DELETE_READ: &str = "DELTA_CONCURRENT_DELETE_READ";
const DELETE_DELETE: &str = "DELTA_CONCURRENT_DELETE_DELETE";

/// A table of the files `a` and `b`.
async fn table() -> Table {
    let table = Table::new(&[("delta.enableDeletionVectors", "true")]).await;
    table.commit([add("a"), add("b")]).await;
    table
}

async fn live(table: &Table, path: &str) -> Add {
    let files = files(&*table.latest().await).await.unwrap();
    files.into_iter().find(|file| file.path == path).unwrap()
}

/// Makes exactly `rows` the hidden ones of a file.
async fn hide(table: &Table, path: &str, rows: &[u64]) -> Transaction {
    let old = live(table, path).await;
    let mut writer = DeletionVectorWriter::new(table.location());
    let new = old.with_deletion_vector(writer.push(&rows.iter().collect()).unwrap());
    writer.finish().await.unwrap();
    table
        .begin([Action::Remove(old.to_remove(NOW, true)), Action::Add(new)])
        .await
}

async fn drop_file(table: &Table, path: &str) {
    let old = live(table, path).await;
    table
        .commit([Action::Remove(old.to_remove(NOW, true))])
        .await;
}

/// Moves the rows of `a` and then those of `b` to the file `c`.
async fn compact(table: &Table) -> Transaction {
    let merged = Add {
        data_change: false,
        ..file("c").with_num_records(20)
    };
    let removes = ["a", "b"].map(|path| Action::Remove(file(path).to_remove(NOW, false)));
    let mut transaction = table.begin(removes).await;
    transaction.extend([Action::Add(merged)]);
    transaction.set_relocator(Box::new(|lost| {
        let moved = lost.iter().flat_map(|(path, rows)| {
            let rows = rows.clone().unwrap_or_else(|| (0..10).collect());
            rows.into_iter()
                .map(move |row| if path == "a" { row } else { row + 10 })
        });
        Some(vec![("c".to_owned(), moved.collect::<RoaringTreemap>())])
    }));
    transaction
}

/// A read of the files `a` and `b` by a predicate that one position of any file meets.
fn read_of_row(table: &Table, row: u64) -> ReadSet {
    let location = table.location().clone();
    let matches = move |files: Vec<Add>| {
        let location = location.clone();
        async move {
            for file in files {
                let hidden = load_or_empty(file.deletion_vector.as_ref(), &location).await;
                if !hidden.unwrap().contains(row) {
                    return true;
                }
            }
            false
        }
        .boxed()
    };
    ReadSet {
        files: vec!["a".to_owned(), "b".to_owned()],
        matches: Some(Arc::new(matches)),
    }
}

/// Checks the hidden rows of each live file, as a new reader sees them.
async fn assert_hidden(table: &Table, expected: &[(&str, &[u64])]) {
    let latest = table.reopened().latest().await;
    latest.verify_checksum().await.unwrap();
    let mut found = Vec::new();
    for file in files(&latest).await.unwrap() {
        let rows = load_or_empty(file.deletion_vector.as_ref(), table.location()).await;
        found.push((file.path, Vec::from_iter(rows.unwrap())));
    }
    let expected = expected
        .iter()
        .map(|(path, rows)| ((*path).to_owned(), rows.to_vec()));
    assert_eq!(found, Vec::from_iter(BTreeMap::from_iter(expected)));
}

#[tokio::test]
async fn deletes_of_different_rows_are_united() {
    let table = table().await;
    commit(hide(&table, "a", &[0]).await).await.unwrap();
    let mut racers = Vec::new();
    for row in 1..=3 {
        let mut racer = hide(&table, "a", &[0, row]).await;
        racer.record_read(read_of_row(&table, row));
        racers.push(racer);
    }
    for racer in racers {
        commit(racer).await.unwrap();
    }
    assert_hidden(&table, &[("a", &[0, 1, 2, 3]), ("b", &[])]).await;
}

#[tokio::test]
async fn deletes_of_one_row_conflict() {
    let table = table().await;
    let loser = hide(&table, "a", &[1, 2]).await;
    commit(hide(&table, "a", &[2, 3]).await).await.unwrap();
    assert_fails(commit(loser).await, DELETE_DELETE, "version 2");
    assert_hidden(&table, &[("a", &[2, 3]), ("b", &[])]).await;
}

#[tokio::test]
async fn a_row_that_was_only_read_must_not_have_been_deleted() {
    let table = table().await;
    let mut loser = hide(&table, "a", &[1]).await;
    loser.record_read(read_of_row(&table, 5));
    commit(hide(&table, "b", &[5]).await).await.unwrap();
    assert_fails(commit(loser).await, DELETE_READ, "version 2");
}

#[tokio::test]
async fn a_revived_row_counts_as_added() {
    let table = table().await;
    commit(hide(&table, "b", &[5, 6]).await).await.unwrap();
    let mut losers = [table.begin([add("c")]).await, table.begin([add("d")]).await];
    losers[0].record_read(read_of_row(&table, 5));
    losers[1].record_read(read_of_row(&table, 7));
    let restore = Operation {
        name: "RESTORE".to_owned(),
        ..Operation::default()
    };
    hide(&table, "b", &[6]).await.commit(restore).await.unwrap();
    let [reader, other] = losers;
    assert_fails(commit(reader).await, APPEND, "version 3 (RESTORE)");
    commit(other).await.unwrap();
}

#[tokio::test]
async fn a_compaction_hides_the_rows_that_were_deleted_while_it_ran() {
    let table = table().await;
    let compaction = compact(&table).await;
    commit(hide(&table, "a", &[1]).await).await.unwrap();
    commit(hide(&table, "a", &[1, 2]).await).await.unwrap();
    commit(hide(&table, "b", &[0]).await).await.unwrap();
    drop_file(&table, "b").await;
    commit(compaction).await.unwrap();
    let hidden = Vec::from_iter([1, 2].into_iter().chain(10..20));
    assert_hidden(&table, &[("c", &hidden)]).await;
}

#[tokio::test]
async fn without_deletion_vectors_a_compaction_loses_to_a_delete() {
    let table = Table::new(&[]).await;
    table.commit([add("a"), add("b")]).await;
    let compaction = compact(&table).await;
    drop_file(&table, "b").await;
    assert_fails(commit(compaction).await, DELETE_DELETE, "version 2");
}

#[tokio::test]
async fn a_compaction_stops_those_who_change_its_files() {
    let table = table().await;
    let losers = [hide(&table, "a", &[1]).await, compact(&table).await];
    commit(compact(&table).await).await.unwrap();
    for loser in losers {
        assert_fails(commit(loser).await, DELETE_DELETE, "version 2");
    }
}

#[tokio::test]
async fn a_read_follows_its_rows_through_a_compaction() {
    let table = table().await;
    let mut reader = table.begin([add("d")]).await;
    reader.record_read(read_of_row(&table, 5));
    commit(compact(&table).await).await.unwrap();
    commit(hide(&table, "c", &[5]).await).await.unwrap();
    assert_fails(commit(reader).await, DELETE_READ, "version 3");
}

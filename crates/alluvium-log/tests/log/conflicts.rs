//! Whether a transaction may go on after another one committed first.

use std::future::ready;
use std::sync::Arc;

use alluvium_log::{
    Action, Add, CommitInfo, DomainMetadata, ReadSet, TableDescriptor, Transaction, Txn,
};
use futures::FutureExt;

use crate::support::*;

const GOES_ON: &str = "";
const APPEND: &str = "DELTA_CONCURRENT_APPEND";
const DELETE_READ: &str = "DELTA_CONCURRENT_DELETE_READ";
const DELETE_DELETE: &str = "DELTA_CONCURRENT_DELETE_DELETE";
const TRANSACTION: &str = "DELTA_CONCURRENT_TRANSACTION";
const SERIALIZABLE: Properties = &[("delta.isolationLevel", "Serializable")];

/// A read of `a 1` by a predicate that only files whose paths start with `a` can meet.
fn read_of_a() -> Option<ReadSet> {
    let matches =
        |files: Vec<Add>| ready(files.iter().any(|file| file.path.starts_with('a'))).boxed();
    Some(ReadSet {
        files: vec!["a%201".to_owned()],
        matches: Some(Arc::new(matches)),
    })
}

fn read_of_all() -> Option<ReadSet> {
    Some(ReadSet::default())
}

fn blind() -> Action {
    Action::CommitInfo(CommitInfo {
        is_blind_append: Some(true),
        ..CommitInfo::default()
    })
}

/// The class of the loser's error, on a table of the files `a 1` and `b1`.
async fn race(
    properties: Properties<'_>,
    winner: &[Action],
    read: Option<ReadSet>,
    loser: &[Action],
) -> &'static str {
    let table = Table::new(properties).await;
    table.commit([add("a%201"), add("b1")]).await;
    let mut transaction = table.begin(loser.to_vec()).await;
    if let Some(read) = read {
        transaction.record_read(read);
    }
    table.put(&commit_name(2), lines(winner)).await;
    // The winner that matters is not the last one.
    table.put(&commit_name(3), lines(&[blind()])).await;
    let result = commit(transaction).await;
    assert_eq!(
        table.latest().await.version(),
        3 + i64::from(result.is_ok())
    );
    result.map_or_else(|error| error.class().name(), |_| GOES_ON)
}

#[tokio::test]
async fn a_blind_append_is_stopped_only_by_a_new_definition() {
    let other = TableDescriptor::create(definition(&[]), None).unwrap();
    for (winner, expected) in [
        (add("a2"), GOES_ON),
        (remove("b1"), GOES_ON),
        (
            Action::Metadata(other.metadata().clone()),
            "DELTA_METADATA_CHANGED",
        ),
        (
            Action::Protocol(other.protocol().clone()),
            "DELTA_PROTOCOL_CHANGED",
        ),
    ] {
        assert_eq!(
            race(SERIALIZABLE, &[winner], None, &[add("new")]).await,
            expected
        );
    }
}

#[tokio::test]
async fn added_rows_stop_a_loser_that_should_have_read_them() {
    let rearranged = Action::Add(Add {
        data_change: false,
        ..file("a2")
    });
    for (properties, winner, read, expected) in [
        (&[][..], vec![add("a2")], read_of_a(), APPEND),
        (&[], vec![add("b2")], read_of_a(), GOES_ON),
        (&[], vec![add("b2")], read_of_all(), APPEND),
        (&[], vec![rearranged], read_of_a(), GOES_ON),
        (&[], vec![blind(), add("a2")], read_of_all(), GOES_ON),
        (SERIALIZABLE, vec![blind(), add("a2")], read_of_a(), APPEND),
    ] {
        assert_eq!(
            race(properties, &winner, read, &[add("new")]).await,
            expected,
            "{winner:?}"
        );
    }
}

#[tokio::test]
async fn an_append_is_not_excused_once_another_winner_has_built_on_it() {
    for (appended, seen, changes_rows, is_stopped) in [
        ("a2", 2, true, true),
        ("a2", 1, true, false),
        ("a2", 2, false, false),
        ("b2", 2, true, false),
    ] {
        let table = Table::new(&[]).await;
        table.commit([add("a%201"), add("b1")]).await;
        let mut loser = table.begin([remove("a 1")]).await;
        loser.record_read(read_of_a().unwrap());
        table.append(appended).await;
        let info = CommitInfo {
            read_version: Some(seen),
            ..CommitInfo::default()
        };
        let later = [
            Action::CommitInfo(info),
            Action::Remove(file("b1").to_remove(NOW, changes_rows)),
        ];
        table.put(&commit_name(3), lines(&later)).await;
        match commit(loser).await {
            result if is_stopped => assert_fails(result, APPEND, "version 2"),
            result => assert_eq!(result.unwrap(), 4),
        }
    }
}

#[tokio::test]
async fn an_exclusive_transaction_is_stopped_by_any_commit() {
    let table = Table::new(&[]).await;
    let mut loser = table.begin([add("a")]).await;
    loser.set_exclusive();
    table.commit([]).await;
    assert_fails(commit(loser).await, "DELTA_CONCURRENT_WRITE", "version 1");
}

#[tokio::test]
async fn a_winner_that_removes_files_is_no_blind_append_whatever_it_says() {
    let winner = [blind(), remove("b1"), add("a2")];
    assert_eq!(
        race(&[], &winner, read_of_a(), &[remove("a 1")]).await,
        APPEND
    );
}

#[tokio::test]
async fn a_removed_file_stops_a_loser_that_read_or_removes_it() {
    let with_vector = file("b1").with_deletion_vector(vector(1));
    for (winner, read, loser, expected) in [
        (remove("a 1"), read_of_a(), add("new"), DELETE_READ),
        (remove("b1"), read_of_all(), add("new"), DELETE_READ),
        (remove("b1"), read_of_a(), remove("a 1"), GOES_ON),
        (remove("b1"), read_of_a(), remove("b1"), DELETE_DELETE),
        (
            Action::Remove(with_vector.to_remove(NOW, false)),
            None,
            remove("b1"),
            DELETE_DELETE,
        ),
    ] {
        assert_eq!(race(&[], &[winner], read, &[loser]).await, expected);
    }
}

#[tokio::test]
async fn a_loser_that_only_rearranges_files_ignores_added_rows() {
    let loser = [Action::Remove(file("b1").to_remove(NOW, false))];
    assert_eq!(
        race(SERIALIZABLE, &[add("a2")], read_of_all(), &loser).await,
        GOES_ON
    );
}

#[tokio::test]
async fn writers_of_one_application_or_domain_conflict() {
    let txn = |name: &str| {
        Action::Txn(Txn {
            app_id: name.to_owned(),
            version: 1,
            last_updated: None,
        })
    };
    let domain = |name: &str| {
        Action::DomainMetadata(DomainMetadata {
            domain: name.to_owned(),
            configuration: String::new(),
            removed: false,
        })
    };
    let properties = &[("delta.feature.domainMetadata", "supported")];
    for action in [txn, domain] {
        assert_eq!(
            race(properties, &[action("x")], None, &[action("x")]).await,
            TRANSACTION
        );
        assert_eq!(
            race(properties, &[action("x")], None, &[action("y")]).await,
            GOES_ON
        );
    }
}

#[tokio::test]
async fn the_second_creation_of_a_table_fails() {
    let table = Table::new(&[]).await;
    assert_fails(
        table.reopened().create(&[]).await,
        "DELTA_PROTOCOL_CHANGED",
        "version 0",
    );
}

#[tokio::test]
async fn replacing_a_table_never_keeps_rows_appended_meanwhile() {
    let table = Table::new(&[]).await;
    let old = table.latest().await;
    let mut replace = Transaction::new(Arc::clone(&table.log), Some(Arc::clone(&old)));
    replace.set_table(TableDescriptor::create(definition(&[]), Some(old.table())).unwrap());
    table.append("a").await;
    assert_fails(commit(replace).await, APPEND, "version 1");
}

#[tokio::test]
async fn a_write_to_a_dropped_table_does_not_reach_its_successor() {
    for new_versions in 0..4 {
        let table = Table::with_versions(1, &[]).await;
        let stale = table.begin([add("stale")]).await;
        let other = table.reopened();
        other.drop_log().await;
        for version in 0..new_versions {
            match version {
                0 => other.create(&[]).await.unwrap(),
                _ => other.append("new").await,
            };
        }
        assert_fails(commit(stale).await, "DELTA_TABLE_REPLACED", "a%20table");
    }
}

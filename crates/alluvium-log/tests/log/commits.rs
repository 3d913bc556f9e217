//! Claiming a version, and what a commit must hold.

use std::sync::Arc;

use alluvium_log::{Action, Add, DurableLocalStore};
use futures::future::join_all;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::faulty_store::{Fault, FaultyStore};
use crate::support::*;

#[tokio::test]
async fn of_racing_puts_on_a_disk_one_wins_and_none_leaves_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("new/folder/file");
    let path = Path::from_absolute_path(&target).unwrap();
    let store = DurableLocalStore::new();
    let put = |n: u8| store.put_opts(&path, vec![n; 1000].into(), PutMode::Create.into());
    let mut winners = Vec::new();
    for (n, result) in (0..).zip(join_all((0..8).map(put)).await) {
        match result {
            Ok(_) => winners.push(vec![n; 1000]),
            Err(error) => assert!(matches!(error, object_store::Error::AlreadyExists { .. })),
        }
    }
    assert_eq!(winners, [std::fs::read(&target).unwrap()]);
    assert_eq!(target.parent().unwrap().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn an_upload_on_a_disk_appears_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("file");
    let path = Path::from_absolute_path(&target).unwrap();
    let store = DurableLocalStore::new();
    drop(store.put_multipart(&path).await.unwrap());
    let mut upload = store.put_multipart(&path).await.unwrap();
    let (first, second) = (upload.put_part("ab".into()), upload.put_part("cd".into()));
    second.await.unwrap();
    first.await.unwrap();
    assert!(!target.exists());
    upload.complete().await.unwrap();
    assert_eq!(std::fs::read(&target).unwrap(), b"abcd");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_writers_on_a_disk_each_commit_once() {
    let folder = tempfile::tempdir().unwrap();
    let table = Table::on_disk(folder.path());
    table.create(&[]).await.unwrap();
    let writers = (0..4).map(|writer| {
        let table = table.reopened();
        tokio::spawn(async move {
            for n in 1..=6 {
                table.append(&format!("f{}", writer * 6 + n)).await;
            }
        })
    });
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    assert_eq!(table.latest().await.version(), 24);
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(24));
}

async fn table_with_faults(faults: impl IntoIterator<Item = Fault>) -> Table {
    let store = Arc::new(FaultyStore::default());
    let table = Table::in_store(store.clone());
    table.create(&[]).await.unwrap();
    store.faults.lock().extend(faults);
    table
}

#[tokio::test]
async fn a_put_that_failed_or_only_seemed_to_commits_once() {
    for fault in [Fault::LostRequest, Fault::LostReply, Fault::Repeated] {
        let table = table_with_faults([fault]).await;
        assert_eq!(table.append("a").await, 1);
        assert_eq!(table.latest().await.version(), 1);
    }
}

#[tokio::test]
async fn a_put_that_never_gets_through_has_an_unknown_outcome() {
    let table = table_with_faults(vec![Fault::LostRequest; 10]).await;
    let result = commit(table.begin([add("a")]).await).await;
    assert_fails(result, "DELTA_COMMIT_OUTCOME_UNKNOWN", "version 1");
}

#[tokio::test]
async fn a_writer_overtaken_at_the_last_moment_checks_the_winner() {
    let overtaken = |action| Fault::Overtaken(lines(&[action]));
    let table = table_with_faults([overtaken(add("a")), overtaken(add("b"))]).await;
    assert_eq!(table.append("c").await, 3);
    assert_eq!(table.paths().await.unwrap(), ["a", "b", "c"]);

    let table = table_with_faults([overtaken(add("a")), overtaken(remove("b"))]).await;
    let result = commit(table.begin([remove("b")]).await).await;
    assert_fails(result, "DELTA_CONCURRENT_DELETE_DELETE", "version 2");
}

#[tokio::test]
async fn a_commit_that_breaks_the_tables_rules_is_refused() {
    let table = Table::new(&[("delta.appendOnly", "true")]).await;
    let with_vector = file("a").with_deletion_vector(vector(1));
    let uncounted = Add {
        stats: None,
        ..with_vector.clone()
    };
    for (action, class) in [
        (remove("a"), "DELTA_CANNOT_MODIFY_APPEND_ONLY"),
        (
            Action::Add(with_vector),
            "DELTA_FEATURES_PROTOCOL_METADATA_MISMATCH",
        ),
        (Action::Add(uncounted), "DELTA_MISSING_NUM_RECORDS"),
    ] {
        assert_fails(commit(table.begin([action]).await).await, class, "");
    }
    let rearranged = Action::Remove(file("a").to_remove(NOW, false));
    assert_eq!(table.commit([rearranged]).await, 1);
}

#[tokio::test]
async fn row_ids_are_backfilled_and_stay_distinct_after_a_lost_race() {
    let table = Table::with_versions(1, &[]).await;
    table.alter(&[("delta.enableRowTracking", "true")]).await;
    let loser = table.begin([add("loser")]).await;
    table.reopened().append("winner").await;
    commit(loser).await.unwrap();
    let latest = table.latest().await;
    let files = files(&latest).await.unwrap();
    let ids = files
        .iter()
        .map(|file| file.base_row_id.zip(file.default_row_commit_version));
    assert_eq!(Vec::from_iter(ids), [(0, 2), (20, 4), (10, 3)].map(Some));
    let mark = latest.domain("delta.rowTracking");
    assert_eq!(mark.unwrap(), r#"{"rowIdHighWaterMark":29}"#);
}

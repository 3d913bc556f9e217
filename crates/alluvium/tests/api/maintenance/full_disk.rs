//! The statements that make room do so on a store that takes no more bytes.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::ready;
use futures::{FutureExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::memory::InMemory;

use super::hooked_store::Hook;
use super::races::{lake, plain, session};

/// Refuses every put until `needed` files have been deleted.
fn full_until(needed: usize) -> Hook {
    let deleted = AtomicUsize::new(0);
    Arc::new(move |request, _| {
        let is_full = deleted.fetch_add(usize::from(request == "delete"), SeqCst) < needed;
        let refusal = (is_full && request == "put").then(|| object_store::Error::Generic {
            store: "test",
            source: io::Error::from(ErrorKind::StorageFull).into(),
        });
        ready(refusal.map_or(Ok(()), Err)).boxed()
    })
}

async fn data_files(files: &InMemory) -> usize {
    let all: Vec<_> = files.list(None).try_collect().await.unwrap();
    let paths = all.iter().map(|file| &file.location);
    paths
        .filter(|path| path.extension() == Some("parquet"))
        .count()
}

#[tokio::test]
async fn vacuum_makes_room_and_spares_what_is_needed() {
    for (needed, last) in [(1, "VACUUM END"), (usize::MAX, "DELETE")] {
        let files = lake(
            "CREATE TABLE c SHALLOW CLONE t; DELETE FROM c WHERE p > 1; DELETE FROM t WHERE p < 4",
        )
        .await;
        let full = session(&files, full_until(needed)).await;
        full.run("VACUUM t RETAIN 0 HOURS").await;
        assert_eq!(data_files(&files).await, 2);
        let db = plain(&files).await;
        assert_eq!(db.run("SELECT t.id, c.id FROM t, c").await, ["4 1"]);
        let newest = "SELECT operation FROM (DESCRIBE HISTORY t LIMIT 1)";
        assert_eq!(db.run(newest).await, [last]);
    }
}

#[tokio::test]
async fn a_purge_makes_room_and_a_plain_drop_deletes_nothing() {
    let files = lake("CREATE TABLE c SHALLOW CLONE t; INSERT INTO t VALUES (5, 5)").await;
    let full = session(&files, full_until(1)).await;
    full.try_run("DROP TABLE t").await.unwrap_err();
    assert_eq!(data_files(&files).await, 5);
    full.run("DROP TABLE t PURGE").await;
    assert_eq!(data_files(&files).await, 4);
    assert_eq!(full.run("SHOW TABLES").await.len(), 1);
    assert_eq!(full.run("SELECT sum(id) FROM c").await, ["10"]);
}

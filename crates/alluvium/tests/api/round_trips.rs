//! How many round trips in a row a statement makes to a remote store.
//!
//! Each request takes one tick of a virtual clock, and all other work takes none.

use std::sync::Arc;
use std::time::Duration;

use alluvium::datafusion::prelude::{SessionConfig, SessionContext};
use alluvium::{DeltaSessionExt, Options};
use futures::{FutureExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tokio::time::{Instant, sleep};

use crate::maintenance::hooked_store::HookedStore;
use crate::support::rows;

const TICK: Duration = Duration::from_secs(1);
const BY_PATH: &str = "delta.`s3://bucket/t`";

struct Session(SessionContext);

impl Session {
    fn on(files: &Arc<InMemory>) -> Self {
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        let store = HookedStore {
            files: Arc::clone(files),
            hook: Arc::new(|_, _| sleep(TICK).map(Ok).boxed()),
        };
        ctx.register_object_store(&"s3://bucket".parse().unwrap(), Arc::new(store));
        alluvium::install(&ctx, Options::new().with_warehouse("s3://bucket/warehouse")).unwrap();
        Self(ctx)
    }

    /// The first row, and the round trips.
    async fn run(&self, sql: &str) -> (String, u64) {
        let started = Instant::now();
        let rows = rows(self.0.delta_sql(sql).await.unwrap()).await.unwrap();
        let first = rows.into_iter().next().unwrap_or_default();
        (first, started.elapsed().as_secs())
    }

    async fn trips(&self, sql: &str) -> u64 {
        self.run(sql).await.1
    }
}

/// A table `t` of 120 ids in 24 small files, each from a commit of its own.
async fn small_files(properties: &str) -> Arc<InMemory> {
    let files = Arc::default();
    let session = Session::on(&files);
    let create = format!("CREATE TABLE t (id BIGINT, n INT) LOCATION 's3://bucket/t' {properties}");
    session.run(&create).await;
    for first in (0..120).step_by(5) {
        let rows = format!("SELECT id, 1 FROM range({first}, {})", first + 5);
        session.run(&format!("INSERT INTO t {rows}")).await;
    }
    files
}

#[tokio::test(start_paused = true)]
async fn a_scan_waits_for_the_listing_the_log_and_the_data() {
    for properties in ["", "TBLPROPERTIES (delta.checkpointInterval = 7)"] {
        let files = small_files(properties).await;
        for (table, cold, warm) in [(BY_PATH, 3, 2), ("t", 5, 3)] {
            let (session, sql) = (Session::on(&files), format!("SELECT sum(id) FROM {table}"));
            assert_eq!(session.run(&sql).await, ("7140".to_owned(), cold));
            assert_eq!(session.run(&sql).await, ("7140".to_owned(), warm));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn larger_files_add_one_round_trip_for_all_their_footers() {
    let files = Arc::default();
    let create = format!(
        "CREATE TABLE {BY_PATH} PARTITIONED BY (p) AS
         SELECT id, id % 4 AS p, sha2(CAST(id AS STRING), 512) AS text FROM range(80000)"
    );
    Session::on(&files).run(&create).await;
    let stored: Vec<_> = files.list(None).try_collect().await.unwrap();
    assert_eq!(stored.iter().filter(|file| file.size > 1 << 20).count(), 4);

    let sum = format!("SELECT sum(id) FROM {BY_PATH}");
    let lookup = format!("SELECT length(text) FROM {BY_PATH} WHERE id = 40001");
    for (sql, answer) in [(sum, "3199960000"), (lookup, "128")] {
        let session = Session::on(&files);
        assert_eq!(session.run(&sql).await, (answer.to_owned(), 4));
        assert_eq!(session.run(&sql).await, (answer.to_owned(), 2));
        assert_eq!(session.0.runtime_env().memory_pool.reserved(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_neither_the_probe_nor_its_own_last_commit() {
    let files = small_files("").await;
    let session = Session::on(&files);
    let insert = format!("INSERT INTO {BY_PATH} VALUES (-1, 1)");
    assert_eq!(session.trips(&insert).await, 6);
    assert_eq!(session.trips(&insert).await, 5);
    let delete = format!("DELETE FROM {BY_PATH} WHERE id = 7");
    assert_eq!(session.run(&delete).await, ("1".to_owned(), 6));

    let stored: Vec<_> = files.list(None).try_collect().await.unwrap();
    let named = |part| {
        stored
            .iter()
            .filter(move |file| file.location.as_ref().contains(part))
    };
    assert_eq!((named(".probe").count(), named(".crc").count()), (0, 28));
}

#[tokio::test(start_paused = true)]
async fn an_update_fetches_the_rows_of_all_its_files_together() {
    // No page can be skipped by the second condition, so the page indexes are fetched later.
    for (condition, count, trips) in [("id = 0", "1", 8), ("id % 5 = 0", "24", 9)] {
        let session = Session::on(&small_files("").await);
        let update = format!("UPDATE {BY_PATH} SET n = 2 WHERE {condition}");
        assert_eq!(session.run(&update).await, (count.to_owned(), trips));
    }
}

#[tokio::test(start_paused = true)]
async fn the_tables_of_a_statement_are_opened_together_at_their_newest_versions() {
    let files = Arc::default();
    let (writer, reader) = (Session::on(&files), Session::on(&files));
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        writer.run(&format!("CREATE TABLE {name} (id INT)")).await;
    }
    let all = names
        .map(|name| format!("SELECT * FROM {name}"))
        .join(" UNION ALL ");
    let count = format!("SELECT count(*) FROM ({all})");
    reader.run(&count).await;
    assert_eq!(reader.run(&count).await, ("0".to_owned(), 3));

    writer.run("INSERT INTO a VALUES (1)").await;
    writer.run("DROP TABLE e").await;
    writer.run("CREATE TABLE e AS SELECT 2 AS id").await;
    assert_eq!(reader.run(&count).await.0, "2");
}

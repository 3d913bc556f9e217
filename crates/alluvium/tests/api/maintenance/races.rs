//! Statements that are overtaken or cut off at each of their requests in turn.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use alluvium::Options;
use alluvium::datafusion::prelude::SessionContext;
use futures::FutureExt;
use futures::future::{ok, ready};
use object_store::memory::InMemory;
use tokio::sync::OnceCell;

use super::UNCHECKED;
use super::hooked_store::{Hook, HookedStore};
use crate::support::{Fixture, class_of};

const VACUUM: &str = "VACUUM t RETAIN 0 HOURS";

/// A session whose warehouse lies in `files`.
pub(super) async fn session(files: &Arc<InMemory>, hook: Hook) -> Fixture {
    session_in("memory://lake/warehouse", files, hook).await
}

async fn session_in(warehouse: &str, files: &Arc<InMemory>, hook: Hook) -> Fixture {
    let mut db = Fixture::new();
    db.ctx = SessionContext::new();
    let store = HookedStore {
        files: Arc::clone(files),
        hook,
    };
    db.ctx
        .register_object_store(&"memory://lake".try_into().unwrap(), Arc::new(store));
    alluvium::install(&db.ctx, Options::new().with_warehouse(warehouse)).unwrap();
    db.run(UNCHECKED).await;
    db
}

pub(super) async fn plain(files: &Arc<InMemory>) -> Fixture {
    session(files, Arc::new(|_, _| ok(()).boxed())).await
}

/// Version 0 of `t` has the ids 1 to 4, each in a file of its own.
pub(super) async fn lake(then: &str) -> Arc<InMemory> {
    let files = Arc::default();
    let create = "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id AS p FROM range(1, 5)";
    plain(&files).await.run(&format!("{create}; {then}")).await;
    // Commits within one millisecond count as one apart, and all must lie in the past.
    tokio::time::sleep(Duration::from_millis(20)).await;
    files
}

/// Stops `slow` at each of its requests, and runs all of `quick` there. Whenever the one that is
/// `reader` succeeds, `table` must be whole.
async fn check_overtaken(
    setup: &str,
    slow: &'static str,
    quick: &'static str,
    reader: &str,
    table: &str,
) {
    let (start, mut outcomes) = (lake(setup).await, [0, 0]);
    for stop in 0.. {
        let files = Arc::new(start.fork());
        let (other, requests) = (plain(&files).await, AtomicUsize::new(0));
        let overtaker = Arc::new(OnceCell::new());
        let shared = Arc::clone(&overtaker);
        let hook: Hook = Arc::new(move |request, path| {
            // These come in series, and tell only whether a cached log is current.
            if request == "head" && path.as_ref().contains("_delta_log") {
                return ok(()).boxed();
            }
            let (other, outcome) = (other.clone(), Arc::clone(&shared));
            let is_due = requests.fetch_add(1, SeqCst) >= stop;
            let run = async move {
                if is_due {
                    outcome
                        .get_or_init(async || other.try_run(quick).await)
                        .await;
                }
            };
            tokio::spawn(run)
                .map(|done| done.map_err(|error| panic!("{error}")))
                .boxed()
        });
        let overtaken = session(&files, hook).await.try_run(slow).await;
        let Some(overtaker) = overtaker.get() else {
            break;
        };
        let (read, other) = if reader == slow {
            (&overtaken, overtaker)
        } else {
            (overtaker, &overtaken)
        };
        if let Err(error) = other {
            assert!(
                error.to_string().contains("replaced"),
                "at request {stop}: {error}"
            );
        }
        if read.is_ok() {
            let sum = plain(&files)
                .await
                .try_run(&format!("SELECT sum(id) FROM {table}"))
                .await;
            assert_eq!(
                sum.map_err(|error| error.to_string()),
                Ok(vec!["10".to_owned()]),
                "{slow} at request {stop}"
            );
        }
        outcomes[usize::from(read.is_ok())] += 1;
    }
    // An overtaken reader may always get there by running again.
    let [refused, whole] = outcomes;
    assert!(whole > 0 && (refused > 0 || reader == slow), "{outcomes:?}");
}

async fn check_race(setup: &str, reader: &'static str, deleter: &'static str, table: &str) {
    check_overtaken(setup, reader, deleter, reader, table).await;
    check_overtaken(setup, deleter, reader, reader, table).await;
}

#[tokio::test]
async fn a_clone_beside_a_vacuum_is_whole_or_fails() {
    check_race(
        "DELETE FROM t",
        "CREATE TABLE c SHALLOW CLONE t VERSION AS OF 0",
        VACUUM,
        "c",
    )
    .await;
    check_race(
        "DELETE FROM t",
        "CREATE TABLE c DEEP CLONE t VERSION AS OF 0",
        VACUUM,
        "c",
    )
    .await;
}

#[tokio::test]
async fn a_deep_clone_beside_a_vacuum_of_its_target_is_whole_or_fails() {
    let setup = "CREATE TABLE c CLONE t; DELETE FROM c";
    check_race(
        setup,
        "CREATE OR REPLACE TABLE c CLONE t",
        "VACUUM c RETAIN 0 HOURS",
        "c",
    )
    .await;
}

#[tokio::test]
async fn a_restore_beside_a_vacuum_is_whole_or_fails() {
    check_race("DELETE FROM t", "RESTORE t VERSION AS OF 0", VACUUM, "t").await;
}

#[tokio::test]
async fn going_back_in_a_clone_beside_the_sources_vacuum_is_whole_or_fails() {
    let setup = "CREATE TABLE c SHALLOW CLONE t; DELETE FROM c; DELETE FROM t";
    check_race(setup, "RESTORE c VERSION AS OF 0", VACUUM, "c").await;
    check_race(
        setup,
        "CREATE TABLE d SHALLOW CLONE c VERSION AS OF 0",
        VACUUM,
        "d",
    )
    .await;
}

#[tokio::test]
async fn a_clone_beside_a_purge_is_whole_or_fails() {
    check_race(
        "",
        "CREATE TABLE c SHALLOW CLONE t",
        "DROP TABLE t PURGE",
        "c",
    )
    .await;
    let setup = "CREATE TABLE c SHALLOW CLONE t; DROP TABLE t PURGE";
    check_race(
        setup,
        "CREATE TABLE d SHALLOW CLONE c",
        "DROP TABLE c PURGE",
        "d",
    )
    .await;
}

#[tokio::test]
async fn a_clone_from_another_warehouse_beside_a_purge_is_whole_or_fails() {
    let (start, mut outcomes) = (lake("").await, [0, 0]);
    let folder = plain(&start)
        .await
        .run("SELECT location FROM (DESCRIBE DETAIL t)")
        .await;
    let sql = format!("CREATE TABLE c SHALLOW CLONE delta.`{}`", folder[0]);
    for stop in 0.. {
        let files = Arc::new(start.fork());
        let other = session_in(
            "memory://lake/other",
            &files,
            Arc::new(|_, _| ok(()).boxed()),
        )
        .await;
        let (cloned, requests) = (Arc::new(OnceCell::new()), AtomicUsize::new(0));
        let shared = (other.clone(), Arc::clone(&cloned), sql.clone());
        let hook: Hook = Arc::new(move |_, _| {
            let (other, cloned, sql) = shared.clone();
            let is_due = requests.fetch_add(1, SeqCst) >= stop;
            let run = async move {
                if is_due {
                    cloned
                        .get_or_init(async || other.try_run(&sql).await.is_ok())
                        .await;
                }
            };
            tokio::spawn(run)
                .map(|done| done.map_err(|error| panic!("{error}")))
                .boxed()
        });
        session(&files, hook).await.run("DROP TABLE t PURGE").await;
        let Some(is_made) = cloned.get() else {
            break;
        };
        if *is_made {
            assert_eq!(other.run("SELECT sum(id) FROM c").await, ["10"]);
        }
        outcomes[usize::from(*is_made)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}

/// Fails every request from the one of `kind` on a data file that follows `allowed` others.
fn crash_at(kind: &'static str, allowed: usize) -> Hook {
    let seen = AtomicUsize::new(0);
    Arc::new(move |request, path| {
        let counts = usize::from(request == kind && path.extension() == Some("parquet"));
        let is_up = seen.fetch_add(counts, SeqCst) + counts <= allowed;
        let crash = || object_store::Error::Generic {
            store: "test",
            source: "crashed".into(),
        };
        ready(is_up.then_some(()).ok_or_else(crash)).boxed()
    })
}

#[tokio::test]
async fn a_crashed_vacuum_bars_expired_versions_until_it_is_declared_ended() {
    let files = lake("DELETE FROM t").await;
    session(&files, crash_at("delete", 0))
        .await
        .try_run(VACUUM)
        .await
        .unwrap_err();
    let db = plain(&files).await;
    for sql in [
        "RESTORE t VERSION AS OF 0",
        "CREATE TABLE c SHALLOW CLONE t VERSION AS OF 0",
    ] {
        assert_eq!(class_of(db.try_run(sql).await), "DELTA_CONCURRENT_VACUUM");
    }
    db.run("CREATE TABLE c SHALLOW CLONE t; SET alluvium.vacuum.assumeEnded = true; RESTORE t VERSION AS OF 0").await;
    assert_eq!(db.run("SELECT sum(id) FROM t").await, ["10"]);
}

/// Runs a clone, and counts the data files that the store copied for it. None may be fetched.
async fn copies(files: &Arc<InMemory>, sql: &str) -> usize {
    let count = Arc::new(AtomicUsize::new(0));
    let shared = Arc::clone(&count);
    let hook: Hook = Arc::new(move |request, path| {
        if path.extension() == Some("parquet") && !path.as_ref().contains("_delta_log") {
            assert_ne!(request, "get");
            shared.fetch_add(usize::from(request == "copy"), SeqCst);
        }
        ok(()).boxed()
    });
    session(files, hook).await.run(sql).await;
    count.load(SeqCst)
}

#[tokio::test]
async fn a_deep_clone_resumes_and_later_copies_only_what_changed() {
    for clone in ["c", "delta.`memory://lake/c`"] {
        let (files, sql) = (
            lake("").await,
            format!("CREATE OR REPLACE TABLE {clone} CLONE t"),
        );
        session(&files, crash_at("copy", 3))
            .await
            .try_run(&sql)
            .await
            .unwrap_err();
        let (db, sum) = (plain(&files).await, format!("SELECT sum(id) FROM {clone}"));
        db.try_run(&sum).await.unwrap_err();
        assert_eq!(copies(&files, &sql).await, 1, "{clone}");
        assert_eq!(db.run(&sum).await, ["10"]);

        db.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (20, 5), (30, 6)")
            .await;
        assert_eq!(copies(&files, &sql).await, 2);
        assert_eq!(db.run(&sum).await, ["59"]);
    }
}

#[tokio::test]
async fn clones_cross_stores() {
    let db =
        plain(&lake("INSERT INTO t VALUES (5, 5), (6, 5); DELETE FROM t WHERE id = 6").await).await;
    let local = format!("delta.`{}`", db.path("copy").display());
    db.run(&format!(
        "CREATE TABLE {local} CLONE t; DROP TABLE t PURGE;
         CREATE TABLE shallow SHALLOW CLONE {local}; CREATE TABLE deep CLONE {local};
         DELETE FROM {local}; VACUUM {local} RETAIN 0 HOURS"
    ))
    .await;
    for table in ["shallow", "deep"] {
        assert_eq!(
            db.run(&format!("SELECT sum(id) FROM {table}")).await,
            ["15"]
        );
    }
}

//! Streaming queries with state, against the same queries over all rows at once.

use itertools::Itertools;
use rand::prelude::*;

use crate::pipelines::{crash_after, sorted};
use crate::support::{Fixture, class_of, files_in};

const BOUND: &str =
    "l.k = r.k AND r.ts BETWEEN l.ts - INTERVAL 3 SECONDS AND l.ts + INTERVAL 5 SECONDS";

/// `<l>` and `<r>` stand for the two sources.
fn queries() -> Vec<String> {
    let joins = ["", "LEFT", "RIGHT", "FULL"].map(|kind| {
        format!("SELECT l.n, r.n AS m FROM <l> {kind} JOIN <r> ON {BOUND} AND l.n % 3 <> r.n % 3")
    });
    let tests =
        ["SEMI", "ANTI"].map(|kind| format!("SELECT l.n FROM <l> {kind} JOIN <r> ON {BOUND}"));
    let others = [
        "SELECT window.start, k, count(*) AS c, sum(n) AS s, min(n) AS low FROM <l> GROUP BY window(ts, '20 seconds', '10 seconds'), k",
        "SELECT window.end, count(DISTINCT k) AS c FROM (SELECT * FROM <l> UNION ALL SELECT * FROM <r>) GROUP BY window(ts, '15 seconds')",
        "SELECT k, session_window.start, session_window.end, sum(n) AS s FROM <l> GROUP BY k, session_window(ts, '4 seconds')",
        "SELECT window.start, count(*) AS c FROM (SELECT DISTINCT k, ts FROM <l>) GROUP BY window(ts, '10 seconds')",
        "SELECT DISTINCT k, n % 5 AS m FROM <l>",
        "SELECT k, count(*) AS c, avg(n) AS a FROM <l> GROUP BY k",
        "SELECT n % 4 AS m, count(DISTINCT k) AS c FROM <l> GROUP BY 1",
    ];
    let chained = format!(
        "SELECT window.start, count(r.n) AS c FROM <l> LEFT JOIN <r> ON {BOUND} GROUP BY window(l.ts, '10 seconds')"
    );
    joins
        .into_iter()
        .chain(tests)
        .chain(others.map(str::to_owned))
        .chain([chained])
        .collect()
}

fn over(query: &str, source: &str) -> String {
    ["l", "r"]
        .into_iter()
        .fold(query.to_owned(), |query, name| {
            query.replace(&format!("<{name}>"), &source.replace('?', name))
        })
}

/// No row is late, as none is further out of order than the delay. Two last rows end all others.
async fn check(query: &str, seed: u64, crashes: bool) {
    let (db, mut rng) = (Fixture::new(), StdRng::seed_from_u64(seed));
    let stream = over(query, "STREAM ? WATERMARK ts DELAY OF INTERVAL 12 SECONDS");
    db.run(&format!("CREATE TABLE l (ts TIMESTAMP, k INT, n INT); CREATE TABLE r LIKE l; CREATE STREAMING TABLE s AS {stream}")).await;
    let refresh = "REFRESH STREAMING TABLE s";
    for batch in 0..6 {
        for table in ["l", "r"] {
            let row = |index| {
                let key = ["0", "1", "2", "NULL"].choose(&mut rng).unwrap();
                format!(
                    "(timestamp_seconds({}), {key}, {})",
                    8 * batch + rng.random_range(0..12),
                    10 * batch + index
                )
            };
            db.run(&format!(
                "INSERT INTO {table} VALUES {}",
                (0..5).map(row).join(", ")
            ))
            .await;
        }
        if crashes {
            futures::join!(
                crash_after(&db, refresh, rng.random_range(0..150)),
                crash_after(&db, refresh, rng.random_range(0..150))
            );
        } else {
            db.run(refresh).await;
        }
    }
    let before = sorted(&db, &over(query, "?")).await;
    let last = "VALUES (timestamp_seconds(1000), 7, 77)";
    db.run(&format!(
        "INSERT INTO l {last}; INSERT INTO r {last}; {refresh}"
    ))
    .await;
    let expected = if query.contains("ts") {
        before
    } else {
        sorted(&db, &over(query, "?")).await
    };
    let mut found = sorted(&db, "TABLE s").await;
    found.retain(|row| row != "77" || !query.contains("SEMI"));
    assert_eq!(found, expected, "seed {seed}: {query}");
    let runs = files_in(&db.path("warehouse"))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|end| end == "run"));
    assert!(crashes || runs.count() <= 10, "old state was left: {query}");
}

#[tokio::test]
async fn a_stream_gives_what_its_query_gives() {
    for (seed, query) in (0..).zip(queries()) {
        check(&query, seed, false).await;
    }
}

#[tokio::test]
async fn with_crashes_and_two_refreshers_the_state_stays_right() {
    for (seed, query) in (100..).zip(queries().into_iter().skip(3).step_by(3)) {
        check(&query, seed, true).await;
    }
}

#[tokio::test]
async fn a_small_batch_writes_little_and_damage_is_found() {
    let db = Fixture::new();
    let metrics = db.run(
        "CREATE TABLE t AS SELECT id FROM range(20000);
         CREATE STREAMING TABLE s AS SELECT DISTINCT id FROM STREAM t;
         INSERT INTO t VALUES (5), (19999), (20000); REFRESH STREAMING TABLE s;
         SELECT operationMetrics.numOutputRows, operationMetrics.numStateRows, int(operationMetrics.numStateBytesWritten) < 1000
         FROM (DESCRIBE HISTORY s LIMIT 1)",
    ).await;
    assert_eq!(metrics, ["1 20001 true"]);
    for run in files_in(&db.path("warehouse"))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|end| end == "run"))
    {
        let mut bytes = std::fs::read(&run).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(run, bytes).unwrap();
    }
    db.run("INSERT INTO t VALUES (6)").await;
    assert_eq!(
        class_of(db.try_run("REFRESH STREAMING TABLE s").await),
        "DELTA_DAMAGED_DOMAIN_METADATA"
    );
    assert_eq!(
        db.run("REFRESH STREAMING TABLE s FULL; SELECT count(*) FROM s")
            .await,
        ["20001"]
    );
}

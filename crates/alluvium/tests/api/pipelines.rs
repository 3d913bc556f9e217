//! Streams, sinks and refreshes: against a query run afresh, and under crashes.

use rand::seq::IndexedRandom;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use alluvium::stream::{Offset, Refresher, Sink, StreamOptions, follow};
use alluvium::{DeltaTable, Options};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Fixture, class_of, files_in, rows};

pub async fn sorted(db: &Fixture, query: &str) -> Vec<String> {
    db.run(query).await.into_iter().sorted().collect()
}

const VIEWS: [&str; 17] = [
    "SELECT k, n + 1 AS n FROM t WHERE n % 3 <> 0 OR n IS NULL",
    "SELECT k, count(*) AS c, count(n) AS cn, sum(n) AS s, avg(n) AS a, sum(d) AS sd, avg(d) AS ad FROM t GROUP BY k",
    "SELECT count(*) AS c, sum(n) FILTER (WHERE k > 1) AS s, max(n) AS high FROM t",
    "SELECT k % 2 AS odd, sum(n) AS s FROM t GROUP BY 1 HAVING count(*) > 2 ORDER BY s, odd LIMIT 1",
    "SELECT min(n) AS low, max(d) AS high, sum(double(d)) AS s FROM t GROUP BY k",
    "SELECT t.k, t.n, u.d FROM t JOIN u ON t.k = u.k AND t.n <= u.n",
    "SELECT t.k, u.n, again.d FROM t LEFT JOIN u USING (k) LEFT JOIN t again ON again.n = u.n AND again.d > 1",
    "SELECT t.d, u.k FROM t RIGHT JOIN u ON t.n = u.n",
    "SELECT * FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k) AND NOT EXISTS (SELECT 1 FROM u WHERE u.n = t.n)",
    "SELECT k, n FROM t UNION ALL SELECT n, 1 FROM u UNION ALL SELECT 9, 9",
    "SELECT DISTINCT k % 2 AS odd, n FROM t",
    "SELECT k FROM t UNION SELECT n FROM u",
    "SELECT k, n, row_number() OVER (PARTITION BY k ORDER BY n) AS place FROM t QUALIFY place <= 2",
    "SELECT n, rank() OVER (PARTITION BY k ORDER BY n) AS place FROM t",
    "SELECT u.k, max(t.d) AS high, count(t.n) AS c FROM u LEFT JOIN t ON t.k = u.n GROUP BY u.k",
    "SELECT k, count(DISTINCT n) AS c, sort_array(collect_list(d)) AS ds FROM t GROUP BY k",
    "SELECT u.n, s FROM u JOIN (SELECT k, sum(n) AS s FROM t GROUP BY k) USING (k) LATERAL VIEW explode(array(1, 2)) AS x",
];

fn random_change(rng: &mut StdRng) -> String {
    let table = ["t", "t", "u"].choose(rng).unwrap();
    let mut cell = |bound| {
        rng.random_bool(0.85)
            .then(|| rng.random_range(0..bound))
            .map_or("NULL".to_owned(), |value: i32| value.to_string())
    };
    let values = (0..4)
        .map(|_| format!("({}, {}, {} / 4)", cell(4), cell(5), cell(9)))
        .join(", ");
    match (rng.random_range(0..8), rng.random_range(0..5)) {
        (0..4, _) => format!("INSERT INTO {table} VALUES {values}"),
        (4, n) => format!("DELETE FROM {table} WHERE n = {n} OR k = {n} + 2"),
        (5, k) => format!("UPDATE {table} SET k = n % 4, n = {k} WHERE k = {k} OR k IS NULL"),
        (6, _) => format!("OPTIMIZE {table}"),
        _ => format!("INSERT OVERWRITE {table} VALUES {values}"),
    }
}

fn handle(db: &Fixture, name: &str) -> DeltaTable {
    DeltaTable::for_name(&db.ctx, name).unwrap()
}

#[tokio::test]
async fn after_random_changes_each_view_equals_its_query() {
    for seed in 0..4 {
        let (db, mut rng) = (Fixture::new(), StdRng::seed_from_u64(seed));
        db.run(&format!(
            "CREATE TABLE t (k INT, n INT, d DECIMAL(5, 2)) TBLPROPERTIES ('delta.enableChangeDataFeed' = '{}', 'delta.enableDeletionVectors' = '{}'); CREATE TABLE u LIKE t; INSERT INTO t VALUES (0, 1, 2), (1, 1, 1); INSERT INTO u TABLE t",
            seed % 2 == 0,
            seed < 2
        ))
        .await;
        for (index, query) in VIEWS.iter().enumerate() {
            db.run(&format!("CREATE MATERIALIZED VIEW v{index} AS {query}"))
                .await;
        }
        for _ in 0..5 {
            let changes = [random_change(&mut rng), random_change(&mut rng)].join("; ");
            db.run(&changes).await;
            for (index, query) in VIEWS.iter().enumerate() {
                let result = db.run(&format!("REFRESH MATERIALIZED VIEW v{index}")).await;
                assert!(
                    !result[0].starts_with("full"),
                    "seed {seed}, {query}: {result:?}"
                );
                assert_eq!(
                    sorted(&db, &format!("SELECT * FROM v{index}")).await,
                    sorted(&db, query).await,
                    "seed {seed}, after {changes}: {query}"
                );
            }
        }
    }
}

/// Runs a statement in a session of its own, and abandons it once it has waited `steps` times.
pub async fn crash_after(db: &Fixture, sql: &str, mut steps: u32) {
    let session = db.other_session(Options::new());
    let mut statement = pin!(session.try_run(sql));
    poll_fn(|task| match statement.as_mut().poll(task) {
        Poll::Ready(outcome) => {
            outcome.unwrap();
            Poll::Ready(())
        }
        Poll::Pending if steps == 0 => Poll::Ready(()),
        Poll::Pending => {
            steps -= 1;
            Poll::Pending
        }
    })
    .await;
}

#[tokio::test]
async fn with_crashes_and_two_refreshers_every_row_arrives_once() {
    for seed in 0..3 {
        let (db, mut rng) = (Fixture::new(), StdRng::seed_from_u64(seed));
        let folder = db.path("in");
        std::fs::create_dir(&folder).unwrap();
        let folder = folder.display().to_string();
        let copy = format!("COPY INTO loaded FROM '{folder}' FILEFORMAT = JSON");
        db.run(&format!(
            "CREATE TABLE loaded (id BIGINT);
             CREATE STREAMING TABLE bronze AS SELECT * FROM STREAM read_files('{folder}', format => 'json', schema => 'id BIGINT', maxFilesPerTrigger => 2);
             CREATE STREAMING TABLE silver (CONSTRAINT even EXPECT (id % 2 = 0) ON VIOLATION QUARANTINE) AS SELECT * FROM STREAM(bronze) WITH (maxFilesPerTrigger = 1);
             CREATE MATERIALIZED VIEW gold AS SELECT count(*) AS c, sum(id) AS s FROM silver"
        ))
        .await;
        let statements = [
            copy.as_str(),
            "REFRESH STREAMING TABLE bronze",
            "REFRESH STREAMING TABLE silver",
            "REFRESH MATERIALIZED VIEW gold",
        ];
        for file in 0..8 {
            std::fs::write(
                format!("{folder}/{file}.json"),
                format!("{{\"id\": {}}}\n{{\"id\": {}}}\n", 2 * file, 2 * file + 1),
            )
            .unwrap();
            for sql in statements {
                futures::join!(
                    crash_after(&db, sql, rng.random_range(0..120)),
                    crash_after(&db, sql, rng.random_range(0..120))
                );
            }
        }
        for sql in statements {
            db.run(sql).await;
        }
        for (table, expected) in [
            ("loaded", "16 16"),
            ("bronze", "16 16"),
            ("silver", "8 8"),
            ("silver_quarantine", "8 8"),
        ] {
            assert_eq!(
                db.run(&format!("SELECT count(*), count(DISTINCT id) FROM {table}"))
                    .await,
                [expected],
                "seed {seed}: {table}"
            );
        }
        assert_eq!(db.run("SELECT * FROM gold").await, ["8 56"]);
    }
}

#[tokio::test]
async fn quarantined_rows_that_wait_outlast_any_vacuum() {
    let db = Fixture::new();
    // The constraint stops the refresh between its two commits, as a crash would.
    db.run(
        "CREATE TABLE t (id INT);
         CREATE STREAMING TABLE s (CONSTRAINT even EXPECT (id % 2 = 0) ON VIOLATION QUARANTINE) AS SELECT * FROM STREAM(t);
         INSERT INTO t VALUES (1), (2); REFRESH STREAMING TABLE s;
         ALTER TABLE s_quarantine ADD CONSTRAINT small CHECK (id < 3);
         INSERT INTO t VALUES (3), (4)",
    )
    .await;
    db.try_run("REFRESH STREAMING TABLE s").await.unwrap_err();
    assert_eq!(sorted(&db, "SELECT * FROM s").await, ["2", "4"]);
    db.run(
        "SET spark.databricks.delta.retentionDurationCheck.enabled = false;
         VACUUM s RETAIN 0 HOURS; VACUUM s_quarantine RETAIN 0 HOURS;
         ALTER TABLE s_quarantine DROP CONSTRAINT small; REFRESH STREAMING TABLE s",
    )
    .await;
    assert_eq!(sorted(&db, "SELECT id FROM s_quarantine").await, ["1", "3"]);
    let files = files_in(&db.path("warehouse"));
    let is_waiting = |file: &&std::path::PathBuf| file.iter().any(|part| part == "quarantined");
    assert_eq!(files.iter().find(is_waiting), None);
}

#[tokio::test]
async fn no_row_is_quarantined_in_a_dropped_table() {
    for purge in ["", "PURGE"] {
        let db = Fixture::new();
        let define = "CREATE OR REFRESH STREAMING TABLE s (CONSTRAINT even EXPECT (id % 2 = 0) ON VIOLATION QUARANTINE) AS SELECT * FROM STREAM(t)";
        db.run(&format!(
            "CREATE TABLE t AS SELECT 1 AS id; {define}; DROP TABLE s_quarantine {purge}; INSERT INTO t VALUES (3)"
        ))
        .await;
        let error = db.try_run("REFRESH STREAMING TABLE s").await.unwrap_err();
        assert!(error.to_string().contains("was dropped"), "{error}");
        db.run(define).await;
        assert_eq!(db.run("SELECT id FROM s_quarantine").await, ["3"]);
    }
}

#[tokio::test]
async fn a_full_refresh_that_fails_leaves_the_side_table_as_it_was() {
    let db = Fixture::new();
    db.run(
        "CREATE TABLE t AS SELECT 1 AS id, 1 AS v;
         CREATE STREAMING TABLE s (id INT, v INT, CONSTRAINT even EXPECT (id % 2 = 0) ON VIOLATION QUARANTINE) AS SELECT * FROM STREAM(t);
         CREATE OR REPLACE TABLE t AS SELECT * FROM VALUES (2, 'x'), (3, 'y') AS v(id, v)",
    )
    .await;
    let refresh = "REFRESH STREAMING TABLE s FULL";
    assert_eq!(class_of(db.try_run(refresh).await), "CAST_INVALID_INPUT");
    assert_eq!(db.run("SELECT id, v FROM s_quarantine").await, ["1 1"]);
    db.run(&format!("DELETE FROM t WHERE id = 2; {refresh}"))
        .await;
    assert_eq!(db.run("SELECT id, v FROM s_quarantine").await, ["3 y"]);
}

#[tokio::test]
async fn a_stream_resumes_from_its_offset_and_waits_for_commits() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
        .await;
    let options = StreamOptions::new()
        .with_max_files(1)
        .with_poll_interval(Duration::from_millis(1));
    let first = follow(&handle(&db, "t"), options.clone())
        .try_next()
        .await
        .unwrap()
        .unwrap();
    let offset: Offset = first.offset.to_string().parse().unwrap();
    let mut seen = rows(first.rows).await.unwrap();
    let later = follow(&handle(&db, "t"), options.resume_after(offset))
        .take(2)
        .try_collect::<Vec<_>>();
    let (later, _) = futures::join!(later, db.run("OPTIMIZE t; INSERT INTO t VALUES (3)"));
    for batch in later.unwrap() {
        assert!(batch.offset.number() > first.offset.number());
        seen.extend(rows(batch.rows).await.unwrap());
    }
    assert_eq!(seen.into_iter().sorted().collect_vec(), ["1", "2", "3"]);
    assert_eq!(
        class_of(r#"{"format": 2}"#.parse::<Offset>()),
        "DELTA_DAMAGED_DOMAIN_METADATA"
    );
}

#[tokio::test]
async fn a_stream_of_changes_starts_where_it_is_told() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true'); INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE id = 1").await;
    let read = async |options: StreamOptions| {
        let mut seen = Vec::new();
        let mut batches = follow(
            &handle(&db, "t"),
            options.with_changes(true).until_caught_up(),
        );
        while let Some(batch) = batches.try_next().await.unwrap() {
            seen.extend(
                rows(
                    batch
                        .rows
                        .select_columns(&["_commit_version", "_change_type", "id"])
                        .unwrap(),
                )
                .await
                .unwrap(),
            );
        }
        seen.into_iter().sorted().collect_vec()
    };
    assert_eq!(read(StreamOptions::new()).await, ["2 insert 2"]);
    assert_eq!(
        read(StreamOptions::new().with_starting_version(2)).await,
        ["2 delete 1"]
    );
    assert_eq!(
        read(
            StreamOptions::new()
                .with_starting_time(std::time::UNIX_EPOCH)
                .with_max_files(1)
        )
        .await,
        ["1 insert 1", "1 insert 2", "2 delete 1"]
    );
    let appends = follow(
        &handle(&db, "t"),
        StreamOptions::new().with_starting_version(2),
    )
    .try_next()
    .await;
    assert_eq!(class_of(appends), "DELTA_SOURCE_TABLE_IGNORE_CHANGES");
}

#[tokio::test]
async fn changes_between_two_times_include_both_ends() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true'); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)").await;
    let time = db
        .run("SELECT string(timestamp) FROM (DESCRIBE HISTORY t) WHERE version = 2")
        .await
        .remove(0);
    assert_eq!(
        db.run(&format!(
            "SELECT id FROM table_changes('t', '{time}', '{time}')"
        ))
        .await,
        ["2"]
    );
    assert_eq!(
        db.run(&format!(
            "SELECT id FROM table_changes('t', TIMESTAMP '{time}' + INTERVAL 1 MILLISECOND)"
        ))
        .await,
        ["3"]
    );
}

#[tokio::test]
async fn a_sink_takes_each_batch_once() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT, v STRING)").await;
    let (sink, batch) = (
        Sink::new(&handle(&db, "t"), "app"),
        async |id: i32, v: &str| {
            db.ctx
                .sql(&format!("SELECT '{v}' AS v, {id} AS id"))
                .await
                .unwrap()
        },
    );
    assert_eq!(sink.last_batch().await.unwrap(), None);
    for version in [Some(1), None] {
        let appended = sink.append(batch(1, "a").await, 1).await.unwrap();
        assert_eq!(appended.version, version);
        sink.upsert(batch(1, "b").await, ["id"], 2).await.unwrap();
        sink.upsert(batch(2, "c").await, ["id"], 3).await.unwrap();
        assert_eq!(sorted(&db, "SELECT * FROM t").await, ["1 b", "2 c"]);
    }
    sink.overwrite(batch(3, "d").await, 4).await.unwrap();
    assert_eq!(
        (
            db.run("SELECT * FROM t").await,
            sink.last_batch().await.unwrap()
        ),
        (vec!["3 d".to_owned()], Some(4))
    );
}

#[tokio::test]
async fn a_copier_that_stops_after_each_batch_loses_and_repeats_nothing() {
    let db = Fixture::new();
    db.run("CREATE TABLE t AS SELECT /*+ REPARTITION(3) */ * FROM range(3); CREATE TABLE copies LIKE t").await;
    let sink = Sink::new(&handle(&db, "copies"), "copier");
    for round in 1..8 {
        let options = StreamOptions::new()
            .with_max_files(2)
            .resume_after_number(sink.last_batch().await.unwrap());
        if let Some(batch) = follow(&handle(&db, "t"), options.until_caught_up())
            .try_next()
            .await
            .unwrap()
        {
            sink.append(batch.rows, batch.offset.number())
                .await
                .unwrap();
        }
        if round < 3 {
            db.run(&format!(
                "INSERT INTO t SELECT /*+ REPARTITION(3) */ id + 3 * {round} FROM range(3)"
            ))
            .await;
        }
    }
    assert_eq!(
        db.run("SELECT count(*), count(DISTINCT id) FROM copies")
            .await,
        ["9 9"]
    );
}

#[tokio::test]
async fn a_resumed_stream_passes_over_its_starting_point() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
        .await;
    let next = async |options: StreamOptions| {
        let options = options.with_starting_version(1).until_caught_up();
        follow(&handle(&db, "t"), options)
            .try_next()
            .await
            .unwrap()
            .unwrap()
    };
    let offset = next(StreamOptions::new()).await.offset;
    db.run("INSERT INTO t VALUES (2)").await;
    for resumed in [
        StreamOptions::new().resume_after_number(Some(offset.number())),
        StreamOptions::new().resume_after(offset.clone()),
    ] {
        assert_eq!(rows(next(resumed).await.rows).await.unwrap(), ["2"]);
    }
    let stored = offset.to_string();
    assert_eq!(serde_json::from_str::<Offset>(&stored).unwrap(), offset);
    let newer = serde_json::from_str::<Offset>(&stored.replace(r#""format":1"#, r#""format":2"#));
    assert!(newer.unwrap_err().to_string().contains("newer format"));
}

#[tokio::test]
async fn a_failing_table_holds_up_only_those_that_read_it() {
    let db = Fixture::new();
    db.run(
        "CREATE TABLE t (n INT);
         CREATE STREAMING TABLE z AS SELECT 10 DIV n AS n FROM STREAM(t);
         CREATE MATERIALIZED VIEW y AS SELECT sum(n) AS n FROM z;
         CREATE MATERIALIZED VIEW x AS SELECT count(*) AS n FROM t;
         INSERT INTO t VALUES (2)",
    )
    .await;
    let mut refresher = Refresher::new(&db.ctx);
    let mut round = async || {
        let round = refresher.refresh().await.unwrap().into_iter();
        round
            .map(|refresh| {
                let outcome = match refresh.outcome {
                    Ok(done) => format!("{} {}", done.method, done.affected_rows),
                    failure => class_of(failure).to_owned(),
                };
                format!("{} {outcome}", refresh.table.replace("main.default.", ""))
            })
            .collect_vec()
    };
    assert_eq!(
        round().await,
        ["x incremental 1", "z incremental 1", "y incremental 1"]
    );
    assert_eq!(db.run("SELECT * FROM y").await, ["5"]);
    assert!(round().await.is_empty());
    db.run("INSERT INTO t VALUES (0)").await;
    assert_eq!(
        round().await,
        ["x incremental 1", "z DIVIDE_BY_ZERO", "y UPSTREAM_FAILED"]
    );
    assert_eq!(db.run("SELECT * FROM x").await, ["2"]);
}

#[tokio::test]
async fn the_example_of_the_manual_runs() {
    let db = Fixture::new();
    let landing = db.path("landing");
    std::fs::create_dir(&landing).unwrap();
    std::fs::write(
        landing.join("1.csv"),
        "id,shop,amount\n1,north,10.50\n2,north,-3\n3,south,4\n",
    )
    .unwrap();
    let example = include_str!("pipelines.md").split("```").nth(1).unwrap();
    db.run(
        &example
            .trim_start_matches("sql")
            .replace("/data/landing", landing.to_str().unwrap()),
    )
    .await;
    std::fs::write(landing.join("2.csv"), "id,shop,amount\n4,south,1.25\n").unwrap();
    Refresher::new(&db.ctx).refresh().await.unwrap();
    assert_eq!(
        sorted(&db, "SELECT * FROM gold").await,
        ["north 1 10.50", "south 2 5.25"]
    );
    assert_eq!(
        db.run("SELECT id, _rule FROM silver_quarantine").await,
        ["2 positive"]
    );
    assert!(
        db.run("INSERT INTO silver VALUES (5, 'west', 1); EXPLAIN REFRESH MATERIALIZED VIEW gold")
            .await[0]
            .contains("method: incremental")
    );
}

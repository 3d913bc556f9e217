//! Long and deep statements run or are refused, and never overflow the stack.

use itertools::Itertools;

use crate::support::{Fixture, class_of};

#[tokio::test]
async fn long_lists_run() {
    let db = Fixture::new();
    let rows = (0..20_000).map(|n| format!("({n}, 'row {n}')")).join(", ");
    db.run(&format!(
        "CREATE TABLE t (id INT, s STRING); INSERT INTO t VALUES {rows}"
    ))
    .await;
    let odd = (0..20_000).map(|n| 2 * n + 1).join(", ");
    assert_eq!(
        db.run(&format!("SELECT count(*) FROM t WHERE id IN ({odd})"))
            .await,
        ["10000"]
    );
    assert_eq!(
        db.run(&format!("DELETE FROM t WHERE id NOT IN ({odd})"))
            .await,
        ["10000"]
    );
}

#[tokio::test]
async fn long_runs_of_one_operator_run() {
    let db = Fixture::new();
    db.run("CREATE TABLE t AS SELECT id FROM range(10)").await;
    let any = (5..600).map(|n| format!("id + 1 = {n}")).join(" OR ");
    assert_eq!(
        db.run(&format!("SELECT count(*) FROM t WHERE {any}")).await,
        ["6"]
    );
    let all = (5..600).map(|n| format!("id <> {n}")).join(" AND ");
    assert_eq!(
        db.run(&format!("SELECT count(*) FROM t WHERE {all}")).await,
        ["5"]
    );
    let union = (0..300)
        .map(|n| format!("SELECT {n} AS n"))
        .join(" UNION ALL ");
    assert_eq!(
        db.run(&format!("SELECT max(n) FROM ({union})")).await,
        ["299"]
    );
}

/// Unoptimized, DataFusion's frames take about twice a thread's usual stack at this depth.
#[test]
fn the_deepest_statements_run_and_deeper_ones_are_refused() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(4 << 20)
        .build()
        .unwrap();
    runtime
        .block_on(runtime.spawn(run_deep_statements()))
        .unwrap();
}

async fn run_deep_statements() {
    let db = Fixture::new();
    db.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let sum = |terms: usize| format!("SELECT {} FROM t", vec!["id"; terms].join(" + "));
    assert_eq!(db.run(&sum(240)).await, ["240"]);
    assert!(db.try_run(&sum(100_000)).await.is_err());

    let nested = (0..25).fold("t".to_owned(), |inner, _| {
        format!("(SELECT id + 1 AS id FROM {inner})")
    });
    assert_eq!(db.run(&format!("SELECT * FROM {nested}")).await, ["26"]);
}

#[tokio::test]
async fn names_that_multiply_are_refused() {
    let db = Fixture::new();
    let doubling = (0..60)
        .map(|n| format!("c{n} + c{n} AS c{}", n + 1))
        .join(", ");
    // Before an aggregate, an alias is still written out.
    let select = format!("SELECT id AS c0, {doubling} FROM range(1) GROUP BY ALL");
    assert_eq!(class_of(db.try_run(&select).await), "QUERY_TOO_COMPLEX");

    let with = |count: usize, body: fn(usize) -> String| {
        let steps = (0..count)
            .map(|n| format!("t{} AS ({})", n + 1, body(n)))
            .join(", ");
        format!("WITH t0 AS (SELECT * FROM range(1)), {steps} SELECT * FROM t{count}")
    };
    let doubling = with(60, |n| {
        format!("SELECT * FROM t{n} UNION ALL SELECT * FROM t{n}")
    });
    assert_eq!(class_of(db.try_run(&doubling).await), "QUERY_TOO_COMPLEX");
    let chain = |count| with(count, |n| format!("SELECT id + 1 AS id FROM t{n}"));
    assert_eq!(db.run(&chain(100)).await, ["100"]);
    assert_eq!(
        class_of(db.try_run(&chain(5000)).await),
        "QUERY_TOO_COMPLEX"
    );
}

#[tokio::test]
async fn columns_that_are_reused_do_not_multiply() {
    let db = Fixture::new();
    db.run("CREATE TABLE t AS SELECT id FROM range(1, 4)").await;
    let doubling = (0..50)
        .map(|n| format!("c{n} + c{n} AS c{}", n + 1))
        .join(", ");
    let last = |first| {
        format!(
            "SELECT max(c50) DIV 1125899906842624 FROM (SELECT {first} AS c0, {doubling} FROM t)"
        )
    };
    assert_eq!(db.run(&last("id")).await, ["3"]);
    assert_eq!(db.run(&last("sum(id)")).await, ["6"]);
    assert_eq!(db.run(&last("sum(id) OVER (ORDER BY id)")).await, ["6"]);

    let steps = (0..50).map(|n| {
        format!(
            "t{} AS (SELECT id + id AS id FROM t{n} WHERE id > {})",
            n + 1,
            n % 25 - 99
        )
    });
    let chain = format!("WITH t0 AS (SELECT * FROM t), {}", steps.format(", "));
    let query = format!(
        "{chain} SELECT id DIV 1125899906842624 FROM t50 WHERE id > 1125899906842624 ORDER BY id LIMIT 1"
    );
    assert_eq!(db.run(&query).await, ["2"]);
}

#[tokio::test]
async fn wide_rows_are_compared_as_one_value() {
    let db = Fixture::new();
    let row = |first: &str| {
        format!(
            "SELECT {first} AS c, {}",
            (0..40)
                .map(|n| format!("nullif({n}, 3) AS c{n}"))
                .join(", ")
        )
    };
    let all = ["0D", "-0.0D", "double('NaN')", "NULL", "1D", "1D"]
        .map(row)
        .join(" UNION ALL ");
    let some = ["-0.0D", "-double('NaN')", "NULL"]
        .map(row)
        .join(" UNION ALL ");
    for (operator, count) in [
        ("EXCEPT", "1"),
        ("EXCEPT ALL", "3"),
        ("INTERSECT", "3"),
        ("INTERSECT ALL", "3"),
    ] {
        let sql = format!("SELECT count(*) FROM (({all}) {operator} ({some}))");
        assert_eq!(db.run(&sql).await, [count], "{operator}");
    }
}

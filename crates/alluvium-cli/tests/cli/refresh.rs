use std::io::{BufRead, BufReader};

use crate::Sandbox;

fn pipeline() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.output(
        "csv",
        "CREATE TABLE a (id INT); CREATE TABLE other (id INT);
         CREATE STREAMING TABLE z (CONSTRAINT small EXPECT (id < 9) ON VIOLATION FAIL UPDATE)
           AS SELECT * FROM STREAM(a);
         CREATE MATERIALIZED VIEW counts AS SELECT count(*) AS n FROM z;
         CREATE STREAMING TABLE apart AS SELECT * FROM STREAM(other)",
    );
    sandbox
}

#[test]
fn one_round_reaches_the_last_table() {
    let sandbox = pipeline();
    sandbox.output("csv", "INSERT INTO a VALUES (1), (2)");
    sandbox.run(&["refresh"]).succeeded();
    assert_eq!(sandbox.output("csv", "SELECT * FROM counts"), "n\n2\n");
}

#[test]
fn a_failure_sets_the_status_and_spares_other_tables() {
    let sandbox = pipeline();
    sandbox.output(
        "csv",
        "INSERT INTO a VALUES (9); INSERT INTO other VALUES (1)",
    );
    sandbox.run(&["refresh"]).failed(1, "small");
    assert_eq!(sandbox.output("csv", "SELECT * FROM apart"), "id\n1\n");
    sandbox.run(&["refresh", "apart"]).succeeded();
    sandbox.run(&["refresh", "missing"]).failed(1, "missing");
    sandbox
        .run(&["refresh", "--watch", "soon"])
        .failed(2, "soon");
}

#[test]
fn a_watch_shows_only_news() {
    let sandbox = pipeline();
    let mut watch = sandbox.spawn(&["--format", "json", "refresh", "--watch", "20ms"]);
    let mut rounds = BufReader::new(watch.stdout.take().unwrap()).lines();
    let first = rounds.next();
    sandbox.output("csv", "INSERT INTO other VALUES (1)");
    let news = rounds.next();
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert!(first.unwrap().unwrap().contains("counts"));
    let news = news.unwrap().unwrap();
    assert!(news.contains("apart") && !news.contains("counts"), "{news}");
}

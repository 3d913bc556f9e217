use std::io::{BufRead, BufReader};

use crate::{Outcome, Sandbox};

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
fn a_relative_path_is_settled_when_it_is_stored() {
    let (home, elsewhere) = (Sandbox::new(), Sandbox::new());
    let warehouse = home.path().join("lake").display().to_string();
    let run = |sandbox: &Sandbox, sql: &str| {
        sandbox
            .run(&["--warehouse", &warehouse, "--format", "csv", "-c", sql])
            .succeeded()
    };
    for (sandbox, id) in [(&home, 1), (&elsewhere, 100)] {
        run(
            sandbox,
            &format!(
                "COPY (SELECT {id} AS id) TO 'in/1.csv'; CREATE TABLE delta.`d` AS SELECT {id} AS id"
            ),
        );
    }
    run(
        &home,
        "CREATE VIEW files AS SELECT * FROM read_files('in/*.csv');
         CREATE VIEW nested AS SELECT * FROM files UNION ALL SELECT * FROM delta.`d`;
         CREATE STREAMING TABLE loaded AS SELECT * FROM STREAM read_files('in');
         CREATE STREAMING TABLE followed AS SELECT * FROM STREAM(delta.`d`);
         CREATE MATERIALIZED VIEW kept AS SELECT * FROM delta.`./d`;
         COPY (SELECT 2 AS id) TO 'in/2.csv'; INSERT INTO delta.`d` VALUES (2)",
    );
    elsewhere
        .run(&["--warehouse", &warehouse, "refresh"])
        .succeeded();
    for (name, sum) in [
        ("files", 3),
        ("nested", 6),
        ("loaded", 3),
        ("followed", 3),
        ("kept", 3),
    ] {
        let found = run(&elsewhere, &format!("SELECT sum(id) AS n FROM {name}"));
        assert_eq!(found, format!("n\n{sum}\n"), "{name}");
    }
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

#[test]
fn a_view_of_the_current_user_is_computed_again_for_another_user() {
    let sandbox = Sandbox::new();
    let run_as = |user: &str, sql: &str| {
        let mut command = sandbox.command(&["--format", "csv", "-c", sql]);
        Outcome::of(command.env("USER", user).spawn().unwrap()).succeeded()
    };
    run_as(
        "loader",
        "CREATE TABLE t AS SELECT 1 AS id;
         CREATE MATERIALIZED VIEW v AS SELECT id, current_user() AS owner FROM t",
    );
    run_as(
        "reporter",
        "INSERT INTO t VALUES (2); REFRESH MATERIALIZED VIEW v",
    );
    assert_eq!(
        run_as("loader", "SELECT * FROM v ORDER BY id"),
        "id,owner\n1,reporter\n2,reporter\n"
    );
}

#[test]
fn a_watch_keeps_to_schedules() {
    let sandbox = pipeline();
    sandbox.output("csv", "ALTER STREAMING TABLE z ADD SCHEDULE EVERY 1 HOUR");
    let mut watch = sandbox.spawn(&["--format", "json", "refresh", "--watch", "20ms"]);
    let rounds = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut news = rounds
        .map(Result::unwrap)
        .filter(|round| round.contains("incremental"));
    // The round that finds the second row of `other` began after `a` had changed.
    for script in [
        "INSERT INTO a VALUES (1); INSERT INTO other VALUES (1)",
        "INSERT INTO other VALUES (2)",
    ] {
        sandbox.output("csv", script);
        assert!(news.any(|round| round.contains("apart")));
    }
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert_eq!(
        sandbox.output("csv", "SELECT count(*) AS n FROM z"),
        "n\n0\n"
    );
    sandbox.run(&["refresh"]).succeeded();
    assert_eq!(
        sandbox.output("csv", "SELECT count(*) AS n FROM z"),
        "n\n1\n"
    );
}

#[test]
fn a_pipeline_runs_in_the_order_of_its_dependencies() {
    let files = [
        "CREATE LIVE TABLE gold AS SELECT sum(id) AS n FROM live.silver",
        "CREATE FLOW f AS INSERT INTO silver BY NAME SELECT * FROM STREAM(live.large)",
        "CREATE OR REFRESH STREAMING TABLE silver",
        "CREATE TEMPORARY STREAMING LIVE VIEW large AS SELECT * FROM STREAM(source) WHERE id > ${least}",
    ];
    for job in ["folder", "script.sql"] {
        let sandbox = Sandbox::new();
        sandbox.output("csv", "CREATE TABLE source AS SELECT * FROM range(5)");
        std::fs::create_dir(sandbox.path().join("folder")).unwrap();
        for (number, sql) in files.iter().chain(&["SET least = 2"]).enumerate() {
            sandbox.write(&format!("folder/{number}.sql"), sql);
        }
        sandbox.write("script.sql", format!("SET least = 2; {}", files.join(";")));
        assert_eq!(sandbox.run(&["check", job]).status, Some(0), "{job}");
        for (id, sum) in [(10, 7), (20, 17)] {
            assert_eq!(sandbox.run(&["-f", job]).status, Some(0), "{job}");
            assert_eq!(sandbox.output("csv", "TABLE gold"), format!("n\n{sum}\n"));
            sandbox.output("csv", &format!("INSERT INTO source VALUES ({id})"));
        }
    }
}

#[test]
fn a_cycle_of_definitions_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.sql", "CREATE LIVE TABLE a AS SELECT * FROM live.b");
    sandbox.write("b.sql", "CREATE LIVE TABLE b AS SELECT * FROM live.a");
    sandbox.run(&["-f", "."]).failed(1, "CYCLIC_PIPELINE");
}

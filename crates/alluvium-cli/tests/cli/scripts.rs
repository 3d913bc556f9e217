//! Where statements come from, and what happens when one fails.

use std::io::{BufRead, BufReader, Write};

use crate::{Outcome, Sandbox};

#[test]
fn commands_and_files_run_in_order_in_one_session() {
    let sandbox = Sandbox::new();
    sandbox.write("a.sql", "SELECT * FROM v; -- the end");
    let view = "-- a comment\nCREATE TEMP VIEW v AS SELECT ';' AS a; SELECT 1 AS b";
    let args = [
        "--format",
        "ndjson",
        "-c",
        view,
        "-f",
        "a.sql",
        "-f",
        "-",
        "-c",
        "SELECT 3 AS d",
    ];
    assert_eq!(
        sandbox.run_with_input(&args, b"SELECT 2 AS c").succeeded(),
        "{\"b\":1}\n{\"a\":\";\"}\n{\"c\":2}\n{\"d\":3}\n"
    );
    assert_eq!(sandbox.entries(), ["a.sql"]);
}

#[test]
fn standard_input_is_answered_statement_by_statement() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.spawn(&["--format", "json"]);
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for n in 0..3 {
        write!(child.stdin.as_mut().unwrap(), "SELECT {n} AS n;").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), format!("[{{\"n\":{n}}}]"));
    }
    Outcome::of(child).succeeded();
}

#[test]
fn a_script_stops_at_an_error_unless_told_to_keep_going() {
    let sandbox = Sandbox::new();
    sandbox.write("a.sql", "SELECT 1 AS a;\n\nSELECT (;\nSELECT 2 AS a");
    let stopped = sandbox
        .run(&["--format", "csv", "-f", "a.sql"])
        .failed(1, "line 3 of a.sql");
    assert_eq!(stopped.stdout, "a\n1\n");
    assert!(stopped.stderr.starts_with("Error: [PARSE_SYNTAX_ERROR]"));
    let kept = sandbox.run(&["--format", "csv", "-f", "a.sql", "--keep-going"]);
    assert_eq!(kept.failed(1, "Error: ").stdout, "a\n1\na\n2\n");
}

#[test]
fn a_shell_command_in_a_script_is_named_as_such() {
    Sandbox::new()
        .run(&["-c", ".tables"])
        .failed(1, "only at the shell's prompt");
}

#[test]
fn timing_and_warnings_go_to_standard_error() {
    let script = "SET spark.executor.memory = 1g; SELECT 1";
    let outcome = Sandbox::new().run(&["--timing", "--format", "json", "-c", script]);
    assert_eq!(
        (outcome.status, outcome.stdout.lines().count()),
        (Some(0), 2)
    );
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert!(
        lines.len() == 3 && lines[0].starts_with("Warning: "),
        "{lines:?}"
    );
    for line in &lines[1..] {
        let seconds = line
            .strip_prefix("Elapsed ")
            .unwrap()
            .strip_suffix(" s")
            .unwrap();
        assert_eq!(format!("{:.6}", seconds.parse::<f64>().unwrap()), seconds);
    }
}

#[test]
fn scripts_may_be_saved_as_windows_saves_them() {
    let script = "\u{feff}-- note\r\nSELECT 'é😀' AS a;\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(script.encode_utf16().flat_map(bytes));
    let sandbox = Sandbox::new();
    for bytes in [
        script.into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        sandbox.write("a.sql", &bytes);
        let outcome =
            sandbox.run_with_input(&["--format", "csv", "-f", "a.sql", "-f", "-"], &bytes);
        assert_eq!(outcome.succeeded(), "a\né😀\n".repeat(2));
    }
}

#[test]
fn wrong_usage_runs_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("latin1.sql", b"SELECT 1;\nSELECT '\xe9'");
    for (args, message) in [
        (["-f", "missing.sql"], "missing.sql"),
        (
            ["-f", "latin1.sql"],
            "Line 2 of latin1.sql is not UTF-8 text at column 9",
        ),
        (["--format", "xml"], "ndjson"),
        (["--threads", "0"], "--threads"),
        (["--memory-limit", "lots"], "512M"),
        (["--memory-limit", "0G"], "512M"),
        (["--warehouse", "latin1.sql"], "give a folder"),
    ] {
        let outcome = sandbox
            .run(&["-c", "SELECT 1", args[0], args[1]])
            .failed(2, message);
        assert!(outcome.stdout.is_empty() && outcome.stderr.starts_with("Error: "));
    }
}

#[test]
fn the_deepest_statements_run_and_deeper_ones_are_refused() {
    let sandbox = Sandbox::new();
    let chain = |length| format!("SELECT id{} AS n FROM range(1)", " + 1".repeat(length));
    assert_eq!(sandbox.output("csv", &chain(250)), "n\n250\n");
    sandbox
        .run(&["-c", &chain(20_000)])
        .failed(1, "FAILED_TO_PARSE_TOO_COMPLEX");
}

#[test]
fn a_transaction_that_does_not_reach_its_commit_is_rolled_back() {
    let sandbox = Sandbox::new();
    sandbox.output("csv", "CREATE TABLE delta.`t` AS SELECT 1 AS id");
    let begun = "BEGIN TRANSACTION; DELETE FROM delta.`t`";
    sandbox
        .run(&["-c", begun])
        .failed(1, "TRANSACTION_NOT_ENDED");
    let failing = format!("{begun}; SELECT 1 / id FROM range(1); COMMIT");
    sandbox.run(&["-c", &failing]).failed(1, "rolled back");
    let outcome = sandbox.run(&["--keep-going", "-c", &failing]);
    outcome.failed(1, "TRANSACTION_ABORTED");
    assert_eq!(sandbox.output("csv", "TABLE delta.`t`"), "id\n1\n");
}

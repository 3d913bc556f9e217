//! Warehouses, other processes, pipes, signals and memory.

use std::io::{BufRead, BufReader};

use crate::{Outcome, Sandbox};

const ENDLESS: &str = "SELECT id FROM range(1000000000000)";

#[test]
fn the_warehouse_is_the_option_or_the_variable_or_the_default() {
    let create = ["-c", "CREATE TABLE t (a INT)"];
    for (option, variable, folder) in [
        (&["--warehouse", "a b%"][..], "b", "a b%"),
        (&[], "b", "b"),
        (&[], "", "warehouse"),
    ] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(option);
        command.args(create).env("ALLUVIUM_WAREHOUSE", variable);
        Outcome::of(command.spawn().unwrap()).succeeded();
        assert_eq!(sandbox.entries(), [folder]);
    }
}

#[test]
fn a_warehouse_can_be_moved() {
    let sandbox = Sandbox::new();
    sandbox.output("csv", "CREATE TABLE t AS SELECT 7 AS a");
    std::fs::rename(
        sandbox.path().join("warehouse"),
        sandbox.path().join("moved"),
    )
    .unwrap();
    let args = ["--warehouse", "moved", "--format", "csv", "-c", "TABLE t"];
    assert_eq!(sandbox.run(&args).succeeded(), "a\n7\n");
}

#[test]
fn processes_share_a_warehouse() {
    let sandbox = Sandbox::new();
    let script = format!(
        "CREATE TABLE t (a INT); {}",
        "INSERT INTO t VALUES (1);".repeat(5)
    );
    let children = [(); 3].map(|()| sandbox.spawn(&["--keep-going", "-c", &script]));
    let mut outcomes = children.map(Outcome::of);
    outcomes.sort_by_key(|outcome| outcome.status);
    let [winner, losers @ ..] = outcomes;
    winner.succeeded();
    for loser in losers {
        assert_eq!(
            loser
                .failed(1, "ALREADY_EXISTS")
                .stderr
                .matches("Error: ")
                .count(),
            1
        );
    }
    assert_eq!(
        sandbox.output("csv", "SELECT sum(a) AS n FROM t"),
        "n\n15\n"
    );
    assert_eq!(
        sandbox
            .path()
            .join("warehouse/tables")
            .read_dir()
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn results_stream_until_the_pipe_is_closed() {
    let sandbox = Sandbox::new();
    let read_one_line = |args: &[&str]| {
        let mut child = sandbox.spawn(args);
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert!(output.skip_until(b'\n').unwrap() > 0);
        drop(output);
        Outcome::of(child)
    };
    for format in ["table", "csv", "ndjson", "arrow"] {
        read_one_line(&["--format", format, "-c", ENDLESS]).succeeded();
    }
    read_one_line(&["-c", ENDLESS, "-c", "CREATE TABLE t (a INT)"]).failed(1, "OUTPUT_CLOSED");
    assert!(sandbox.entries().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["-c", "SELECT 1"]);
    command.stdout(std::fs::File::create("/dev/full").unwrap());
    Outcome::of(command.spawn().unwrap()).failed(1, "OUTPUT_FAILED");
}

#[test]
fn past_the_memory_limit_work_spills_or_fails_clearly() {
    let sandbox = Sandbox::new();
    let run = |limit, sql| {
        sandbox.run(&[
            "--threads",
            "1",
            "--memory-limit",
            limit,
            "--format",
            "csv",
            "-c",
            sql,
        ])
    };
    let sort = "SELECT id FROM range(600000) ORDER BY -id";
    let sorted = run("3MiB", sort).succeeded();
    assert!(sorted.starts_with("id\n599999\n") && sorted.ends_with("\n1\n0\n"));
    run("1.5k", sort).failed(1, "--memory-limit");
    assert!(sandbox.entries().is_empty());
}

#[cfg(unix)]
#[test]
fn a_spill_folder_that_cannot_be_written_is_named() {
    let sandbox = Sandbox::new();
    let sort = format!("{ENDLESS} ORDER BY -id");
    let mut command = sandbox.command(&["--memory-limit", "16M", "-c", &sort]);
    command.env("TMPDIR", sandbox.path().join("absent"));
    Outcome::of(command.spawn().unwrap()).failed(1, "Set TMPDIR");
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_cancels_the_script_and_leaves_no_spill_files() {
    let sandbox = Sandbox::new();
    let script = format!("{ENDLESS} ORDER BY -id; CREATE TABLE t (a INT)");
    let args = [
        "--threads",
        "1",
        "--memory-limit",
        "16M",
        "--keep-going",
        "-c",
        &script,
    ];
    let mut child = sandbox.spawn(&args);
    let open_files = std::path::PathBuf::from(format!("/proc/{}/fd", child.id()));
    let spills = || {
        let files = open_files.read_dir().unwrap().flatten();
        let mut paths = files.filter_map(|file| file.path().read_link().ok());
        paths.any(|path| path.starts_with(sandbox.path()))
    };
    while child.try_wait().unwrap().is_none() && !spills() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    // The files have no names, so not even a kill would leave them.
    assert!(sandbox.entries().is_empty());
    let interrupt = format!("kill -INT {}", child.id());
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &interrupt])
            .status()
            .unwrap()
            .success()
    );
    Outcome::of(child).failed(1, "Error: [CANCELLED]");
    assert!(sandbox.entries().is_empty());
}

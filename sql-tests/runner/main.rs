//! The test binary: one trial for each `.slt` file and each golden table. See docs/testing.md.

mod golden;
mod render;
mod session;
mod slt;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};

use crate::slt::Mode;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The folders whose files must pass however rows are changed.
const BOTH_MODES: [&str; 2] = ["dml/", "faults/"];

fn main() -> ExitCode {
    let mut trials = slt_trials();
    trials.extend(golden::trials(&shared_folder().join("golden")));
    // Listed so that a green run does not pass for the whole suite.
    for other in [
        "checks (.ci/python -m pytest)",
        "spark (sql-tests/reference/run)",
    ] {
        let elsewhere = || Err("needs Python and Java: run the command in its name".into());
        trials.push(Trial::test(other, elsewhere).with_ignored_flag(true));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn shared_folder() -> PathBuf {
    env::var_os("ALLUVIUM_SHARED").map_or_else(|| Path::new(ROOT).join("../../shared"), Into::into)
}

fn slt_trials() -> Vec<Trial> {
    let rewrite = env::var_os("ALLUVIUM_REWRITE").is_some_and(|value| value == "1");
    let mut trials = Vec::new();
    for file in slt_files(Path::new(ROOT)) {
        let name = file.strip_prefix(ROOT).unwrap().display().to_string();
        let trial = |name: String, mode| {
            let file = file.clone();
            Trial::test(name, move || slt::run(&file, mode, rewrite))
        };
        if !rewrite && BOTH_MODES.iter().any(|folder| name.starts_with(folder)) {
            trials.push(trial(format!("{name} (copy-on-write)"), Mode::CopyOnWrite));
        }
        trials.push(trial(name, Mode::DeletionVectors));
    }
    trials
}

fn slt_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(slt_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "slt") {
            files.push(path);
        }
    }
    files.sort();
    files
}

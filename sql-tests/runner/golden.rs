//! Reads each golden table, and compares names, types and rows, or the cause of the error.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use arrow::array::RecordBatchReader;
use itertools::Itertools;
use libtest_mimic::{Failed, Trial};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use regex::Regex;
use serde::Deserialize;

use crate::place::Place;
use crate::render::Printed;
use crate::session::{Outcome, Session};

/// Each cause in the manifest, with what a message must say to name it.
const CAUSES: [(&str, &str); 6] = [
    (
        "the protocol asks for reader version 99",
        r"(?i)reader version 99\b",
    ),
    (
        "the checkpoint has no metaData action",
        r"(?i)\bno metadata",
    ),
    ("the log has no protocol action", r"(?i)\bno protocol"),
    ("a live data file is missing", r"(?s)special.*VACUUM"),
    (
        "not a Delta table: there is no _delta_log folder",
        r"(?i)not a Delta table",
    ),
    (
        "commit 1 is missing between 0 and 2",
        r"(?i)(commit|version) 1\b|0{19}1\.json",
    ),
];

#[derive(Deserialize)]
#[serde(tag = "expect", rename_all = "lowercase")]
enum Case {
    Rows { rows: usize },
    Error { cause: String },
}

/// Without the tables there is one trial: ignored, except in CI, where it fails.
pub fn trials(folder: &Path) -> Vec<Trial> {
    let manifest = folder.join("manifest.json");
    let Ok(text) = fs::read_to_string(&manifest) else {
        let missing = format!("{} is missing: set ALLUVIUM_SHARED", manifest.display());
        return vec![crate::unavailable("golden (needs ../shared)", missing)];
    };
    let cases = || serde_json::from_str::<BTreeMap<String, Case>>(&text).unwrap();
    let mut trials = Vec::new();
    for (on_workers, place) in crate::places() {
        for (name, case) in cases() {
            let folder = folder.join(&name);
            let run = move || run(&folder, &case, on_workers);
            trials.push(Trial::test(format!("golden/{name}{place}"), run));
        }
    }
    trials
}

fn run(folder: &Path, case: &Case, on_workers: bool) -> Result<(), Failed> {
    let table = folder.canonicalize()?.join("delta").display().to_string();
    let sql = format!("SELECT * FROM delta.`{}`", table.replace('`', "``"));
    match (Session::new(&Place::new(None), on_workers).run(&sql), case) {
        (Outcome::Rows(actual), Case::Rows { rows }) => {
            let expected = read_parquet(&folder.join("expected.parquet"))?;
            assert_eq!(expected.rows.len(), *rows, "the manifest's row count");
            compare(actual, expected)
        }
        // The folder's name often states the cause, so it must not count.
        (Outcome::Error(message), Case::Error { cause }) => {
            check_cause(&message.replace(&table, "<table>"), cause)
        }
        (Outcome::Rows(_), Case::Error { cause }) => Err(format!("read, though {cause}").into()),
        (Outcome::Error(message) | Outcome::Broken(message), _) => Err(message.into()),
    }
}

fn read_parquet(path: &Path) -> Result<Printed, Failed> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()?;
    let schema = reader.schema();
    let batches: Vec<_> = reader.try_collect()?;
    Ok(Printed::new(&schema, &batches))
}

fn compare(actual: Printed, expected: Printed) -> Result<(), Failed> {
    if actual.schema != expected.schema {
        return Err(format!("expected {}\n but got {}", expected.schema, actual.schema).into());
    }
    let sorted = |printed: Printed| printed.rows.into_iter().sorted();
    let mut pairs = (sorted(expected).zip_longest(sorted(actual))).map(|p| p.left_and_right());
    match pairs.find(|(expected, actual)| expected != actual) {
        Some((expected, actual)) => {
            Err(format!("in sorted order, expected {expected:?}\n but got {actual:?}").into())
        }
        None => Ok(()),
    }
}

fn check_cause(message: &str, cause: &str) -> Result<(), Failed> {
    let (_, pattern) = (CAUSES.iter().find(|(known, _)| *known == cause))
        .ok_or_else(|| format!("add the cause \"{cause}\" to CAUSES"))?;
    if Regex::new(pattern)?.is_match(message) {
        return Ok(());
    }
    Err(format!("the message should say that {cause}: {message}").into())
}

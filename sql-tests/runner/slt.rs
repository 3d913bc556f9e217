//! Runs one `.slt` file, and compares or rewrites its expectations.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use libtest_mimic::Failed;
use regex::Regex;
use sqllogictest::{
    ColumnType, Condition, ExpectedError, QueryExpect, SortMode, StatementExpect, parse_file,
};

use crate::place::Place;
use crate::render::Printed;
use crate::session::{Outcome, Session};

const COPY_ON_WRITE: &str =
    "SET spark.databricks.delta.properties.defaults.enableDeletionVectors = false";

static CLASS_NAMES: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Z][A-Z0-9_.|]+$"));
static CLASS_IN_MESSAGE: LazyLock<Regex> = LazyLock::new(|| regex(r"\[([A-Z][A-Z0-9_]+)[\].]"));

#[derive(Clone, Copy, Default)]
pub struct Mode {
    pub copy_on_write: bool,
    pub on_workers: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Letter(char);

impl ColumnType for Letter {
    fn from_char(letter: char) -> Option<Self> {
        Some(Self(letter))
    }

    fn to_char(&self) -> char {
        self.0
    }
}

type Record = sqllogictest::Record<Letter>;

/// Runs every record, so that one run shows all that is wrong.
pub fn run(file: &Path, mode: Mode, place: &Place, rewrite: bool) -> Result<(), Failed> {
    let session = Session::new(place, mode.on_workers);
    if mode.copy_on_write {
        assert!(matches!(session.run(COPY_ON_WRITE), Outcome::Rows(_)));
    }

    let mut records: Vec<Record> = parse_file(file)?;
    let mut reports = Vec::new();
    for record in &mut records {
        let Some((line, sql)) = runnable(record)? else {
            continue;
        };
        let (actual, note) = match session.run(&place.expand(&sql)) {
            Outcome::Rows(mut printed) => {
                for row in &mut printed.rows {
                    *row = place.abbreviate(row);
                }
                (expecting_rows(record, printed), String::new())
            }
            Outcome::Error(message) => {
                let message = place.abbreviate(&message);
                (expecting_error(record, &message), message)
            }
            Outcome::Broken(fault) => {
                reports.push(format!("{line}: {fault}\n{record}"));
                continue;
            }
        };
        if rewrite {
            *record = actual;
        } else if !place.agree(&record.to_string(), &actual.to_string()) {
            let difference = difference(&record.to_string(), &actual.to_string());
            reports.push(format!(
                "{line}: (- the file, + Alluvium)\n{difference}\n{note}"
            ));
        }
    }

    if rewrite {
        fs::write(file, format!("{}\n", records.iter().join("\n").trim_end()))?;
    }
    if reports.is_empty() {
        return Ok(());
    }
    Err(reports.join("\n").into())
}

/// The line and SQL of a record that Alluvium is to run.
fn runnable(record: &Record) -> Result<Option<(String, String)>, Failed> {
    match record {
        Record::Statement {
            loc,
            conditions,
            sql,
            ..
        }
        | Record::Query {
            loc,
            conditions,
            sql,
            ..
        } => {
            let only_spark =
                |c: &Condition| matches!(c, Condition::OnlyIf { label } if label == "spark");
            Ok((!conditions.iter().any(only_spark)).then(|| (loc.to_string(), sql.clone())))
        }
        Record::Comment(_) | Record::Condition(_) | Record::Newline => Ok(None),
        other => Err(format!("Spark's runner has no such record: {other:?}").into()),
    }
}

/// The record as it must read for a success to pass.
fn expecting_rows(record: &Record, printed: Printed) -> Record {
    let mut record = record.clone();
    match &mut record {
        Record::Statement { expected, .. } => *expected = StatementExpect::Ok,
        Record::Query { expected, .. } => {
            let (sort_mode, label) = match expected {
                QueryExpect::Results {
                    sort_mode, label, ..
                } => (*sort_mode, label.take().filter(|label| label == "schema")),
                QueryExpect::Error(_) => (None, None),
            };
            let mut results = printed.rows;
            if sort_mode == Some(SortMode::RowSort) {
                results.sort();
            }
            if label.is_some() {
                results.insert(0, printed.schema);
            }
            *expected = QueryExpect::Results {
                types: printed.letters.chars().map(Letter).collect(),
                sort_mode,
                result_mode: None,
                label,
                results,
            };
        }
        _ => {}
    }
    record
}

/// The record as it must read for an error to pass.
fn expecting_error(record: &Record, message: &str) -> Record {
    let mut record = record.clone();
    match &mut record {
        Record::Statement {
            expected: StatementExpect::Error(error),
            ..
        }
        | Record::Query {
            expected: QueryExpect::Error(error),
            ..
        } if error_matches(error, message) => {}
        Record::Statement { expected, .. } => *expected = StatementExpect::Error(pattern(message)),
        Record::Query { expected, .. } => *expected = QueryExpect::Error(pattern(message)),
        _ => {}
    }
    record
}

fn error_matches(expected: &ExpectedError, message: &str) -> bool {
    match expected {
        ExpectedError::Inline(classes) if CLASS_NAMES.is_match(classes.as_str()) => {
            regex(&format!(r"\[(?:{classes})[\].]")).is_match(message)
        }
        ExpectedError::Inline(pattern) => pattern.is_match(message),
        _ => false,
    }
}

/// What a record would have to expect: the class, or else the first words.
fn pattern(message: &str) -> ExpectedError {
    let first_words = || regex::escape(&message.split_whitespace().take(6).join(" "));
    let class = CLASS_IN_MESSAGE.captures(message);
    ExpectedError::Inline(regex(
        &class.map_or_else(first_words, |found| found[1].to_owned()),
    ))
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

/// The lines of a record, with both versions of each line that differs.
fn difference(expected: &str, actual: &str) -> String {
    let pairs = expected.lines().zip_longest(actual.lines());
    pairs
        .flat_map(|pair| match pair.left_and_right() {
            (Some(old), Some(new)) if old == new => [Some(format!(" {old}")), None],
            (old, new) => [
                old.map(|old| format!("-{old}")),
                new.map(|new| format!("+{new}")),
            ],
        })
        .flatten()
        .join("\n")
}

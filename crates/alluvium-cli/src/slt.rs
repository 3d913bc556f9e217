//! `alluvium test`: a user's sqllogictest files.

use std::collections::HashMap;
use std::io::{self, Write};
use std::mem::take;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium::DeltaSessionExt;
use alluvium_error::{bail, err};
use alluvium_server::AFFECTED_ROWS;
use alluvium_sql::printable;
use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use sqllogictest::{
    AsyncDB, Condition, DBOutput, DefaultColumnType, Location, QueryExpect, Record, RecordOutput,
    Runner,
};

use crate::args::Args;
use crate::context::new_context;
use crate::errors;
use crate::errors::report;
use crate::output::text_rows;
use crate::script::read_text;

const ENGINE: &str = "alluvium";
/// Only files that include each other get this deep.
const MAX_INCLUDE_DEPTH: usize = 32;

type Records = Vec<Record<DefaultColumnType>>;

/// Returns whether all files passed.
pub async fn run(args: &Args, files: &[impl AsRef<Path>]) -> Result<bool> {
    let parsed = files.iter().map(|file| parse(file.as_ref(), 0));
    let mut all_passed = true;
    for (file, records) in files.iter().zip(parsed.collect::<Result<Vec<_>>>()?) {
        let verdict = match run_file(args, records).await {
            Ok(()) => "ok",
            Err(error) => {
                report(&error);
                all_passed = false;
                "FAILED"
            }
        };
        let name = file.as_ref().to_string_lossy();
        writeln!(io::stdout(), "{}: {verdict}", printable(&name)).map_err(errors::output_failed)?;
    }
    Ok(all_passed)
}

/// The crate's own reader of files panics on one that is not UTF-8.
fn parse(file: &Path, depth: usize) -> Result<Records> {
    let name = file.display().to_string();
    let invalid =
        |reason: String| DataFusionError::from(err!(INVALID_TEST_FILE, "{name}: {reason}"));
    if depth > MAX_INCLUDE_DEPTH {
        return Err(invalid("it includes itself".to_owned()));
    }
    let parsed = sqllogictest::parse_with_name(&tidied(&read_text(file)?), name.as_str());
    let (mut records, mut pending) = (Vec::new(), Vec::new());
    for mut record in parsed.map_err(|error| invalid(error.to_string()))? {
        // The parser hands the conditions of a `halt`, say, to the next statement.
        match &mut record {
            Record::Condition(condition) => pending.push(condition.clone()),
            Record::Comment(_) | Record::Newline | Record::Connection(_) => {}
            Record::Statement { conditions, .. }
            | Record::Query { conditions, .. }
            | Record::System { conditions, .. }
            | Record::Let { conditions, .. } => *conditions = take(&mut pending),
            _ if take(&mut pending).iter().all(holds) => {}
            _ => continue,
        }
        match record {
            Record::Include { filename, .. } => {
                records.extend(parse(&file.with_file_name(filename), depth + 1)?);
            }
            record => records.push(record),
        }
    }
    if depth == 0 && !records.iter().any(is_check) {
        return Err(invalid("it has no statement and no query".to_owned()));
    }
    Ok(records)
}

/// The parser takes a line for a separator only if no blank follows it.
fn tidied(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| match line.trim() {
        separator @ ("" | "----") => separator,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn holds(condition: &Condition) -> bool {
    match condition {
        Condition::OnlyIf { label } => label == ENGINE,
        Condition::SkipIf { label } => label != ENGINE,
    }
}

/// Queries with one label must give the same rows, which the crate does not check.
fn label_of(record: &Record<DefaultColumnType>) -> Option<(String, Location)> {
    match record {
        Record::Query {
            expected: QueryExpect::Results { label, .. },
            loc,
            ..
        } => Some((label.clone()?, loc.clone())),
        _ => None,
    }
}

fn is_check(record: &Record<DefaultColumnType>) -> bool {
    matches!(record, Record::Statement { .. } | Record::Query { .. })
}

async fn run_file(args: &Args, records: Records) -> Result<()> {
    let scratch = tempfile::tempdir()
        .map_err(|cause| err!(START_FAILED, "Cannot make a temporary warehouse: {cause}"))?;
    let warehouse = if args.names_warehouse {
        &args.warehouse
    } else {
        scratch.path()
    };
    let wants_count = Arc::new(AtomicBool::new(false));
    let mut runner = Runner::new(|| async {
        Ok(Connection {
            context: new_context(args, warehouse)?,
            wants_count: Arc::clone(&wants_count),
        })
    });
    runner.with_column_validator(|actual, expected| actual.len() == expected.len());
    let mut labelled = HashMap::new();
    for record in records
        .into_iter()
        .take_while(|record| !matches!(record, Record::Halt { .. }))
    {
        wants_count.store(
            matches!(record, Record::Statement { .. }),
            Ordering::Relaxed,
        );
        let label = label_of(&record);
        let output = runner.run_async(record).await.map_err(|error| {
            err!(
                TEST_FAILED,
                "{}",
                error.display(false).to_string().trim_end()
            )
        })?;
        if let (Some((label, place)), RecordOutput::Query { rows, .. }) = (label, output) {
            let values = rows.concat();
            if *labelled
                .entry(label.clone())
                .or_insert_with(|| values.clone())
                != values
            {
                let reason = format!("an earlier query labelled {label} gave other rows");
                bail!(TEST_FAILED, "{reason}\nat {place}");
            }
        }
    }
    Ok(())
}

struct Connection {
    context: SessionContext,
    wants_count: Arc<AtomicBool>,
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let frame = self.context.delta_sql(sql).await?;
        let schema = Arc::clone(frame.schema().inner());
        let mut rows = text_rows(frame, &self.context).await?;
        if self.wants_count.load(Ordering::Relaxed) {
            let affected = schema.index_of(AFFECTED_ROWS).ok().zip(rows.first());
            let affected = affected.and_then(|(column, row)| row[column].parse().ok());
            return Ok(DBOutput::StatementComplete(
                affected.unwrap_or(rows.len() as u64),
            ));
        }
        for cell in rows.iter_mut().flatten().filter(|cell| cell.is_empty()) {
            "(empty)".clone_into(cell);
        }
        let types = vec![DefaultColumnType::Any; schema.fields().len()];
        Ok(DBOutput::Rows { types, rows })
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        ENGINE
    }
}

//! `alluvium check`: what would keep a job from running.

use crate::script::Step;
use alluvium::front_end::Agenda;
use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use alluvium::front_end::set_parameters;
use alluvium::rehearsal::{Finding, Rehearsal};
use alluvium_error::{Classified, Error, class};
use alluvium_sql::printable;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::args::{Args, Format};
use crate::errors::{self, note};
use crate::script::Job;
use crate::script::Place;

const REFUSED: &str = "refused";
const MISSING: &str = "missing";
const UNCHECKED: &str = "unchecked";

#[derive(PartialEq, Eq, Hash, Clone)]
struct Row {
    place: Place,
    status: &'static str,
    class: Option<String>,
    cause: String,
    way_out: &'static str,
    /// The first line of the statement.
    statement: String,
}

/// Returns whether nothing is refused or missing.
pub async fn run(args: &Args, context: &SessionContext, paths: &[PathBuf]) -> Result<bool> {
    let agendas = agendas(args, paths)?;
    let (mut rehearsal, mut rows, mut places) =
        (Rehearsal::new(context).await?, Vec::new(), HashSet::new());
    for mut agenda in agendas {
        rehearsal.next_job()?;
        while let Some(step) = agenda.next(rehearsal.session())? {
            set_parameters(rehearsal.session(), &step.parameters, step.widgets)?;
            let (finding, sql) = match step.sql {
                Ok(sql) => (rehearsal.check(&sql).await, sql),
                Err(error) => (Some(Finding::Refused(error.into())), String::new()),
            };
            places.insert((step.place.clone(), sql.clone()));
            rows.extend(finding.map(|finding| Row::new(step.place, finding, &sql)));
        }
    }
    // A notebook that several others run is reported once.
    let rows = rows.into_iter().unique().collect_vec();
    write(&rows, args.format).map_err(errors::output_failed)?;
    let [refused, missing, unchecked] = [REFUSED, MISSING, UNCHECKED]
        .map(|status| rows.iter().filter(|row| row.status == status).count());
    note(format_args!(
        "Statements: {}. Refused: {refused}. Missing something: {missing}. Not fully checked: {unchecked}.",
        places.len()
    ));
    Ok(refused + missing == 0)
}

/// The files of a folder that only define a pipeline are checked together, after its other files.
fn agendas(args: &Args, paths: &[PathBuf]) -> Result<Vec<Agenda<Step>>> {
    let mut agendas = Vec::new();
    for path in paths {
        let jobs = match path.is_dir() {
            true => Job::of_folder(path, &args.parameters())?,
            false => vec![Job::of_file(path, &args.parameters())?],
        };
        let (pipeline, scripts): (Vec<_>, Vec<_>) = jobs
            .into_iter()
            .map(|job| job.steps)
            .partition(|steps| path.is_dir() && Agenda::is_pipeline(steps));
        agendas.extend(scripts.into_iter().map(Agenda::of_script));
        agendas.push(Agenda::of_folder(pipeline.into_iter().flatten().collect()));
    }
    Ok(agendas)
}

impl Row {
    fn new(place: Place, finding: Finding, sql: &str) -> Self {
        let of_error = |status, error: DataFusionError| {
            let cause = Error::find(&error)
                .map_or_else(|| error.shown(), |error| error.message().to_owned());
            (
                status,
                error.class().map(|class| class.to_string()),
                cause,
                way_out(&error, sql),
            )
        };
        let (status, class, cause, way_out) = match finding {
            Finding::Refused(error) => of_error(REFUSED, error),
            Finding::Missing(error) => of_error(MISSING, error),
            Finding::Unchecked(reason) => (
                UNCHECKED,
                None,
                reason.to_owned(),
                "Run it on a copy of the data.",
            ),
        };
        Self {
            place,
            status,
            class,
            cause,
            way_out,
            statement: alluvium::rehearsal::headline(sql),
        }
    }

    fn to_json(&self) -> Value {
        json!({"file": *self.place.file, "line": self.place.line, "cell": self.place.cell, "status": self.status, "class": self.class, "cause": self.cause, "way_out": self.way_out, "statement": self.statement})
    }
}

/// What to do instead. A message often names a closer way of its own.
fn way_out(error: &DataFusionError, sql: &str) -> &'static str {
    const GOVERNANCE: [&str; 9] = [
        "GRANT",
        "REVOKE",
        "DENY",
        "OWNER",
        "ROW FILTER",
        "MASK",
        "SHARE",
        "RECIPIENT",
        "CREDENTIAL",
    ];
    let says = |words: &[&str]| {
        Error::find(error)
            .is_some_and(|error| words.iter().any(|word| error.message().contains(word)))
    };
    match error.class() {
        Some(class::UNBOUND_SQL_PARAMETER | class::UNRESOLVED_VARIABLE) => {
            "Give a value by --param NAME=VALUE, or a default by CREATE WIDGET."
        }
        Some(class::MOUNT_NOT_FOUND) => "Run CREATE MOUNT once in this warehouse.",
        Some(class::UNRESOLVED_ROUTINE) => {
            "Define it by CREATE FUNCTION, or use one of docs/functions.md."
        }
        Some(class::UNRESOLVED_COLUMN) => "Correct the name, or add the column first.",
        _ if sql.is_empty() => "Mend the cell, or take it out of the notebook.",
        Some(class) if class.kind() == alluvium_error::Kind::NotFound => {
            "Create it before this statement, or give --warehouse one that has it."
        }
        _ if says(&GOVERNANCE) => {
            "Remove it, and control access by the permissions of the disk or the store."
        }
        _ if says(&["DROP PARTITION"]) => "Use DELETE ... WHERE.",
        _ if says(&["CLUSTERED BY"]) => "Use CLUSTER BY (columns).",
        Some(class) if class.kind() == alluvium_error::Kind::Unsupported => {
            "Remove or replace it; docs/migrating.md lists what to use instead."
        }
        _ => "Correct the statement; docs/statements.md has the forms.",
    }
}

fn write(rows: &[Row], format: Format) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match format {
        Format::Json => writeln!(out, "{}", Value::from_iter(rows.iter().map(Row::to_json))),
        Format::Ndjson => rows
            .iter()
            .try_for_each(|row| writeln!(out, "{}", row.to_json())),
        _ => rows.iter().try_for_each(
            |Row {
                 place,
                 status,
                 class,
                 cause,
                 way_out,
                 statement,
             }| {
                let cell = place
                    .cell
                    .map(|cell| format!(" (cell {cell})"))
                    .unwrap_or_default();
                let class = class
                    .as_ref()
                    .map(|class| format!("[{class}] "))
                    .unwrap_or_default();
                let lines = [statement.as_str(), way_out]
                    .into_iter()
                    .filter(|line| !line.is_empty())
                    .map(|line| format!("    {line}\n"))
                    .join("");
                write!(
                    out,
                    "{}",
                    printable(&format!(
                        "{}:{}{cell}: {status}: {class}{cause}\n{lines}",
                        place.file, place.line
                    ))
                )
            },
        ),
    }
}

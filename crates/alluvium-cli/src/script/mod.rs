//! The statements of a `-c`, a file or standard input.

mod decoding;
mod exports;
mod folder;
mod job;
mod run;

use alluvium::front_end::Agenda;
use datafusion::prelude::SessionContext;
use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use alluvium_error::Error;
use alluvium_sql::ScriptSplitter;
use datafusion::error::Result;

pub use self::decoding::read_text;
use self::decoding::{TextDecoder, unreadable};
use self::job::Origin;
pub use self::job::{Job, Parameters, Place, Step};

const STANDARD_INPUT: &str = "standard input";
const OPTION: &str = "the text of -c";

#[derive(Debug)]
pub enum Source {
    Text(String),
    File(PathBuf),
}

/// A statement that is ready to run.
pub struct Statement {
    pub sql: String,
    /// `None` in a `-c`.
    pub place: Option<Place>,
    pub parameters: Parameters,
    pub widgets: BTreeMap<String, String>,
}

pub struct Script {
    ready: Agenda<Step>,
    /// Set while standard input has more to give.
    input: Option<Input>,
}

struct Input {
    decoder: TextDecoder,
    splitter: ScriptSplitter,
    origin: Origin,
}

impl Script {
    /// Fails if any cell cannot run, so that none does.
    pub fn open(source: &Source, parameters: &Parameters) -> Result<Self> {
        let ready = match source {
            Source::Text(text) => {
                let mut job = Job::default();
                job.add_text(text.clone(), "", Origin::without_file(OPTION, parameters));
                Agenda::of_script(runnable(job.steps)?)
            }
            Source::File(path) if path == Path::new("-") => {
                return Ok(Self::standard_input(parameters));
            }
            Source::File(path) if path.is_dir() => {
                let steps = Job::of_folder(path, parameters)?
                    .into_iter()
                    .flat_map(|job| job.steps);
                Agenda::of_folder(runnable(steps.collect())?)
            }
            Source::File(path) => {
                Agenda::of_script(runnable(Job::of_file(path, parameters)?.steps)?)
            }
        };
        Ok(Self { ready, input: None })
    }

    /// Gives each statement as soon as its semicolon arrives.
    pub fn standard_input(parameters: &Parameters) -> Self {
        let input = Input {
            decoder: TextDecoder::new(),
            splitter: ScriptSplitter::keeping_magic(),
            origin: Origin::without_file(STANDARD_INPUT, parameters),
        };
        Self {
            ready: Agenda::as_written(Vec::new()),
            input: Some(input),
        }
    }

    pub fn next_statement(&mut self, context: &SessionContext) -> Result<Option<Statement>> {
        loop {
            if let Some(Step {
                sql,
                place,
                parameters,
                widgets,
                ..
            }) = self.ready.next(context)?
            {
                let place = Some(place).filter(|place| *place.file != *OPTION);
                return Ok(Some(Statement {
                    sql: sql?,
                    place,
                    parameters,
                    widgets,
                }));
            }
            let Some(input) = &mut self.input else {
                return Ok(None);
            };
            let (job, is_last) = input.read()?;
            self.input.take_if(|_| is_last);
            self.ready = Agenda::as_written(runnable(job.steps)?);
        }
    }
}

fn runnable(steps: Vec<Step>) -> Result<Vec<Step>> {
    match steps
        .iter()
        .find_map(|step| Some((step.sql.as_ref().err()?, &step.place)))
    {
        Some((error, place)) => Err(Error::new(
            error.class(),
            format!("{}\nThis is {place}. No cell has run.", error.message()),
        )
        .into()),
        None => Ok(steps),
    }
}

impl Input {
    /// Waits for more text. Gives the statements that it completes, and whether it was the last.
    fn read(&mut self) -> Result<(Job, bool)> {
        let (mut input, mut job) = (io::stdin().lock(), Job::default());
        let bytes = input
            .fill_buf()
            .map_err(|source| unreadable(STANDARD_INPUT, source))?;
        let (length, is_last) = (bytes.len(), bytes.is_empty());
        let text = self.decoder.decode(bytes, is_last, STANDARD_INPUT)?;
        input.consume(length);
        let split = match self.splitter.push(&text) {
            Ok(()) if is_last => self.splitter.finish(),
            pushed => pushed,
        };
        job.steps
            .extend(split.err().map(|error| self.origin.refusal(error)));
        // A notebook is read to its end first, as any of its cells may refuse it.
        while (is_last || !self.splitter.is_notebook())
            && let Some(statement) = self.splitter.next_statement()
        {
            job.add(statement, &self.origin);
        }
        Ok((job, is_last))
    }
}

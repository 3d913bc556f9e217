//! The statements of a script or a notebook, with those of the notebooks that it runs in their places.

use alluvium::front_end::Scheduled;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use alluvium_error::{Error, bail, err};
use alluvium_sql::{ScriptSplitter, ScriptStatement, foreign_cell};
use datafusion::error::Result;
use itertools::Itertools;

use super::decoding::read_text;
use super::exports::SqlForm;
use super::run::Run;

/// A few notebooks that each run the next twice would otherwise make more than memory holds.
const MAX_RUNS: usize = 10_000;
const MAX_DEPTH: usize = 100;

pub type Parameters = Rc<BTreeMap<String, String>>;

/// A statement, or the reason why a cell cannot run.
pub struct Step {
    pub sql: Result<String, Error>,
    pub place: Place,
    pub parameters: Parameters,
    /// The defaults of the widgets that were saved with the notebook that starts here.
    pub widgets: BTreeMap<String, String>,
    /// As in [`Scheduled::starts_file`].
    pub starts_file: bool,
}

impl Scheduled for Step {
    fn sql(&self) -> &str {
        self.sql.as_deref().unwrap_or_default()
    }

    fn starts_file(&self) -> bool {
        self.starts_file
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub file: Rc<str>,
    pub line: usize,
    pub cell: Option<usize>,
    is_line_of_cell: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cell {
            Some(cell) if self.is_line_of_cell => {
                write!(f, "line {} of cell {cell} of {}", self.line, self.file)
            }
            _ => write!(f, "line {} of {}", self.line, self.file),
        }
    }
}

/// A text whose statements are being read.
pub(super) struct Origin {
    pub name: Rc<str>,
    /// Where the paths of its `%run` start.
    pub folder: PathBuf,
    pub parameters: Parameters,
    pub counts_lines_by_cell: bool,
}

impl Origin {
    pub fn without_file(name: &str, parameters: &Parameters) -> Self {
        Self {
            name: name.into(),
            folder: PathBuf::new(),
            parameters: Rc::clone(parameters),
            counts_lines_by_cell: false,
        }
    }

    pub fn refusal(&self, error: Error) -> Step {
        let place = Place {
            file: Rc::clone(&self.name),
            line: error.place().map_or(1, |place| place.line),
            cell: None,
            is_line_of_cell: false,
        };
        Step {
            sql: Err(error),
            place,
            parameters: Rc::clone(&self.parameters),
            widgets: BTreeMap::new(),
            starts_file: false,
        }
    }
}

#[derive(Default)]
pub struct Job {
    pub steps: Vec<Step>,
    /// The file of each `%run`, with links resolved.
    pub called: Vec<PathBuf>,
    pub has_cycle: bool,
    /// They go with the next step.
    saved_widgets: BTreeMap<String, String>,
    /// The files that are being read, each as resolved and as named.
    open: Vec<(PathBuf, Rc<str>)>,
}

impl Job {
    pub fn of_file(file: &Path, parameters: &Parameters) -> Result<Self> {
        let mut job = Self::default();
        job.add_file(file, parameters)?;
        Ok(job)
    }

    /// The job of a file that cannot be read.
    pub fn refused(file: &Path, error: Error) -> Self {
        let origin = Origin::without_file(&file.display().to_string(), &Parameters::default());
        Self {
            steps: vec![origin.refusal(error)],
            ..Self::default()
        }
    }

    fn add_file(&mut self, file: &Path, parameters: &Parameters) -> Result<()> {
        let text = read_text(file)?;
        let mut origin = Origin::without_file(&file.display().to_string(), parameters);
        origin.folder = file.parent().map(Path::to_owned).unwrap_or_default();
        self.open.push((resolved(file), Rc::clone(&origin.name)));
        self.add_text(
            text,
            &file.extension().unwrap_or_default().to_string_lossy(),
            origin,
        );
        self.open.pop();
        Ok(())
    }

    pub(super) fn add_text(&mut self, text: String, extension: &str, mut origin: Origin) {
        let mut splitter = ScriptSplitter::keeping_magic();
        let split = SqlForm::of(text, extension).and_then(|mut form| {
            form.widgets.append(&mut self.saved_widgets);
            (self.saved_widgets, origin.counts_lines_by_cell) =
                (form.widgets, form.counts_lines_by_cell);
            splitter.push(&form.text).and_then(|()| splitter.finish())
        });
        while let Some(statement) = splitter.next_statement() {
            self.add(statement, &origin);
        }
        self.steps
            .extend(split.err().map(|error| origin.refusal(error)));
    }

    pub(super) fn add(&mut self, statement: ScriptStatement, origin: &Origin) {
        let cell = statement.cell.map(|cell| cell.number);
        let above = statement
            .cell
            .filter(|_| origin.counts_lines_by_cell)
            .map_or(0, |cell| cell.marker_line);
        let place = Place {
            file: Rc::clone(&origin.name),
            line: statement.line - above,
            cell,
            is_line_of_cell: origin.counts_lines_by_cell,
        };
        let sql = match statement.magic.as_deref() {
            None => Ok(statement.sql),
            Some("run") => match self.run(&statement.sql, origin) {
                Ok(()) => return,
                Err(error) => Err(error),
            },
            Some(language) => Err(foreign_cell(cell.unwrap_or(1), language)),
        };
        self.steps.push(Step {
            sql,
            place,
            parameters: Rc::clone(&origin.parameters),
            widgets: std::mem::take(&mut self.saved_widgets),
            starts_file: false,
        });
    }

    fn run(&mut self, text: &str, caller: &Origin) -> Result<(), Error> {
        let run = Run::parse(text, &caller.parameters)?;
        let file = run.file(&caller.folder)?;
        let real = resolved(&file);
        if let Some(first) = self.open.iter().position(|(open, _)| *open == real) {
            self.has_cycle = true;
            let names = self.open[first..]
                .iter()
                .chain([&self.open[first]])
                .map(|(_, name)| name);
            bail!(
                INVALID_NOTEBOOK,
                "%run goes round in a cycle: {}",
                names.format(" -> ")
            );
        } else if self.called.len() >= MAX_RUNS || self.open.len() > MAX_DEPTH {
            bail!(
                INVALID_NOTEBOOK,
                "A job can have at most {MAX_RUNS} runs of notebooks, {MAX_DEPTH} inside each other"
            );
        }
        self.called.push(real);
        let parameters = caller
            .parameters
            .as_ref()
            .clone()
            .into_iter()
            .chain(run.arguments)
            .collect();
        self.add_file(&file, &Rc::new(parameters)).map_err(|error| {
            Error::find(&error)
                .cloned()
                .unwrap_or_else(|| err!(SCRIPT_NOT_READABLE, "{error}"))
        })
    }
}

/// Two names of one file give the same path.
pub fn resolved(file: &Path) -> PathBuf {
    file.canonicalize().unwrap_or_else(|_| file.to_owned())
}

//! The command line's options.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, value_parser};
use clap_complete::Shell;

use crate::WRONG_USAGE;
use crate::cluster::{ClusterArgs, WorkerArgs};
use crate::errors::note;
use crate::script::{Parameters, Source};
use crate::serve::ServeArgs;

const DEFAULT_WAREHOUSE: &str = "./warehouse";

/// SQL on Delta Lake tables, in the dialect of Spark and Databricks.
///
/// Without -c or -f, runs the script on standard input, or a shell on a terminal.
#[derive(Debug, Parser)]
#[command(name = "alluvium", version)]
pub struct Args {
    /// Folder or object-store URL of the catalog and the managed tables; created when first written
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "ALLUVIUM_WAREHOUSE",
        default_value = DEFAULT_WAREHOUSE,
        value_parser = OsStringValueParser::new().map(PathBuf::from).try_map(warehouse),
    )]
    pub warehouse: PathBuf,

    /// Statements to run, separated by semicolons; repeatable
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// A script to run, a folder of a pipeline's scripts, or - for standard input; repeatable
    #[arg(short, long)]
    file: Vec<PathBuf>,

    /// A string for :NAME, ${NAME} and the widget NAME; repeatable
    #[arg(long = "param", global = true, value_name = "NAME=VALUE", value_parser = parse_parameter)]
    params: Vec<(String, String)>,

    /// How results are written to standard output
    #[arg(long, global = true, value_enum, default_value_t = Format::Table)]
    pub format: Format,

    /// Write each statement's time to standard error
    #[arg(long)]
    pub timing: bool,

    /// Go on after a statement fails
    #[arg(long)]
    pub keep_going: bool,

    /// Threads for queries and writes [default: one per core]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Memory for queries and writes, such as 512M or 4G; past it, work spills to disk [default: three quarters of what the process may use]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    #[command(flatten)]
    pub cluster: ClusterArgs,

    #[command(subcommand)]
    pub action: Option<Action>,

    /// Each -c and -f, in the order given.
    #[arg(skip)]
    pub sources: Vec<Source>,

    /// Whether `warehouse` is on the command line itself.
    #[arg(skip)]
    pub names_warehouse: bool,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Refresh streaming tables and materialized views, each after those that it reads
    Refresh {
        /// Go on until stopped, with this pause between rounds, such as 200ms, 5s or 1m
        #[arg(long, value_name = "INTERVAL", value_parser = parse_interval)]
        watch: Option<Duration>,

        /// The tables to refresh [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Serve the warehouse over Arrow Flight SQL, to ADBC and JDBC clients
    Serve(Box<ServeArgs>),
    /// Do the work of coordinators that name this process in --workers
    Worker(Box<WorkerArgs>),
    /// List the statements of a job that would be refused, without running it or opening its data
    Check {
        /// Scripts and notebooks, or folders of them
        #[arg(value_name = "FILE|FOLDER", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Run sqllogictest files, each in an empty warehouse unless --warehouse is given
    Test {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Print the script that completes these options in a shell
    Completions { shell: Shell },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Aligned columns, for people
    Table,
    /// A line per value, for wide rows
    Vertical,
    /// A header, then a line per row
    Csv,
    /// A JSON object per row
    Ndjson,
    /// A line per statement, with an array of objects
    Json,
    /// An Arrow IPC stream per result
    Arrow,
}

impl Args {
    /// Exits with status 2 on wrong usage.
    pub fn parse_line(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> Self {
        let matches = Self::command()
            .try_get_matches_from(arguments)
            .unwrap_or_else(|error| exit(&error));
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| exit(&error));
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let texts = positions("command").zip(args.command.drain(..).map(Source::Text));
        let files = positions("file").zip(args.file.drain(..).map(Source::File));
        let mut sources: Vec<_> = texts.chain(files).collect();
        sources.sort_by_key(|(position, _)| *position);
        args.sources = sources.into_iter().map(|(_, source)| source).collect();
        args.names_warehouse = matches.value_source("warehouse") == Some(ValueSource::CommandLine);
        if let Some(Action::Worker(_)) = args.action {
            let warehouse = args.names_warehouse.then_some("--warehouse");
            if let Some(option) = args.cluster.coordinator_option().or(warehouse) {
                let message =
                    format!("a worker has no use for {option}; give it to the coordinator");
                exit(&Self::command().error(ErrorKind::ArgumentConflict, message));
            }
        }
        args
    }

    pub fn write_completions(shell: Shell) -> io::Result<()> {
        // The generator panics if its writer fails.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "alluvium", &mut script);
        io::stdout().write_all(&script)
    }

    pub fn parameters(&self) -> Parameters {
        Rc::new(self.params.iter().cloned().collect())
    }

    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        self.threads.map_or_else(cores, usize::from)
    }
}

/// clap would start an error with `error: `, and scripts look for `Error: `.
fn exit(error: &clap::Error) -> ! {
    match error.to_string().strip_prefix("error: ") {
        Some(message) => note(format_args!("Error: {}", message.trim_end())),
        None => error.exit(),
    }
    std::process::exit(WRONG_USAGE.into())
}

fn warehouse(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_file() {
        Err("this is a file; give a folder")
    } else if path.as_os_str().is_empty() {
        Ok(DEFAULT_WAREHOUSE.into())
    } else {
        Ok(path)
    }
}

pub fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("give a key, = and a value")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// The value is kept as it is, blanks and all.
fn parse_parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("give a name, = and a value")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A bare number counts seconds.
pub fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "ms" => Some(0.001),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(unit)
        .map(|(number, unit)| number * unit);
    let interval = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    interval
        .filter(|interval| !interval.is_zero())
        .ok_or("give an interval such as 200ms, 5s or 1m")
}

pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = alluvium_log::parse_size(text).and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("give a size such as 512M or 4G")
}

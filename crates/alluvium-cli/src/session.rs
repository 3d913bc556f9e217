//! One session: runs statements, and reports their results, warnings, errors and times.

use std::io::{self, ErrorKind, IsTerminal};
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvium::DeltaSessionExt;
use alluvium::front_end::{
    Planned, fail_transaction, open_transaction, set_parameters, take_statement_warnings,
};
use alluvium_error::{Classified, Error, class, err};
use alluvium_sql::escape_variables;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::args::{Action, Args};
use crate::context::new_context;
use crate::errors::{note, report, warn};
use crate::interrupt::{Interrupts, Role, Signal};
use crate::output::{ResultWriter, Style, text_rows};
use crate::progress::Progress;
use crate::runtime::Runtime;
use crate::script::{Parameters, Script};
use crate::{check, errors, progress, refresh, runtime, slt};

const SHELL_ROWS: usize = 40;
const LOOKUP_TIME: Duration = Duration::from_secs(1);

pub struct Session {
    context: SessionContext,
    runtime: Runtime,
    interrupts: Interrupts,
    pub style: Style,
    pub timing: bool,
    /// Those of `--param`.
    pub parameters: Parameters,
    interactive: bool,
    /// Why no further statement may start.
    stop: Option<DataFusionError>,
    all_succeeded: bool,
}

impl Session {
    pub fn start(args: &Args, interactive: bool) -> Result<Self> {
        let runtime = runtime::start(args)?;
        let context = new_context(args, &args.warehouse)?;
        let role = match args.action {
            Some(Action::Serve(_)) => Role::Server,
            _ if interactive => Role::Shell,
            _ => Role::Script,
        };
        let is_worker = matches!(args.action, Some(Action::Worker(_)));
        let is_watch = matches!(args.action, Some(Action::Refresh { watch: Some(_), .. }));
        let interrupts = Interrupts::watch(role, move |reason| {
            if is_worker || (is_watch && reason == Signal::CtrlC) {
                // That is how they end.
                std::process::exit(0);
            }
            progress::erase();
            report(&match reason {
                Signal::CtrlC => errors::cancelled(),
                Signal::Terminate => err!(CANCELLED, "Ended by SIGTERM").into(),
            });
            std::process::exit(1);
        });
        Ok(Self {
            context,
            runtime,
            interrupts: interrupts.map_err(errors::no_thread)?,
            style: Style {
                format: args.format,
                max_rows: NonZero::new(SHELL_ROWS).filter(|_| interactive),
            },
            timing: args.timing,
            parameters: args.parameters(),
            interactive,
            stop: None,
            all_succeeded: true,
        })
    }

    pub fn status(&self) -> u8 {
        u8::from(!self.all_succeeded)
    }

    /// An error that this returns has been reported, with the statement's `place` in its script.
    pub fn run(&mut self, sql: &str, place: Option<&str>) -> Result<()> {
        let started = Instant::now();
        let outcome = match self.stop.take() {
            Some(reason) => Err(reason),
            None => self.run_cancellably(sql),
        };
        let elapsed = started.elapsed();
        match self.interactive {
            true => self.report_warnings(),
            // A script has until its end to read the variables that it sets.
            false => take_statement_warnings(&self.context).iter().for_each(warn),
        }
        if let Err(error) = &outcome {
            self.all_succeeded = false;
            fail_transaction(&self.context);
            report(error);
            if let Some(place) = place {
                note(format_args!("The statement starts on {place}."));
            }
        }
        if self.timing {
            note(format_args!("Elapsed {:.6} s", elapsed.as_secs_f64()));
        }
        outcome
    }

    /// An error that this returns has been reported.
    pub fn run_script(&mut self, mut script: Script, keeps_going: bool) -> Result<()> {
        while let Some(statement) = script.next_statement(&self.context).inspect_err(report)? {
            set_parameters(&self.context, &statement.parameters, statement.widgets)?;
            let outcome = self.run(
                &statement.sql,
                statement.place.map(|place| place.to_string()).as_deref(),
            );
            set_parameters(&self.context, &self.parameters, [])?;
            match outcome {
                Err(error)
                    if keeps_going && !error.is(class::CANCELLED) && !is_output_lost(&error) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Rolls back a transaction that is still open, which makes the run a failure. Returns whether
    /// there was one.
    pub fn roll_back_unended(&mut self) -> bool {
        let Some(open) = open_transaction(&self.context) else {
            return false;
        };
        self.all_succeeded = false;
        let error = err!(
            TRANSACTION_NOT_ENDED,
            "The input ended inside a transaction, which was rolled back. Only COMMIT keeps its changes"
        );
        match open.has_failed() {
            true => note("The transaction was rolled back."),
            false => report(&error.into()),
        }
        let rollback = self.context.delta_sql("ROLLBACK");
        if let Err(error) = self.runtime.handle.block_on(rollback) {
            report(&error);
        }
        true
    }

    /// Shows a transaction as `psql` does: `*` while it is open, and `!` once it has failed.
    pub fn prompt(&self) -> &'static str {
        match open_transaction(&self.context) {
            None => "alluvium> ",
            Some(open) if open.has_failed() => "alluvium!> ",
            Some(_) => "alluvium*> ",
        }
    }

    /// A small result as text, for the shell's own commands.
    pub fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let work = self.interrupts.cancellable(rows(&self.context, sql));
        self.runtime.handle.block_on(work).0
    }

    pub fn lookup(&self) -> Lookup {
        Lookup {
            context: self.context.clone(),
            runtime: self.runtime.handle.clone(),
        }
    }

    pub fn act(&mut self, args: &Args, action: &Action) -> Result<()> {
        match action {
            Action::Refresh { watch, names } => {
                let all_succeeded = &mut self.all_succeeded;
                let work = refresh::run(&self.context, names, *watch, args.format, all_succeeded);
                match self
                    .runtime
                    .handle
                    .block_on(self.interrupts.cancellable(work))
                    .0
                {
                    // That is how a watch ends.
                    Err(error) if error.is(class::CANCELLED) && watch.is_some() => {}
                    outcome => outcome?,
                }
            }
            Action::Serve(serve) => {
                let work = serve.run(&self.context, self.interrupts.next());
                self.runtime.handle.block_on(work)?;
            }
            Action::Worker(worker) => {
                self.runtime
                    .handle
                    .block_on(worker.run(&self.context, &args.cluster))?;
            }
            Action::Check { paths } => {
                let work = self
                    .interrupts
                    .cancellable(check::run(args, &self.context, paths));
                self.all_succeeded &= self.runtime.handle.block_on(work).0?;
            }
            Action::Test { files } => {
                let work = self.interrupts.cancellable(slt::run(args, files));
                self.all_succeeded &= self.runtime.handle.block_on(work).0?;
            }
            Action::Completions { shell } => {
                Args::write_completions(*shell).map_err(errors::output_failed)?
            }
        }
        Ok(())
    }

    pub fn report_warnings(&self) {
        self.context.take_delta_warnings().iter().for_each(warn);
    }

    fn run_cancellably(&mut self, sql: &str) -> Result<()> {
        let work = self.interrupts.cancellable(self.execute(sql));
        let (outcome, interrupted) = self.runtime.handle.block_on(work);
        if interrupted && !self.interactive {
            self.stop = Some(errors::cancelled());
        }
        match outcome {
            // The reader has all it wants, as with `| head`.
            Err(error) if is_broken_pipe(&error) => {
                self.stop = Some(
                    err!(
                        OUTPUT_CLOSED,
                        "Standard output was closed, so the rest of the script did not run"
                    )
                    .into(),
                );
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        if sql.starts_with('.') {
            let hint = "Commands that start with a dot work only at the shell's prompt";
            return Err(errors::invalid_command(hint));
        }
        // `delta_sql` would run a write before there is a plan whose progress can be shown.
        let frame = Planned::new(&self.context, sql, None)
            .await?
            .past_block()
            .await?
            .frame;
        let task = Arc::new(frame.task_ctx());
        let plan = frame.create_physical_plan().await?;
        let mut batches = execute_stream(Arc::clone(&plan), task)?;
        let zone = alluvium_spark::parse_time_zone(&self.context.delta_time_zone())?;
        let mut writer = ResultWriter::new(self.style, &batches.schema(), zone)?;
        let progress = Progress::follow(&plan);
        let prints_beside_progress = writer.streams() && std::io::stdout().is_terminal();
        while let Some(batch) = batches.try_next().await? {
            if prints_beside_progress {
                progress.clear();
            }
            writer.write(&batch)?;
            // A stream that is always ready would never let a cancellation through.
            tokio::task::yield_now().await;
        }
        progress.clear();
        writer.finish()
    }
}

/// Whether no further result could be shown.
pub fn is_output_lost(error: &DataFusionError) -> bool {
    error.is(class::OUTPUT_FAILED) || error.is(class::OUTPUT_CLOSED)
}

fn is_broken_pipe(error: &DataFusionError) -> bool {
    let cause = Error::find(error).and_then(Error::cause::<io::Error>);
    error.is(class::OUTPUT_FAILED)
        && cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

/// Looks names up for the shell's completion.
pub struct Lookup {
    context: SessionContext,
    runtime: Handle,
}

impl Lookup {
    /// None if the statement fails, or would keep the user waiting.
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        // A lookup that fails must not fail the user's transaction.
        let context = match self.context.in_delta_transaction() {
            true => self.context.new_delta_session(),
            false => Ok(self.context.clone()),
        };
        let Ok(context) = context else {
            return Vec::new();
        };
        let rows = async { timeout(LOOKUP_TIME, rows(&context, sql)).await };
        let rows = self.runtime.block_on(rows);
        self.context.take_delta_warnings();
        rows.ok().and_then(Result::ok).unwrap_or_default()
    }
}

async fn rows(context: &SessionContext, sql: &str) -> Result<Vec<Vec<String>>> {
    let frame = context.delta_sql(&escape_variables(sql)).await?;
    text_rows(frame, context).await
}

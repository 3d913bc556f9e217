//! The `alluvium` command: runs SQL from arguments, files, standard input or a shell.

mod args;
mod error;
mod interrupt;
mod output;
mod refresh;
mod script;
mod session;
mod shell;

use std::io::IsTerminal;
use std::process::ExitCode;

use args::{Action, Args};
use error::{Error, Result, report};
use script::Script;
use session::Session;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plans are walked recursively. A stack takes memory only as far as it is used.
const STACK_SIZE: usize = 64 << 20;
const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    let args = Args::from_command_line();
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
    let outcome = match thread.spawn(move || run(&args)) {
        Ok(thread) => thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Error::Start(error)),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            report(&error);
            match error {
                Error::Script { .. } | Error::Encoding { .. } => WRONG_USAGE.into(),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

/// Returns whether every statement succeeded.
fn run(args: &Args) -> Result<bool> {
    // All files are read first, so that a misspelt name does not leave half the work done.
    let mut scripts: Vec<_> = args
        .sources
        .iter()
        .map(Script::open)
        .collect::<Result<_>>()?;
    let interactive = scripts.is_empty() && args.action.is_none() && std::io::stdin().is_terminal();
    let mut session = Session::start(args, interactive)?;
    if interactive {
        shell::run(&mut session)?;
        return Ok(session.all_succeeded());
    }
    if scripts.is_empty() && args.action.is_none() {
        scripts.push(Script::standard_input());
    }
    for mut script in scripts {
        while let Some(statement) = script.next_statement()? {
            let Err(error) = session.run(&statement.sql, script.place_of(&statement).as_deref())
            else {
                continue;
            };
            if !args.keep_going || !matches!(error, Error::Statement(_)) {
                return Ok(false);
            }
        }
    }
    if let Some(Action::Refresh { watch, names }) = &args.action {
        session.refresh(names, *watch)?;
    }
    Ok(session.all_succeeded())
}

//! The `alluvium` command: runs SQL from arguments, files, standard input or a shell.

mod args;
mod check;
mod cluster;
mod context;
mod errors;
mod interrupt;
mod listen;
mod output;
mod progress;
mod refresh;
mod runtime;
mod script;
mod serve;
mod session;
mod shell;
mod slt;
mod warnings;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use args::Args;
use datafusion::error::Result;
use errors::{exit_status, report};
use script::Script;
use session::Session;

/// Plans are walked recursively. A stack takes memory only as far as it is used.
pub const STACK_SIZE: usize = 64 << 20;
const WRONG_USAGE: u8 = 2;

/// Runs a command line, which starts with the name of the program, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let args = Args::parse_line(arguments);
    warnings::show_logged();
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
    let outcome = match thread.spawn(move || run(&args)) {
        Ok(thread) => thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(errors::no_thread(error)),
    };
    // Inside Python, nothing else would.
    _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        report(&error);
        exit_status(&error)
    })
}

fn run(args: &Args) -> Result<u8> {
    // All files are read first, so that a misspelt name does not leave half the work done.
    let mut scripts: Vec<_> = args
        .sources
        .iter()
        .map(|source| Script::open(source, &args.parameters()))
        .collect::<Result<_>>()?;
    let interactive = scripts.is_empty() && args.action.is_none() && std::io::stdin().is_terminal();
    let editor = interactive.then(shell::editor).transpose()?;
    let mut session = Session::start(args, interactive)?;
    if let Some(editor) = editor {
        let outcome = shell::run(&mut session, editor);
        session.roll_back_unended();
        return outcome.map(|()| session.status());
    }
    if scripts.is_empty() && args.action.is_none() {
        scripts.push(Script::standard_input(&args.parameters()));
    }
    let outcome =
        (scripts.into_iter()).try_for_each(|script| session.run_script(script, args.keep_going));
    session.report_warnings();
    let was_unended = session.roll_back_unended();
    if let Err(error) = outcome {
        return Ok(exit_status(&error));
    }
    if was_unended {
        return Ok(session.status());
    }
    if let Some(action) = &args.action {
        session.act(args, action)?;
    }
    Ok(session.status())
}

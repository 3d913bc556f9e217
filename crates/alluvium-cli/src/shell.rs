//! The interactive shell.

use alluvium_sql::ScriptSplitter;
use rustyline::config::{Behavior, Config};
use rustyline::{DefaultEditor, error::ReadlineError};

use crate::error::{Error, Result, note};
use crate::session::Session;

const PROMPT: &str = "alluvium> ";
const CONTINUATION: &str = "     ...> ";

pub fn run(session: &mut Session) -> Result<()> {
    // Prompts go to the terminal even when results are redirected.
    let config = Config::builder().behavior(Behavior::PreferTerm).build();
    let mut editor = DefaultEditor::with_config(config)?;
    let version = env!("CARGO_PKG_VERSION");
    note(format_args!(
        "Alluvium {version}. End a statement with a semicolon; Ctrl-D leaves."
    ));
    while let Some(mut statements) = read_statements(&mut editor)? {
        while let Some(statement) = statements.next_statement() {
            match session.run(&statement.sql, None) {
                Ok(()) => {}
                // What was typed after it may depend on it.
                Err(Error::Statement(_) | Error::Cancelled) => break,
                Err(_) => return Ok(()),
            }
        }
    }
    Ok(())
}

/// Reads lines until no statement is left open. `None` when the user leaves.
fn read_statements(editor: &mut DefaultEditor) -> Result<Option<ScriptSplitter>> {
    let mut splitter = ScriptSplitter::default();
    let mut entry = String::new();
    loop {
        let line = match editor.readline(if entry.is_empty() {
            PROMPT
        } else {
            CONTINUATION
        }) {
            Ok(line) if entry.is_empty() && is_farewell(&line) => return Ok(None),
            Ok(line) => line + "\n",
            Err(ReadlineError::Interrupted) => return Ok(Some(ScriptSplitter::default())),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        splitter.push(&line);
        entry.push_str(&line);
        if !splitter.is_mid_statement() {
            editor.add_history_entry(entry.trim_end())?;
            return Ok(Some(splitter));
        }
    }
}

fn is_farewell(line: &str) -> bool {
    let word = line.trim().trim_start_matches('.').trim_end_matches(';');
    word.eq_ignore_ascii_case("exit") || word.eq_ignore_ascii_case("quit")
}

//! The interactive shell.

mod commands;
mod complete;
mod editing;
mod help;

use std::path::PathBuf;

use alluvium_error::err;
use alluvium_sql::{ScriptSplitter, split_script};
use datafusion::error::{DataFusionError, Result};
use rustyline::Editor;
use rustyline::config::{Behavior, ColorMode, CompletionType, Config};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;

use self::editing::SqlHelper;
use crate::errors::note;
use crate::output::uses_color;
use crate::session::Session;

const HISTORY_ENTRIES: usize = 1000;

#[derive(Debug, PartialEq)]
enum Step {
    Statement(String),
    /// A line that starts with a dot, without it.
    Command(String),
    Leave,
}

type LineEditor = Editor<SqlHelper, DefaultHistory>;

fn terminal_failed(cause: ReadlineError) -> DataFusionError {
    err!(TERMINAL_FAILED, "Cannot use the terminal: {cause}").into()
}

/// Call this before the session starts: it replaces any handler of Ctrl-C that is there already.
pub fn editor() -> Result<LineEditor> {
    let config = Config::builder()
        // Prompts go to the terminal even when results are redirected.
        .behavior(Behavior::PreferTerm)
        .completion_type(CompletionType::List)
        .color_mode(if uses_color() {
            ColorMode::Enabled
        } else {
            ColorMode::Disabled
        })
        .max_history_size(HISTORY_ENTRIES)
        .map_err(terminal_failed)?;
    Editor::with_config(config.build()).map_err(terminal_failed)
}

pub fn run(session: &mut Session, mut editor: LineEditor) -> Result<()> {
    editor.set_helper(Some(SqlHelper::new(session.lookup())));
    // The shell works as well without a history that lasts.
    let history = history_file();
    let _ = history.as_ref().map(|file| editor.load_history(file));
    let version = env!("CARGO_PKG_VERSION");
    note(format_args!(
        "Alluvium {version}. End a statement with a semicolon. Type .help for help; Ctrl-D leaves."
    ));
    loop {
        let entry = match editor.readline(session.prompt()) {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(terminal_failed(error)),
        };
        if !may_hold_secret(&entry) {
            editor
                .add_history_entry(entry.trim())
                .map_err(terminal_failed)?;
            let _ = history.as_ref().map(|file| editor.append_history(file));
        }
        for step in steps(&entry).unwrap_or_else(|| vec![Step::Statement(entry)]) {
            let outcome = match step {
                Step::Statement(sql) => session.run(&sql, None),
                Step::Command(line) => commands::run(session, &line),
                Step::Leave => return Ok(()),
            };
            match outcome {
                Ok(()) => {}
                Err(error) if crate::session::is_output_lost(&error) => return Ok(()),
                // What was typed after it may depend on it.
                Err(_) => break,
            }
        }
    }
}

/// `None` while a statement is left open.
fn steps(entry: &str) -> Option<Vec<Step>> {
    let (mut splitter, mut steps) = (ScriptSplitter::default(), Vec::new());
    for line in entry.lines() {
        let bare = Some(line.trim().trim_end_matches(';')).filter(|_| !splitter.is_mid_statement());
        match bare.map(|bare| (bare, bare.strip_prefix('.'))) {
            Some((bare, command)) if is_farewell(command.unwrap_or(bare)) => {
                steps.push(Step::Leave)
            }
            Some((bare, _)) if bare.eq_ignore_ascii_case("help") => {
                steps.push(Step::Command("help".to_owned()))
            }
            Some((_, Some(command))) => steps.push(Step::Command(command.to_owned())),
            _ => {
                if splitter.push(&format!("{line}\n")).is_err() {
                    // Running it in one piece reports the cell, and runs none.
                    return Some(vec![Step::Statement(entry.to_owned())]);
                }
            }
        }
        let ready = std::iter::from_fn(|| splitter.next_statement());
        steps.extend(ready.map(|statement| Step::Statement(statement.sql)));
    }
    (!splitter.is_mid_statement()).then_some(steps)
}

fn is_farewell(word: &str) -> bool {
    word.eq_ignore_ascii_case("exit") || word.eq_ignore_ascii_case("quit")
}

/// An empty `ALLUVIUM_HISTORY` keeps none.
fn history_file() -> Option<PathBuf> {
    match std::env::var_os("ALLUVIUM_HISTORY") {
        Some(file) => Some(file.into()).filter(|file: &PathBuf| !file.as_os_str().is_empty()),
        None => Some(std::env::home_dir()?.join(".alluvium_history")),
    }
}

fn may_hold_secret(entry: &str) -> bool {
    const SETTINGS: [&str; 6] = ["key", "secret", "token", "password", "sas", "credential"];
    const SIGNED_URLS: [&str; 2] = ["sig=", "signature="];
    split_script(entry).iter().any(|sql| {
        let sql = sql.to_lowercase();
        // A notebook that is refused stays in one piece.
        let may_set = sql.starts_with("set") || sql.contains("-- magic");
        let has_any = |words: &[&str]| words.iter().any(|word| sql.contains(word));
        has_any(&SIGNED_URLS) || (may_set && has_any(&SETTINGS))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_starts_a_command_only_between_statements() {
        let expected = [
            Step::Command("timer on".into()),
            Step::Statement("SELECT\n.5 AS\nexit".into()),
            Step::Leave,
        ];
        assert_eq!(
            steps(".timer on\nSELECT\n.5 AS\nexit;\n.quit").unwrap(),
            expected
        );
        assert_eq!(steps("SELECT ';"), None);
    }

    #[test]
    fn credentials_stay_out_of_the_history() {
        assert!(may_hold_secret(
            "SELECT 1; /* x */ set fs.s3a.secret.key = abc;"
        ));
        assert!(may_hold_secret("TABLE delta.`az://c/t?sig=abc`;"));
        assert!(!may_hold_secret("UPDATE t SET key = 1;"));
    }
}

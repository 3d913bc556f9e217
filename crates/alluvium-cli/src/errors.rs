//! Failures, and the one way to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use alluvium_error::{Classified, Kind, err};
use alluvium_sql::printable;
use datafusion::error::DataFusionError;

use crate::WRONG_USAGE;

pub fn cancelled() -> DataFusionError {
    err!(CANCELLED, "Interrupted by Ctrl-C").into()
}

pub fn invalid_command(reason: impl Display) -> DataFusionError {
    err!(INVALID_COMMAND, "{reason}").into()
}

pub fn no_thread(cause: io::Error) -> DataFusionError {
    err!(START_FAILED, "Cannot start a thread: {cause}").into()
}

pub fn output_failed(cause: io::Error) -> DataFusionError {
    err!(OUTPUT_FAILED, "Cannot write the result: {cause}")
        .caused_by(cause)
        .into()
}

pub fn exit_status(error: &DataFusionError) -> u8 {
    match error.class() {
        Some(class) if class.kind() == Kind::Usage => WRONG_USAGE,
        _ => 1,
    }
}

pub fn message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => format!(
            "{}\nRaise --memory-limit, or lower --threads.",
            error.shown()
        ),
        _ => error.shown(),
    }
}

pub fn report(error: &DataFusionError) {
    note(format_args!("Error: {}", message(error)));
}

pub fn warn(warning: impl Display) {
    note(format_args!("Warning: {warning}"));
}

/// Escapes what could command the terminal, since messages quote names and values. Unlike
/// `eprintln!`, does not panic when standard error is closed.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(printable(&format!("{line}\n")).as_bytes());
}

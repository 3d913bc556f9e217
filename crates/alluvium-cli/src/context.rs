//! DataFusion's session, as the options describe it.

use std::path::Path;

use alluvium::{Options, SessionBuilder};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use crate::args::{Action, Args};

pub fn new_context(args: &Args, warehouse: &Path) -> Result<SessionContext> {
    let options = args
        .cluster
        .apply(Options::new().with_warehouse(warehouse))?;
    let options = args
        .parameters()
        .iter()
        .fold(options, |options, (name, value)| {
            options.with_parameter(name, value)
        });
    let options = match &args.action {
        Some(Action::Serve(serve)) => serve.confine(options),
        Some(Action::Worker(worker)) => worker.options(),
        _ => options,
    };
    SessionBuilder::new(options)
        .with_threads(args.threads())
        .with_memory_limit(args.memory_limit)
        .build()
}

pub fn with_settings(options: Options, settings: &[(String, String)]) -> Options {
    (settings.iter()).fold(options, |options, (key, value)| {
        options.with_setting(key, value)
    })
}

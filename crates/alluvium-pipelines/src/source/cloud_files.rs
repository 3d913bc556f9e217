//! `cloud_files`, which is `STREAM read_files` with Auto Loader's defaults.

use alluvium_engine::bind::Context;
use alluvium_engine::bind::files::format_named;
use alluvium_engine::bind::table_functions::{option_text, unnamed_arguments, wrong_arguments};
use alluvium_files::ReadOptions;
use alluvium_sql::{Properties, ast};
use arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

const USAGE: &str = "cloud_files('path', 'format' [, map('option', 'value', ...)])";

/// The path, and the options under which `read_files` reads it as Auto Loader would.
pub(super) fn arguments(
    context: &Context,
    args: &ast::TableFunctionArgs,
) -> Result<(String, Properties)> {
    let (path, format, stated) = match unnamed_arguments(args)[..] {
        [path, format] => (path, format, Vec::new()),
        [path, format, options] => (path, format, entries(&context.constant(options)?)?),
        _ => return Err(wrong_arguments(USAGE).into()),
    };
    let text = |expr| option_text(context.constant(expr)?, USAGE);
    let defaults = ReadOptions::auto_loader_defaults(format_named(&text(format)?)?, &stated);
    Ok((text(path)?, [defaults, stated].concat()))
}

fn entries(options: &ScalarValue) -> Result<Properties> {
    let ScalarValue::Map(map) = options else {
        return Err(wrong_arguments(USAGE).into());
    };
    let entries = map.value(0);
    let text = |column, row| {
        option_text(
            ScalarValue::try_from_array(entries.column(column), row)?,
            USAGE,
        )
    };
    (0..entries.len())
        .map(|row| Ok((text(0, row)?, text(1, row)?)))
        .collect()
}

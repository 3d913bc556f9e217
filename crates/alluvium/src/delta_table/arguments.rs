//! From what a caller gives a builder to parts of a statement. Each text is parsed by itself, so
//! none can add a clause.

use alluvium_error::bail;
use alluvium_sql::{Assignment, ColumnPath, SourceExpr, ast, parse_expr, trees};
use datafusion::error::Result;
use itertools::Itertools;

pub(super) fn source_expr(text: &str) -> Result<SourceExpr> {
    Ok(SourceExpr {
        expr: parse_expr(text)?,
        sql: text.trim().to_owned(),
    })
}

/// That all `conditions` hold. `None` if there are none.
pub(super) fn all_of(conditions: &[String]) -> Result<Option<SourceExpr>> {
    let parsed = conditions.iter().map(|text| parse_expr(text));
    let shown = match conditions {
        [only] => only.trim().to_owned(),
        _ => format!(
            "({})",
            conditions.iter().map(|text| text.trim()).join(") AND (")
        ),
    };
    Ok(trees::all(parsed.try_collect()?).map(|expr| SourceExpr { expr, sql: shown }))
}

/// The parts of a caller's column name.
pub(crate) fn column_path(text: &str) -> Result<Vec<String>> {
    if !text.contains('`') {
        return Ok(owned(text.split('.')));
    }
    match parse_expr(text) {
        Ok(ast::Expr::Identifier(name)) => Ok(vec![name.value]),
        Ok(ast::Expr::CompoundIdentifier(parts)) => {
            Ok(parts.into_iter().map(|part| part.value).collect())
        }
        _ => bail!(
            PARSE_SYNTAX_ERROR,
            "{text} is not a column; a name with a backtick goes in backticks, with that one \
             doubled"
        ),
    }
}

pub(super) fn column_paths(texts: &[String]) -> Result<Vec<ColumnPath>> {
    texts.iter().map(|text| column_path(text)).collect()
}

/// The name of a column that cannot be a nested field.
pub(super) fn partition_column(text: &str) -> Result<String> {
    match <[String; 1]>::try_from(column_path(text)?) {
        Ok([name]) => Ok(name),
        Err(_) => bail!(
            UNSUPPORTED_FEATURE,
            "Partitioning by anything but a top-level column is not supported"
        ),
    }
}

/// From pairs of a column and an expression, of which there must be one.
pub(super) fn assignments(values: &[(String, String)]) -> Result<Vec<Assignment>> {
    if values.is_empty() {
        bail!(PARSE_SYNTAX_ERROR, "the operation gives no column a value");
    }
    let assignment = |(column, value): &(String, String)| {
        Ok(Assignment {
            path: column_path(column)?,
            value: parse_expr(value)?,
        })
    };
    values.iter().map(assignment).collect()
}

pub(super) fn owned(texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    texts.into_iter().map(Into::into).collect()
}

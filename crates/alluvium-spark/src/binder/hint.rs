//! The hints that say how many files a write makes.

use alluvium_error::bail;
use alluvium_sql::ast::{Query, SetExpr};
use datafusion::error::Result;

/// The `n` of `/*+ REPARTITION(n) */` or `/*+ COALESCE(n) */` in the query's outermost `SELECT`.
pub fn output_partitions_hint(query: &Query) -> Result<Option<usize>> {
    let hints = match query.body.as_ref() {
        SetExpr::Select(select) => &select.optimizer_hints,
        SetExpr::Query(inner) => return output_partitions_hint(inner),
        _ => return Ok(None),
    };
    for hint in hints {
        let Some(("REPARTITION" | "COALESCE", arguments)) = hint.text.split_once('(') else {
            continue;
        };
        let first = arguments.split([',', ')']).next().unwrap_or_default();
        // Without a number, the hint names only columns.
        let Ok(count) = first.trim().parse::<i128>() else {
            continue;
        };
        return match i32::try_from(count) {
            Ok(count @ 1..) => Ok(Some(count as usize)),
            _ => bail!(
                INVALID_PARTITION_COUNT,
                "The number in {} must be a positive INT.",
                hint.text
            ),
        };
    }
    Ok(None)
}

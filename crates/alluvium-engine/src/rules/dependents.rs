//! Finding the constraints and generated columns that depend on a column, and so forbid changing
//! it.

use std::ops::ControlFlow;

use alluvium_error::bail;
use alluvium_log::TableDescriptor;
use alluvium_spark::same_name;
use alluvium_sql::ast::{Expr, Ident, Visit, Visitor};
use alluvium_sql::parse_expr;
use datafusion::error::Result;

use super::in_spark_dialect;

/// Fails if a constraint or generated column uses the column or field at `path`, a field inside it,
/// or a struct that contains it.
pub fn check_unused(table: &TableDescriptor, path: &[String]) -> Result<()> {
    let uses = |sql: &str| -> Result<bool> {
        Ok(parse_expr(&in_spark_dialect(table, sql)?)?
            .visit(&mut Search(path))
            .is_break())
    };
    for (name, sql) in table.constraints() {
        if uses(sql)? {
            bail!(
                DELTA_CONSTRAINT_DEPENDENT_COLUMN_CHANGE,
                "{} cannot be changed while the constraint {name} ({sql}) uses it; drop the \
                 constraint first",
                path.join(".")
            );
        }
    }
    for field in &table.schema().fields {
        if field.generation_expression().map(uses).transpose()? == Some(true) {
            bail!(
                DELTA_GENERATED_COLUMNS_DEPENDENT_COLUMN_CHANGE,
                "{} cannot be changed, as the generated column {} uses it",
                path.join("."),
                field.name
            );
        }
    }
    Ok(())
}

struct Search<'a>(&'a [String]);

impl Visitor for Search<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let overlaps = |names: &[Ident]| {
            names
                .iter()
                .zip(self.0)
                .all(|(name, wanted)| same_name(&name.value, wanted))
        };
        match expr {
            Expr::Identifier(name) if overlaps(std::slice::from_ref(name)) => {
                ControlFlow::Break(())
            }
            Expr::CompoundIdentifier(names) if overlaps(names) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}

//! Rewrites a plan over text files so that their reader, and no cast, gives values their types.
//!
//! A column is traced down through the plan to its scan, which gets a
//! conversion as one more column. Other uses of the column still see it as it was:
//!
//! ```text
//! SELECT day, length(day) FROM files  =>  SELECT checked_value(day read as DATE), length(day) FROM files
//! ```

mod trace;

use std::sync::Arc;

use alluvium_spark::same_name;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, Operator};

use self::trace::{columns, convert, options_behind, path_of, project};
use crate::conversion::{checked_value, value_or_null};
use crate::{ReadOptions, errors};

/// Why a value is wanted in another type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The files are loaded into a column of that type, which counts as their schema.
    Load,
    /// As `Load`, for a type that was inferred from earlier files. No one asked for it, so a value
    /// that it would change does not fit.
    LoadAsInferred,
    /// A query casts it. Only text is concerned, and in JSON only the dates and times in it:
    /// `CAST(id AS INT)` is the very way to take a number from a JSON string.
    Cast,
    /// As `Cast`, but the query may expect that to fail.
    TentativeCast,
}

/// Rows, and what stands for each of their first columns.
pub struct Retyped {
    /// The columns that were given, and after them those that `values` need.
    pub rows: LogicalPlan,
    pub values: Vec<Expr>,
}

impl Retyped {
    /// Each column of `rows` that comes straight from text files is read as the type at its place
    /// in `types`. Fields that this type lacks are kept. Text that is computed from the files is
    /// refused if a cast of it would pass an option by.
    pub fn new(
        mut rows: LogicalPlan,
        types: &[Option<DataType>],
        purpose: Purpose,
    ) -> Result<Self> {
        let mut values = Vec::new();
        for (column, to) in rows.schema().columns().into_iter().zip(types) {
            let own = Expr::Column(column.clone());
            let converted = match to {
                Some(to) => match convert(&mut rows, &own, to, purpose)? {
                    None => check_castable(&rows, &own, &column.name, to).map(|()| None)?,
                    converted => converted,
                },
                None => None,
            };
            values.push(converted.map_or(own, |(outcome, read)| {
                checked_value(outcome, &read).alias_qualified(column.relation, column.name)
            }));
        }
        Ok(Self { rows, values })
    }

    pub fn into_plan(self) -> Result<LogicalPlan> {
        match self
            .values
            .iter()
            .all(|value| matches!(value, Expr::Column(_)))
        {
            true => Ok(self.rows),
            false => project(self.rows, self.values),
        }
    }
}

fn check_castable(rows: &LogicalPlan, value: &Expr, name: &str, to: &DataType) -> Result<()> {
    let from = value.get_type(rows.schema())?;
    let options = options_behind(rows, value);
    match options.and_then(|options| bypassed_option(&options, &from, to)) {
        Some(option) => Err(errors::ambiguous(
            format!("column {name}"),
            format!(
                "the query computes its text, which the option {option} cannot apply to; select \
                 the files' column as it is, or CAST the text to have SQL's rules apply"
            ),
        )
        .into()),
        None => Ok(()),
    }
}

/// A stated option that tells how to read text, somewhere in `from`, as its counterpart in `to`.
fn bypassed_option(options: &ReadOptions, from: &DataType, to: &DataType) -> Option<&'static str> {
    match (from, to) {
        (DataType::Struct(from), DataType::Struct(to)) => from.iter().find_map(|from| {
            let to = to.iter().find(|to| same_name(to.name(), from.name()))?;
            bypassed_option(options, from.data_type(), to.data_type())
        }),
        (DataType::List(from), DataType::List(to))
        | (DataType::Map(from, _), DataType::Map(to, _)) => {
            bypassed_option(options, from.data_type(), to.data_type())
        }
        _ if from.is_string() => options.spelling_option(to),
        _ => None,
    }
}

/// Has the reader do the casts, written or implied, that `plan` applies straight to files' text.
pub fn cast_while_reading(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| {
        Ok(Transformed::yes(match node {
            LogicalPlan::Projection(node) => {
                let (mut input, mut values) = (Arc::unwrap_or_clone(node.input), Vec::new());
                for (value, (table, field)) in node.expr.into_iter().zip(node.schema.iter()) {
                    let new = replace_casts(&mut input, value.clone(), Purpose::Cast)?;
                    values.push(match new == value {
                        true => value,
                        false => new.unalias().alias_qualified(table.cloned(), field.name()),
                    });
                }
                project(input, values)?
            }
            LogicalPlan::Filter(node) => {
                let mut input = Arc::unwrap_or_clone(node.input);
                let own = columns(&input);
                let predicate = replace_casts(&mut input, node.predicate, Purpose::Cast)?;
                let filter = Filter::try_new(predicate, Arc::new(input))?;
                project(LogicalPlan::Filter(filter), own)?
            }
            other => other,
        }))
    });
    Ok(rewritten?.data)
}

fn replace_casts(input: &mut LogicalPlan, expr: Expr, mut purpose: Purpose) -> Result<Expr> {
    match &expr {
        Expr::Case(_)
        | Expr::BinaryExpr(BinaryExpr {
            op: Operator::Or, ..
        }) => purpose = Purpose::TentativeCast,
        Expr::ScalarFunction(call)
            if ["checked_cast", "try_cast"].contains(&call.name())
                && path_of(&call.args[0]).is_some() =>
        {
            let (to, is_try) = (expr.get_type(input.schema())?, call.name() == "try_cast");
            if is_try {
                purpose = Purpose::TentativeCast;
            }
            // The reader takes fewer spellings of a time than SQL, and here the rest would be nulls.
            let is_left_to_sql = is_try
                && to.is_temporal()
                && options_behind(input, &call.args[0])
                    .is_none_or(|options| !options.spells_times());
            // A cast pairs a struct's fields by position, and the reader by name.
            if !to.is_nested()
                && !is_left_to_sql
                && let Some((outcome, read)) = convert(input, &call.args[0], &to, purpose)?
            {
                let value = match is_try {
                    true => value_or_null(outcome),
                    false => checked_value(outcome, &read),
                };
                return Ok(match read == to {
                    true => value,
                    false => call.func.call(vec![value]),
                });
            }
        }
        _ => {}
    }
    let replace = |part| replace_casts(input, part, purpose).map(Transformed::yes);
    Ok(expr.map_children(replace)?.data)
}

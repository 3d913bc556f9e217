//! `window(time, length [, slide [, offset]])`, which puts each row in the windows that hold its time.

use crate::Timing;
use alluvium_error::bail;
use alluvium_sql::ast::{self, GroupByExpr, SelectItem};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{cast, lit};
use itertools::Itertools;

use super::Binder;
use super::call::{arguments_of, check_no_clauses, function_name, wrong_count};
use super::generator::Generator;
use super::lambda::wrong_type;
use super::rows::{Attribute, Rows, Visibility};
use super::scope::Scope;
use crate::cast::interval::parse_units;
use crate::operators::access::{field, struct_fields};
use crate::operators::arithmetic::{Arithmetic, Op};
use crate::plan;
use crate::types::{Arg, same_name, timestamp};

/// The name of the function, and of the column that it adds.
pub(super) const WINDOW: &str = "window";

const MAX_WINDOWS_OF_A_ROW: i64 = 100_000;

impl Binder<'_> {
    /// Adds the column `window` to `input`, if the select list or `GROUP BY` calls for one.
    pub(super) fn add_time_window(
        &self,
        mut input: Rows,
        select: &ast::Select,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let call = match calls_in(select).dedup().at_most_one() {
            Ok(Some(call)) => call,
            Ok(None) => return Ok(input),
            Err(_) => bail!(
                UNSUPPORTED_FEATURE,
                "A query can have only one kind of time window."
            ),
        };
        check_no_clauses(WINDOW, call)?;
        let scope = Scope::of(self, &input, outer);
        let args = scope.arguments(WINDOW, arguments_of(call))?.args;
        let ([time, spans @ ..], 2..=4) = (&args[..], args.len()) else {
            return Err(wrong_count(WINDOW, "2 to 4", args.len()));
        };
        let time = match &time.data_type {
            DataType::Timestamp(..) => time.clone(),
            other if struct_fields(other).is_some() => scope.window_time(time.clone())?,
            _ => scope.convert(time.clone(), &timestamp())?,
        };
        let spans: Vec<_> = spans.iter().map(micros_of).try_collect()?;
        let (length, slide, offset) = (
            spans[0],
            *spans.get(1).unwrap_or(&spans[0]),
            *spans.get(2).unwrap_or(&0),
        );
        if slide <= 0
            || slide > length
            || offset.unsigned_abs() >= slide.unsigned_abs()
            || length / slide > MAX_WINDOWS_OF_A_ROW
        {
            bail!(
                DATATYPE_MISMATCH::PARAMETER_CONSTRAINT_VIOLATION,
                "A window's slide must be positive, longer than its offset, and from \
                 1/{MAX_WINDOWS_OF_A_ROW} of its length to all of it."
            );
        }

        let long = |expr| Arg::new(expr, DataType::Int64);
        let compute = |op, left, right| Arithmetic::new(op, self.env.time_zone).plan(left, right);
        let instant = long(cast(time.expr.clone(), DataType::Int64));
        let shifted = compute(Op::Subtract, instant.clone(), Arg::literal(offset))?;
        let mut age = scope.call("pmod", [shifted, Arg::literal(slide)])?;
        let mut plan = plan::filter(input.plan.clone(), time.expr.clone().is_not_null())?;
        if slide < length {
            let slides = scope.call("sequence", [0, length - 1, slide].map(Arg::literal))?;
            let earlier = Generator::of(vec![(String::new(), slides)], false);
            age = compute(Op::Add, age, earlier.columns[0].value.clone())?;
            plan = plan::filter(earlier.unnest(plan)?, age.expr.clone().lt(lit(length)))?;
        }
        let start = compute(Op::Subtract, instant, age)?;
        let end = compute(Op::Add, start.clone(), Arg::literal(length))?;
        let [start, end] = [start, end].map(|bound| {
            Arg::new(
                cast(bound.expr, time.data_type.clone()),
                time.data_type.clone(),
            )
        });
        let scope = Scope::new(self, plan.schema(), &[], None);
        let window = scope.call(
            "named_struct",
            [Arg::literal("start"), start, Arg::literal("end"), end],
        )?;
        input
            .columns
            .retain(|column| !same_name(&column.name, WINDOW));
        input.columns.push(Attribute {
            visibility: Visibility::Qualified,
            ..Attribute::new(WINDOW, window)
        });
        let rows = Rows::compute(plan, input.columns)?;
        if let Some(window) = rows.columns.last() {
            self.env
                .timings
                .note(&window.value.expr, Timing::Window(time.expr));
        }
        Ok(rows)
    }
}

impl Scope<'_> {
    /// The last instant of a window.
    pub fn window_time(&self, window: Arg) -> Result<Arg> {
        let end = field(window.clone(), "end", self.zone()).ok();
        let end = end.filter(|end| matches!(end.data_type, DataType::Timestamp(..)));
        let end = end.ok_or_else(|| wrong_type("window_time", 1, "a window", &window))?;
        let before = cast(end.expr, DataType::Int64) - lit(1_i64);
        Ok(Arg::new(cast(before, end.data_type.clone()), end.data_type))
    }

    /// The column that was added for the call of `function`.
    pub fn time_window(&self, function: &str) -> Result<Arg> {
        let added = self
            .columns
            .last()
            .filter(|column| column.name == function && !column.is_visible());
        match added {
            Some(column) => Ok(column.value.clone()),
            None => bail!(
                UNSUPPORTED_FEATURE,
                "`{function}` must stand alone in GROUP BY. `window` may be in the select list \
                 instead."
            ),
        }
    }
}

fn calls_in(select: &ast::Select) -> impl Iterator<Item = &ast::Function> {
    let items = select.projection.iter().filter_map(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let keys = match &select.group_by {
        GroupByExpr::Expressions(keys, _) => keys.as_slice(),
        GroupByExpr::All(_) => &[],
    };
    items.chain(keys).filter_map(|expr| {
        let root = match expr {
            ast::Expr::CompoundFieldAccess { root, .. } => root,
            other => other,
        };
        match root {
            ast::Expr::Function(call) if function_name(&call.name) == WINDOW => Some(call),
            _ => None,
        }
    })
}

/// The length of a span such as `'10 minutes'`.
fn micros_of(span: &Arg) -> Result<i64> {
    let text = span.as_literal().and_then(|span| span.try_as_str()?);
    match text.and_then(parse_units) {
        Some((micros, units)) if units.last > alluvium_sql::IntervalUnit::Month => Ok(micros),
        _ => bail!(
            CANNOT_PARSE_INTERVAL,
            "`window` takes constant spans such as '10 minutes', without months or years."
        ),
    }
}

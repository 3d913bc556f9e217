//! `GROUP BY session_window(time, gap)`, which groups rows that follow each other within the gap.

use crate::event_time::{Session, Timing};
use crate::names::fresh_name;
use alluvium_error::bail;
use alluvium_sql::ast::{self, GroupByExpr};
use alluvium_sql::parse_expr;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use itertools::{Either, Itertools};

use super::Binder;
use super::call::{arguments_of, check_no_clauses, function_name, wrong_count};
use super::operands::check_row_wise;
use super::rows::{Attribute, Rows, Visibility};
use super::scope::Scope;
use super::window::plan_windows;
use crate::operators::arithmetic::{Arithmetic, Op};
use crate::plan;
use crate::types::{Arg, CALENDAR_INTERVAL, is_string, same_name, timestamp};

/// The name of the function, and of the column that it adds.
pub(super) const SESSION_WINDOW: &str = "session_window";

/// How a row's session follows from its `key`, its time `since`, and the end of its gap `till`.
/// Each step can use those before it.
const STEPS: [(&str, &str); 3] = [
    (
        "reach",
        "max(till) OVER (PARTITION BY key ORDER BY since ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)",
    ),
    (
        "opened",
        "max(if(since <= reach, NULL, since)) OVER (PARTITION BY key ORDER BY since)",
    ),
    (
        SESSION_WINDOW,
        "named_struct('start', opened, 'end', max(till) OVER (PARTITION BY key, opened))",
    ),
];

impl Binder<'_> {
    /// Adds the column `session_window` to `input`, if `GROUP BY` calls for it.
    pub(super) fn add_session_window(
        &self,
        mut input: Rows,
        select: &ast::Select,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let GroupByExpr::Expressions(keys, modifiers) = &select.group_by else {
            return Ok(input);
        };
        let (calls, others): (Vec<_>, Vec<_>) = keys.iter().partition_map(|key| match key {
            ast::Expr::Function(call) if function_name(&call.name) == SESSION_WINDOW => {
                Either::Left(call)
            }
            other => Either::Right(other),
        });
        let has_position = others.iter().any(|key| matches!(key, ast::Expr::Value(_)));
        let call = match calls[..] {
            [] => return Ok(input),
            [call] if modifiers.is_empty() && !has_position => call,
            _ => bail!(
                UNSUPPORTED_FEATURE,
                "Beside `session_window`, GROUP BY takes only columns and expressions."
            ),
        };
        let scope = Scope::of(self, &input, outer);
        let [since, till] = scope.own_session(call)?;
        let key = scope.call(
            "struct",
            [vec![Arg::literal(0)], scope.bind_all(others)?].concat(),
        )?;
        check_row_wise(&key.expr, "GROUP BY")?;
        let plan = plan::filter(input.plan.clone(), till.expr.clone().gt(since.expr.clone()))?;
        // These three get columns of their own, by which a stream holds the rows of open sessions.
        let (mut columns, mut known, mut names) = (plan::columns_of(&plan), Vec::new(), Vec::new());
        for (name, value) in [("key", key), ("since", since), ("till", till)] {
            let own = fresh_name(name);
            known.push(Attribute::new(
                name,
                Arg::new(plan::named(&own), value.data_type),
            ));
            columns.push(value.expr.alias(&own));
            names.push(own);
        }
        let mut plan = plan::project(plan, columns)?;
        for (name, formula) in STEPS {
            let mut value =
                Scope::new(self, plan.schema(), &known, None).bind(&parse_expr(formula)?)?;
            plan = plan_windows(plan, vec![&mut value.expr])?;
            known.push(Attribute::new(name, value));
        }
        input
            .columns
            .retain(|column| !same_name(&column.name, SESSION_WINDOW));
        input.columns.extend(known.pop().map(|session| Attribute {
            visibility: Visibility::Qualified,
            ..session
        }));
        let width = input.columns.len();
        known.truncate(names.len());
        let mut rows = Rows::compute(plan, [input.columns, known].concat())?;
        rows.columns.truncate(width);
        if let (Some(window), Ok([key, since, till])) =
            (rows.columns.last(), <[_; 3]>::try_from(names))
        {
            self.env.timings.note(
                &window.value.expr,
                Timing::Session(Session { key, since, till }),
            );
        }
        Ok(rows)
    }
}

impl Scope<'_> {
    /// The start and the end of the session that a row would have alone.
    fn own_session(&self, call: &ast::Function) -> Result<[Arg; 2]> {
        check_no_clauses(SESSION_WINDOW, call)?;
        let args = self.arguments(SESSION_WINDOW, arguments_of(call))?.args;
        let [mut time, mut gap] = <[Arg; 2]>::try_from(args)
            .map_err(|args| wrong_count(SESSION_WINDOW, "2", args.len()))?;
        if !matches!(time.data_type, DataType::Timestamp(..)) {
            time = self.convert(time, &timestamp())?;
        }
        if is_string(&gap.data_type) {
            let is_given = gap.as_literal().is_some_and(|text| !text.is_null());
            gap = self.convert(gap, &CALENDAR_INTERVAL)?;
            if is_given && gap.as_literal().is_some_and(|span| span.is_null()) {
                bail!(
                    CANNOT_PARSE_INTERVAL,
                    "`session_window` takes a gap such as '10 minutes'."
                );
            }
        }
        let end = Arithmetic::new(Op::Add, self.zone()).plan(time.clone(), gap)?;
        check_row_wise(&end.expr, "GROUP BY")?;
        Ok([time, end])
    }
}

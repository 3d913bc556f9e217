//! Deriving filters on generated partition columns from filters on their source columns.
//!
//! If the partition column `day` is generated as `CAST(ts AS DATE)`, a lower bound on `ts` implies
//! one on `day`, which prunes partitions. This works only where the expression is monotonic.
//!
//! A writer evaluates the expression in its session's time zone, which the table does not record.
//! So timestamp bounds are widened by 18 hours, the greatest offset that a zone can have.

use std::sync::{Arc, LazyLock};

use alluvium_exec::scan::DeltaScan;
use alluvium_exec::source_as;
use alluvium_log::{DataType, StructField, TableDescriptor};
use alluvium_spark::Tz;
use alluvium_sql::parse_expr;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, ident, lit,
};
use regex::Regex;

use crate::bind::Context;

const GREATEST_OFFSET_MICROS: i64 = 18 * 3_600_000_000;

/// Adds the derived filters to the Delta scans of an optimized plan.
pub fn derive_partition_filters(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let derived = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(table) = source_as::<DeltaScan>(&scan.source)
            && let derived @ [_, ..] =
                derive(table.snapshot().table(), &scan.filters, state)?.as_slice()
        {
            scan.filters.extend_from_slice(derived);
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })?;
    Ok(derived.data)
}

/// The predicates on generated partition columns that are implied by the conjunction of `filters`.
pub(super) fn derive(
    table: &TableDescriptor,
    filters: &[Expr],
    state: &SessionState,
) -> Result<Vec<Expr>> {
    let mut derived = Vec::new();
    for field in table
        .partition_columns()
        .iter()
        .map(|index| &table.schema().fields[*index])
    {
        let Some(sql) = field
            .generation_expression()
            .filter(|_| !filters.is_empty())
        else {
            continue;
        };
        let mut context = Context::without_params(state)?;
        context.env.time_zone = Tz::UTC;
        let formula = Formula::new(&context, table, field, sql);
        for (operator, value) in formula.iter().flat_map(|formula| formula.bounds(filters)) {
            let value = widened(&value, operator)
                .and_then(|value| value.cast_to(&field.data_type.to_arrow()).ok());
            let bound = value.map(|value| binary_expr(ident(&field.name), operator, lit(value)));
            derived.extend(bound.map(|bound| match field.data_type {
                // An empty partition value reads back as null
                // (PROTOCOL.md, "Partition Value Serialization").
                DataType::String | DataType::Binary => bound.or(ident(&field.name).is_null()),
                _ => bound,
            }));
        }
    }
    Ok(derived)
}

/// The range over which a generation expression is monotonic in its source column.
enum Order {
    Always,
    /// Between two values whose years have four digits, as for `date_format(ts, 'yyyy-MM')`.
    InCommonYears,
    /// Between two values for which this SQL expression is equal, with `?` standing for the column.
    /// For example, `month(ts)` is monotonic only within one `year(?)`.
    Within(&'static str),
}

/// A partition column's generation expression, in a form that is known to be monotonic.
struct Formula<'a> {
    context: &'a Context<'a>,
    row: DFSchema,
    expr: Expr,
    column: String,
    order: Order,
}

impl<'a> Formula<'a> {
    fn new(
        context: &'a Context<'a>,
        table: &TableDescriptor,
        field: &StructField,
        sql: &str,
    ) -> Option<Self> {
        let (row, parsed) = (
            DFSchema::try_from(table.arrow_schema()).ok()?,
            parse_expr(sql).ok()?,
        );
        let expr = context.expr_binder().expr(&parsed, &row).ok()?;
        let column = expr.column_refs().into_iter().next()?.name.clone();
        // The order is lost if a value is converted to or from a string, truncated or padded.
        let is_text =
            DataType::try_from_arrow(&expr.get_type(&row).ok()?).ok()? == DataType::String;
        if is_text != (field.data_type == DataType::String) || field.char_varchar_type().is_some() {
            return None;
        }
        let order = order_of(
            &parsed.to_string(),
            &table.schema().field(&column)?.data_type,
        )?;
        Some(Self {
            context,
            row,
            expr,
            column,
            order,
        })
    }

    fn bounds(&self, filters: &[Expr]) -> Vec<(Operator, ScalarValue)> {
        let terms: Vec<_> = filters.iter().flat_map(split_conjunction).collect();
        let bound = |side| {
            terms
                .iter()
                .find_map(|term| widened(bound_of(term, &self.column, side)?, side))
        };
        let (low, high) = (bound(Operator::GtEq), bound(Operator::LtEq));
        let both = |function: &str| {
            let call =
                parse_expr(&function.replace('?', &alluvium_sql::backticked(&self.column))).ok()?;
            let call = self.context.expr_binder().expr(&call, &self.row).ok()?;
            self.evaluate(&call, low.as_ref()?)
                .zip(self.evaluate(&call, high.as_ref()?))
        };
        let keeps_order = match self.order {
            Order::Always => true,
            Order::InCommonYears => {
                both("year(?) BETWEEN 1000 AND 9999") == Some((true.into(), true.into()))
            }
            Order::Within(function) => both(function).is_some_and(|(low, high)| low == high),
        };
        let sides = [(Operator::GtEq, &low), (Operator::LtEq, &high)]
            .into_iter()
            .filter(|_| keeps_order);
        sides
            .filter_map(|(side, value)| Some((side, self.evaluate(&self.expr, value.as_ref()?)?)))
            .collect()
    }

    fn evaluate(&self, function: &Expr, value: &ScalarValue) -> Option<ScalarValue> {
        let with_value = function.clone().transform_up(|part| {
            Ok(match part {
                Expr::Column(_) => Transformed::yes(lit(value.clone())),
                other => Transformed::no(other),
            })
        });
        evaluate(with_value.ok()?.data, self.context.state)
            .ok()
            .filter(|value| !value.is_null())
    }
}

/// The value of an expression that uses no column.
pub fn evaluate(constant: Expr, state: &SessionState) -> Result<ScalarValue> {
    let one_row = RecordBatch::try_new_with_options(
        Arc::new(Schema::empty()),
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(1)),
    )?;
    let values = state
        .create_physical_expr(constant, &DFSchema::empty())?
        .evaluate(&one_row)?;
    ScalarValue::try_from_array(&values.into_array(1)?, 0)
}

/// Recognises the monotonic generation expressions. `sql` is the expression as the parser prints
/// it, and `base` is the type of its source column.
fn order_of(sql: &str, base: &DataType) -> Option<Order> {
    const COLUMN: &str = r"(?:\w+|`[^`]+`)";
    static FORMS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
        [
            r"#",
            r"substr(ing)?\(#, [01], \d+\)|left\(#, \d+\)",
            r"cast\(# as date\)|#::date|(date|to_date|year)\(#\)|date_trunc\('\w+', #\)|trunc\(#, '\w+'\)",
            r"date_format\(#, (?-i)'yyyy(-?MM(-?dd([- ]?HH)?)?)?'\)",
            r"month\(#\)",
            r"day(ofmonth)?\(#\)",
            r"hour\(#\)",
        ]
        .map(|form| Regex::new(&format!("(?i)^(?:{})$", form.replace('#', COLUMN))).expect("a valid pattern"))
    });
    let is_time = matches!(
        base,
        DataType::Date | DataType::Timestamp | DataType::TimestampNtz
    );
    Some(match FORMS.iter().position(|form| form.is_match(sql))? {
        0 if !matches!(base, DataType::Float | DataType::Double) => Order::Always,
        1 if *base == DataType::String => Order::Always,
        2 if is_time => Order::Always,
        3 if is_time => Order::InCommonYears,
        4 if is_time => Order::Within("year(?)"),
        5 if is_time => Order::Within("trunc(date(?), 'MM')"),
        6 if is_time => Order::Within("date(?)"),
        _ => return None,
    })
}

/// The lower bound that `term` puts on `column` if `side` is `>=`, or the upper bound if it is
/// `<=`.
fn bound_of<'a>(term: &'a Expr, column: &str, side: Operator) -> Option<&'a ScalarValue> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else {
        return None;
    };
    let (found, operator, value) = match (left.as_ref(), right.as_ref()) {
        (Expr::Column(found), Expr::Literal(value, _)) => (found, *op, value),
        (Expr::Literal(value, _), Expr::Column(found)) => (found, op.swap()?, value),
        _ => return None,
    };
    let strict = if side == Operator::GtEq {
        Operator::Gt
    } else {
        Operator::Lt
    };
    (found.name == column && [Operator::Eq, side, strict].contains(&operator)).then_some(value)
}

fn widened(bound: &ScalarValue, side: Operator) -> Option<ScalarValue> {
    let shift = if side == Operator::GtEq {
        -GREATEST_OFFSET_MICROS
    } else {
        GREATEST_OFFSET_MICROS
    };
    Some(match bound {
        ScalarValue::TimestampMicrosecond(micros, zone @ Some(_)) => {
            ScalarValue::TimestampMicrosecond(Some((*micros)?.checked_add(shift)?), zone.clone())
        }
        other => other.clone(),
    })
}

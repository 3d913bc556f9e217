//! An expression of DataFusion's dialect, as the text that a table stores.
//!
//! Every engine reads that text as Spark's SQL. So it is written anew from the planned expression,
//! in forms that mean the same in both dialects, and anything else is refused.

use alluvium_log::{StructField, StructType};
use alluvium_spark::type_name;
use alluvium_sql::quote_name;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Like, Operator,
};
use itertools::Itertools;

use crate::errors::unsupported;
use crate::expressions::Expression;

/// DataFusion's name, Spark's, and the most arguments with which they agree.
const FUNCTIONS: [(&str, &str, usize); 19] = [
    ("abs", "abs", 1),
    ("btrim", "trim", 1),
    ("character_length", "length", 1),
    ("coalesce", "coalesce", usize::MAX),
    ("contains", "contains", 2),
    ("current_date", "current_date", 0),
    ("date_part", "date_part", 2),
    ("greatest", "greatest", usize::MAX),
    ("isnan", "isnan", 1),
    ("least", "least", usize::MAX),
    ("lower", "lower", 1),
    ("ltrim", "ltrim", 1),
    ("now", "now", 0),
    ("nullif", "nullif", 2),
    ("nvl", "nvl", 2),
    ("regexp_like", "regexp_like", 2),
    ("round", "round", 2),
    ("rtrim", "rtrim", 1),
    ("upper", "upper", 1),
];
const SAME_DATE_PARTS: [&str; 7] = ["year", "quarter", "month", "week", "day", "hour", "minute"];

pub fn translate(text: &str, schema: &StructType, state: &SessionState) -> Result<String> {
    let columns = DFSchema::try_from(schema.to_arrow())?;
    let expression = Expression::from(text);
    expression.plan(state, &columns)?;
    Printer(&columns).print(&expression.parse(state, &columns)?)
}

/// `schema`, with the expressions of its generated columns translated.
pub fn with_spark_expressions(schema: StructType, state: &SessionState) -> Result<StructType> {
    let mut translated = schema.clone();
    for field in &mut translated.fields {
        let text = field
            .generation_expression()
            .map(|text| translate(text, &schema, state))
            .transpose()?;
        field.set_metadata(StructField::GENERATION_EXPRESSION, text);
    }
    Ok(translated)
}

fn refused(expr: &Expr) -> DataFusionError {
    unsupported(format!(
        "Storing `{}` in a table, where Spark's SQL may give it another meaning,",
        expr.human_display()
    ))
}

struct Printer<'a>(&'a DFSchema);

impl Printer<'_> {
    fn print(&self, expr: &Expr) -> Result<String> {
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        let is = |value, test: &str| Ok(format!("{} IS {test}", self.operand(value)?));
        match expr {
            Expr::Alias(alias) => self.print(&alias.expr),
            Expr::Column(column) => Ok(quote_name(&column.name).to_string()),
            Expr::Literal(value, _) => literal(value).ok_or_else(|| refused(expr)),
            Expr::BinaryExpr(binary) => self.binary(expr, binary),
            Expr::Not(value) => Ok(format!("NOT {}", self.operand(value)?)),
            Expr::Negative(value) => Ok(format!("-({})", self.print(value)?)),
            Expr::IsNull(value) | Expr::IsUnknown(value) => is(value, "NULL"),
            Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => is(value, "NOT NULL"),
            Expr::IsTrue(value) => is(value, "TRUE"),
            Expr::IsFalse(value) => is(value, "FALSE"),
            Expr::IsNotTrue(value) => is(value, "NOT TRUE"),
            Expr::IsNotFalse(value) => is(value, "NOT FALSE"),
            Expr::Between(Between {
                expr,
                negated,
                low,
                high,
            }) => Ok(format!(
                "{} {}BETWEEN {} AND {}",
                self.operand(expr)?,
                not(negated),
                self.compared(low)?,
                self.compared(high)?
            )),
            Expr::InList(InList {
                expr,
                list,
                negated,
            }) => {
                let list: Vec<_> = list.iter().map(|item| self.compared(item)).try_collect()?;
                Ok(format!(
                    "{} {}IN ({})",
                    self.operand(expr)?,
                    not(negated),
                    list.join(", ")
                ))
            }
            Expr::Like(Like {
                negated,
                expr,
                pattern,
                escape_char: None,
                case_insensitive,
            }) => {
                let like = if *case_insensitive { "ILIKE" } else { "LIKE" };
                Ok(format!(
                    "{} {}{like} {}",
                    self.operand(expr)?,
                    not(negated),
                    self.operand(pattern)?
                ))
            }
            Expr::Case(Case {
                expr,
                when_then_expr,
                else_expr,
            }) => {
                let mut words = vec!["CASE".to_owned()];
                words.extend(expr.as_ref().map(|value| self.operand(value)).transpose()?);
                for (when, then) in when_then_expr {
                    words.push(format!(
                        "WHEN {} THEN {}",
                        self.print(when)?,
                        self.print(then)?
                    ));
                }
                words.extend(
                    else_expr
                        .as_ref()
                        .map(|value| self.print(value))
                        .transpose()?
                        .map(|value| format!("ELSE {value}")),
                );
                Ok(words.join(" ") + " END")
            }
            Expr::Cast(cast) => self.cast(expr, cast),
            Expr::ScalarFunction(call) => self.call(expr, call),
            _ => Err(refused(expr)),
        }
    }

    fn operand(&self, expr: &Expr) -> Result<String> {
        match expr {
            Expr::Alias(alias) => self.operand(&alias.expr),
            Expr::Column(_)
            | Expr::Literal(..)
            | Expr::Cast(_)
            | Expr::ScalarFunction(_)
            | Expr::Case(_) => self.print(expr),
            _ => Ok(format!("({})", self.print(expr)?)),
        }
    }

    /// Spark takes `0.5` for a decimal, which makes no difference in a comparison.
    fn compared(&self, expr: &Expr) -> Result<String> {
        match expr {
            Expr::Literal(ScalarValue::Float64(Some(value)), _) if value.is_finite() => {
                Ok(format!("{value:?}"))
            }
            _ => self.operand(expr),
        }
    }

    fn binary(&self, whole: &Expr, BinaryExpr { left, op, right }: &BinaryExpr) -> Result<String> {
        use Operator as O;
        let side = |side: &Expr| match (op, side) {
            (O::And | O::Or, Expr::BinaryExpr(inner))
                if inner.op != *op && inner.op.is_logic_operator() =>
            {
                self.operand(side)
            }
            (O::And | O::Or, _) => self.print(side),
            (O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq, _) => self.compared(side),
            _ => self.operand(side),
        };
        let (left, right, data_type) = (side(left)?, side(right)?, whole.get_type(self.0)?);
        match op {
            O::Eq
            | O::NotEq
            | O::Lt
            | O::LtEq
            | O::Gt
            | O::GtEq
            | O::And
            | O::Or
            | O::IsDistinctFrom
            | O::IsNotDistinctFrom => {}
            O::StringConcat if data_type.is_string() => {}
            O::Plus | O::Minus | O::Multiply | O::Modulo if data_type.is_numeric() => {}
            O::Divide if data_type.is_floating() => {}
            // Spark divides integers into a fraction.
            O::Divide if data_type.is_integer() => {
                return Ok(format!(
                    "CAST({left} / {right} AS {})",
                    type_name(&data_type)
                ));
            }
            O::RegexMatch => return Ok(format!("regexp_like({left}, {right})")),
            O::RegexNotMatch => return Ok(format!("NOT regexp_like({left}, {right})")),
            _ => return Err(refused(whole)),
        }
        Ok(format!("{left} {op} {right}"))
    }

    fn cast(&self, whole: &Expr, cast: &Cast) -> Result<String> {
        let (from, to) = (cast.expr.get_type(self.0)?, whole.get_type(self.0)?);
        let name = match to {
            DataType::Timestamp(..) if from.is_string() || from.is_temporal() => {
                "TIMESTAMP".to_owned()
            }
            DataType::Date32 if from.is_string() || from.is_temporal() => "DATE".to_owned(),
            _ if to.is_string()
                && (from.is_string() || from.is_integer() || from == DataType::Date32) =>
            {
                "STRING".to_owned()
            }
            _ if to.is_numeric()
                && !to.is_unsigned_integer()
                && (from.is_numeric() || from.is_string()) =>
            {
                type_name(&to).to_string()
            }
            _ => return Err(refused(whole)),
        };
        Ok(format!("CAST({} AS {name})", self.print(&cast.expr)?))
    }

    fn call(&self, whole: &Expr, call: &ScalarFunction) -> Result<String> {
        let text = |expr: &Expr| expr.as_literal()?.try_as_str().flatten().map(str::to_owned);
        let arguments: Vec<_> = call
            .args
            .iter()
            .map(|argument| self.print(argument))
            .try_collect()?;
        match (call.name(), call.args.as_slice()) {
            ("get_field", [value, names @ ..])
                if matches!(value.get_type(self.0)?, DataType::Struct(_)) =>
            {
                let names = names.iter().map(|name| {
                    text(name)
                        .map(|name| quote_name(&name).to_string())
                        .ok_or_else(|| refused(whole))
                });
                Ok([Ok(self.operand(value)?)]
                    .into_iter()
                    .chain(names)
                    .collect::<Result<Vec<_>>>()?
                    .join("."))
            }
            ("starts_with", _) => Ok(format!(
                "(left({0}, length({1})) = {1})",
                arguments[0], arguments[1]
            )),
            ("ends_with", _) => Ok(format!(
                "(right({0}, length({1})) = {1})",
                arguments[0], arguments[1]
            )),
            // DataFusion's skips nulls, as only this one of Spark's does.
            ("concat", values)
                if values
                    .iter()
                    .all(|value| value.get_type(self.0).is_ok_and(|own| own.is_string())) =>
            {
                Ok(format!("concat_ws('', {})", arguments.join(", ")))
            }
            ("substr", [_, Expr::Literal(ScalarValue::Int64(Some(1..)), _), ..]) => {
                Ok(format!("substr({})", arguments.join(", ")))
            }
            ("date_part", [part, _])
                if !text(part).is_some_and(|part| {
                    SAME_DATE_PARTS.contains(&part.to_lowercase().as_str())
                }) =>
            {
                Err(refused(whole))
            }
            (name, _) => match FUNCTIONS
                .iter()
                .find(|(own, _, most)| *own == name && arguments.len() <= *most)
            {
                Some((_, name, _)) => Ok(format!("{name}({})", arguments.join(", "))),
                None => Err(refused(whole)),
            },
        }
    }
}

fn literal(value: &ScalarValue) -> Option<String> {
    Some(match value {
        _ if value.is_null() => "NULL".to_owned(),
        ScalarValue::Boolean(_) | ScalarValue::Int64(_) => value.to_string(),
        ScalarValue::Float64(Some(number)) if number.is_finite() => format!("{number:e}"),
        _ => string(value.try_as_str()??),
    })
}

/// The dialects escape a quote and a backslash in different ways, so those are spelled by `chr`.
fn string(text: &str) -> String {
    let is_special = |letter: &char| matches!(letter, '\'' | '\\');
    let runs = text.chars().chunk_by(is_special);
    let parts = runs.into_iter().map(|(is_special, run)| match is_special {
        true => run
            .map(|letter| format!("chr({})", u32::from(letter)))
            .join(" || "),
        false => format!("'{}'", run.collect::<String>()),
    });
    match parts.collect_vec().as_slice() {
        [] => "''".to_owned(),
        [only] if only.starts_with('\'') => only.clone(),
        parts => format!("({})", parts.join(" || ")),
    }
}

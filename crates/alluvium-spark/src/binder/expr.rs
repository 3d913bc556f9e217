//! Expressions: each form of syntax goes to the operator or function that it stands for.

use alluvium_sql::SqlType;
use alluvium_sql::ast::{self, AccessExpr, BinaryOperator, JsonPathElem, UnaryOperator};
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::logic::operands_of;
use super::scope::Scope;
use super::{constant, limits, literal};
use crate::cast::try_cast;
use crate::coerce::implicit_cast;
use crate::error::{Error, Result, invalid_query, unsupported};
use crate::operators::arithmetic::{Arithmetic, Op, bitwise, negative, positive};
use crate::operators::lambda::reusing;
use crate::operators::like::{LikeOptions, like};
use crate::operators::opaque::opaque;
use crate::operators::{access, compare};
use crate::types::{Arg, arrow_type, is_string, is_variant};

impl Scope<'_> {
    #[recursive::recursive]
    pub fn bind(&self, expr: &ast::Expr) -> Result<Arg> {
        use ast::Expr as E;
        let value = match expr {
            E::Identifier(name) => return self.resolve(std::slice::from_ref(name)),
            E::CompoundIdentifier(path) => return self.resolve(path),
            E::Value(value) => return self.literal(&value.value),
            E::Nested(inner) => return self.bind(inner),
            E::TypedString(literal) => self.typed_literal(literal),
            E::Interval(literal) => literal::interval(literal),
            E::UnaryOp { op, expr } => self.unary(*op, expr),
            E::BinaryOp {
                op: op @ (BinaryOperator::And | BinaryOperator::Or),
                ..
            } => self.connective(expr, op),
            E::BinaryOp {
                op: op @ BinaryOperator::StringConcat,
                ..
            } => self.call("concat", self.bind_all(operands_of(expr, op))?),
            E::BinaryOp { left, op, right } => self.binary(self.bind(left)?, op, self.bind(right)?),
            E::Case {
                operand,
                conditions,
                else_result,
                ..
            } => {
                let case = |operand| self.case(operand, conditions, else_result.as_deref());
                match operand {
                    Some(operand) => reusing(self.bind(operand)?, |operand| case(Some(operand))),
                    None => case(None),
                }
            }
            E::Cast {
                kind,
                expr,
                data_type,
                ..
            } => self.cast(kind, expr, data_type),
            E::Function(function) => self.function(function),
            E::CompoundFieldAccess { root, access_chain } => {
                let mut steps = access_chain.iter();
                steps.try_fold(self.bind(root)?, |value, step| self.access(value, step))
            }
            E::JsonAccess { value, path } => self.json_access(self.bind(value)?, &path.path),
            E::Tuple(fields) => self.tuple(fields),
            E::Subquery(query) => self.scalar_subquery(query),
            E::Lambda(_) => Err(invalid_query(
                "INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION",
                format!("The lambda `{expr}` is not an argument of a function that takes one."),
            )),
            E::Extract { .. }
            | E::Substring { .. }
            | E::Trim { .. }
            | E::Position { .. }
            | E::Overlay { .. } => self.keyword_call(expr),
            predicate => self.predicate(predicate).map(Arg::boolean),
        };
        value.map(constant::fold)
    }

    pub fn bind_all<'e>(&self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Arg>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn predicate(&self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as E;
        let negate = |negated: bool, test: Expr| if negated { !test } else { test };
        let truth = |expr| self.boolean(expr, "The operand of IS");
        Ok(match expr {
            E::IsNull(value) => self.bind(value)?.expr.is_null(),
            E::IsNotNull(value) => self.bind(value)?.expr.is_not_null(),
            E::IsTrue(value) => truth(value)?.is_true(),
            E::IsNotTrue(value) => truth(value)?.is_not_true(),
            E::IsFalse(value) => truth(value)?.is_false(),
            E::IsNotFalse(value) => truth(value)?.is_not_false(),
            E::IsUnknown(value) => truth(value)?.is_null(),
            E::IsNotUnknown(value) => truth(value)?.is_not_null(),
            E::IsDistinctFrom(left, right) => self.compare(
                self.bind(left)?,
                Operator::IsDistinctFrom,
                self.bind(right)?,
            )?,
            E::IsNotDistinctFrom(left, right) => self.compare(
                self.bind(left)?,
                Operator::IsNotDistinctFrom,
                self.bind(right)?,
            )?,
            E::Between {
                expr,
                negated,
                low,
                high,
            } => {
                let value = self.bind(expr)?;
                limits::check_expr(&value.expr)?;
                let is_between = reusing(value, |value| {
                    let above = self.compare(value.clone(), Operator::GtEq, self.bind(low)?)?;
                    let below = self.compare(value, Operator::LtEq, self.bind(high)?)?;
                    Ok(Arg::boolean(above.and(below)))
                })?;
                negate(*negated, is_between.expr)
            }
            E::InList {
                expr,
                list,
                negated,
            } => {
                let mut values = self.bind_all([&**expr].into_iter().chain(list))?;
                self.pad_chars(&mut values)?;
                compare::in_list(values.remove(0), values, *negated, self.zone())?
            }
            E::InSubquery {
                expr,
                subquery,
                negated,
            } => self.in_subquery(expr, subquery, *negated)?,
            E::Exists { subquery, negated } => self.exists(subquery, *negated)?,
            E::Like {
                negated,
                any,
                expr: value,
                pattern,
                escape_char,
            }
            | E::ILike {
                negated,
                any,
                expr: value,
                pattern,
                escape_char,
            } => {
                let escape = escape_char.clone().and_then(|escape| escape.into_string());
                let options = LikeOptions {
                    negated: *negated,
                    ignore_case: matches!(expr, E::ILike { .. }),
                    escape: escape
                        .and_then(|escape| escape.chars().next())
                        .unwrap_or('\\'),
                };
                let patterns = match pattern.as_ref() {
                    E::Tuple(patterns) if *any => patterns.as_slice(),
                    pattern => std::slice::from_ref(pattern),
                };
                reusing(self.bind(value)?, |value| {
                    self.like_any(&value, patterns, options).map(Arg::boolean)
                })?
                .expr
            }
            E::RLike {
                negated,
                expr,
                pattern,
                ..
            } => negate(
                *negated,
                self.call("rlike", self.bind_all([&**expr, pattern])?)?.expr,
            ),
            other => return Err(unsupported(format!("`{other}` in this place"))),
        })
    }

    fn like_any(&self, value: &Arg, patterns: &[ast::Expr], options: LikeOptions) -> Result<Expr> {
        let test = |pattern| like(value.clone(), self.bind(pattern)?, options, self.zone());
        let tests = patterns.iter().map(test).collect::<Result<Vec<_>>>()?;
        let any = tests.into_iter().tree_reduce(Expr::or);
        Ok(any.unwrap_or_else(crate::plan::null_boolean))
    }

    fn unary(&self, op: UnaryOperator, operand: &ast::Expr) -> Result<Arg> {
        match op {
            UnaryOperator::Not => {
                let operand = Arg::boolean(self.boolean(operand, "The operand of NOT")?);
                Ok(Arg::boolean(!opaque(operand).expr))
            }
            UnaryOperator::Minus => negative(self.bind(operand)?, self.zone()),
            UnaryOperator::Plus => positive(self.bind(operand)?, self.zone()),
            _ => bitwise(
                self.bind(operand)?,
                Operator::BitwiseXor,
                Arg::literal(-1_i8),
                self.zone(),
            ),
        }
    }

    fn binary(&self, left: Arg, op: &BinaryOperator, right: Arg) -> Result<Arg> {
        use BinaryOperator as B;
        let arithmetic = |op, left, right| Arithmetic::new(op, self.zone()).plan(left, right);
        let comparison = match op {
            B::Plus => return arithmetic(Op::Add, left, right),
            B::Minus => return arithmetic(Op::Subtract, left, right),
            B::Multiply => return arithmetic(Op::Multiply, left, right),
            B::Divide => return arithmetic(Op::Divide, left, right),
            B::MyIntegerDivide => return arithmetic(Op::IntegerDivide, left, right),
            B::Modulo => return arithmetic(Op::Remainder, left, right),
            B::BitwiseAnd => return bitwise(left, Operator::BitwiseAnd, right, self.zone()),
            B::BitwiseOr => return bitwise(left, Operator::BitwiseOr, right, self.zone()),
            B::BitwiseXor => return bitwise(left, Operator::BitwiseXor, right, self.zone()),
            B::Eq => Operator::Eq,
            B::NotEq => Operator::NotEq,
            B::Lt => Operator::Lt,
            B::LtEq => Operator::LtEq,
            B::Gt => Operator::Gt,
            B::GtEq => Operator::GtEq,
            B::Spaceship => Operator::IsNotDistinctFrom,
            other => return Err(unsupported(format!("The operator {other}"))),
        };
        self.compare(left, comparison, right).map(Arg::boolean)
    }

    pub fn compare(&self, left: Arg, op: Operator, right: Arg) -> Result<Expr> {
        let mut sides = [left, right];
        self.pad_chars(&mut sides)?;
        let [left, right] = sides;
        compare::compare(left, op, right, self.zone())
    }

    /// `CHAR` columns and the string literals that they are compared with get the same length.
    fn pad_chars(&self, values: &mut [Arg]) -> Result<()> {
        if !values
            .iter()
            .take(2)
            .any(|value| self.char_length(value).is_some())
        {
            return Ok(());
        }
        let length = |value: &Arg| match value.as_literal() {
            Some(null) if null.is_null() => Some(0),
            Some(literal) => i32::try_from(literal.try_as_str()??.chars().count()).ok(),
            None => self.char_length(value),
        };
        let Some(lengths) = values.iter().map(length).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let longest = lengths.iter().copied().max().unwrap_or(0);
        for (value, _) in values
            .iter_mut()
            .zip(lengths)
            .filter(|(_, own)| *own < longest)
        {
            *value = self.call("rpad", [value.clone(), Arg::literal(longest)])?;
        }
        Ok(())
    }

    fn cast(&self, kind: &ast::CastKind, value: &ast::Expr, to: &ast::DataType) -> Result<Arg> {
        let to = arrow_type(&SqlType::try_from(to).map_err(Error::from)?)?;
        let value = self.bind(value)?;
        match kind {
            ast::CastKind::TryCast => Ok(Arg::new(
                try_cast(value.expr, &value.data_type, &to, self.zone())?,
                to,
            )),
            _ => self.datetime_of(value, &to),
        }
    }

    fn access(&self, value: Arg, step: &AccessExpr) -> Result<Arg> {
        match step {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => {
                access::field(value, &name.value, self.zone())
            }
            AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                access::subscript(value, self.bind(index)?, self.zone())
            }
            other => Err(unsupported(format!("The access `{other}`"))),
        }
    }

    /// `value:a.b[0]`, in a variant or in JSON text.
    fn json_access(&self, value: Arg, steps: &[JsonPathElem]) -> Result<Arg> {
        let step = |step: &JsonPathElem| match step {
            JsonPathElem::Dot { key, .. } if !key.contains("']") => Ok(format!("['{key}']")),
            JsonPathElem::Bracket { key } => Ok(format!("[{key}]")),
            _ => Err(unsupported("A key with `']` in a JSON path")),
        };
        let path = steps.iter().map(step).collect::<Result<String>>()?;
        let path = Arg::literal(format!("${path}"));
        if is_variant(&value.data_type) {
            return self.call("variant_get", [value, path, Arg::literal("variant")]);
        }
        if !is_string(&value.data_type) {
            implicit_cast(":", 1, value.clone(), &crate::types::variant(), self.zone())?;
        }
        self.call("get_json_object", [value, path])
    }

    /// The functions that have keywords between their arguments.
    fn keyword_call(&self, expr: &ast::Expr) -> Result<Arg> {
        use ast::Expr as E;
        if let E::Extract { field, expr, .. } = expr {
            let field = match field {
                ast::DateTimeField::Custom(name) => name.value.clone(),
                other => other.to_string(),
            };
            return self.call("date_part", [Arg::literal(field), self.bind(expr)?]);
        }
        let (name, arguments) =
            as_plain_call(expr).ok_or_else(|| unsupported(format!("`{expr}`")))?;
        self.call(name, self.bind_all(arguments)?)
    }
}

pub(super) fn as_plain_call(expr: &ast::Expr) -> Option<(&'static str, Vec<&ast::Expr>)> {
    use ast::Expr as E;
    let (name, arguments) = match expr {
        E::Substring {
            expr,
            substring_from,
            substring_for,
            ..
        } => (
            "substring",
            vec![Some(expr), substring_from.as_ref(), substring_for.as_ref()],
        ),
        E::Position { expr, r#in } => ("position", vec![Some(expr), Some(r#in)]),
        E::Overlay {
            expr,
            overlay_what,
            overlay_from,
            overlay_for,
        } => (
            "overlay",
            vec![
                Some(expr),
                Some(overlay_what),
                Some(overlay_from),
                overlay_for.as_ref(),
            ],
        ),
        E::Trim {
            expr,
            trim_where,
            trim_what,
            ..
        } => {
            let name = match trim_where {
                Some(ast::TrimWhereField::Leading) => "ltrim",
                Some(ast::TrimWhereField::Trailing) => "rtrim",
                _ => "trim",
            };
            (name, vec![trim_what.as_ref(), Some(expr)])
        }
        _ => return None,
    };
    Some((
        name,
        arguments.into_iter().flatten().map(AsRef::as_ref).collect(),
    ))
}

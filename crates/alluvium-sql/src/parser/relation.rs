//! What follows `FROM`: tables, time travel, samples and joins.

use alluvium_error::Result;
use sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableAliasColumnDef,
    TableFactor, TableFunctionArgs, TableSample, TableSampleBucket, TableSampleKind,
    TableSampleModifier, TableSampleQuantity, TableSampleSeed, TableSampleSeedModifier,
    TableSampleUnit, TableVersion, TableWithJoins, Value,
};

use super::literal::string_expr;
use super::{NESTED_JOIN_LEVELS, Parser};

type JoinKind = fn(JoinConstraint) -> JoinOperator;

const JOINS: [(&str, JoinKind); 13] = [
    ("JOIN", JoinOperator::Inner),
    ("INNER JOIN", JoinOperator::Inner),
    ("CROSS JOIN", JoinOperator::CrossJoin),
    ("LEFT JOIN", JoinOperator::LeftOuter),
    ("LEFT OUTER JOIN", JoinOperator::LeftOuter),
    ("RIGHT JOIN", JoinOperator::RightOuter),
    ("RIGHT OUTER JOIN", JoinOperator::RightOuter),
    ("FULL JOIN", JoinOperator::FullOuter),
    ("FULL OUTER JOIN", JoinOperator::FullOuter),
    ("SEMI JOIN", JoinOperator::LeftSemi),
    ("LEFT SEMI JOIN", JoinOperator::LeftSemi),
    ("ANTI JOIN", JoinOperator::LeftAnti),
    ("LEFT ANTI JOIN", JoinOperator::LeftAnti),
];

impl Parser<'_> {
    fn joined_table(&mut self) -> Result<TableWithJoins> {
        self.nested(|p| {
            let mut from = vec![TableWithJoins {
                relation: p.table_factor()?,
                joins: Vec::new(),
            }];
            p.extend_from(&mut from)?;
            Ok(from.remove(0))
        })
    }

    /// Adds the joins, `PIVOT`s and `UNPIVOT`s that come next. As in Spark, each takes all of `from`
    /// for its left side, across commas too.
    pub(super) fn extend_from(&mut self, from: &mut Vec<TableWithJoins>) -> Result<()> {
        loop {
            if let Some(keyword) = self.eat_any(&["PIVOT", "UNPIVOT"]) {
                self.grow(NESTED_JOIN_LEVELS)?;
                let input = Box::new(as_one_factor(std::mem::take(from)));
                let relation = self.nested(|p| match keyword {
                    "PIVOT" => p.pivot(input),
                    _ => p.unpivot(input),
                })?;
                from.push(TableWithJoins {
                    relation,
                    joins: Vec::new(),
                });
            } else if let (Some(join), Some(last)) = (self.nested(Self::join)?, from.last_mut()) {
                last.joins.push(join);
                // The list is flat, but each join will wrap the plan.
                self.grow(1)?;
            } else {
                return Ok(());
            }
        }
    }

    fn join(&mut self) -> Result<Option<Join>> {
        let natural = self.eat("NATURAL");
        let Some((_, kind)) = JOINS.into_iter().find(|(phrase, _)| self.eat(phrase)) else {
            return if natural {
                self.expected("a join")
            } else {
                Ok(None)
            };
        };
        let relation = self.table_factor()?;
        let constraint = if natural {
            JoinConstraint::Natural
        } else if self.eat("ON") {
            JoinConstraint::On(self.expr()?)
        } else if self.eat("USING") {
            JoinConstraint::Using(self.parenthesized_list(|p| Ok(vec![p.ident()?].into()))?)
        } else {
            JoinConstraint::None
        };
        Ok(Some(Join {
            relation,
            global: false,
            join_operator: kind(constraint),
        }))
    }

    pub(super) fn table_factor(&mut self) -> Result<TableFactor> {
        let factor = self.plain_factor()?;
        match self.sees_watermark() {
            true => self.nested(|p| p.watermark(factor)),
            false => Ok(factor),
        }
    }

    fn plain_factor(&mut self) -> Result<TableFactor> {
        let lateral = self.eat("LATERAL");
        if self.sees_subquery() {
            Ok(TableFactor::Derived {
                lateral,
                subquery: self.parenthesized(Self::query)?,
                sample: self.sample()?,
                alias: self.table_alias()?,
            })
        } else if lateral {
            Ok(TableFactor::Function {
                lateral,
                name: self.dotted_idents()?.into(),
                args: self.parenthesized(|p| p.arguments(false))?,
                with_ordinality: false,
                alias: self.table_alias()?,
            })
        } else if self.sees("(") {
            if self.ahead(1).is_any(&["DESCRIBE", "DESC"]) {
                return self.described_table();
            }
            Ok(TableFactor::NestedJoin {
                table_with_joins: Box::new(
                    self.nested_by(NESTED_JOIN_LEVELS, |p| p.parenthesized(Self::joined_table))?,
                ),
                alias: self.table_alias()?,
            })
        } else if !self.follows_operand(self.at + 1) && self.eat("VALUES") {
            self.inline_table()
        } else {
            self.named_table()
        }
    }

    pub(super) fn name_and_arguments(&mut self) -> Result<(ObjectName, Option<TableFunctionArgs>)> {
        if self.peek().is_any(&["WHERE", "SELECT", "JOIN", "ON"]) || !self.peek().is_name() {
            return self.expected("a table");
        }
        let name = self.dotted_idents()?.into();
        let args = self
            .sees("(")
            .then(|| self.parenthesized(|p| p.arguments(false)))
            .transpose()?;
        Ok((
            name,
            args.map(|args| TableFunctionArgs {
                args,
                settings: None,
            }),
        ))
    }

    pub(super) fn named_table(&mut self) -> Result<TableFactor> {
        if let Some(source) = self.other_source()? {
            return Ok(source);
        }
        let (name, args) = self.name_and_arguments()?;
        let version = if args.is_none() {
            self.time_travel()?
        } else {
            None
        };
        if self.sees("WITH (") {
            return self.unsupported("WITH (options) after a table");
        }
        let sample = self.sample()?;
        let alias = self.table_alias()?;
        Ok(TableFactor::Table {
            name,
            alias,
            args,
            with_hints: Vec::new(),
            version,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: if sample.is_none() {
                self.sample()?
            } else {
                sample
            },
            index_hints: Vec::new(),
        })
    }

    pub(super) fn time_travel(&mut self) -> Result<Option<TableVersion>> {
        if self.eat("@") {
            return self.at_suffix().map(Some);
        }
        let required = self.eat("FOR");
        if self
            .eat_any(&["VERSION AS OF", "SYSTEM_VERSION AS OF"])
            .is_some()
        {
            Ok(Some(TableVersion::VersionAsOf(self.value_expr()?)))
        } else if self
            .eat_any(&["TIMESTAMP AS OF", "SYSTEM_TIME AS OF"])
            .is_some()
        {
            Ok(Some(TableVersion::TimestampAsOf(self.value_expr()?)))
        } else if required {
            self.expected("VERSION AS OF or TIMESTAMP AS OF")
        } else {
            Ok(None)
        }
    }

    /// The `v3` of `t@v3`, or a time as `yyyyMMddHHmmssSSS`.
    pub(crate) fn at_suffix(&mut self) -> Result<TableVersion> {
        let text = self.peek().text;
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        let version = match text.strip_prefix(['v', 'V']) {
            Some(digits) if is_digits(digits) => {
                TableVersion::VersionAsOf(Expr::value(Value::Number(digits.to_owned(), false)))
            }
            None if is_digits(text) && text.len() == "yyyyMMddHHmmssSSS".len() => {
                let mut time = text.to_owned();
                for (at, mark) in [
                    (14, '.'),
                    (12, ':'),
                    (10, ':'),
                    (8, ' '),
                    (6, '-'),
                    (4, '-'),
                ] {
                    time.insert(at, mark);
                }
                TableVersion::TimestampAsOf(string_expr(time))
            }
            _ => return self.expected("a version such as v3, or a time as yyyyMMddHHmmssSSS"),
        };
        self.advance();
        Ok(version)
    }

    pub(super) fn table_alias(&mut self) -> Result<Option<TableAlias>> {
        let name = self.alias()?;
        name.map(|name| self.alias_with_columns(name)).transpose()
    }

    pub(super) fn alias_with_columns(&mut self, name: Ident) -> Result<TableAlias> {
        let column = |p: &mut Self| {
            Ok(TableAliasColumnDef {
                name: p.ident()?,
                data_type: None,
            })
        };
        let has_columns = self.sees("(") && !self.sees_subquery();
        let columns = has_columns.then(|| self.parenthesized_list(column));
        Ok(TableAlias {
            explicit: true,
            name,
            columns: columns.transpose()?.unwrap_or_default(),
            at: None,
        })
    }

    pub(super) fn sample(&mut self) -> Result<Option<TableSampleKind>> {
        if !self.eat("TABLESAMPLE") {
            return Ok(None);
        }
        self.expect("(")?;
        let bucket = self.after("BUCKET", Self::sample_bucket)?;
        let quantity = bucket
            .is_none()
            .then(|| self.sample_quantity())
            .transpose()?;
        self.expect(")")?;
        let seed = self.after("REPEATABLE", |p| p.parenthesized(Self::integer_value))?;
        Ok(Some(TableSampleKind::BeforeTableAlias(Box::new(
            TableSample {
                modifier: TableSampleModifier::TableSample,
                name: None,
                quantity,
                seed: seed.map(|value| TableSampleSeed {
                    modifier: TableSampleSeedModifier::Repeatable,
                    value,
                }),
                bucket,
                offset: None,
            },
        ))))
    }

    fn sample_bucket(&mut self) -> Result<TableSampleBucket> {
        let bucket = self.integer_value()?;
        self.expect("OUT OF")?;
        Ok(TableSampleBucket {
            bucket,
            total: self.integer_value()?,
            on: None,
        })
    }

    fn sample_quantity(&mut self) -> Result<TableSampleQuantity> {
        let value = self.value_expr()?;
        let unit = match self.eat_any(&["PERCENT", "ROWS"]) {
            Some("PERCENT") => TableSampleUnit::Percent,
            Some(_) => TableSampleUnit::Rows,
            None => return self.expected("PERCENT or ROWS"),
        };
        Ok(TableSampleQuantity {
            parenthesized: true,
            value,
            unit: Some(unit),
        })
    }
}

/// The items of a `FROM` clause, which has at least one, with cross joins for its commas.
fn as_one_factor(mut from: Vec<TableWithJoins>) -> TableFactor {
    let mut joined = from.remove(0);
    for TableWithJoins { relation, joins } in from {
        let join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
        joined.joins.push(Join {
            relation,
            global: false,
            join_operator,
        });
        joined.joins.extend(joins);
    }
    TableFactor::NestedJoin {
        table_with_joins: Box::new(joined),
        alias: None,
    }
}

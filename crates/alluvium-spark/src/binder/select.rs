//! One `SELECT`. All clauses after `WHERE` are first bound over the input, with aliases written
//! out. Each stage then takes its parts from them: aggregates, generators, windows.

use std::borrow::Cow;

use alluvium_error::bail;
use alluvium_sql::ast::{self, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind};
use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use itertools::Itertools;

use super::aggregate::{Grouping, is_grouped};
use super::call::path_of;
use super::generator::Generator;
use super::operands::{Named, has_aggregate, has_window, replace_parts};
use super::query::sort;
use super::rows::{Attribute, Rows};
use super::scope::Scope;
use super::steps::{Steps, mentions};
use super::window::plan_windows;
use super::{Binder, naming, set_operation};
use crate::names::fresh_name;
use crate::plan;
use crate::plan::any_part;
use crate::repair::draws_from_seed;
use crate::types::same_name;

/// The clauses after `WHERE`.
#[derive(Default)]
struct Clauses {
    outputs: Vec<Attribute>,
    /// The outputs that the query names.
    aliases: Vec<Attribute>,
    steps: Steps,
    generators: Vec<Generator>,
    grouping: Option<Grouping>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    order: Vec<SortExpr>,
}

impl Binder<'_> {
    pub(super) fn bind_select(
        &self,
        select: &ast::Select,
        order: Option<&OrderByKind>,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let mut input = self.bind_from(&select.from, &select.lateral_views, outer)?;
        if let Some(condition) = &select.selection {
            let condition = Scope::of(self, &input, outer).row_condition(condition, "WHERE")?;
            // A filter that ran first would change which row draws which value.
            if draws_from_seed(&input.plan)? && input.plan.all_out_ref_exprs().is_empty() {
                input.plan = plan::repeatable(input.plan)?;
            }
            input.plan = plan::filter(input.plan, condition)?;
        }
        let input = self.add_time_window(input, select, outer)?;
        let input = self.add_session_window(input, select, outer)?;
        check_distinct_names(&select.named_window)?;
        let scope = Scope {
            windows: &select.named_window,
            ..Scope::of(self, &input, outer)
        };
        let mut clauses = Clauses::bind(select, order, scope, true)?;
        if clauses.reads_a_step_early() {
            clauses = Clauses::bind(select, order, scope, false)?;
        }
        if clauses.is_aggregated() {
            self.check_not_recursive(&input.plan, "under an aggregate")?;
        }
        let plan = clauses.run_stages(input.plan, &input.columns)?;
        let plan = std::mem::take(&mut clauses.steps).compute(plan)?;
        clauses.finish(plan, select.distinct.is_some())
    }
}

fn check_distinct_names(windows: &[ast::NamedWindowDefinition]) -> Result<()> {
    let names = windows.iter().map(|window| window.0.value.to_lowercase());
    match names.duplicates().next() {
        Some(name) => bail!(
            INVALID_SQL_SYNTAX::REPETITIVE_WINDOW_DEFINITION,
            "The WINDOW clause defines `{name}` twice."
        ),
        None => Ok(()),
    }
}

fn generated_schema(generator: &Generator) -> Result<DFSchema> {
    let field = |column: &Attribute| {
        Field::new(
            column.value.expr.schema_name().to_string(),
            column.value.data_type.clone(),
            true,
        )
    };
    DFSchema::from_unqualified_fields(
        generator.columns.iter().map(field).collect(),
        Default::default(),
    )
}

impl Clauses {
    fn bind(
        select: &ast::Select,
        order: Option<&OrderByKind>,
        scope: Scope,
        with_steps: bool,
    ) -> Result<Self> {
        let (mut clauses, mut schema) = (Self::default(), Cow::Borrowed(scope.schema));
        for (place, item) in select.projection.iter().enumerate() {
            let (generators, aliases) = (clauses.generators.len(), clauses.aliases.len());
            clauses.add_item(
                item,
                Scope {
                    schema: &schema,
                    ..scope
                },
            )?;
            for generator in &clauses.generators[generators..] {
                schema.to_mut().merge(&generated_schema(generator)?);
            }
            for alias in &mut clauses.aliases[aliases..] {
                if with_steps
                    && Steps::suits(&alias.value.expr)?
                    && mentions(&select.projection[place + 1..], &alias.name)
                {
                    alias.value = clauses.steps.add(alias.value.clone(), schema.to_mut())?;
                }
            }
        }
        clauses.bind_rest(
            select,
            order,
            Scope {
                schema: &schema,
                ..scope
            },
        )?;
        Ok(clauses)
    }

    /// Whether one of the stages that come before the steps reads one of them.
    fn reads_a_step_early(&self) -> bool {
        let arrays = self
            .generators
            .iter()
            .flat_map(|generator| &generator.arrays);
        let keys = self.grouping.iter().flat_map(|grouping| &grouping.keys);
        let mut early = arrays.chain(keys).chain(&self.having).chain(&self.qualify);
        let outputs = self.outputs.iter().map(|output| &output.value.expr);
        let mut late = outputs.chain(self.order.iter().map(|key| &key.expr));
        early.any(|expr| self.steps.is_read_by(expr))
            || late.any(|expr| self.steps.is_read_by_calls_in(expr))
    }

    fn add_item(&mut self, item: &SelectItem, scope: Scope) -> Result<()> {
        let scope = Scope {
            aliases: &self.aliases,
            ..scope
        };
        let (expr, names) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
            SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
            SelectItem::ExprWithAliases { expr, aliases } => (expr, aliases.as_slice()),
            SelectItem::Wildcard(options) => {
                self.outputs.extend(scope.star_with(&[], options)?);
                return Ok(());
            }
            SelectItem::QualifiedWildcard(kind, options) => {
                let qualifier = match kind {
                    SelectItemQualifiedWildcardKind::ObjectName(name) => path_of(name),
                    SelectItemQualifiedWildcardKind::Expr(_) => Vec::new(),
                };
                self.outputs.extend(scope.star_with(&qualifier, options)?);
                return Ok(());
            }
        };
        if let Some(mut generator) = scope.generator_call(expr)? {
            generator.rename(names.iter())?;
            self.outputs.extend_from_slice(&generator.columns);
            self.aliases.extend_from_slice(&generator.columns);
            self.generators.push(generator);
            return Ok(());
        }
        let mut value = scope.bind(expr)?;
        let name = match names {
            [] => naming::output_name(expr, &scope),
            [alias] => alias.value.clone(),
            _ => {
                bail!(
                    MULTI_ALIAS_WITHOUT_GENERATOR,
                    "`{expr}` gives one column, but has several names."
                );
            }
        };
        // The alias marks the uses of a random value, which is computed once for all of them.
        if value.expr.is_volatile() {
            value.expr = value.expr.alias(fresh_name(&name));
        }
        let output = Attribute {
            char_length: scope.char_length(&value),
            ..Attribute::new(name, value)
        };
        self.aliases
            .extend((!names.is_empty()).then(|| output.clone()));
        self.outputs.push(output);
        Ok(())
    }

    fn bind_rest(
        &mut self,
        select: &ast::Select,
        order: Option<&OrderByKind>,
        scope: Scope,
    ) -> Result<()> {
        let scope = Scope {
            aliases: &self.aliases,
            ..scope
        };
        self.grouping = scope.group_by(&select.group_by, &self.outputs)?;
        if let Some(having) = &select.having {
            let keys = self
                .grouping
                .as_ref()
                .map_or(&[][..], |grouping| &grouping.keys);
            let is_key = |name: &str| {
                scope
                    .columns
                    .iter()
                    .any(|c| same_name(&c.name, name) && keys.contains(&c.value.expr))
            };
            let results = self
                .aliases
                .iter()
                .filter(|alias| !is_key(&alias.name))
                .cloned()
                .collect_vec();
            // A key such as `year(day)` keeps its meaning, though an alias be named `day`.
            let having = match scope.condition(having, "HAVING") {
                Ok(plain) if is_grouped(&plain, keys) => plain,
                _ => Scope {
                    results: &results,
                    ..scope
                }
                .condition(having, "HAVING")?,
            };
            if has_window(&having) {
                bail!(
                    UNSUPPORTED_EXPR_FOR_OPERATOR,
                    "HAVING cannot hold a window function. Use QUALIFY."
                );
            }
            self.having = Some(having);
        }
        if let Some(qualify) = &select.qualify {
            self.qualify = Some(scope.condition(qualify, "QUALIFY")?);
        }
        let scope = Scope {
            results: &self.outputs,
            ..scope
        };
        // All rows in one sorted run is one of the results that these clauses allow.
        let ascending = select.cluster_by.iter().map(|key| ast::OrderByExpr {
            expr: key.clone(),
            options: Default::default(),
            with_fill: None,
        });
        let partial_order =
            OrderByKind::Expressions(ascending.chain(select.sort_by.clone()).collect());
        scope.bind_all(&select.distribute_by)?;
        self.order = scope.sort_keys(order.unwrap_or(&partial_order), &self.outputs)?;
        Ok(())
    }

    fn exprs(&mut self) -> Vec<&mut Expr> {
        let outputs = self.outputs.iter_mut().map(|output| &mut output.value.expr);
        let arrays = self
            .generators
            .iter_mut()
            .flat_map(|generator| &mut generator.arrays);
        let keys = self.order.iter_mut().map(|key| &mut key.expr);
        outputs
            .chain(self.steps.values())
            .chain(arrays)
            .chain(keys)
            .chain(&mut self.having)
            .chain(&mut self.qualify)
            .collect()
    }

    fn is_aggregated(&mut self) -> bool {
        self.grouping.is_some()
            || self.having.is_some()
            || self.exprs().into_iter().any(|expr| has_aggregate(expr))
    }

    fn run_stages(&mut self, mut plan: LogicalPlan, columns: &[Attribute]) -> Result<LogicalPlan> {
        if self.is_aggregated() {
            let grouping = self.grouping.take().unwrap_or_default();
            plan = plan::order_aggregates(plan, self.exprs())?;
            plan = grouping.plan(plan, columns, self.exprs())?;
        }
        plan = self.compute_random_values(plan)?;
        if let Some(having) = self.having.take() {
            plan = plan::filter(plan, having)?;
        }
        while !self.generators.is_empty() {
            let mut generator = self.generators.remove(0);
            plan = plan_windows(plan, generator.arrays.iter_mut().collect())?;
            plan = generator.unnest(plan)?;
        }
        let has_windows = self.exprs().into_iter().any(|expr| has_window(expr));
        plan = plan::order_windows(plan, self.exprs())?;
        plan = plan_windows(plan, self.exprs())?;
        plan = self.compute_random_values(plan)?;
        match self.qualify.take() {
            Some(qualify) if has_windows => plan::filter(plan, qualify),
            Some(_) => bail!(
                QUALIFY_REQUIRES_WINDOW_FUNCTION,
                "QUALIFY needs a window function, in itself or in the select list."
            ),
            None => Ok(plan),
        }
    }

    /// Computes the marked random values that are used twice, as far as `plan` has their inputs.
    fn compute_random_values(&mut self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        for index in 0..self.outputs.len() {
            let marked = self.outputs[index].value.expr.clone();
            if !matches!(marked, Expr::Alias(_)) || has_window(&marked) {
                continue;
            }
            let has_inputs = marked
                .column_refs()
                .iter()
                .all(|column| plan.schema().has_column(column));
            let uses = self
                .exprs()
                .into_iter()
                .filter(|expr| any_part(expr, |part| *part == marked));
            if has_inputs && uses.count() > 1 {
                let mut values = Named::default();
                let column = values.add(marked.clone().unalias(), "random");
                for expr in self.exprs() {
                    replace_parts(expr, |part| Ok((*part == marked).then(|| column.clone())))?;
                }
                plan = values.compute(plan)?;
            }
        }
        Ok(plan)
    }

    fn finish(mut self, plan: LogicalPlan, is_distinct: bool) -> Result<Rows> {
        let values = self
            .outputs
            .iter()
            .map(|output| output.value.expr.clone())
            .collect_vec();
        if self.order.is_empty() {
            let rows = Rows::compute(plan, self.outputs)?;
            return if is_distinct {
                set_operation::distinct(rows)
            } else {
                Ok(rows)
            };
        }
        // Keys may read the input's other columns, so those come along.
        let width = self.outputs.len();
        if !is_distinct {
            let inputs = plan.schema().iter().map(|(table, field)| {
                Attribute::new(
                    "",
                    crate::types::Arg::new(Expr::from((table, field)), field.data_type().clone()),
                )
            });
            self.outputs.extend(inputs);
        }
        let mut rows = Rows::compute(plan, self.outputs)?;
        if is_distinct {
            rows = set_operation::distinct(rows)?;
        }
        rows.columns.truncate(width);
        for key in &mut self.order {
            let output = |part: &Expr| {
                values
                    .iter()
                    .position(|value| value == part && part.as_literal().is_none())
            };
            replace_parts(&mut key.expr, |part| {
                Ok(output(part).map(|at| rows.columns[at].value.expr.clone()))
            })?;
            if !plan::columns_used(&key.expr)?
                .iter()
                .all(|column| rows.plan.schema().has_column(column))
            {
                bail!(
                    UNRESOLVED_COLUMN::WITHOUT_SUGGESTION,
                    "With SELECT DISTINCT, ORDER BY can use only what the select list has."
                );
            }
        }
        rows.plan = sort(rows.plan, self.order)?;
        Ok(rows)
    }
}

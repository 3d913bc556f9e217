//! What a table demands of every new row: types, lengths, defaults, generated columns and
//! constraints. Each statement that writes gets its values and its writer from here.

use std::sync::Arc;

use alluvium_exec::external;
use alluvium_exec::write::{RowCheck, WriteSpec};
use alluvium_log::TableDescriptor;
use alluvium_spark::{StructMatch, Tz, can_widen, store_assign, type_name};
use alluvium_sql::{SqlType, parse_expr, quote_identifier};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use url::Url;

use super::char_varchar::{char_mark, declared_type, fit_length};
use super::{NewValues, column_index};
use crate::bind::Context;
use crate::error::Error;

const VIOLATION: &str = "DELTA_VIOLATE_CONSTRAINT_WITH_VALUES";

#[derive(Debug, Clone)]
struct ColumnRule {
    /// Set if the type limits the length of strings.
    declared: Option<SqlType>,
    omitted: Omitted,
}

/// The value of a column that a statement leaves out.
#[derive(Debug, Clone)]
enum Omitted {
    Null,
    Default(Expr),
    /// Over the unqualified columns of the same row.
    Generated(Expr),
}

#[derive(Debug, Clone)]
struct Check {
    class: &'static str,
    description: String,
    /// Over unqualified columns. A row passes only if it is true.
    predicate: Expr,
}

#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub time_zone: Tz,
    table: Arc<TableDescriptor>,
    row: DFSchema,
    columns: Vec<ColumnRule>,
    checks: Vec<Check>,
}

impl Rules {
    pub fn new(context: &Context, table: &Arc<TableDescriptor>) -> Result<Self> {
        table.check_writable().map_err(external)?;
        let mut rules = Self {
            time_zone: context.env.time_zone,
            table: Arc::clone(table),
            row: DFSchema::try_from(table.arrow_schema())?,
            columns: Vec::new(),
            checks: Vec::new(),
        };
        for (index, field) in table.schema().fields.iter().enumerate() {
            let omitted = match (field.generation_expression(), field.default_expression()) {
                (Some(sql), _) => Omitted::Generated(rules.bind_generated(context, index, sql)?),
                (None, Some(sql)) => {
                    Omitted::Default(rules.bind_value(context, index, sql, &DFSchema::empty())?)
                }
                (None, None) => Omitted::Null,
            };
            let declared = declared_type(field)?;
            rules.columns.push(ColumnRule { declared, omitted });
        }
        for (name, sql) in table.constraints() {
            rules.require_sql(context, format!("CHECK constraint {name} ({sql})"), sql)?;
        }
        Ok(rules)
    }

    fn bind_value(
        &self,
        context: &Context,
        index: usize,
        sql: &str,
        scope: &DFSchema,
    ) -> Result<Expr> {
        let value = context
            .expr_binder()
            .expr(&parse_expr(sql).map_err(external)?, scope)?;
        let (from, field) = (value.get_type(scope)?, &self.fields()[index]);
        // Every engine checks that the stored value equals the expression's.
        let is_generated = self.table.schema().fields[index]
            .generation_expression()
            .is_some();
        if is_generated && !can_widen(&from, field.data_type()) {
            let (declared, found) = (type_name(field.data_type()), type_name(&from));
            return Err(Error::GeneratedType {
                column: field.name().clone(),
                declared,
                found,
            }
            .into());
        }
        store_assign(value, &from, field, StructMatch::ByPosition, self.time_zone)
    }

    fn bind_generated(&mut self, context: &Context, index: usize, sql: &str) -> Result<Expr> {
        let value = self.bind_value(context, index, sql, &self.row)?;
        let fields = &self.table.schema().fields;
        let is_generated = |name: &str| {
            column_index(&self.table, name)
                .is_some_and(|used| fields[used].generation_expression().is_some())
        };
        let name = &fields[index].name;
        if value.is_volatile() || value.column_refs().iter().any(|c| is_generated(&c.name)) {
            return Err(Error::InvalidGeneratedColumn(name.clone()).into());
        }
        let equality = format!("{} <=> ({sql})", quote_identifier(name));
        self.require_sql(context, format!("Generated column {equality}"), &equality)?;
        Ok(value)
    }

    fn require_sql(&mut self, context: &Context, description: String, sql: &str) -> Result<()> {
        let parsed = parse_expr(sql).map_err(external)?;
        let marked =
            self.fields()
                .iter()
                .zip(&self.table.schema().fields)
                .map(|(field, stored)| {
                    Ok(field
                        .as_ref()
                        .clone()
                        .with_metadata(char_mark(stored)?.unwrap_or_default()))
                });
        let row = DFSchema::try_from(Schema::new(marked.collect::<Result<Fields>>()?))?;
        let predicate = context.expr_binder().condition(&parsed, &row)?;
        self.require(VIOLATION, description, predicate);
        Ok(())
    }

    /// Makes the writer refuse new rows for which `predicate` is not true.
    pub fn require(&mut self, class: &'static str, description: String, predicate: Expr) {
        self.checks.push(Check {
            class,
            description,
            predicate,
        });
    }

    pub fn fields(&self) -> &Fields {
        self.row.fields()
    }

    pub fn is_generated(&self, index: usize) -> bool {
        matches!(self.columns[index].omitted, Omitted::Generated(_))
    }

    /// `value` as column `index` stores it.
    pub fn store(
        &self,
        index: usize,
        value: Expr,
        from: &DataType,
        structs: StructMatch,
    ) -> Result<Expr> {
        let typed = store_assign(value, from, &self.fields()[index], structs, self.time_zone)?;
        Ok(self.fit(index, typed))
    }

    /// The columns of `source`, stored in the table's `columns` in turn.
    pub fn store_columns(
        &self,
        source: &LogicalPlan,
        columns: impl IntoIterator<Item = usize>,
        structs: StructMatch,
    ) -> Result<NewValues> {
        let store = |(column, index): ((_, &FieldRef), usize)| {
            Ok((
                index,
                self.store(index, column.into(), column.1.data_type(), structs)?,
            ))
        };
        source.schema().iter().zip(columns).map(store).collect()
    }

    /// Whole rows from a source that has one column for each of the table's.
    pub fn store_rows(&self, source: LogicalPlan, structs: StructMatch) -> Result<LogicalPlan> {
        let values = self.store_columns(&source, 0..self.columns.len(), structs)?;
        self.project_rows(source, values)
    }

    /// Applies the length limits of column `index` to a value that has its type.
    pub fn fit(&self, index: usize, value: Expr) -> Expr {
        match &self.columns[index].declared {
            Some(declared) => fit_length(value, self.fields()[index].name(), declared.clone()),
            None => value,
        }
    }

    pub fn null_value(&self, index: usize) -> Result<Expr> {
        ScalarValue::try_from(self.fields()[index].data_type()).map(lit)
    }

    pub fn default_value(&self, index: usize) -> Result<Expr> {
        match &self.columns[index].omitted {
            Omitted::Default(value) => Ok(value.clone()),
            Omitted::Null | Omitted::Generated(_) => self.null_value(index),
        }
    }

    /// Adds a value for every column that `values` lacks.
    pub fn complete_insert(&self, mut values: NewValues) -> Result<NewValues> {
        for index in 0..self.columns.len() {
            if !values.contains_key(&index) && !self.is_generated(index) {
                values.insert(index, self.fit(index, self.default_value(index)?));
            }
        }
        self.generate(values, |_| true, |index| self.null_value(index))
    }

    /// Whole rows under the table's column names, from `values` over the columns of `source`.
    pub fn project_rows(&self, source: LogicalPlan, values: NewValues) -> Result<LogicalPlan> {
        let values = self.complete_insert(values)?.into_values();
        let named = values
            .zip(self.fields())
            .map(|(value, field)| value.alias(field.name()));
        LogicalPlanBuilder::from(source).project(named)?.build()
    }

    /// Adds the generated columns that depend on `values`; `old` gives the rest of the row.
    pub fn complete_update(
        &self,
        values: NewValues,
        old: impl Fn(usize) -> Expr,
    ) -> Result<NewValues> {
        let assigned: Vec<_> = values
            .keys()
            .map(|&index| self.fields()[index].name())
            .collect();
        let depends = |value: &Expr| {
            (value.column_refs().iter()).any(|column| assigned.contains(&&column.name))
        };
        self.generate(values, depends, |index| Ok(old(index)))
    }

    fn generate(
        &self,
        mut values: NewValues,
        wanted: impl Fn(&Expr) -> bool,
        other: impl Fn(usize) -> Result<Expr>,
    ) -> Result<NewValues> {
        for (index, column) in self.columns.iter().enumerate() {
            let Omitted::Generated(formula) = &column.omitted else {
                continue;
            };
            if values.contains_key(&index) || !wanted(formula) {
                continue;
            }
            let value = formula.clone().transform_up(|expr| {
                let Expr::Column(column) = &expr else {
                    return Ok(Transformed::no(expr));
                };
                let used = self.row.index_of_column(column)?;
                let value = values.get(&used).cloned().map_or_else(|| other(used), Ok);
                value.map(Transformed::yes)
            });
            values.insert(index, self.fit(index, value.data()?));
        }
        Ok(values)
    }

    pub fn write_spec(&self, root: &Url, state: &SessionState) -> Result<WriteSpec> {
        let compile = |check: &Check| {
            Ok(RowCheck {
                class: check.class,
                description: check.description.clone(),
                predicate: state.create_physical_expr(check.predicate.clone(), &self.row)?,
            })
        };
        let checks = self.checks.iter().map(compile).collect::<Result<_>>()?;
        Ok(WriteSpec::new(root.clone(), Arc::clone(&self.table)).with_checks(checks))
    }
}

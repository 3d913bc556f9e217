//! From syntax trees to logical plans.
//!
//! Names are resolved here and never by DataFusion: each column of a plan has a name that no other
//! has, and an [`Attribute`] says under which name a query sees it.

mod aggregate;
mod call;
mod constant;
mod equivalence;
mod expr;
mod from;
mod generator;
mod hint;
mod host;
mod join;
mod lambda;
mod limits;
mod literal;
mod logic;
mod naming;
mod operands;
mod query;
mod rows;
mod scope;
mod select;
mod set_operation;
mod subquery;
mod values;
mod window;

use std::sync::Arc;

use alluvium_sql::ast;
use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub use self::hint::output_partitions_hint;
pub use self::rows::CHAR_LENGTH_KEY;
use self::rows::{Attribute, Rows};
use self::scope::Scope;
use crate::environment::Environment;
use crate::plan::restore_order;

/// The rows that a name in `FROM` stands for.
#[derive(Debug, Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    /// The columns that `*` leaves out.
    pub hidden: Vec<String>,
}

/// Finds tables, views and the table functions that the binder does not know itself.
pub trait Relations: Sync {
    fn resolve(&self, factor: &ast::TableFactor) -> Result<Relation>;
}

/// Binds the queries and expressions of one statement.
///
/// Expressions may hold subqueries, so they go into plans through [`filter`](crate::filter),
/// [`project`](crate::project) and [`join`](crate::join).
#[derive(Clone)]
pub struct Binder<'a> {
    env: &'a Environment,
    relations: &'a dyn Relations,
    host_functions: &'a (dyn FunctionRegistry + Sync),
    /// The innermost last.
    ctes: Vec<Arc<(String, Rows)>>,
}

impl<'a> Binder<'a> {
    pub fn new(
        env: &'a Environment,
        relations: &'a dyn Relations,
        host_functions: &'a (dyn FunctionRegistry + Sync),
    ) -> Self {
        Self {
            env,
            relations,
            host_functions,
            ctes: Vec::new(),
        }
    }

    /// Makes common table expressions known to all that is bound from now on. `is_reused` says
    /// of a name whether the statement reads it more than once.
    pub fn add_ctes(&mut self, with: &ast::With, is_reused: impl Fn(&str) -> bool) -> Result<()> {
        self.define_ctes(with, None, is_reused)
    }

    /// The plan's columns have the query's names, which may repeat.
    pub fn query(&self, query: &ast::Query) -> Result<LogicalPlan> {
        let mut rows = self.bind_query(query, None)?;
        rows.plan = restore_order(rows.plan)?;
        rows.into_named_plan()
    }

    /// The plan's columns have the names and qualifiers that expressions know them by.
    pub fn table_factor(&self, factor: &ast::TableFactor) -> Result<LogicalPlan> {
        self.bind_factor(factor, None)?.into_qualified_plan()
    }

    /// The rows of `INSERT ... VALUES`, each value stored as its column.
    pub fn insert_values(&self, values: &ast::Values, columns: &[FieldRef]) -> Result<LogicalPlan> {
        self.bind_values(values, Some(columns), None)?
            .into_named_plan()
    }

    /// An expression over one row of `schema`.
    pub fn expr(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let columns = Attribute::all_of(schema, self.env);
        let value = Scope::new(self, schema, &columns, None).bind(expr)?.expr;
        operands::check_row_wise(&value, "this statement")?;
        Ok(value)
    }

    /// Like [`Self::expr`], for one that must be boolean.
    pub fn condition(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let columns = Attribute::all_of(schema, self.env);
        Scope::new(self, schema, &columns, None).row_condition(expr, "A condition")
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        let value = Scope::empty(self, None).bind(expr)?;
        constant::require(&value.expr, || format!("`{expr}`"))
    }
}

//! From syntax trees to logical plans.
//!
//! Names are resolved here and never by DataFusion: each column of a plan has a name that no other
//! has, and an [`Attribute`] says under which name a query sees it.

mod aggregate;
mod by_name;
mod call;
mod collated;
mod constant;
mod ctes;
mod equivalence;
mod expr;
mod from;
mod generator;
mod hint;
mod host;
mod join;
mod lambda;
mod legacy;
mod limits;
mod literal;
mod logic;
mod naming;
mod operands;
mod pivot;
mod query;
mod routine;
mod rows;
mod scope;
mod select;
mod session_window;
mod set_operation;
mod star;
mod steps;
mod subquery;
mod time_window;
mod values;
mod watermark;
mod window;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use alluvium_sql::{TableName, ast};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub use self::call::{function_names, is_built_in};
pub use self::constant::value_of;
pub use self::hint::output_partitions_hint;
pub(crate) use self::legacy::Strict;
pub use self::routine::{FunctionParameter, FunctionResult, SqlFunction};
use self::rows::Attribute;
pub use self::rows::CHAR_LENGTH_KEY;
use self::scope::Scope;
use crate::environment::Environment;
use crate::plan::restore_order;
use crate::types::Arg;

/// The rows that a name in `FROM` stands for.
#[derive(Debug, Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    /// The columns that `*` leaves out.
    pub hidden: Vec<String>,
}

/// Finds what the binder does not know itself.
pub trait Relations: Sync {
    /// A table, a view, or a table function that is not written in SQL.
    fn resolve(&self, factor: &ast::TableFactor) -> Result<Relation>;

    fn function(&self, _name: &TableName) -> Result<Option<Arc<SqlFunction>>> {
        Ok(None)
    }

    /// The value of the variable with which `path` starts, and the number of parts that name it.
    fn variable(&self, _path: &[&str]) -> Option<(ScalarValue, usize)> {
        None
    }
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
    ctes: Vec<Arc<ctes::Cte>>,
    /// The tables by which the enclosing recursive ones read themselves.
    last_levels: Vec<TableReference>,
    /// The calls of SQL functions in the whole statement so far.
    inlined_calls: Arc<AtomicUsize>,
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
            last_levels: Vec::new(),
            inlined_calls: Arc::default(),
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
        let columns = Attribute::all_of(schema, self.env)?;
        let value = Scope::new(self, schema, &columns, None).bind(expr)?.expr;
        operands::check_row_wise(&value, "this statement")?;
        Ok(value)
    }

    /// Like [`Self::expr`], for one that must be boolean.
    pub fn condition(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let columns = Attribute::all_of(schema, self.env)?;
        Scope::new(self, schema, &columns, None).row_condition(expr, "A condition")
    }

    /// An expression that reads no column, and its type.
    pub fn value(&self, expr: &ast::Expr) -> Result<(Expr, DataType)> {
        let value = Scope::empty(self, None).bind(expr)?;
        operands::check_row_wise(&value.expr, "this statement")?;
        Ok((value.expr, value.data_type))
    }

    /// `CAST(value AS to)`.
    pub fn convert(&self, value: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
        Ok(Scope::empty(self, None)
            .convert(Arg::new(value, from.clone()), to)?
            .expr)
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        let value = Scope::empty(self, None).bind(expr)?;
        constant::require(&value.expr, || format!("`{expr}`"))
    }
}

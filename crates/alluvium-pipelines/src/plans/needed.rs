//! Which columns of a plan's nodes the result depends on. Rows that are held get only those.

use std::collections::HashSet;

use alluvium_spark::columns_used;
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

/// The names of the columns that are read from a node. It may hold others, which the node lacks.
#[derive(Clone, Default)]
pub(crate) struct Needed(HashSet<String>);

impl Needed {
    pub fn all_of(plan: &LogicalPlan) -> Self {
        Self(
            plan.schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect(),
        )
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub fn with<'a>(mut self, names: impl IntoIterator<Item = &'a String>) -> Self {
        self.0.extend(names.into_iter().cloned());
        self
    }

    pub fn columns_of(&self, plan: &LogicalPlan) -> Vec<Column> {
        let mut columns = plan.schema().columns();
        columns.retain(|column| self.has(&column.name));
        columns
    }

    /// What `node` needs of its `input`, if this is needed of `node`.
    pub fn below(&self, node: &LogicalPlan, input: &LogicalPlan) -> Result<Self> {
        let is_needed = node
            .schema()
            .fields()
            .iter()
            .map(|field| self.has(field.name()));
        let (passed, read) = match node {
            LogicalPlan::Projection(projection) => {
                let used = projection
                    .expr
                    .iter()
                    .zip(is_needed)
                    .filter(|(_, is_needed)| *is_needed);
                (
                    Self::default(),
                    used.map(|(value, _)| value.clone()).collect(),
                )
            }
            LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
                let fields = input.schema().fields().iter().zip(is_needed);
                let names = fields
                    .filter(|(_, is_needed)| *is_needed)
                    .map(|(field, _)| field.name());
                return Ok(Self::default().with(names));
            }
            LogicalPlan::Aggregate(_) => (Self::default(), node.expressions()),
            LogicalPlan::Filter(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Sort(_) => (self.clone(), node.expressions()),
            _ => return Ok(Self::all_of(input)),
        };
        read.iter().try_fold(passed, |needed, value| {
            Ok(needed.with(columns_used(value)?.iter().map(|column| &column.name)))
        })
    }
}

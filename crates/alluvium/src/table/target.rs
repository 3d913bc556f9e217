//! The table that a statement writes to: its files, its rows with their addresses, its commit.

use std::sync::Arc;

use alluvium_exec::change::{CHANGE, ChangeSpec};

use alluvium_exec::scan::{DeltaScan, FILE_ID, FilePruner, ROW_INDEX, select_files};
use alluvium_exec::write::WriteSpec;
use alluvium_log::{Add, FileBatch, ReadSet, TableDescriptor};
use alluvium_spark::{Binder, filter, has_subquery, project};
use alluvium_sql::ast;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::{NewValues, Rules, Table, mark_char_columns};
use crate::bind::Context;

/// A bound condition, with its text for the history.
#[derive(Debug, Clone)]
pub(crate) struct Condition {
    pub expr: Expr,
    pub sql: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub table: Table,
    pub rules: Rules,
    /// The name under which expressions see the table's columns.
    pub qualifier: TableReference,
    scan: DeltaScan,
}

impl Target {
    pub fn new(context: &Context, table: Table, qualifier: TableReference) -> Result<Self> {
        Ok(Self {
            rules: Rules::new(context, table.descriptor())?,
            scan: DeltaScan::new(Arc::clone(&table.snapshot)).with_metadata_column(),
            table,
            qualifier,
        })
    }

    pub async fn open(context: &Context<'_>, target: &alluvium_sql::Target) -> Result<Self> {
        let table = context.open(&target.name).await?;
        let qualifier = target.alias.as_ref().or(target.name.0.last());
        Self::new(
            context,
            table,
            TableReference::bare(qualifier.map_or("", String::as_str)),
        )
    }

    pub fn descriptor(&self) -> &Arc<TableDescriptor> {
        self.table.descriptor()
    }

    /// The columns that the statement's expressions may name.
    pub fn scope(&self) -> Result<DFSchema> {
        Ok(self.plan(self.scan.clone())?.schema().as_ref().clone())
    }

    pub fn column(&self, index: usize) -> Expr {
        self.named(self.rules.fields()[index].name())
    }

    pub fn named(&self, name: &str) -> Expr {
        Expr::Column(Column::new(Some(self.qualifier.clone()), name))
    }

    /// The live rows of `files`, with their addresses.
    pub fn rows(&self, files: &Arc<[Add]>) -> Result<LogicalPlan> {
        self.plan(
            self.scan
                .clone()
                .with_row_address()
                .with_files(Arc::clone(files)),
        )
    }

    fn plan(&self, scan: DeltaScan) -> Result<LogicalPlan> {
        let rows = super::scan(format!("target {}", self.table.id), Arc::new(scan))?;
        mark_char_columns(rows, self.descriptor())?
            .alias(self.qualifier.clone())?
            .build()
    }

    pub fn complete_update(&self, values: NewValues) -> Result<NewValues> {
        self.rules
            .complete_update(values, |index| self.column(index))
    }

    pub fn bind_where(
        &self,
        binder: &Binder,
        sql: Option<&ast::Expr>,
    ) -> Result<Option<Condition>> {
        let bind = |sql: &ast::Expr| {
            Ok(Condition {
                expr: binder.condition(sql, &self.scope()?)?,
                sql: sql.to_string(),
            })
        };
        sql.map(bind).transpose()
    }

    /// The input of a change that does the same to each row for which `condition` is true.
    pub fn changed_rows(
        &self,
        files: &Arc<[Add]>,
        condition: Option<&Condition>,
        change: Expr,
        values: NewValues,
    ) -> Result<LogicalPlan> {
        let mut rows = self.rows(files)?;
        if let Some(condition) = condition {
            rows = filter(rows, condition.expr.clone())?;
        }
        project(rows, self.change_columns(change, values))
    }

    /// The input of a change: each row's address, what happens to it, and its new values.
    pub fn change_columns(&self, change: Expr, values: NewValues) -> Vec<Expr> {
        let address = [FILE_ID, ROW_INDEX].map(|name| self.named(name).alias(name));
        let values = (values.into_iter()).map(|(index, value)| value.alias(format!("new_{index}")));
        address
            .into_iter()
            .chain([change.alias(CHANGE)])
            .chain(values)
            .collect()
    }

    pub fn write_spec(&self, state: &SessionState) -> Result<WriteSpec> {
        self.rules
            .write_spec(self.table.snapshot.location().url(), state)
    }

    /// A change to `files` that carries no values.
    pub fn change_spec(&self, files: &Arc<[Add]>, state: &SessionState) -> Result<ChangeSpec> {
        Ok(ChangeSpec {
            write: self.write_spec(state)?,
            files: Arc::clone(files),
            carried: Vec::new(),
            assigned: Vec::new(),
            deletion_vectors: self.descriptor().config().deletion_vectors,
            allow_repeated_deletes: false,
        })
    }

    /// The files that may hold a row for which `condition` is true.
    pub async fn candidates(
        &self,
        condition: Option<&Expr>,
        state: &SessionState,
    ) -> Result<Candidates> {
        let conjuncts = condition
            .cloned()
            .map(split_conjunction_owned)
            .unwrap_or_default();
        let count = conjuncts.len();
        let mut filters = Vec::new();
        for conjunct in conjuncts {
            filters.extend(self.file_filter(conjunct, state)?);
        }
        Ok(Candidates {
            files: select_files(&self.table.snapshot, &filters, state)
                .await?
                .into(),
            pruner: Arc::new(FilePruner::new(self.descriptor(), &filters, state)?),
            judges_whole_condition: filters.len() == count,
        })
    }

    /// `conjunct` as a scan would receive it, if it depends on the table's columns alone.
    fn file_filter(&self, conjunct: Expr, state: &SessionState) -> Result<Option<Expr>> {
        let row = self.descriptor().arrow_schema();
        let is_own = |column: &&Column| {
            column
                .relation
                .as_ref()
                .is_none_or(|name| *name == self.qualifier)
                && row.column_with_name(&column.name).is_some()
        };
        if has_subquery(&conjunct)
            || conjunct.is_volatile()
            || !conjunct.column_refs().iter().all(is_own)
        {
            return Ok(None);
        }
        let schema = Arc::new(DFSchema::try_from(self.scan.schema())?);
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(state.config_options()))
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let coerced = simplifier.coerce(unnormalize_col(conjunct), &schema)?;
        simplifier.simplify(coerced).map(Some)
    }
}

pub(crate) struct Candidates {
    pub files: Arc<[Add]>,
    pruner: Arc<FilePruner>,
    judges_whole_condition: bool,
}

impl Candidates {
    /// Splits into the files whose every row matches, and those that must be read to tell.
    /// A file that does not record its row count is read, so that its rows are counted.
    pub fn split_whole(&self) -> (Vec<Add>, Arc<[Add]>) {
        if !self.judges_whole_condition {
            return (Vec::new(), Arc::clone(&self.files));
        }
        let all_match = self.pruner.all_match(&FileBatch::from_adds(&self.files));
        let (mut whole, mut partial) = (Vec::new(), Vec::new());
        for (file, all_match) in self.files.iter().zip(&all_match) {
            match all_match && file.num_records().is_some() {
                true => whole.push(file.clone()),
                false => partial.push(file.clone()),
            }
        }
        (whole, partial.into())
    }

    /// What another writer must not have touched for the statement to commit.
    pub fn read_set(&self) -> ReadSet {
        let pruner = Arc::clone(&self.pruner);
        let overlaps = move |added: &[Add]| {
            pruner
                .may_match(&FileBatch::from_adds(added))
                .count_set_bits()
                > 0
        };
        ReadSet {
            files: self.files.iter().map(|file| file.path.clone()).collect(),
            matches: Some(Arc::new(overlaps)),
        }
    }
}

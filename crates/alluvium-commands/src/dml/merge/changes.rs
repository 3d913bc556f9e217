//! Turns the joined rows of a `MERGE` into row changes. One projection picks the clause that
//! applies to each row, and a second computes the row's new values from that clause.

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvium_engine::plan::Sink;
use alluvium_engine::rules::{DrawnOnce, NewValues};
use alluvium_exec::change::{ChangeSpec, RowChange};
use alluvium_exec::scan::ROW_INDEX;
use alluvium_log::Add;
use alluvium_spark::project;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use itertools::Itertools;

use super::source::FROM_SOURCE;
use super::{Clause, ClauseAction, Merge};

/// The column with the index of a row's clause in `Merge::clauses`. It is null for an unmatched row
/// that no clause applies to, which is filtered out.
const CLAUSE: &str = "__alluvium_clause";
/// The clause index of a matched row that no clause applies to. The row is not filtered out, so
/// that the sink can still detect a target row that matches several source rows.
const NO_CLAUSE: i32 = -1;

impl Merge {
    pub(super) fn changes(
        &self,
        joined: LogicalPlan,
        files: &Arc<[Add]>,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        let columns = joined.schema().columns().into_iter().map(Expr::Column);
        let with_clause = project(
            joined,
            columns.chain([self.clause().alias(CLAUSE)]).collect(),
        )?;
        let mut rows = LogicalPlanBuilder::from(with_clause);
        if may_skip(&self.not_matched) || may_skip(&self.not_matched_by_source) {
            rows = rows.filter(ident(CLAUSE).is_not_null())?;
        }

        let assigned = self.columns_set_by(self.matched.iter().chain(&self.not_matched_by_source));
        let carried = self.columns_set_by(self.clauses());
        let mut shared = DrawnOnce::default();
        let values = carried
            .iter()
            .map(|&index| Ok((index, self.value(index, &assigned, &mut shared)?)));
        let values = values.collect::<Result<NewValues>>()?;
        let rows = shared.add_to(rows.build()?)?;
        if self.only_inserts() {
            let rows = self.target.rules.project_complete(rows, values)?;
            return Sink::Write(self.target.write_spec(state)?).over(rows);
        }
        let spec = ChangeSpec {
            carried: carried.into_iter().collect(),
            assigned: assigned.into_iter().collect(),
            allow_repeated_deletes: matches!(
                self.matched.as_slice(),
                [Clause {
                    condition: None,
                    action: ClauseAction::Delete
                }]
            ),
            ..self.target.change_spec(files, state)?
        };
        let columns = self.target.change_columns(self.row_change(), values);
        Sink::Change(spec).over(project(rows, columns)?)
    }

    fn columns_set_by<'a>(&self, clauses: impl Iterator<Item = &'a Clause>) -> BTreeSet<usize> {
        clauses
            .filter_map(Clause::values)
            .flat_map(NewValues::keys)
            .copied()
            .collect()
    }

    /// The expression for the `CLAUSE` column.
    fn clause(&self) -> Expr {
        let dropped = || lit(ScalarValue::Int32(None));
        let inserts_at = self.matched.len();
        let inserts = first_true(&self.not_matched, inserts_at, dropped());
        if self.only_inserts() {
            return inserts;
        }
        let mut unmatched = Vec::new();
        if !self.not_matched.is_empty() {
            unmatched.push((self.target.named(ROW_INDEX).is_null(), inserts));
        }
        if !self.not_matched_by_source.is_empty() {
            let start = inserts_at + self.not_matched.len();
            let clause = first_true(&self.not_matched_by_source, start, dropped());
            unmatched.push((ident(FROM_SOURCE).is_null(), clause));
        }
        case(unmatched, first_true(&self.matched, 0, lit(NO_CLAUSE)))
    }

    fn row_change(&self) -> Expr {
        let by_source_at = self.matched.len() + self.not_matched.len();
        let changes = self.clauses().enumerate().map(|(position, clause)| {
            let change = match (&clause.action, position >= by_source_at) {
                (ClauseAction::Insert(_), _) => RowChange::Insert,
                (ClauseAction::Delete, false) => RowChange::Delete,
                (ClauseAction::Update(_), false) => RowChange::Update,
                (ClauseAction::Delete, true) => RowChange::DeleteNotMatchedBySource,
                (ClauseAction::Update(_), true) => RowChange::UpdateNotMatchedBySource,
            };
            (is_clause(position), lit(change as u8))
        });
        case(changes.collect(), lit(RowChange::Keep as u8))
    }

    /// The new value of `column`, as a `CASE` over the row's clause.
    ///
    /// Where the sink ignores the value, as for a deleted row, any value will do, so the `CASE` is
    /// dropped when that is safe. An expression that can fail, such as `a / b`, must still run only
    /// on the rows of its own clause.
    fn value(
        &self,
        column: usize,
        assigned: &BTreeSet<usize>,
        shared: &mut DrawnOnce,
    ) -> Result<Expr> {
        let mut branches = Vec::new();
        for (position, clause) in self.clauses().enumerate() {
            match clause.values().map(|values| values.get(&column)) {
                Some(Some(value)) => {
                    let in_clause = |part| {
                        Expr::Case(Case::new(
                            None,
                            vec![(Box::new(is_clause(position)), Box::new(part))],
                            None,
                        ))
                    };
                    branches.push((
                        is_clause(position),
                        shared.take_from(value.clone(), in_clause)?,
                    ));
                }
                Some(None) if assigned.contains(&column) => {
                    branches.push((is_clause(position), self.target.column(column)));
                }
                _ => {}
            }
        }
        let keeps_rows =
            !self.only_inserts() && (self.matched.is_empty() || may_skip(&self.matched));
        let covers_all_rows = branches.len() == self.clauses().count() && !keeps_rows;
        match branches.iter().map(|(_, value)| value).all_equal_value() {
            Ok(value) if covers_all_rows || matches!(value, Expr::Column(_)) => Ok(value.clone()),
            _ => Ok(case(branches, self.target.rules.null_value(column)?)),
        }
    }
}

/// Whether a row can fall through all of `clauses`: there is at least one, and each has a
/// condition.
fn may_skip(clauses: &[Clause]) -> bool {
    !clauses.is_empty() && clauses.iter().all(|clause| clause.condition.is_some())
}

fn is_clause(position: usize) -> Expr {
    ident(CLAUSE).eq(lit(position as i32))
}

/// An expression for the index of the first of `clauses` whose condition holds, counting from
/// `start`. It gives `otherwise` if none holds.
fn first_true(clauses: &[Clause], start: usize, otherwise: Expr) -> Expr {
    let mut branches = Vec::new();
    for (position, clause) in (start as i32..).zip(clauses) {
        match &clause.condition {
            Some(condition) => branches.push((condition.expr.clone(), lit(position))),
            None => return case(branches, lit(position)),
        }
    }
    case(branches, otherwise)
}

fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    if branches.is_empty() {
        return otherwise;
    }
    let branches = branches
        .into_iter()
        .map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(
        None,
        branches.collect(),
        Some(Box::new(otherwise)),
    ))
}

//! `MERGE`.

use alluvium_sql::quote_identifier;
use datafusion::error::Result;

use super::call::{
    Call, Outcome, Spelt, assignments, column_list, conditions, expression, row_operation,
};
use super::{ChangeMetrics, DeltaTable, Rows};
use crate::bind::GIVEN_ROWS;
use crate::command::results::INSERTED_ROWS;

impl DeltaTable {
    /// Merges `source` into the table. In expressions they are called `source` and `target`.
    ///
    /// ```
    /// # use alluvium::{DeltaTable, delta_table::MergeClause};
    /// # use alluvium::datafusion::{error::Result, prelude::DataFrame};
    /// # async fn upsert(table: DeltaTable, news: DataFrame) -> Result<()> {
    /// table
    ///     .merge(news, "target.id = source.id")
    ///     .when_matched(MergeClause::delete().only_if("source.is_gone"))
    ///     .when_matched(MergeClause::update_all())
    ///     .when_not_matched(MergeClause::insert_all())
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn merge(&self, source: impl Into<Rows>, on: impl Into<String>) -> Merge {
        Merge {
            call: Call::new(self),
            source: source.into(),
            on: on.into(),
            clauses: Vec::new(),
            merges_schema: false,
        }
    }
}

/// See [`DeltaTable::merge`]. Of the clauses for a row, the first whose condition holds applies.
#[must_use = "it runs when it is awaited"]
pub struct Merge {
    call: Call,
    source: Rows,
    on: String,
    clauses: Vec<(When, MergeClause)>,
    merges_schema: bool,
}

/// In the order in which SQL wants them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

impl Merge {
    /// Updates or deletes a row of the table that a row of the source matches.
    pub fn when_matched(mut self, clause: MergeClause) -> Self {
        self.clauses.push((When::Matched, clause));
        self
    }

    /// Inserts for a row of the source that matches none of the table.
    pub fn when_not_matched(mut self, clause: MergeClause) -> Self {
        self.clauses.push((When::NotMatched, clause));
        self
    }

    /// Updates or deletes a row of the table that no row of the source matches.
    pub fn when_not_matched_by_source(mut self, clause: MergeClause) -> Self {
        self.clauses.push((When::NotMatchedBySource, clause));
        self
    }

    /// Adds the columns that the table lacks, as `WITH SCHEMA EVOLUTION` does.
    pub fn merge_schema(mut self) -> Self {
        self.merges_schema = true;
        self
    }

    async fn spell(mut self) -> Result<Spelt> {
        self.call.request.rows = Some(self.source.into_plan()?);
        let mut sql = format!(
            "MERGE {}INTO {} AS target USING {} AS source ON {}",
            if self.merges_schema {
                "WITH SCHEMA EVOLUTION "
            } else {
                ""
            },
            self.call.table.target()?,
            quote_identifier(GIVEN_ROWS),
            expression(&self.on)?,
        );
        self.clauses.sort_by_key(|(when, _)| *when);
        for (when, clause) in &self.clauses {
            sql += match when {
                When::Matched => " WHEN MATCHED",
                When::NotMatched => " WHEN NOT MATCHED",
                When::NotMatchedBySource => " WHEN NOT MATCHED BY SOURCE",
            };
            sql += &conditions("AND", &clause.conditions)?;
            sql += &format!(" THEN {}", clause.action.spell()?);
        }
        self.call.with_sql(&sql)
    }
}

row_operation!(Merge -> ChangeMetrics, |outcome: Outcome| ChangeMetrics {
    version: outcome.version(),
    inserted_rows: outcome.count(INSERTED_ROWS),
    updated_rows: outcome.count("num_updated_rows"),
    deleted_rows: outcome.count("num_deleted_rows"),
});

/// What a [`Merge`] does with a row.
#[derive(Debug, Clone)]
#[must_use]
pub struct MergeClause {
    conditions: Vec<String>,
    action: Action,
}

#[derive(Debug, Clone)]
enum Action {
    Keywords(&'static str),
    Update(Vec<(String, String)>),
    Insert(Vec<(String, String)>),
}

impl Action {
    fn spell(&self) -> Result<String> {
        Ok(match self {
            Self::Keywords(keywords) => (*keywords).to_owned(),
            Self::Update(values) => format!("UPDATE SET {}", assignments(values)?),
            Self::Insert(values) => {
                let columns = column_list(values.iter().map(|(column, _)| column))?;
                let values = values.iter().map(|(_, value)| expression(value));
                let values = values.collect::<Result<Vec<_>>>()?.join(", ");
                format!("INSERT ({columns}) VALUES ({values})")
            }
        })
    }
}

impl MergeClause {
    /// `DELETE`
    pub fn delete() -> Self {
        Self::of(Action::Keywords("DELETE"))
    }

    /// `UPDATE SET *`: each column gets the source's value of the same name.
    pub fn update_all() -> Self {
        Self::of(Action::Keywords("UPDATE SET *"))
    }

    /// `INSERT *`: each column gets the source's value of the same name.
    pub fn insert_all() -> Self {
        Self::of(Action::Keywords("INSERT *"))
    }

    /// `UPDATE SET`, from pairs of a column and an expression.
    pub fn update(
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self::of(Action::Update(pairs(values)))
    }

    /// `INSERT`, from pairs of a column and an expression. Other columns get their defaults.
    pub fn insert(
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self::of(Action::Insert(pairs(values)))
    }

    /// Limits the clause to the rows for which `condition` holds, and those of earlier calls.
    pub fn only_if(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(condition.into());
        self
    }

    fn of(action: Action) -> Self {
        Self {
            conditions: Vec::new(),
            action,
        }
    }
}

fn pairs(
    values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> Vec<(String, String)> {
    let values = values.into_iter();
    values
        .map(|(column, value)| (column.into(), value.into()))
        .collect()
}

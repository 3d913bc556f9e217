//! Turns a stream's rows into events, by the clauses of `AUTO CDC`.
//!
//! In the queries of this folder an event has the columns `c0`, `c1` and so on, which are the
//! table's, and then `seq`, `kind` and `tie`.

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::errors::column_not_found;
use alluvium_engine::plan::state_for_join;
use alluvium_engine::rules::Rules;
use alluvium_engine::table::require_column;
use alluvium_error::bail;
use alluvium_exec::Spool;
use alluvium_spark::{StructMatch, filter, has_collation, is_orderable, same_name, type_name};
use alluvium_sql::{ChangeRules, ColumnChoice, ast};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ident, lit, when};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::plans::{self, Effect};
use crate::state::{FOREVER, Keeps, Layout, Store, payload, stored_form};

pub(super) const START_AT: &str = "__START_AT";
pub(super) const END_AT: &str = "__END_AT";
/// The values of `kind`.
pub(super) const UPSERT: i32 = 1;
pub(super) const DELETE: i32 = 0;
pub(super) const TRUNCATE: i32 = -1;
const MARKS: [&str; 3] = ["seq", "kind", "tie"];

/// The clauses of `AUTO CDC`, checked against the columns of its source.
pub(crate) struct Feed {
    rules: ChangeRules,
    /// The source's columns that go to the table.
    given: Vec<String>,
    sequence_type: DataType,
    /// A plan with the columns that the table needs.
    pub shape: LogicalPlan,
}

/// The table's columns that events have values for.
pub(super) struct Columns {
    fields: Vec<FieldRef>,
    pub keys: Vec<usize>,
    /// Those in which a null leaves the value as it was.
    pub ignored_nulls: Vec<usize>,
    /// For type 2, those in which a change starts a new version.
    pub tracked: Option<Vec<usize>>,
    sequence_type: DataType,
}

fn chooses(choice: &ColumnChoice, name: &str) -> bool {
    let (ColumnChoice::Only(names) | ColumnChoice::AllExcept(names)) = choice;
    names.iter().any(|own| same_name(own, name)) == matches!(choice, ColumnChoice::Only(_))
}

impl Feed {
    pub fn new(context: &Context, rules: ChangeRules, rows: &LogicalPlan) -> Result<Self> {
        let names = || {
            rows.schema()
                .fields()
                .iter()
                .map(|field| field.name().as_str())
        };
        let choices = [&rules.columns, &rules.ignored_nulls]
            .into_iter()
            .chain(&rules.tracked);
        let named =
            choices.flat_map(|(ColumnChoice::Only(names) | ColumnChoice::AllExcept(names))| names);
        if let Some(unknown) = named
            .chain(&rules.keys)
            .find(|name| !names().any(|own| same_name(own, name)))
        {
            return Err(column_not_found(unknown, names()));
        } else if let Some(key) = rules.keys.iter().find(|key| !chooses(&rules.columns, key)) {
            bail!(
                INVALID_FLOW,
                "the key {key} must be among the COLUMNS of AUTO CDC"
            );
        }
        let sequence = context.expr_binder().expr(&rules.sequence, rows.schema())?;
        let sequence_type = sequence.get_type(rows.schema())?;
        if !is_orderable(&sequence_type) || has_collation(&sequence_type) || sequence_type.is_null()
        {
            bail!(
                INVALID_FLOW,
                "SEQUENCE BY needs values that can be sorted, and {} is {}",
                rules.sequence,
                type_name(&sequence_type)
            );
        }
        let given = names()
            .filter(|name| chooses(&rules.columns, name))
            .map(str::to_owned)
            .collect_vec();
        let bounds = [START_AT, END_AT]
            .into_iter()
            .filter(|_| rules.tracked.is_some());
        if let Some(taken) = bounds
            .clone()
            .find(|bound| given.iter().any(|name| same_name(name, bound)))
        {
            bail!(
                INVALID_FLOW,
                "the source has a column {taken}; leave it out with COLUMNS * EXCEPT"
            );
        }
        let values = given
            .iter()
            .map(ident)
            .chain(bounds.map(|name| sequence.clone().alias(name)));
        let feed = Self {
            shape: plans::select(rows.clone(), values)?,
            rules,
            given,
            sequence_type,
        };
        feed.kind(context, rows)?;
        feed.chosen(context, rows.clone())?;
        Ok(feed)
    }

    /// The `rows` that pass `WHERE`.
    pub fn chosen(&self, context: &Context, rows: LogicalPlan) -> Result<LogicalPlan> {
        match &self.rules.filter {
            Some(sql) => filter(
                rows.clone(),
                context.expr_binder().condition(sql, rows.schema())?,
            ),
            None => Ok(rows),
        }
    }

    fn kind(&self, context: &Context, rows: &LogicalPlan) -> Result<Expr> {
        let holds = |sql: &Option<ast::Expr>| {
            sql.as_ref().map_or(Ok(lit(false)), |sql| {
                context.expr_binder().condition(sql, rows.schema())
            })
        };
        when(holds(&self.rules.truncates)?, lit(TRUNCATE))
            .when(holds(&self.rules.deletes)?, lit(DELETE))
            .otherwise(lit(UPSERT))
    }

    /// Whether a row deletes or truncates. It then brings no values for expectations to judge.
    pub fn removes(&self, context: &Context, rows: &LogicalPlan) -> Result<Expr> {
        Ok(self.kind(context, rows)?.not_eq(lit(UPSERT)))
    }

    fn gives(&self, name: &str) -> Option<&String> {
        self.given.iter().find(|own| same_name(own, name))
    }

    pub(super) fn columns_in(&self, rules: &Rules) -> Result<Columns> {
        for field in self.shape.schema().fields() {
            require_column(rules.table(), field.name())?;
        }
        let is_bound = |name: &str| {
            self.rules.tracked.is_some() && (same_name(name, START_AT) || same_name(name, END_AT))
        };
        let is_set = |(index, field): &(usize, &FieldRef)| {
            !is_bound(field.name())
                && (!rules.is_computed(*index) || self.gives(field.name()).is_some())
        };
        let fields = rules.fields().iter().enumerate().filter(is_set);
        let fields = fields
            .map(|(_, field)| Arc::new(Field::new(field.name(), field.data_type().clone(), true)))
            .collect_vec();
        let chosen = |choice: &ColumnChoice| {
            fields
                .iter()
                .positions(|field| chooses(choice, field.name()))
                .collect_vec()
        };
        let keys = chosen(&ColumnChoice::Only(self.rules.keys.clone()));
        let values = |choice| {
            chosen(choice)
                .into_iter()
                .filter(|index| !keys.contains(index))
                .collect_vec()
        };
        if let Some(key) = keys.iter().map(|key| &fields[*key]).find(|key| {
            rules
                .table()
                .schema()
                .field(key.name())
                .is_some_and(|own| own.is_collated())
                || !is_orderable(key.data_type())
        }) {
            bail!(
                INVALID_FLOW,
                "the key {} has a collation, or a type that cannot be compared",
                key.name()
            );
        }
        Ok(Columns {
            ignored_nulls: values(&self.rules.ignored_nulls),
            tracked: self.rules.tracked.as_ref().map(values),
            sequence_type: self.sequence_type.clone(),
            keys,
            fields,
        })
    }
}

impl Columns {
    /// The columns that the state has. Type 1 needs no values, unless it ignores nulls.
    fn kept(&self) -> Vec<usize> {
        match self.tracked.is_none() && self.ignored_nulls.is_empty() {
            true => self.keys.clone(),
            false => (0..self.fields.len()).collect(),
        }
    }

    pub fn layouts(&self) -> Vec<Layout> {
        let types = [self.sequence_type.clone(), DataType::Int32, DataType::Int64];
        let marks = MARKS
            .iter()
            .zip(types)
            .map(|(name, data_type)| Arc::new(Field::new(format!("__{name}"), data_type, true)));
        let columns = self
            .kept()
            .into_iter()
            .map(|index| Arc::clone(&self.fields[index]))
            .chain(marks)
            .collect();
        let keys = self.keys.iter().map(|key| &self.fields[*key]);
        let keys = keys
            .map(|key| {
                format!(
                    "{} {}",
                    key.name().to_lowercase(),
                    type_name(key.data_type())
                )
            })
            .join(", ");
        let (kind, keeps) = match &self.tracked {
            Some(tracked) => (
                format!(
                    "type 2, which tracks {}",
                    if tracked.len() + self.keys.len() == self.fields.len() {
                        "all columns"
                    } else {
                        "some columns"
                    }
                ),
                Keeps::All,
            ),
            None if self.ignored_nulls.is_empty() => ("type 1".to_owned(), Keeps::Newest),
            None => ("type 1, which ignores nulls".to_owned(), Keeps::Newest),
        };
        let meaning = format!(
            "changes of {kind}, by {keys}, in a sequence of {}",
            type_name(&self.sequence_type)
        );
        let truncations = self.tracked.is_none().then(|| {
            Layout::of_types(
                "the last truncation",
                vec![self.sequence_type.clone()],
                Keeps::Newest,
            )
        });
        [Layout {
            meaning,
            columns,
            keeps,
        }]
        .into_iter()
        .chain(truncations)
        .collect()
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.fields.len()
    }

    /// Whether a column's values can be compared and hashed as they are.
    pub fn is_plain(&self, index: usize) -> bool {
        is_orderable(self.fields[index].data_type())
    }
}

/// `c1, c2` for the columns 1 and 2.
pub(super) fn list(columns: impl IntoIterator<Item = usize>) -> String {
    columns
        .into_iter()
        .map(|index| format!("c{index}"))
        .join(", ")
}

fn names(columns: impl IntoIterator<Item = usize>) -> Vec<Column> {
    let names = columns.into_iter().map(|index| format!("c{index}"));
    names
        .chain(MARKS.map(str::to_owned))
        .map(Column::new_unqualified)
        .collect()
}

/// The events of one batch.
pub(super) struct Events<'a> {
    context: &'a Context<'a>,
    pub driver: Driver,
    pub columns: Columns,
    /// In the form of a store, with the hash of the keys as their order.
    pub spool: Arc<Spool>,
    pub has_truncations: bool,
}

impl<'a> Events<'a> {
    pub async fn collect(
        context: &'a Context<'a>,
        feed: &Feed,
        columns: Columns,
        rows: LogicalPlan,
        rules: &Rules,
        driver: &Driver,
    ) -> Result<Self> {
        let kind = feed.kind(context, &rows)?;
        let mut values = Vec::new();
        for (position, field) in columns.fields.iter().enumerate() {
            let index = require_column(rules.table(), field.name())?;
            let value = match feed.gives(field.name()).map(ident) {
                Some(value) => rules.store(
                    index,
                    value.clone(),
                    &value.get_type(rows.schema())?,
                    StructMatch::ByNameOrNull,
                )?,
                None => rules.default_value(index)?,
            };
            // The values that a delete or a truncation has no use for need not fit their columns.
            let lowest = if columns.keys.contains(&position) {
                DELETE
            } else {
                UPSERT
            };
            values.push(match value {
                Expr::Column(_) => value,
                _ => when(kind.clone().gt_eq(lit(lowest)), value).end()?,
            });
        }
        values.extend([
            context
                .expr_binder()
                .expr(&feed.rules.sequence, rows.schema())?,
            kind,
        ]);
        let rows = plans::select_as(rows, values, &names(columns.all()))?;
        let hash = |chosen: Vec<usize>| {
            plans::stable_hash(
                context,
                &chosen
                    .into_iter()
                    .map(|index| ident(format!("c{index}")))
                    .collect_vec(),
                rows.schema(),
            )
        };
        let tie = hash(
            columns
                .all()
                .filter(|index| columns.is_plain(*index))
                .collect(),
        )?;
        let events = stored_form(
            rows.clone(),
            hash(columns.keys.clone())?,
            lit(FOREVER),
            plans::values_of(&rows).into_iter().chain([tie]),
        )?;
        let spool = Arc::new(driver.spool(&events).await?);
        let (mut batches, mut has_truncations) = (spool.read(), false);
        while let Some(batch) = batches.try_next().await? {
            let marks = &batch.columns()[2 + columns.fields.len()..];
            has_truncations |= marks[1]
                .as_primitive::<Int32Type>()
                .values()
                .contains(&TRUNCATE);
            if marks[0].logical_null_count() > 0 {
                bail!(
                    NULL_SEQUENCE_VALUE,
                    "SEQUENCE BY {} is null for an event, so it has no place among the others; filter such rows out, or give them a value",
                    feed.rules.sequence
                );
            }
        }
        let driver = driver.with_state(state_for_join(
            spool.is_spilled(),
            spool.row_bytes(),
            &driver.state,
        ));
        Ok(Self {
            context,
            driver,
            columns,
            spool,
            has_truncations,
        })
    }

    pub fn rows(&self) -> Result<LogicalPlan> {
        payload(&self.spool, &names(self.columns.all()))
    }

    /// Events that the store has given.
    pub fn stored(&self, events: &Arc<Spool>) -> Result<LogicalPlan> {
        payload(events, &names(self.columns.kept()))
    }

    /// Computes `events` for the store.
    pub async fn to_store(&self, events: LogicalPlan, store: &Store) -> Result<Arc<Spool>> {
        let keys = self
            .columns
            .keys
            .iter()
            .map(|key| ident(format!("c{key}")))
            .collect_vec();
        let hash = plans::stable_hash(self.context, &keys, events.schema())?;
        let values = names(self.columns.kept()).into_iter().map(Expr::Column);
        store
            .collect(
                &stored_form(events, hash, lit(FOREVER), values)?,
                &self.driver,
            )
            .await
    }

    pub fn bind<const N: usize>(
        &self,
        sql: &str,
        relations: [(&str, LogicalPlan); N],
    ) -> Result<LogicalPlan> {
        plans::bind(self.context, sql, relations)
    }

    /// `query`, computed so that it can be read twice.
    pub async fn computed(&self, query: LogicalPlan) -> Result<(LogicalPlan, usize)> {
        let spool = Arc::new(self.driver.spool(&query).await?);
        Ok((
            plans::scan_as(
                &spool,
                query.schema().fields().iter().map(|field| field.name()),
            )?,
            spool.num_rows(),
        ))
    }

    /// The new events and the `known` ones, with one for each key and sequence. It has the further
    /// columns `is_new`, and `n` for its place among those of its key.
    pub fn merged(&self, known: &Arc<Spool>) -> Result<LogicalPlan> {
        let keys = list(self.columns.keys.clone());
        let sql = format!(
            "SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY seq) AS n FROM (
                SELECT * FROM (SELECT *, true AS is_new FROM events WHERE kind <> {TRUNCATE} UNION ALL SELECT *, false FROM known)
                QUALIFY row_number() OVER (PARTITION BY {keys}, seq ORDER BY kind DESC, tie DESC, is_new) = 1)"
        );
        self.bind(
            &sql,
            [("events", self.rows()?), ("known", self.stored(known)?)],
        )
    }

    /// `rows` have the table's columns, then the `bounds`, and then whether they only delete.
    pub fn upsert(&self, rows: LogicalPlan, bounds: &[&str]) -> Result<Effect> {
        let own = self
            .columns
            .fields
            .iter()
            .map(|field| field.name().as_str());
        let names = own
            .chain(bounds.iter().copied())
            .map(Column::new_unqualified)
            .chain(plans::fresh_columns(1))
            .collect_vec();
        let keys = self
            .columns
            .keys
            .iter()
            .map(|key| self.columns.fields[*key].name().as_str());
        let keys = keys
            .chain(bounds.first().copied())
            .map(str::to_owned)
            .collect();
        Ok(Effect::Upsert {
            keys,
            rows: plans::renamed(rows, &names)?,
        })
    }
}

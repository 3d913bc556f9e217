//! Changes single rows of a derived table: by their keys, or by counting copies of whole rows.

use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::plan::{Sink, state_for_join};
use alluvium_engine::rules::{DrawnOnce, NewValues, Target};
use alluvium_engine::table::require_column;
use alluvium_exec::Spool;
use alluvium_exec::change::{ChangeSpec, RowChange};
use alluvium_exec::scan::{FILE_ID, ROW_INDEX};
use alluvium_exec::write::WriteOutcome;
use alluvium_log::{Add, DataType as DeltaType, StructField};
use alluvium_spark::{
    COLLATION_KEY, StructMatch, filter, honouring_collation, plain_join, same_values,
};
use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{JoinType, ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, ident, lit, when};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::plans;

pub(super) struct Editor<'a> {
    pub context: &'a Context<'a>,
    pub target: Target,
    pub driver: &'a Driver,
}

impl Editor<'_> {
    fn width(&self) -> usize {
        self.target.rules.fields().len()
    }

    /// The names of the columns that may hold a negative zero, which equals zero. Only its text tells it.
    fn with_floats<'n>(&self, names: &'n [String]) -> Vec<&'n String> {
        let has_float = |field: &StructField| {
            field
                .data_type
                .contains(&|own| matches!(own, DeltaType::Float | DeltaType::Double))
        };
        let fields = self.target.descriptor().schema().fields.iter();
        names
            .iter()
            .zip(fields)
            .filter(|(_, field)| has_float(field))
            .map(|(name, _)| name)
            .collect()
    }

    /// A row's values as the table will give them back. An empty partition value is null there.
    fn as_read(&self, values: NewValues) -> Vec<Expr> {
        let value = |(index, value): (usize, Expr)| {
            let is_text = self.target.rules.fields()[index].data_type().is_string();
            match is_text
                && self
                    .target
                    .descriptor()
                    .partition_columns()
                    .contains(&index)
            {
                true => nullif(value, lit(ScalarValue::Utf8View(Some(String::new())))),
                false => value,
            }
        };
        values.into_iter().map(value).collect()
    }

    /// The files that may have a row that joins `source` on `on`, and those rows of them that may.
    async fn near(
        &self,
        source: (&Spool, &LogicalPlan),
        on: Vec<Expr>,
    ) -> Result<(Arc<[Add]>, LogicalPlan)> {
        let near = plans::skipping(&self.target.scope()?, source, on, self.driver).await?;
        let files = self
            .target
            .candidates(near.as_ref(), &self.driver.state)
            .await?
            .files;
        let rows = near
            .into_iter()
            .try_fold(self.target.rows(&files)?, filter)?;
        Ok((files, rows))
    }

    async fn append(&self, rows: LogicalPlan) -> Result<WriteOutcome> {
        let rows = self.target.rules.project_complete(
            rows.clone(),
            plans::values_of(&rows)
                .into_iter()
                .take(self.width())
                .enumerate()
                .collect(),
        )?;
        self.driver
            .write(&Sink::Write(self.target.write_spec(&self.driver.state)?).over(rows)?)
            .await
    }

    /// Runs `changes`, which join the rows of `source` to those of `files`.
    async fn change(
        &self,
        files: &Arc<[Add]>,
        assigned: Vec<usize>,
        changes: LogicalPlan,
        source: &Spool,
    ) -> Result<WriteOutcome> {
        let state = state_for_join(source.is_spilled(), source.row_bytes(), &self.driver.state);
        let spec = ChangeSpec {
            carried: (0..self.width()).collect(),
            assigned,
            ..self.target.change_spec(files, &state)?
        };
        self.driver
            .with_state(state)
            .write(&Sink::Change(spec).over(changes)?)
            .await
    }

    /// Carries out an [`Effect::Upsert`](plans::Effect::Upsert).
    pub async fn upsert(&self, keys: &[String], rows: LogicalPlan) -> Result<WriteOutcome> {
        let (rules, table) = (&self.target.rules, self.target.descriptor());
        let (given, is_gone) = (
            rows.schema()
                .fields()
                .split_last()
                .map_or(&[][..], |(_, given)| given),
            plans::values_of(&rows).pop(),
        );
        let given: Vec<_> = given
            .iter()
            .map(|field| require_column(table, field.name()))
            .try_collect()?;
        let values = rules.complete_insert(rules.store_columns(
            &rows,
            given,
            StructMatch::ByNameOrNull,
        )?)?;
        let named = self.as_read(values).into_iter().chain(is_gone).enumerate();
        let rows = DrawnOnce::project(
            rows,
            named.map(|(index, value)| value.alias(format!("c{index}"))),
        )?;
        let spool = Arc::new(self.driver.spool(&rows).await?);
        // The plan holds the rows that it was computed from.
        drop(rows);

        let source = plans::scan(&spool)?;
        let mut values = plans::values_of(&source);
        let is_gone = values.pop().unwrap_or_default();
        let keys: Vec<_> = keys
            .iter()
            .map(|key| require_column(table, key))
            .try_collect()?;
        let (new_keys, old_keys): (Vec<_>, Vec<_>) = keys
            .iter()
            .map(|key| (values[*key].clone(), self.target.column(*key)))
            .unzip();
        let on = same_values(&new_keys, &old_keys);
        let (files, present) = self.near((&spool, &source), on.clone()).await?;
        if files.is_empty() {
            return self.append(filter(source, !is_gone)?).await;
        }
        let is_new = self.target.named(ROW_INDEX).is_null();
        let joined = filter(
            plain_join(source, present, JoinType::Left, on)?,
            !(is_gone.clone().and(is_new.clone())),
        )?;
        let change = when(is_gone, lit(RowChange::Delete as u8))
            .when(is_new, lit(RowChange::Insert as u8))
            .otherwise(lit(RowChange::Update as u8))?;
        let changes = plans::select(
            joined,
            self.target
                .change_columns(change, values.into_iter().enumerate().collect()),
        )?;
        let assigned =
            (0..self.width()).filter(|index| table.schema().fields[*index].identity().is_none());
        self.change(&files, assigned.collect(), changes, &spool)
            .await
    }

    /// Carries out an [`Effect::Signed`](plans::Effect::Signed).
    ///
    /// A view has no key and may hold duplicates, so this counts copies. A row that is added three
    /// times and removed once is inserted twice, and one that is added and removed equally often is
    /// left alone.
    pub async fn apply(&self, parts: Vec<LogicalPlan>) -> Result<WriteOutcome> {
        let names = (0..self.width())
            .map(|index| format!("c{index}"))
            .collect_vec();
        let stored = |part: LogicalPlan| {
            let values =
                self.target
                    .rules
                    .store_columns(&part, 0..self.width(), StructMatch::ByPosition)?;
            let sign = plans::values_of(&part).pop().map(|sign| sign.alias("sign"));
            let named = self
                .as_read(values)
                .into_iter()
                .zip(&names)
                .map(|(value, name)| value.alias(name));
            plans::select(part, named.chain(sign))
        };
        let changes = plans::union_of(parts.into_iter().map(stored).collect::<Result<Vec<_>>>()?)?;
        let columns = names.join(", ");
        let floats = self.with_floats(&names);
        let values = names
            .iter()
            .map(|name| {
                if floats.contains(&name) {
                    format!("first({name})")
                } else {
                    name.clone()
                }
            })
            .join(", ");
        let texts = floats
            .iter()
            .map(|name| format!(", string({name})"))
            .join("");
        let net = format!(
            "SELECT {values}, sum(sign) AS copies FROM changes GROUP BY {columns}{texts} HAVING copies <> 0"
        );
        let net = Arc::new(
            self.driver
                .spool(&plans::bind(self.context, &net, [("changes", changes)])?)
                .await?,
        );
        let net_rows = || plans::scan_as(&net, names.iter().map(String::as_str).chain(["copies"]));

        let inserts = format!(
            "SELECT {columns} FROM net LATERAL VIEW explode(array_repeat(0, int(copies))) each AS copy"
        );
        let inserts = self.target.rules.store_rows(
            plans::bind(self.context, &inserts, [("net", net_rows()?)])?,
            StructMatch::ByPosition,
        )?;
        let surplus = Arc::new(
            self.driver
                .spool(&filter(net_rows()?, ident("copies").lt(lit(0_i64)))?)
                .await?,
        );
        if surplus.num_rows() == 0 {
            return self.append(inserts).await;
        }
        let (files, deletes) = self.copies_of(&surplus, &names).await?;
        let new_row = [
            lit(ScalarValue::UInt32(None)),
            lit(ScalarValue::Int64(None)),
            lit(RowChange::Insert as u8),
        ];
        let new_row = new_row.into_iter().chain(plans::values_of(&inserts));
        let old_row = [
            cast(ident("file"), DataType::UInt32),
            ident("place"),
            lit(RowChange::Delete as u8),
        ];
        let nulls: Vec<_> = (0..self.width())
            .map(|index| self.target.rules.null_value(index))
            .try_collect()?;
        let changes = [
            plans::select_anew(inserts, new_row)?,
            plans::select_anew(deletes, old_row.into_iter().chain(nulls))?,
        ];
        let outcome = self
            .change(&files, Vec::new(), plans::union_of(changes)?, &surplus)
            .await?;
        let (mut expected, mut batches) = (0, surplus.read());
        while let Some(batch) = batches.try_next().await? {
            expected -= batch
                .column(self.width())
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .sum::<i64>();
        }
        match outcome.counts.deleted.cast_signed() {
            found if found == expected => Ok(outcome),
            found => internal_err!(
                "the view has only {found} of the {expected} rows that it should lose"
            ),
        }
    }

    /// The `file` and the `place` of as many copies of each row of `surplus` as are to go.
    async fn copies_of(
        &self,
        surplus: &Arc<Spool>,
        names: &[String],
    ) -> Result<(Arc<[Add]>, LogicalPlan)> {
        let (scope, wanted) = (
            self.target.scope()?,
            plans::scan_as(surplus, names.iter().map(String::as_str).chain(["copies"]))?,
        );
        let is_collated =
            |index: &usize| scope.field(*index).metadata().contains_key(COLLATION_KEY);
        let plain = (0..self.width()).filter(|index| !is_collated(index));
        let (new, old): (Vec<_>, Vec<_>) = plain
            .map(|index| (ident(&names[index]), self.target.column(index)))
            .unzip();
        let (files, present) = self
            .near((surplus, &wanted), same_values(&new, &old))
            .await?;
        let values = names
            .iter()
            .enumerate()
            .map(|(index, name)| match is_collated(&index) {
                // Without its mark, a collated string matches by its bytes, so a change of case counts.
                true => honouring_collation(self.target.column(index)).alias(name),
                false => self.target.column(index).alias(name),
            });
        let address = [
            cast(self.target.named(FILE_ID), DataType::Int64).alias("file"),
            self.target.named(ROW_INDEX).alias("place"),
        ];
        let present = plans::select(present, values.chain(address))?;
        let equal = names
            .iter()
            .map(|name| format!("wanted.{name} <=> present.{name}"))
            .join(" AND ");
        let own = names.iter().map(|name| format!("wanted.{name}")).join(", ");
        // As no key of the join, the texts are made only for rows that match.
        let floats = self.with_floats(names);
        let alike = floats
            .iter()
            .map(|name| {
                format!(" AND coalesce(string(wanted.{name}) = string(present.{name}), true)")
            })
            .join("");
        let texts = floats
            .iter()
            .map(|name| format!(", string(wanted.{name})"))
            .join("");
        let sql = format!(
            "SELECT file, place FROM wanted JOIN present ON {equal}{alike} QUALIFY row_number() OVER (PARTITION BY {own}{texts} ORDER BY file, place) <= -copies"
        );
        Ok((
            files,
            plans::bind(
                self.context,
                &sql,
                [("wanted", wanted), ("present", present)],
            )?,
        ))
    }
}

//! `WATERMARK time DELAY OF interval`, which changes no row. It only [notes](crate::Timings) the
//! column for the streaming table that reads it.

use alluvium_error::{bail, err};
use alluvium_sql::ast;
use alluvium_sql::trees::Watermark;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::rows::{Attribute, Rows};
use super::scope::Scope;
use super::{Binder, constant, naming, operands};
use crate::calendar::MICROS_PER_DAY;
use crate::names::fresh_name;
use crate::types::{Arg, DAY_TIME, YEAR_MONTH, same_name, type_name};
use crate::{Timing, plan};

impl Binder<'_> {
    pub(super) fn bind_watermark(&self, clause: &Watermark, outer: Option<&Scope>) -> Result<Rows> {
        let mut rows = self.bind_factor(clause.table, outer)?;
        let scope = Scope::of(self, &rows, outer);
        let time = scope.bind(clause.time)?;
        operands::check_row_wise(&time.expr, "WATERMARK")?;
        if !matches!(time.data_type, DataType::Timestamp(..)) {
            bail!(
                EVENT_TIME_IS_NOT_ON_TIMESTAMP_TYPE,
                "WATERMARK needs a TIMESTAMP, and `{}` is {}.",
                clause.time,
                type_name(&time.data_type)
            );
        }
        let name = clause.name.map_or_else(
            || naming::output_name(clause.time, &scope),
            |name| name.value.clone(),
        );
        let own = fresh_name(&name);
        let marked = Arg::new(plan::named(&own), time.data_type.clone());
        self.env.timings.note(
            &marked.expr,
            Timing::Watermark(self.duration(clause.delay)?),
        );
        let is_it =
            |column: &&mut Attribute| column.value == time && same_name(&column.name, &name);
        match rows.columns.iter_mut().find(is_it) {
            Some(column) => column.value = marked,
            None => rows.columns.push(Attribute::new(name, marked)),
        }
        let mut columns = plan::columns_of(&rows.plan);
        columns.push(time.expr.alias(own));
        rows.plan = plan::project(rows.plan, columns)?;
        Ok(rows)
    }

    /// The microseconds of a constant interval. As in Spark's watermarks, a month has 31 days.
    pub fn duration(&self, interval: &ast::Expr) -> Result<i64> {
        let scope = Scope::empty(self, None);
        let value = scope.bind(interval)?;
        let as_type = |to| constant::value_of(&scope.convert(value.clone(), to).ok()?.expr)?.ok();
        let micros = match crate::is_interval(&value.data_type)
            .then(|| as_type(&DAY_TIME).or_else(|| as_type(&YEAR_MONTH)))
        {
            Some(Some(ScalarValue::DurationMicrosecond(micros))) => micros,
            Some(Some(ScalarValue::IntervalYearMonth(Some(months)))) => {
                i64::from(months).checked_mul(31 * MICROS_PER_DAY)
            }
            _ => None,
        };
        let invalid = || {
            err!(
                CANNOT_PARSE_INTERVAL,
                "`{interval}` must be an interval that is not negative, such as INTERVAL 10 MINUTES."
            )
        };
        Ok(micros.filter(|micros| *micros >= 0).ok_or_else(invalid)?)
    }
}

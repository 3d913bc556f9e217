//! The types of intervals, which are named by their first and last unit.
//!
//! The units decide what a cast gives: `CAST(INTERVAL 1 YEAR AS INT)` is 1, and the same twelve
//! months as a `YEAR TO MONTH` are 12. Arrow has a type for only three of Spark's thirteen. Each of
//! the others is a marked struct whose one field has the type's name, so the units are part of the
//! Arrow type and no plan can drop them. Other programs get the plain values.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_sql::IntervalUnit::{self, Day, Hour, Minute, Month, Second, Year};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, Field, IntervalDayTime, IntervalDayTimeType,
    IntervalYearMonthType,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::calendar::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, join_day,
};
use crate::errors::unsupported;
use crate::kernel::{Kernel, apply};
use crate::nested::with_parent_nulls;
use crate::types::{Arg, DAY_TIME, DAYS, YEAR_MONTH};

/// In the metadata of a table's field of plain intervals: their type, such as `interval hour`.
pub const INTERVAL_TYPE_KEY: &str = "alluvium.interval_type";

/// In the metadata of the one field of a struct that is an interval.
const MARKER: &str = "interval";

const TYPES: [(&str, IntervalUnit, IntervalUnit); 13] = [
    ("interval year", Year, Year),
    ("interval year to month", Year, Month),
    ("interval month", Month, Month),
    ("interval day", Day, Day),
    ("interval day to hour", Day, Hour),
    ("interval day to minute", Day, Minute),
    ("interval day to second", Day, Second),
    ("interval hour", Hour, Hour),
    ("interval hour to minute", Hour, Minute),
    ("interval hour to second", Hour, Second),
    ("interval minute", Minute, Minute),
    ("interval minute to second", Minute, Second),
    ("interval second", Second, Second),
];

/// The type of a year-month or day-time interval. Its value, an amount, is in months or
/// microseconds whatever the units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Units {
    pub first: IntervalUnit,
    pub last: IntervalUnit,
}

impl Units {
    pub const fn new(first: IntervalUnit, last: IntervalUnit) -> Self {
        Self { first, last }
    }

    pub fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            &YEAR_MONTH => Some(Self::new(Year, Month)),
            &DAY_TIME => Some(Self::new(Day, Second)),
            &DAYS => Some(Self::new(Day, Day)),
            DataType::Struct(fields) => {
                let field = fields.first()?;
                field.metadata().get(MARKER)?;
                Self::named(field.name())
            }
            _ => None,
        }
    }

    /// The units that a table declares for a field of plain intervals.
    pub fn declared(field: &Field) -> Option<Self> {
        let units = Self::named(field.metadata().get(INTERVAL_TYPE_KEY)?)?;
        (units.widest() == *field.data_type()).then_some(units)
    }

    fn named(name: &str) -> Option<Self> {
        let found = TYPES.iter().find(|(known, ..)| *known == name);
        found.map(|&(_, first, last)| Self::new(first, last))
    }

    pub fn name(self) -> &'static str {
        let mut types = TYPES.iter();
        let found = types.find(|&&(_, first, last)| Self::new(first, last) == self);
        found.map_or("interval", |(name, ..)| *name)
    }

    pub fn data_type(self) -> DataType {
        match (self.first, self.last) {
            (Year, Month) | (Day, Second) => self.widest(),
            (Day, Day) => DAYS,
            _ => {
                let marker = HashMap::from([(MARKER.to_owned(), "true".to_owned())]);
                let amount = Field::new(self.name(), self.widest(), true).with_metadata(marker);
                DataType::Struct(vec![amount].into())
            }
        }
    }

    pub fn counts_months(self) -> bool {
        self.first <= Month
    }

    /// YEAR TO MONTH or DAY TO SECOND, in which arithmetic is done.
    pub fn widest(self) -> DataType {
        if self.counts_months() {
            YEAR_MONTH
        } else {
            DAY_TIME
        }
    }

    /// The narrowest type that has the units of both. Months do not mix with days.
    pub fn with(self, other: Self) -> Option<Self> {
        let both = Self::new(self.first.min(other.first), self.last.max(other.last));
        (self.counts_months() == other.counts_months()).then_some(both)
    }

    pub fn contains(self, unit: IntervalUnit) -> bool {
        (self.first..=self.last).contains(&unit)
    }

    /// Amounts as intervals of this type, or nulls where they do not fit.
    pub fn array(self, amounts: &Int64Array) -> ArrayRef {
        let plain: ArrayRef = match self.data_type() {
            DAYS => Arc::new(amounts.unary_opt::<_, IntervalDayTimeType>(|micros| {
                let (days, rest) = (micros / MICROS_PER_DAY, micros % MICROS_PER_DAY);
                (rest % 1000 == 0).then(|| IntervalDayTime::new(days as i32, (rest / 1000) as i32))
            })),
            _ if self.counts_months() => {
                Arc::new(amounts.unary_opt::<_, IntervalYearMonthType>(|m| m.try_into().ok()))
            }
            _ => Arc::new(amounts.reinterpret_cast::<DurationMicrosecondType>()),
        };
        match self.data_type() {
            DataType::Struct(fields) => {
                let nulls = plain.nulls().cloned();
                Arc::new(StructArray::new(fields, vec![plain], nulls))
            }
            _ => plain,
        }
    }

    pub fn literal(self, amount: i64) -> Option<ScalarValue> {
        let value = ScalarValue::try_from_array(&self.array(&vec![amount].into()), 0);
        value.ok().filter(|value| !value.is_null())
    }

    /// Gives these units to an interval of the widest type. Unlike a cast, it cuts nothing off.
    pub fn label(self, widest: Expr) -> Arg {
        match self.data_type() {
            same if same == self.widest() => Arg::new(widest, same),
            narrow => apply(WithUnits, vec![widest], narrow),
        }
    }
}

/// In months or microseconds.
pub(crate) fn length(unit: IntervalUnit) -> i64 {
    match unit {
        Year => 12,
        Month => 1,
        Day => MICROS_PER_DAY,
        Hour => MICROS_PER_HOUR,
        Minute => MICROS_PER_MINUTE,
        Second => MICROS_PER_SECOND,
    }
}

/// The months or microseconds in each interval.
pub(crate) fn amounts(array: &ArrayRef) -> Result<Int64Array> {
    Ok(match array.data_type() {
        &YEAR_MONTH => (array.as_primitive::<IntervalYearMonthType>()).unary(i64::from),
        &DAY_TIME => (array.as_primitive::<DurationMicrosecondType>()).reinterpret_cast(),
        &DAYS => (array.as_primitive::<IntervalDayTimeType>())
            .unary_opt(|span| join_day(span.days, i64::from(span.milliseconds) * 1000)),
        DataType::Struct(_) => amounts(&with_parent_nulls(
            array.as_struct().column(0),
            array.nulls(),
        )?)?,
        other => return Err(unsupported(format!("An interval of the type {other}"))),
    })
}

/// `data_type` with YEAR TO MONTH or DAY TO SECOND for each interval that Arrow has no type for.
pub(crate) fn without_units(data_type: &DataType) -> DataType {
    let field = |field: &Arc<Field>| {
        let plain = without_units(field.data_type());
        Arc::new(field.as_ref().clone().with_data_type(plain))
    };
    match data_type {
        DataType::Struct(_) if let Some(units) = Units::of(data_type) => units.widest(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        other => other.clone(),
    }
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct WithUnits;

impl Kernel for WithUnits {
    fn name(&self) -> &str {
        "with_units"
    }

    fn invoke(&self, args: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        let units = Units::of(result).ok_or_else(|| unsupported(format!("Units of {result}")))?;
        Ok(units.array(&amounts(&args[0])?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cast::interval as text;

    proptest! {
        #[test]
        fn every_type_keeps_its_units_and_values(index in 0..TYPES.len(), count in -100_000_i64..100_000) {
            let (name, first, last) = TYPES[index];
            let (units, amount) = (Units::new(first, last), count * length(last));
            let declared = crate::arrow_type(&alluvium_sql::parse_data_type(name).unwrap()).unwrap();
            prop_assert_eq!(crate::type_name(&declared), name);

            let array = units.array(&vec![Some(amount), None].into());
            prop_assert_eq!(array.data_type(), &declared);
            prop_assert_eq!(amounts(&array).unwrap(), Int64Array::from(vec![Some(amount), None]));

            let mut written = String::new();
            text::write(&mut written, amount, units).unwrap();
            prop_assert_eq!(text::parse_cast(&written, units), Some(amount));
        }
    }
}

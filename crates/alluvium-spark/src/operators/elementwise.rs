//! The loop that all arithmetic shares.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type};

/// Two operands, of which either may be a single value that holds for all rows.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub left: &'a ArrayRef,
    pub right: &'a ArrayRef,
    pub result: &'a DataType,
}

/// An operation's values, null where it failed, and the first row in which it did.
pub(super) struct Outcome {
    pub values: ArrayRef,
    pub failed_row: Option<usize>,
}

impl Operands<'_> {
    /// Applies `op` to every slot, null ones too, so that the loop has no branch and vectorises.
    /// Only if some slot fails does a second pass find out which.
    pub fn map<L, R, O>(self, op: impl Fn(L::Native, R::Native) -> Option<O::Native>) -> Outcome
    where
        L: ArrowPrimitiveType,
        R: ArrowPrimitiveType,
        O: ArrowPrimitiveType,
    {
        let mut failed = false;
        let values = self.each::<L, R, O>(|a, b| {
            let value = op(a, b);
            failed |= value.is_none();
            value.unwrap_or_default()
        });
        if !failed {
            return self.outcome(values, None);
        }
        let (left, right) = (
            self.left.as_primitive::<L>(),
            self.right.as_primitive::<R>(),
        );
        let (rows, (_, values, nulls)) = (values.len(), values.into_parts());
        let at = |row| op(left.value(row % left.len()), right.value(row % right.len()));
        let succeeded = NullBuffer::new(BooleanBuffer::collect_bool(rows, |r| at(r).is_some()));
        let counts = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let failed_row = (0..rows).find(|row| succeeded.is_null(*row) && counts(*row));
        let nulls = NullBuffer::union(nulls.as_ref(), Some(&succeeded));
        self.outcome(PrimitiveArray::<O>::new(values, nulls), failed_row)
    }

    /// For decimals, and an `op` that cannot fail on 64 bits. `None` if some slot has more.
    pub fn map_short(self, op: impl Fn(i64, i64) -> i128) -> Option<Outcome> {
        type D = Decimal128Type;
        let excess = |value: i128| (value >> 64) as i64 ^ (value as i64 >> 63);
        let is_short = |operand: &ArrayRef| {
            let values = operand.as_primitive::<D>().values();
            values.iter().fold(0, |any, value| any | excess(*value)) == 0
        };
        (is_short(self.left) && is_short(self.right))
            .then(|| self.outcome(self.each::<D, D, D>(|a, b| op(a as i64, b as i64)), None))
    }

    fn each<L, R, O>(
        self,
        mut op: impl FnMut(L::Native, R::Native) -> O::Native,
    ) -> PrimitiveArray<O>
    where
        L: ArrowPrimitiveType,
        R: ArrowPrimitiveType,
        O: ArrowPrimitiveType,
    {
        let (left, right) = (
            self.left.as_primitive::<L>(),
            self.right.as_primitive::<R>(),
        );
        if left.null_count() == left.len() || right.null_count() == right.len() {
            let rows = if left.len() == 1 {
                right.len()
            } else {
                left.len()
            };
            return PrimitiveArray::new_null(rows);
        }
        let (values, nulls): (Vec<_>, _) = match (&left.values()[..], &right.values()[..]) {
            (all, &[b]) => (
                all.iter().map(move |a| op(*a, b)).collect(),
                left.nulls().cloned(),
            ),
            (&[a], all) => (
                all.iter().map(move |b| op(a, *b)).collect(),
                right.nulls().cloned(),
            ),
            (a, b) => (
                a.iter().zip(b).map(move |(a, b)| op(*a, *b)).collect(),
                NullBuffer::union(left.nulls(), right.nulls()),
            ),
        };
        PrimitiveArray::new(values.into(), nulls)
    }

    fn outcome<O: ArrowPrimitiveType>(
        self,
        values: PrimitiveArray<O>,
        failed_row: Option<usize>,
    ) -> Outcome {
        let values = Arc::new(values.with_data_type(self.result.clone()));
        Outcome { values, failed_row }
    }
}

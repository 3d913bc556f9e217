//! The loop that all arithmetic shares.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType};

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
        let (left, right) = (
            self.left.as_primitive::<L>(),
            self.right.as_primitive::<R>(),
        );
        let rows = if left.len() == 1 {
            right.len()
        } else {
            left.len()
        };
        if left.null_count() == left.len() || right.null_count() == right.len() {
            let values = new_null_array(self.result, rows);
            return Outcome {
                values,
                failed_row: None,
            };
        }
        let mut failed = false;
        let mut apply = |a, b| {
            let value = op(a, b);
            failed |= value.is_none();
            value.unwrap_or_default()
        };
        let (values, mut nulls): (Vec<_>, _) = match (&left.values()[..], &right.values()[..]) {
            (all, &[b]) => (
                all.iter().map(|a| apply(*a, b)).collect(),
                left.nulls().cloned(),
            ),
            (&[a], all) => (
                all.iter().map(|b| apply(a, *b)).collect(),
                right.nulls().cloned(),
            ),
            (a, b) => (
                a.iter().zip(b).map(|(a, b)| apply(*a, *b)).collect(),
                NullBuffer::union(left.nulls(), right.nulls()),
            ),
        };
        let mut failed_row = None;
        if failed {
            let at = |row| op(left.value(row % left.len()), right.value(row % right.len()));
            let succeeded = NullBuffer::new(BooleanBuffer::collect_bool(rows, |r| at(r).is_some()));
            let counts = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            failed_row = (0..rows).find(|row| succeeded.is_null(*row) && counts(*row));
            nulls = NullBuffer::union(nulls.as_ref(), Some(&succeeded));
        }
        let values = PrimitiveArray::<O>::new(values.into(), nulls);
        let values = Arc::new(values.with_data_type(self.result.clone()));
        Outcome { values, failed_row }
    }
}

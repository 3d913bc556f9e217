//! Values of any type as keys that compare and hash as Spark compares the values.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;

use crate::collated::key::keys;
use crate::operators::float::normalize;

/// The keys of an array's values. Keys of arrays of one type compare with each other, with nulls
/// first at every level.
pub(super) struct Keys {
    values: Values,
    nulls: Option<NullBuffer>,
}

enum Values {
    Integers(Int64Array),
    Strings(StringArray),
    Rows(Rows),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
}

impl Keys {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let array = &keys(array)?;
        let values = match array.data_type() {
            own if own.is_signed_integer() => {
                Values::Integers(cast(array, &DataType::Int64)?.as_primitive().clone())
            }
            own if own.is_string() => {
                Values::Strings(cast(array, &DataType::Utf8)?.as_string().clone())
            }
            own => {
                let converter = RowConverter::new(vec![SortField::new(own.clone())])?;
                Values::Rows(converter.convert_columns(&[normalize(array)?])?)
            }
        };
        let nulls = array.logical_nulls();
        Ok(Self { values, nulls })
    }

    /// The key of a value, unless it is null.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Key<'_>> {
        let is_null = self.nulls.as_ref().is_some_and(|n| n.is_null(index));
        (!is_null).then(|| match &self.values {
            Values::Integers(integers) => Key::Integer(integers.value(index)),
            Values::Strings(strings) => Key::Bytes(strings.value(index).as_bytes()),
            Values::Rows(rows) => Key::Bytes(rows.row(index).data()),
        })
    }
}

//! A kernel's arguments, read row by row as Rust values.

use std::ops::Range;
use std::sync::Arc;

use alluvium_error::{Classified, Kind};
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, MapArray, StringArray, StringViewArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{DataFusionError, internal_datafusion_err};
use datafusion::error::Result;

use super::output::{Output, Sink};
use crate::errors;
use crate::kernel::{broadcast, row_count};
use crate::nested::live_elements;
use crate::time_zone::Tz;

/// The positions of an array's elements or a map's entries in [`Input::elements`].
pub(crate) type Span = Range<usize>;

/// A batch of arguments. Each has a value for every row, or a single one that holds for all.
pub(crate) struct Input<'a> {
    pub args: Vec<ArrayRef>,
    pub rows: usize,
    pub result: &'a DataType,
    /// The session's time zone.
    pub zone: Tz,
    /// Whether a row that fails gives NULL.
    pub lenient: bool,
}

impl<'a> Input<'a> {
    pub fn new(args: &[ArrayRef], result: &'a DataType, zone: Tz, lenient: bool) -> Result<Self> {
        Ok(Self {
            args: args.iter().map(compact).collect::<Result<_>>()?,
            rows: row_count(args),
            result,
            zone,
            lenient,
        })
    }

    /// Computes the result from a tuple of each row's leading arguments. It is null where one of
    /// them is, unless that one is read as an `Option`.
    pub fn map<'s, R: Row<'s>, O: Output>(&'s self, mut f: impl FnMut(R) -> O) -> Result<ArrayRef> {
        let mut sink = O::Sink::with_capacity(self.rows);
        let columns = R::columns(self)?;
        for row in 0..self.rows {
            match R::get(&columns, row).map(|values| f(values).write(&mut sink)) {
                Some(Ok(())) => {}
                Some(Err(error)) if !self.forgives(&error) => return Err(error),
                _ => sink.push_null(),
            }
        }
        sink.finish(self.result)
    }

    /// The tuples that [`Self::map`] sees.
    pub fn iter<'s, R: Row<'s>>(&'s self) -> Result<impl Iterator<Item = Option<R>>> {
        let columns = R::columns(self)?;
        Ok((0..self.rows).map(move |row| R::get(&columns, row)))
    }

    /// A `try_` function gives NULL for a bad value, but not for a mistake in the query.
    pub fn forgives(&self, error: &DataFusionError) -> bool {
        self.lenient
            && error
                .class()
                .is_some_and(|class| class.kind() == Kind::Data)
    }

    pub fn column<'s, V: Value<'s>>(&'s self, index: usize) -> Result<Column<'s, V>> {
        Column::new(&self.args[index])
    }

    /// The arguments from `first` on, which all have one type.
    pub fn columns_from<'s, V: Value<'s>>(&'s self, first: usize) -> Result<Vec<Column<'s, V>>> {
        self.args[first..].iter().map(Column::new).collect()
    }

    /// An argument with a value for every row.
    pub fn expanded(&self, index: usize) -> Result<ArrayRef> {
        broadcast(&self.args[index], self.rows)
    }

    pub fn all_expanded(&self) -> Result<Vec<ArrayRef>> {
        (0..self.args.len()).map(|i| self.expanded(i)).collect()
    }

    /// The elements of all arrays of an argument, or the entries of all its maps.
    pub fn elements(&self, index: usize) -> Result<ArrayRef> {
        elements(&self.args[index])
    }

    /// The scale of a decimal argument, or 0.
    pub fn scale(&self, index: usize) -> i8 {
        match self.args[index].data_type() {
            DataType::Decimal128(_, scale) => *scale,
            _ => 0,
        }
    }

    pub fn overflow(&self, operation: &str) -> DataFusionError {
        errors::arithmetic_overflow(operation, self.result).into()
    }
}

pub(crate) fn elements(array: &ArrayRef) -> Result<ArrayRef> {
    match (array.as_list_opt::<i32>(), array.as_map_opt()) {
        (Some(list), _) => Ok(Arc::clone(list.values())),
        (_, Some(map)) => Ok(Arc::new(map.entries().clone())),
        _ => Err(unexpected(array.data_type())),
    }
}

/// Drops the elements that belong to no row, as kernels work on all elements at once.
fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    let (DataType::List(field) | DataType::Map(field, _)) = array.data_type() else {
        return Ok(Arc::clone(array));
    };
    let (field, nulls) = (Arc::clone(field), array.nulls().cloned());
    let (offsets, values) = live_elements(Span::open(array)?, &elements(array)?, array.nulls())?;
    Ok(match array.data_type() {
        DataType::List(_) => Arc::new(ListArray::try_new(field, offsets, values, nulls)?),
        _ => {
            let entries = values.as_struct().clone();
            Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
        }
    })
}

/// A builder gave a kernel a type that it does not handle.
pub(crate) fn unexpected(data_type: &DataType) -> DataFusionError {
    internal_datafusion_err!("a function's kernel did not expect {data_type}")
}

/// An array that is read as values of `V`. If it has a single value, that is every row's.
pub(crate) struct Column<'a, V: Value<'a>> {
    data: V::Data,
    nulls: Option<NullBuffer>,
    row_mask: usize,
}

impl<'a, V: Value<'a>> Column<'a, V> {
    pub fn new(array: &'a ArrayRef) -> Result<Self> {
        Ok(Self {
            data: V::open(array)?,
            nulls: array.logical_nulls().filter(|n| n.null_count() > 0),
            row_mask: if array.len() == 1 { 0 } else { usize::MAX },
        })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<V> {
        let row = row & self.row_mask;
        match &self.nulls {
            Some(nulls) if nulls.is_null(row) => V::null(),
            _ => Some(V::read(&self.data, row)),
        }
    }
}

/// A Rust type as which the values of an array can be read.
pub(crate) trait Value<'a>: Sized {
    type Data;

    fn open(array: &'a ArrayRef) -> Result<Self::Data>;

    fn read(data: &Self::Data, row: usize) -> Self;

    fn null() -> Option<Self> {
        None
    }
}

impl<'a, V: Value<'a>> Value<'a> for Option<V> {
    type Data = V::Data;

    fn open(array: &'a ArrayRef) -> Result<Self::Data> {
        V::open(array)
    }

    fn read(data: &Self::Data, row: usize) -> Self {
        Some(V::read(data, row))
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

fn native_values<T: ArrowNativeType>(array: &ArrayRef) -> Result<ScalarBuffer<T>> {
    let data = array.to_data();
    let fits = data.data_type().primitive_width() == Some(size_of::<T>());
    match data.buffers() {
        [values] if fits => Ok(ScalarBuffer::new(values.clone(), data.offset(), data.len())),
        _ => Err(unexpected(array.data_type())),
    }
}

/// Dates, timestamps, intervals and decimals are read as the integers that hold them.
macro_rules! native_value {
    ($($native:ty),*) => {$(
        impl Value<'_> for $native {
            type Data = ScalarBuffer<$native>;

            fn open(array: &ArrayRef) -> Result<Self::Data> {
                native_values(array)
            }

            #[inline]
            fn read(data: &Self::Data, row: usize) -> Self {
                data[row]
            }
        }
    )*};
}

native_value!(i8, i16, i32, i64, i128, f32, f64);

impl Value<'_> for bool {
    type Data = BooleanBuffer;

    fn open(array: &ArrayRef) -> Result<Self::Data> {
        let values = array.as_boolean_opt().map(|array| array.values().clone());
        values.ok_or_else(|| unexpected(array.data_type()))
    }

    #[inline]
    fn read(data: &Self::Data, row: usize) -> Self {
        data.value(row)
    }
}

pub(crate) enum Strings<'a> {
    Views(&'a StringViewArray),
    Offsets(&'a StringArray),
}

impl<'a> Value<'a> for &'a str {
    type Data = Strings<'a>;

    fn open(array: &'a ArrayRef) -> Result<Self::Data> {
        let views = array.as_string_view_opt().map(Strings::Views);
        let strings = views.or(array.as_string_opt().map(Strings::Offsets));
        strings.ok_or_else(|| unexpected(array.data_type()))
    }

    #[inline]
    fn read(data: &Self::Data, row: usize) -> Self {
        match data {
            Strings::Views(array) => array.value(row),
            Strings::Offsets(array) => array.value(row),
        }
    }
}

pub(crate) enum Bytes<'a> {
    Binary(&'a BinaryArray),
    Text(Strings<'a>),
}

/// A binary value, or a string's UTF-8.
impl<'a> Value<'a> for &'a [u8] {
    type Data = Bytes<'a>;

    fn open(array: &'a ArrayRef) -> Result<Self::Data> {
        match array.as_binary_opt() {
            Some(binary) => Ok(Bytes::Binary(binary)),
            None => <&str>::open(array).map(Bytes::Text),
        }
    }

    #[inline]
    fn read(data: &Self::Data, row: usize) -> Self {
        match data {
            Bytes::Binary(array) => array.value(row),
            Bytes::Text(strings) => <&str>::read(strings, row).as_bytes(),
        }
    }
}

impl<'a> Value<'a> for Span {
    type Data = &'a OffsetBuffer<i32>;

    fn open(array: &'a ArrayRef) -> Result<Self::Data> {
        let offsets = array.as_list_opt().map(ListArray::offsets);
        let offsets = offsets.or(array.as_map_opt().map(MapArray::offsets));
        offsets.ok_or_else(|| unexpected(array.data_type()))
    }

    #[inline]
    fn read(offsets: &Self::Data, row: usize) -> Self {
        offsets[row] as usize..offsets[row + 1] as usize
    }
}

/// Where a value of any type lies in its array.
#[derive(Clone, Copy)]
pub(crate) struct At(pub usize);

impl Value<'_> for At {
    type Data = ();

    fn open(_: &ArrayRef) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn read((): &(), row: usize) -> Self {
        Self(row)
    }
}

/// One value, or a tuple of them, from the leading arguments.
pub(crate) trait Row<'a>: Sized {
    type Columns;

    fn columns(input: &'a Input) -> Result<Self::Columns>;

    fn get(columns: &Self::Columns, row: usize) -> Option<Self>;
}

impl<'a, V: Value<'a>> Row<'a> for V {
    type Columns = Column<'a, V>;

    fn columns(input: &'a Input) -> Result<Self::Columns> {
        input.column(0)
    }

    #[inline]
    fn get(column: &Self::Columns, row: usize) -> Option<Self> {
        column.get(row)
    }
}

macro_rules! tuple_row {
    ($($value:ident $index:tt),*) => {
        impl<'a, $($value: Value<'a>),*> Row<'a> for ($($value,)*) {
            type Columns = ($(Column<'a, $value>,)*);

            fn columns(input: &'a Input) -> Result<Self::Columns> {
                Ok(($(input.column($index)?,)*))
            }

            #[inline]
            fn get(columns: &Self::Columns, row: usize) -> Option<Self> {
                Some(($(columns.$index.get(row)?,)*))
            }
        }
    };
}

tuple_row!(A 0, B 1);
tuple_row!(A 0, B 1, C 2);
tuple_row!(A 0, B 1, C 2, D 3);
tuple_row!(A 0, B 1, C 2, D 3, E 4);
tuple_row!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);

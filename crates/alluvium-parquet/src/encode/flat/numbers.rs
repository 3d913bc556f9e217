//! Plain and dictionary encoding of fixed-width values.

use std::collections::HashMap;
use std::hash::Hash;
use std::marker::PhantomData;

use ahash::RandomState;
use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType,
};
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::ColumnDescriptor;

use super::Values;
use crate::bound::Bounds;

/// The encoding of `data_type` in `column`, if it is a number of some kind.
pub(super) fn for_column(
    data_type: &DataType,
    column: &ColumnDescriptor,
) -> Option<Box<dyn Values>> {
    use std::convert::identity;
    Some(match (data_type, column.physical_type()) {
        (DataType::Int8, _) => numbers::<Int8Type, _>(4, i32::from),
        (DataType::Int16, _) => numbers::<Int16Type, _>(4, i32::from),
        (DataType::Int32, _) => numbers::<Int32Type, _>(4, identity),
        (DataType::Int64, _) => numbers::<Int64Type, _>(8, identity),
        (DataType::Float32, _) => numbers::<Float32Type, _>(4, identity),
        (DataType::Float64, _) => numbers::<Float64Type, _>(8, identity),
        (DataType::Date32, _) => numbers::<Date32Type, _>(4, identity),
        (DataType::Timestamp(TimeUnit::Microsecond, _), _) => {
            numbers::<TimestampMicrosecondType, _>(8, identity)
        }
        (DataType::Decimal128(..), PhysicalType::INT32) => {
            numbers::<Decimal128Type, _>(4, |value| value as i32)
        }
        (DataType::Decimal128(..), PhysicalType::INT64) => {
            numbers::<Decimal128Type, _>(8, |value| value as i64)
        }
        (DataType::Decimal128(..), PhysicalType::FIXED_LEN_BYTE_ARRAY) => {
            numbers::<Decimal128Type, _>(column.type_length() as usize, identity)
        }
        _ => return None,
    })
}

/// A value as Parquet stores it.
trait Stored: Copy + PartialOrd + Send + 'static {
    type Key: Hash + Eq + Send;

    fn key(self) -> Self::Key;
    fn write(values: &[Self], width: usize, out: &mut Vec<u8>);
    fn bounds(min: Self, max: Self) -> Bounds;
}

macro_rules! little_endian {
    ($type:ty, $key:ty, $bounds:path) => {
        impl Stored for $type {
            type Key = $key;

            fn key(self) -> $key {
                <$key>::from_ne_bytes(self.to_ne_bytes())
            }

            fn write(values: &[Self], _width: usize, out: &mut Vec<u8>) {
                out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            }

            fn bounds(min: Self, max: Self) -> Bounds {
                $bounds(min.into(), max.into())
            }
        }
    };
}

little_endian!(i32, u32, Bounds::Integer);
little_endian!(i64, u64, Bounds::Integer);
little_endian!(f32, u32, Bounds::Float);
little_endian!(f64, u64, Bounds::Float);

/// A decimal in the last `width` bytes of its big-endian form.
impl Stored for i128 {
    type Key = Self;

    fn key(self) -> Self {
        self
    }

    fn write(values: &[Self], width: usize, out: &mut Vec<u8>) {
        for value in values {
            let end = out.len() + width;
            out.extend_from_slice(&(value << (8 * (16 - width))).to_be_bytes());
            out.truncate(end);
        }
    }

    fn bounds(min: Self, max: Self) -> Bounds {
        Bounds::Integer(min, max)
    }
}

struct Numbers<A, S: Stored, F> {
    convert: F,
    width: usize,
    ids: HashMap<S::Key, u16, RandomState>,
    entries: Vec<S>,
    encoded: Vec<u8>,
    arrow_type: PhantomData<fn(A)>,
}

fn numbers<A: ArrowPrimitiveType, S: Stored>(
    width: usize,
    convert: impl Fn(A::Native) -> S + Send + 'static,
) -> Box<dyn Values> {
    Box::new(Numbers::<A, S, _> {
        convert,
        width,
        ids: HashMap::default(),
        entries: Vec::new(),
        encoded: Vec::new(),
        arrow_type: PhantomData,
    })
}

impl<A, S: Stored, F> Numbers<A, S, F> {
    #[cold]
    fn add(&mut self, value: S) -> u16 {
        let id = self.entries.len() as u16;
        self.ids.insert(value.key(), id);
        self.entries.push(value);
        S::write(&[value], self.width, &mut self.encoded);
        id
    }
}

impl<A: ArrowPrimitiveType, S: Stored, F: Fn(A::Native) -> S + Send> Values for Numbers<A, S, F> {
    fn write_plain(&mut self, array: &dyn Array, out: &mut Vec<u8>) -> Option<Bounds> {
        let values = array.as_primitive::<A>().values().iter();
        let values: Vec<S> = values.map(|value| (self.convert)(*value)).collect();
        S::write(&values, self.width, out);
        bounds(values.into_iter())
    }

    fn intern(&mut self, array: &dyn Array, ids: &mut Vec<u16>) {
        ids.extend(array.as_primitive::<A>().values().iter().map(|value| {
            let value = (self.convert)(*value);
            match self.ids.get(&value.key()) {
                Some(id) => *id,
                None => self.add(value),
            }
        }));
    }

    fn dictionary(&self) -> (usize, &[u8]) {
        (self.entries.len(), &self.encoded)
    }

    fn entry_bounds(&self, used: &[bool]) -> Option<Bounds> {
        let entries = self.entries.iter().zip(used);
        bounds(entries.filter_map(|(value, used)| used.then_some(*value)))
    }

    fn stop_interning(&mut self) {
        self.ids = HashMap::default();
    }

    fn memory_size(&self) -> usize {
        self.ids.capacity() * size_of::<(S::Key, u16)>()
            + self.entries.capacity() * size_of::<S>()
            + self.encoded.capacity()
    }
}

/// NaN spoils the result, but a chunk that holds it loses its bounds anyway.
fn bounds<S: Stored>(mut values: impl Iterator<Item = S>) -> Option<Bounds> {
    let first = values.next()?;
    let (min, max) = values.fold((first, first), |(min, max), value| {
        (
            if value < min { value } else { min },
            if value > max { value } else { max },
        )
    });
    Some(S::bounds(min, max))
}

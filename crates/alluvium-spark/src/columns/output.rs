//! A kernel's result, built from Rust values or picked from its arguments.

use std::borrow::Cow;
use std::sync::Arc;

use alluvium_error::bail;
use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanBuilder, ListArray, MapArray,
    NullBufferBuilder, StringViewBuilder, StructArray, make_array, new_empty_array, new_null_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;

use super::input::{Input, Row, unexpected};

/// The most bytes in a string or elements in an array, and the most in all of a batch's.
const MAX_LENGTH: usize = i32::MAX as usize - 15;

/// Refuses a value that is too large, before anything is allocated for it.
pub(crate) fn check_length(length: usize) -> Result<usize> {
    if length <= MAX_LENGTH {
        return Ok(length);
    }
    bail!(
        COLLECTION_SIZE_LIMIT_EXCEEDED,
        "A result would hold more than {MAX_LENGTH} elements or bytes."
    )
}

/// Gathers the rows of a result.
pub(crate) trait Sink {
    fn with_capacity(rows: usize) -> Self;

    fn push_null(&mut self);

    fn finish(self, data_type: &DataType) -> Result<ArrayRef>;
}

/// What a kernel's closure may return for a row.
pub(crate) trait Output {
    type Sink: Sink;

    fn write(self, sink: &mut Self::Sink) -> Result<()>;
}

impl<O: Output> Output for Option<O> {
    type Sink = O::Sink;

    #[inline]
    fn write(self, sink: &mut Self::Sink) -> Result<()> {
        match self {
            Some(value) => return value.write(sink),
            None => sink.push_null(),
        }
        Ok(())
    }
}

impl<O: Output> Output for Result<O> {
    type Sink = O::Sink;

    #[inline]
    fn write(self, sink: &mut Self::Sink) -> Result<()> {
        self?.write(sink)
    }
}

/// Makes an array of `values`, of any type that they are the native form of.
pub(crate) fn collect<O: Output>(
    values: impl IntoIterator<Item = O>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let values = values.into_iter();
    let mut sink = O::Sink::with_capacity(values.size_hint().0);
    for value in values {
        value.write(&mut sink)?;
    }
    sink.finish(data_type)
}

pub(crate) struct Natives<T> {
    values: Vec<T>,
    nulls: NullBufferBuilder,
}

impl<T: ArrowNativeType> Sink for Natives<T> {
    fn with_capacity(rows: usize) -> Self {
        let (values, nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
        Self { values, nulls }
    }

    fn push_null(&mut self) {
        self.values.push(T::default());
        self.nulls.append_null();
    }

    fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        if data_type.primitive_width() != Some(size_of::<T>()) {
            return Err(unexpected(data_type));
        }
        let data = ArrayData::builder(data_type.clone()).len(self.values.len());
        let data = data.add_buffer(Buffer::from_vec(self.values));
        Ok(make_array(data.nulls(self.nulls.finish()).build()?))
    }
}

macro_rules! native_output {
    ($($native:ty),*) => {$(
        impl Output for $native {
            type Sink = Natives<$native>;

            #[inline]
            fn write(self, sink: &mut Self::Sink) -> Result<()> {
                sink.values.push(self);
                sink.nulls.append_non_null();
                Ok(())
            }
        }
    )*};
}

native_output!(i8, i16, i32, i64, i128, f32, f64);
native_output!(arrow::datatypes::IntervalMonthDayNano);

impl Sink for BooleanBuilder {
    fn with_capacity(rows: usize) -> Self {
        Self::with_capacity(rows)
    }

    fn push_null(&mut self) {
        self.append_null();
    }

    fn finish(mut self, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(Self::finish(&mut self)))
    }
}

impl Output for bool {
    type Sink = BooleanBuilder;

    #[inline]
    fn write(self, sink: &mut Self::Sink) -> Result<()> {
        sink.append_value(self);
        Ok(())
    }
}

impl Sink for StringViewBuilder {
    fn with_capacity(rows: usize) -> Self {
        Self::with_capacity(rows)
    }

    fn push_null(&mut self) {
        self.append_null();
    }

    fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let strings = Self::finish(&mut self);
        if *data_type == DataType::Utf8 {
            check_length(strings.lengths().map(|length| length as usize).sum())?;
        }
        Ok(cast(&strings, data_type)?)
    }
}

macro_rules! text_output {
    ($($text:ty),*) => {$(
        impl Output for $text {
            type Sink = StringViewBuilder;

            #[inline]
            fn write(self, sink: &mut Self::Sink) -> Result<()> {
                Ok(sink.try_append_value(self)?)
            }
        }
    )*};
}

text_output!(&str, String, Cow<'_, str>);

/// The ends and the nulls of rows whose contents lie one after the other.
pub(crate) struct Rows {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Rows {
    pub fn with_capacity(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        let nulls = NullBufferBuilder::new(rows);
        Self { offsets, nulls }
    }

    /// Adds a row whose contents end at `end`.
    pub fn push(&mut self, end: usize) -> Result<()> {
        self.offsets.push(check_length(end)? as i32);
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.offsets.push(self.end() as i32);
        self.nulls.append_null();
    }

    /// Adds a null row in place of one whose contents end at `end`.
    pub fn push_null_over(&mut self, end: usize) -> Result<()> {
        self.offsets.push(check_length(end)? as i32);
        self.nulls.append_null();
        Ok(())
    }

    pub fn end(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }

    fn finish(mut self) -> (OffsetBuffer<i32>, Option<NullBuffer>) {
        (OffsetBuffer::new(self.offsets.into()), self.nulls.finish())
    }

    /// Arrays of `elements`, or maps of these entries.
    pub fn nest(self, elements: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        let (offsets, nulls) = self.finish();
        nest(offsets, elements, nulls, data_type)
    }
}

pub(crate) fn nest(
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    Ok(match (data_type, elements.as_struct_opt().cloned()) {
        (DataType::List(item), _) => {
            Arc::new(ListArray::try_new(item.clone(), offsets, elements, nulls)?)
        }
        (DataType::Map(entry, _), Some(entries)) => Arc::new(MapArray::try_new(
            entry.clone(),
            offsets,
            entries,
            nulls,
            false,
        )?),
        _ => return Err(unexpected(data_type)),
    })
}

/// The type of an array's elements, or of a map's entries.
pub(crate) fn element_type(data_type: &DataType) -> Result<&DataType> {
    match data_type {
        DataType::List(field) | DataType::Map(field, _) => Ok(field.data_type()),
        _ => Err(unexpected(data_type)),
    }
}

pub(crate) fn structs(
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = data_type else {
        return Err(unexpected(data_type));
    };
    let array = StructArray::try_new_with_length(fields.clone(), columns, nulls, rows);
    Ok(Arc::new(array?))
}

pub(crate) struct Binaries {
    rows: Rows,
    bytes: Vec<u8>,
}

impl Sink for Binaries {
    fn with_capacity(rows: usize) -> Self {
        let (rows, bytes) = (Rows::with_capacity(rows), Vec::new());
        Self { rows, bytes }
    }

    fn push_null(&mut self) {
        self.rows.push_null();
    }

    fn finish(self, _: &DataType) -> Result<ArrayRef> {
        let (offsets, nulls) = self.rows.finish();
        let array = BinaryArray::try_new(offsets, self.bytes.into(), nulls);
        Ok(Arc::new(array?))
    }
}

impl Output for &[u8] {
    type Sink = Binaries;

    fn write(self, sink: &mut Self::Sink) -> Result<()> {
        sink.rows.push(sink.bytes.len() + self.len())?;
        sink.bytes.extend_from_slice(self);
        Ok(())
    }
}

impl Output for Vec<u8> {
    type Sink = Binaries;

    fn write(self, sink: &mut Self::Sink) -> Result<()> {
        self.as_slice().write(sink)
    }
}

/// The elements of an ARRAY result.
pub(crate) struct List<I>(pub I);

pub(crate) struct Lists<S> {
    rows: Rows,
    elements: S,
}

impl<S: Sink> Sink for Lists<S> {
    fn with_capacity(rows: usize) -> Self {
        let (rows, elements) = (Rows::with_capacity(rows), S::with_capacity(rows));
        Self { rows, elements }
    }

    fn push_null(&mut self) {
        self.rows.push_null();
    }

    fn finish(self, data_type: &DataType) -> Result<ArrayRef> {
        let elements = self.elements.finish(element_type(data_type)?)?;
        self.rows.nest(elements, data_type)
    }
}

impl<I: IntoIterator<Item: Output>> Output for List<I> {
    type Sink = Lists<<I::Item as Output>::Sink>;

    fn write(self, sink: &mut Self::Sink) -> Result<()> {
        let mut end = sink.rows.end();
        for element in self.0 {
            element.write(&mut sink.elements)?;
            end += 1;
        }
        sink.rows.push(end)
    }
}

/// A value of any type, named by one of several source arrays and a position in it.
pub(crate) type Pick = (usize, usize);

/// A pick that gives NULL.
pub(crate) const NOTHING: Pick = (usize::MAX, 0);

/// The picked values. All `sources` have one type.
pub(crate) fn gather(sources: &[ArrayRef], mut picks: Vec<Pick>) -> Result<ArrayRef> {
    let data_type = sources[0].data_type();
    if picks.is_empty() {
        return Ok(new_empty_array(data_type));
    }
    let mut arrays: Vec<&dyn Array> = sources.iter().map(AsRef::as_ref).collect();
    let null = new_null_array(data_type, 1);
    if picks.contains(&NOTHING) {
        let nothing = picks.iter_mut().filter(|pick| **pick == NOTHING);
        nothing.for_each(|pick| pick.0 = sources.len());
        arrays.push(&null);
    }
    Ok(interleave(&arrays, &picks)?)
}

impl Input<'_> {
    /// Like [`Input::map`], for a result that is one of the values in `sources`.
    pub fn pick<'s, R: Row<'s>>(
        &'s self,
        sources: &[ArrayRef],
        mut f: impl FnMut(R) -> Result<Pick>,
    ) -> Result<ArrayRef> {
        let picks = self.iter()?.map(|row| match row.map(&mut f) {
            Some(Err(error)) if self.forgives(&error) => Ok(NOTHING),
            pick => pick.unwrap_or(Ok(NOTHING)),
        });
        let picked = gather(sources, picks.collect::<Result<_>>()?)?;
        match self.result {
            DataType::Utf8View => Ok(cast(&picked, self.result)?),
            _ => Ok(picked),
        }
    }

    /// Like [`Input::map`], for arrays or maps whose elements are values in `sources`. For each
    /// row, `f` gives the picks, or `None` for NULL.
    pub fn pick_many<'s, R: Row<'s>, P: IntoIterator<Item = Pick>>(
        &'s self,
        sources: &[ArrayRef],
        mut f: impl FnMut(R) -> Result<Option<P>>,
    ) -> Result<ArrayRef> {
        let (mut rows, mut picks) = (Rows::with_capacity(self.rows), Vec::new());
        for row in self.iter()? {
            match row.map(&mut f).transpose()?.flatten() {
                Some(more) => {
                    let more = more.into_iter();
                    check_length(picks.len().saturating_add(more.size_hint().0))?;
                    picks.extend(more);
                    rows.push(picks.len())?;
                }
                None => rows.push_null(),
            }
        }
        rows.nest(gather(sources, picks)?, self.result)
    }
}

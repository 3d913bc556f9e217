//! Encodes one top-level column of one row group.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::Chunk;
use super::flat::FlatEncoder;
use crate::{Error, FileFormat, Result};

pub(super) struct ColumnEncoder {
    field: FieldRef,
    leaves: Range<usize>,
    /// For each leaf, whether it has held NaN.
    has_nan: Vec<bool>,
    encoder: Encoder,
}

enum Encoder {
    Flat(Box<FlatEncoder>),
    /// One writer for each leaf.
    Library(Vec<ArrowColumnWriter>),
}

impl ColumnEncoder {
    pub fn new(format: &FileFormat, column: usize) -> Result<Self> {
        let field = Arc::clone(&format.schema.fields()[column]);
        let leaves = format.leaves[column].clone();
        let descriptor = format.parquet.column(leaves.start);
        let encoder = match FlatEncoder::new(field.data_type(), descriptor, format.compression) {
            Some(flat) => Encoder::Flat(Box::new(flat)),
            None => Encoder::Library(library_writers(format, column)?),
        };
        Ok(Self {
            field,
            has_nan: vec![false; leaves.len()],
            leaves,
            encoder,
        })
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        if !self.field.is_nullable() && array.null_count() > 0 {
            let column = self.field.name().clone();
            return Err(Error::NullInRequiredColumn { column });
        }
        find_nan(array, &mut self.has_nan.iter_mut());
        match &mut self.encoder {
            Encoder::Flat(encoder) => encoder.write(array)?,
            Encoder::Library(writers) => {
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&self.field, array)?) {
                    writer.write(&leaf)?;
                }
            }
        }
        Ok(())
    }

    pub fn encoded_size(&self) -> usize {
        match &self.encoder {
            Encoder::Flat(encoder) => encoder.encoded_size(),
            Encoder::Library(writers) => {
                writers.iter().map(|w| w.get_estimated_total_bytes()).sum()
            }
        }
    }

    pub fn memory_size(&self) -> usize {
        match &self.encoder {
            Encoder::Flat(encoder) => encoder.memory_size(),
            Encoder::Library(writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
        }
    }

    pub fn finish(self) -> Result<Vec<Chunk>> {
        let mut chunks = match self.encoder {
            Encoder::Flat(encoder) => vec![encoder.finish(self.leaves.start)?],
            Encoder::Library(writers) => (self.leaves.zip(writers))
                .map(|(leaf, writer)| Ok(Chunk::from_library(leaf, writer.close()?)))
                .collect::<Result<_>>()?,
        };
        for (chunk, has_nan) in chunks.iter_mut().zip(self.has_nan) {
            if has_nan {
                chunk.drop_bounds()?;
            }
        }
        Ok(chunks)
    }
}

/// The library makes writers only for a whole file, so this describes a file of one column.
fn library_writers(format: &FileFormat, column: usize) -> Result<Vec<ArrowColumnWriter>> {
    let root = Type::group_type_builder(format.parquet.name())
        .with_fields(vec![Arc::clone(format.column_type(column))])
        .build()?;
    let properties = Arc::clone(&format.properties);
    let file = SerializedFileWriter::new(std::io::sink(), Arc::new(root), properties)?;
    let schema = Schema::new([Arc::clone(&format.schema.fields()[column])]);
    Ok(ArrowRowGroupWriterFactory::new(&file, Arc::new(schema)).create_column_writers(0)?)
}

/// Sets the flag of each leaf of `array` that holds NaN.
fn find_nan<'a>(array: &dyn Array, flags: &mut impl Iterator<Item = &'a mut bool>) {
    let listed = |offsets: &[i32], values: &dyn Array| {
        let (start, end) = (offsets[0] as usize, offsets[array.len()] as usize);
        values.slice(start, end - start)
    };
    let found = match array.data_type() {
        DataType::Struct(_) => {
            let children = array.as_struct().columns().iter();
            return children.for_each(|child| find_nan(child, flags));
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            return find_nan(&listed(list.offsets(), list.values()), flags);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            return find_nan(&listed(map.offsets(), map.entries()), flags);
        }
        DataType::Float32 => {
            let values = array.as_primitive::<Float32Type>();
            values.iter().flatten().any(f32::is_nan)
        }
        DataType::Float64 => {
            let values = array.as_primitive::<Float64Type>();
            values.iter().flatten().any(f64::is_nan)
        }
        _ => false,
    };
    if let Some(flag) = flags.next() {
        *flag |= found;
    }
}

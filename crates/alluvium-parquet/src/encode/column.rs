//! Encodes one top-level column of one row group.

use std::ops::Range;
use std::sync::Arc;

use alluvium_error::{Result, bail};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::Chunk;
use super::flat::FlatEncoder;
use crate::FileFormat;

pub(super) struct ColumnEncoder {
    field: FieldRef,
    leaves: Range<usize>,
    /// For each leaf, whether it has held NaN.
    has_nan: Vec<bool>,
    encoder: Encoder,
}

enum Encoder {
    Flat(Box<FlatEncoder>),
    Library(LibraryEncoder),
}

impl ColumnEncoder {
    pub fn new(format: &FileFormat, column: usize) -> Result<Self> {
        let field = Arc::clone(&format.schema.fields()[column]);
        let leaves = format.leaves[column].clone();
        let descriptor = format.parquet.column(leaves.start);
        let encoder = match FlatEncoder::new(field.data_type(), descriptor, format.compression) {
            Some(flat) => Encoder::Flat(Box::new(flat)),
            None => Encoder::Library(LibraryEncoder::new(format, column)?),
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
            bail!(
                DELTA_NOT_NULL_CONSTRAINT_VIOLATED,
                "The column `{column}` is required in the file, but holds a null."
            );
        }
        find_nan(array, &mut self.has_nan.iter_mut());
        match &mut self.encoder {
            Encoder::Flat(encoder) => encoder.write(array)?,
            Encoder::Library(LibraryEncoder { writers, .. }) => {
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
            Encoder::Library(LibraryEncoder { writers, .. }) => {
                writers.iter().map(|w| w.get_estimated_total_bytes()).sum()
            }
        }
    }

    pub fn memory_size(&self) -> usize {
        match &self.encoder {
            Encoder::Flat(encoder) => encoder.memory_size(),
            Encoder::Library(LibraryEncoder { writers, .. }) => {
                writers.iter().map(ArrowColumnWriter::memory_size).sum()
            }
        }
    }

    pub fn finish(self) -> Result<Vec<Chunk>> {
        let mut chunks = match self.encoder {
            Encoder::Flat(encoder) => vec![encoder.finish(self.leaves.start)?],
            Encoder::Library(encoder) => encoder.finish(self.leaves)?,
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
struct LibraryEncoder {
    root: TypePtr,
    properties: WriterPropertiesPtr,
    /// One for each leaf.
    writers: Vec<ArrowColumnWriter>,
}

impl LibraryEncoder {
    fn new(format: &FileFormat, column: usize) -> Result<Self> {
        let root = Type::group_type_builder(format.parquet.name())
            .with_fields(vec![Arc::clone(format.column_type(column))])
            .build()?;
        let (root, properties) = (Arc::new(root), Arc::clone(&format.properties));
        let file =
            SerializedFileWriter::new(std::io::sink(), Arc::clone(&root), Arc::clone(&properties))?;
        let schema = Schema::new([Arc::clone(&format.schema.fields()[column])]);
        let factory = ArrowRowGroupWriterFactory::new(&file, Arc::new(schema));
        Ok(Self {
            root,
            properties,
            writers: factory.create_column_writers(0)?,
        })
    }

    /// The library hands its pages only to a row group, so they go through one in memory.
    fn finish(self, leaves: Range<usize>) -> Result<Vec<Chunk>, ParquetError> {
        let schema = Arc::new(SchemaDescriptor::new(self.root));
        let (mut pages, mut descriptions) = (TrackedWrite::new(Vec::new()), Vec::new());
        let mut group = SerializedRowGroupWriter::new(schema, self.properties, &mut pages, 0, None);
        for writer in self.writers {
            let chunk = writer.close()?;
            descriptions.push(chunk.close().clone());
            chunk.append_to_row_group(&mut group)?;
        }
        drop(group);
        let mut pages = Bytes::from(pages.into_inner()?);
        let chunks = leaves.zip(descriptions).map(|(leaf, description)| {
            let bytes = pages.split_to(description.metadata.compressed_size() as usize);
            Chunk::new(leaf, bytes, description)
        });
        chunks.collect()
    }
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

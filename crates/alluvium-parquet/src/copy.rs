//! Copies encoded column chunks from an existing file into a new one.
//!
//! A chunk's bytes mean the same in both files when the column has the same nesting and the same
//! stored type. Writers differ in how they store decimals and in whether they mark a column as
//! required, so the new file follows the source in those two things.

use std::ops::Range;
use std::sync::Arc;

use alluvium_error::Result;
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, Repetition, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{DoubleType, FloatType};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor, Type, TypePtr};

use crate::encode::Chunk;
use crate::format::{leaf_ranges, map_leaves, stored_as};
use crate::{FileFormat, SourceFile};

/// What the new file wants of one of the source's columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// No chunk will be copied.
    Never,
    /// Some chunks will be copied, and the others may get new values.
    WithNewValues,
    /// All of its values come from the source.
    Unchanged,
}

/// Pairs the columns of a source file with those of the file that replaces it.
#[derive(Debug)]
pub struct Copier {
    source: SourceFile,
    format: Arc<FileFormat>,
    /// For each column that can be copied, its leaves in the source.
    leaves: Vec<Option<Range<usize>>>,
}

impl Copier {
    /// `reuse` has an entry for each column of `format`. Fields are matched by their id if
    /// `by_id`, and else by name.
    pub fn new(
        source: SourceFile,
        format: &FileFormat,
        reuse: &[Reuse],
        by_id: bool,
    ) -> Result<Self> {
        let theirs = source.metadata().file_metadata().schema_descr();
        let their_leaves = leaf_ranges(theirs);
        // The new file's footer says that it is proleptic, so such values must be read and rebased.
        let is_in_legacy_calendar = |leaf: usize| {
            source.may_have_legacy_dates()
                && arrow_type(&theirs.column(leaf)).is_some_and(|stored| stored.is_temporal())
        };
        let (mut types, mut fields, mut leaves) = (Vec::new(), Vec::new(), Vec::new());
        for (column, (field, &reuse)) in format.schema.fields().iter().zip(reuse).enumerate() {
            let found = find_column(format, column, theirs, &their_leaves, reuse, by_id)
                .filter(|found| !their_leaves[*found].clone().any(is_in_legacy_calendar));
            let stored = match found {
                Some(found) => adopt(
                    format.column_type(column),
                    theirs,
                    their_leaves[found].start,
                )?,
                None => Arc::clone(format.column_type(column)),
            };
            fields.push(field.as_ref().clone().with_nullable(stored.is_optional()));
            leaves.push(found.map(|found| their_leaves[found].clone()));
            types.push(stored);
        }
        let root = Type::group_type_builder(format.parquet.name()).with_fields(types);
        // Readers ignore a page index unless every chunk has one.
        let page_index =
            source.metadata().offset_index().is_some() || leaves.iter().all(Option::is_none);
        let format = Arc::new(FileFormat {
            schema: Arc::new(Schema::new(fields)),
            parquet: Arc::new(SchemaDescriptor::new(Arc::new(root.build()?))),
            page_index,
            ..format.clone()
        });
        Ok(Self {
            source,
            format,
            leaves,
        })
    }

    pub fn source(&self) -> &SourceFile {
        &self.source
    }

    /// The format that the new file must have.
    pub fn format(&self) -> &Arc<FileFormat> {
        &self.format
    }

    /// Whether `column` of the new file can be copied from this row group of the source.
    pub fn can_copy(&self, row_group: usize, column: usize) -> bool {
        let chunks = self.source.metadata().row_group(row_group).columns();
        let leaves = self.leaves[column].clone();
        leaves.is_some_and(|leaves| chunks[leaves].iter().all(is_sound))
    }

    /// Reads the chunks of these columns, all of which can be copied.
    pub(crate) async fn fetch(&self, row_group: usize, columns: &[usize]) -> Result<Vec<Chunk>> {
        let group = self.source.metadata().row_group(row_group);
        let pairs = columns.iter().flat_map(|&column| {
            let theirs = self.leaves[column].clone().unwrap_or_default();
            self.format.leaves[column].clone().zip(theirs)
        });
        let pairs: Vec<(usize, usize)> = pairs.collect();
        let ranges = pairs.iter().map(|&(_, theirs)| {
            let (start, length) = group.column(theirs).byte_range();
            start..start + length
        });
        let fetched = self.source.fetch(&ranges.collect::<Vec<_>>()).await?;
        let mut chunks = Vec::with_capacity(pairs.len());
        for ((ours, theirs), bytes) in pairs.into_iter().zip(fetched) {
            let description = self.describe(row_group, theirs, self.format.parquet.column(ours))?;
            let has_nan = has_nan(&bytes, &description).map_err(|e| self.source.failed(e))?;
            let mut chunk =
                Chunk::new(ours, bytes, description).map_err(|e| self.source.failed(e))?;
            if has_nan {
                chunk.drop_bounds()?;
            }
            chunks.push(chunk);
        }
        Ok(chunks)
    }

    /// Describes a chunk of the source as a chunk of `column` that starts at offset zero.
    fn describe(
        &self,
        row_group: usize,
        leaf: usize,
        column: ColumnDescPtr,
    ) -> Result<ColumnCloseResult> {
        let file = self.source.metadata();
        let chunk = file.row_group(row_group).column(leaf);
        let (start, length) = chunk.byte_range();
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression_codec(chunk.compression_codec())
            .set_encodings_mask(*chunk.encodings_mask())
            .set_total_compressed_size(chunk.compressed_size())
            .set_total_uncompressed_size(chunk.uncompressed_size())
            .set_num_values(chunk.num_values())
            .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0))
            .set_data_page_offset(chunk.data_page_offset() - start as i64)
            .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes())
            .set_repetition_level_histogram(chunk.repetition_level_histogram().cloned())
            .set_definition_level_histogram(chunk.definition_level_histogram().cloned());
        if let Some(statistics) = chunk.statistics() {
            metadata = metadata.set_statistics(statistics.clone());
        }
        if let Some(encodings) = chunk.page_encoding_stats() {
            metadata = metadata.set_page_encoding_stats(encodings.clone());
        }
        let offset_index = file.offset_index().map(|i| i[row_group][leaf].clone());
        let column_index = file.column_index().map(|i| i[row_group][leaf].clone());
        Ok(ColumnCloseResult {
            bytes_written: length,
            rows_written: file.row_group(row_group).num_rows() as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: column_index.filter(|index| !matches!(index, ColumnIndexMetaData::NONE)),
            offset_index,
        })
    }
}

/// The source's top-level column whose chunks can stand for `column` of `format`.
fn find_column(
    format: &FileFormat,
    column: usize,
    theirs: &SchemaDescriptor,
    their_leaves: &[Range<usize>],
    reuse: Reuse,
    by_id: bool,
) -> Option<usize> {
    let ours = format.column_type(column);
    let their_columns = theirs.root_schema().get_fields();
    let found = their_columns
        .iter()
        .position(|c| is_same_field(ours, c, by_id))?;
    let same_repetition = match repetition(&their_columns[found]) {
        same if same == repetition(ours) => true,
        Some(Repetition::OPTIONAL) => ours.is_primitive(),
        Some(Repetition::REQUIRED) => ours.is_primitive() && reuse == Reuse::Unchanged,
        _ => false,
    };
    let mut leaves = format.leaves[column]
        .clone()
        .zip(their_leaves[found].clone());
    (reuse != Reuse::Never
        && same_repetition
        && has_same_shape(ours, &their_columns[found], by_id)
        && leaves.all(|(a, b)| has_same_values(&format.parquet.column(a), &theirs.column(b))))
    .then_some(found)
}

fn repetition(node: &Type) -> Option<Repetition> {
    let info = node.get_basic_info();
    info.has_repetition().then(|| info.repetition())
}

fn is_same_field(ours: &Type, theirs: &Type, by_id: bool) -> bool {
    let (ours, theirs) = (ours.get_basic_info(), theirs.get_basic_info());
    match by_id && ours.has_id() {
        true => theirs.has_id() && ours.id() == theirs.id(),
        false => ours.name() == theirs.name(),
    }
}

/// Whether two nodes hold the same fields in the same order, and so the same levels.
fn has_same_shape(ours: &Type, theirs: &Type, by_id: bool) -> bool {
    if ours.is_primitive() || theirs.is_primitive() {
        return ours.is_primitive() && theirs.is_primitive();
    }
    let kind = |node: &Type| node.get_basic_info().converted_type();
    // The inner nodes of lists and maps are known by position, and writers name them variously.
    let positional =
        kind(ours) != ConvertedType::NONE || repetition(ours) == Some(Repetition::REPEATED);
    (kind(ours) == kind(theirs) || kind(theirs) == ConvertedType::MAP_KEY_VALUE)
        && ours.get_fields().len() == theirs.get_fields().len()
        && (ours.get_fields().iter().zip(theirs.get_fields())).all(|(a, b)| {
            (positional || is_same_field(a, b, by_id))
                && repetition(a) == repetition(b)
                && has_same_shape(a, b, by_id)
        })
}

/// Whether two leaves hold the same type, stored in a way that can be written here too.
fn has_same_values(ours: &ColumnDescriptor, theirs: &ColumnDescriptor) -> bool {
    let data_type = arrow_type(ours);
    let writable = match (&data_type, theirs.physical_type()) {
        (Some(DataType::Decimal128(precision, _)), PhysicalType::FIXED_LEN_BYTE_ARRAY) => {
            let bits = 10_u128.pow(u32::from(*precision)).ilog2() + 2;
            theirs.type_length() as u32 == bits.div_ceil(8)
        }
        (Some(_), stored) => stored == ours.physical_type(),
        (None, _) => false,
    };
    writable && data_type == arrow_type(theirs)
}

/// One spelling for a leaf's type, which writers annotate in several ways.
pub(crate) fn arrow_type(leaf: &ColumnDescriptor) -> Option<DataType> {
    let root = Type::group_type_builder("leaf").with_fields(vec![leaf.self_type_ptr()]);
    let schema = SchemaDescriptor::new(Arc::new(root.build().ok()?));
    let schema = parquet_to_arrow_schema(&schema, None).ok()?;
    Some(schema.fields().first()?.data_type().clone())
}

/// `ours`, stored as the source stores the column that starts at `first_leaf`.
fn adopt(ours: &TypePtr, theirs: &SchemaDescriptor, first_leaf: usize) -> Result<TypePtr> {
    let mut next = first_leaf;
    map_leaves(ours, &mut |leaf| {
        let stored = theirs.column(next);
        next += 1;
        let repetition = stored.self_type().get_basic_info().repetition();
        stored_as(
            leaf,
            stored.physical_type(),
            stored.type_length(),
            repetition,
        )
    })
}

/// Whether a chunk has a plausible place in its file, and statistics fit for the new one.
fn is_sound(chunk: &ColumnChunkMetaData) -> bool {
    let start = chunk
        .dictionary_page_offset()
        .unwrap_or(chunk.data_page_offset());
    let placed = chunk.file_path().is_none()
        && (1..=chunk.data_page_offset()).contains(&start)
        && chunk.compressed_size() > 0;
    let Some(statistics) = chunk.statistics() else {
        return false;
    };
    let bounded = statistics.min_bytes_opt().is_some()
        && statistics.max_bytes_opt().is_some()
        && !statistics.is_min_max_deprecated();
    let all_null = statistics.null_count_opt() == chunk.num_values().try_into().ok();
    placed && statistics.null_count_opt().is_some() && (bounded || all_null)
}

/// Decodes a chunk of floats, as most writers' statistics give no sign of NaN.
fn has_nan(bytes: &Bytes, description: &ColumnCloseResult) -> Result<bool, ParquetError> {
    match description.metadata.column_type() {
        PhysicalType::FLOAT => any_value::<FloatType>(bytes, description, |v| v.is_nan()),
        PhysicalType::DOUBLE => any_value::<DoubleType>(bytes, description, |v| v.is_nan()),
        _ => Ok(false),
    }
}

fn any_value<T: parquet::data_type::DataType>(
    bytes: &Bytes,
    description: &ColumnCloseResult,
    test: impl Fn(&T::T) -> bool,
) -> Result<bool, ParquetError> {
    let (chunk, rows) = (&description.metadata, description.rows_written as usize);
    let pages = SerializedPageReader::new(Arc::new(bytes.clone()), chunk, rows, None)?;
    let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
    loop {
        let (mut definition, mut repetition, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) = reader.read_records(
            8192,
            Some(&mut definition),
            Some(&mut repetition),
            &mut values,
        )?;
        if levels == 0 || values.iter().any(&test) {
            return Ok(levels > 0);
        }
    }
}

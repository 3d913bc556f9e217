//! What a data file holds: its Arrow and Parquet schemas, its codec and its statistics.

use std::ops::Range;
use std::sync::Arc;

use alluvium_error::Result;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, ConvertedType, Repetition, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type, TypePtr};

/// Nested columns give up their dictionary at this size, a quarter of the library's default.
const NESTED_DICTIONARY_BYTES: usize = 256 << 10;
/// Enough for more than the 32 characters that Delta's statistics keep of a string.
const STATISTICS_BYTES: usize = 160;
/// Row groups are the unit of scan parallelism and of copying, so they are kept moderate.
const ROW_GROUP_BYTES: usize = 64 << 20;
const CHECKPOINT_ROW_GROUP_BYTES: usize = 16 << 20;
/// Spark tells a file's calendar by this entry of the footer. From 3.1.0 on it stands for the
/// proleptic Gregorian one, in all types. Without it Spark 3 refuses old dates, or shifts them.
const PROLEPTIC_CALENDAR: (&str, &str) = ("org.apache.spark.version", "3.1.0");

/// The layout shared by the files of one write.
#[derive(Debug, Clone)]
pub struct FileFormat {
    pub(crate) schema: SchemaRef,
    pub(crate) parquet: SchemaDescPtr,
    /// For each top-level column, its leaves in the Parquet schema.
    pub(crate) leaves: Vec<Range<usize>>,
    pub(crate) compression: Compression,
    pub(crate) properties: WriterPropertiesPtr,
    pub(crate) statistics: Vec<Vec<String>>,
    pub(crate) page_index: bool,
    pub(crate) row_group_bytes: usize,
}

impl FileFormat {
    /// `schema` carries the names and field ids to write. `statistics` lists the paths, through
    /// structs, of the fields that get Delta statistics.
    pub fn new(
        schema: SchemaRef,
        compression: Compression,
        statistics: Vec<Vec<String>>,
    ) -> Result<Self> {
        let converted = ArrowSchemaConverter::new()
            .with_coerce_types(true)
            .schema_root("schema")
            .convert(&schema)?;
        let root = map_leaves(&converted.root_schema_ptr(), &mut narrowest_decimal)?;
        let parquet = Arc::new(SchemaDescriptor::new(root));
        let (key, version) = PROLEPTIC_CALENDAR;
        let calendar = KeyValue::new(key.to_owned(), version.to_owned());
        let properties = WriterProperties::builder()
            .set_key_value_metadata(Some(vec![calendar]))
            .set_created_by(concat!("alluvium version ", env!("CARGO_PKG_VERSION")).to_owned())
            .set_compression(compression)
            .set_dictionary_page_size_limit(NESTED_DICTIONARY_BYTES)
            .set_statistics_truncate_length(Some(STATISTICS_BYTES))
            .build();
        Ok(Self {
            schema,
            leaves: leaf_ranges(&parquet),
            parquet,
            compression,
            properties: Arc::new(properties),
            statistics,
            page_index: true,
            row_group_bytes: ROW_GROUP_BYTES,
        })
    }

    /// A checkpoint's values seldom repeat, and it is read by whole row groups, several at a time.
    pub fn for_checkpoint(schema: SchemaRef, compression: Compression) -> Result<Self> {
        let format = Self::new(schema, compression, Vec::new())?;
        let properties = (format.properties.as_ref().clone().into_builder())
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        Ok(Self {
            properties: Arc::new(properties.build()),
            page_index: false,
            row_group_bytes: CHECKPOINT_ROW_GROUP_BYTES,
            ..format
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether row groups of one format can stand in a file of the other.
    pub fn stores_like(&self, other: &Self) -> bool {
        (&self.parquet, self.page_index) == (&other.parquet, other.page_index)
    }

    /// A format of the columns that get statistics, or else of the first one, and their places here.
    pub fn measured_columns(&self) -> Result<(Self, Vec<usize>)> {
        let is_measured = |place: &usize| {
            self.statistics
                .iter()
                .any(|path| path[0] == *self.schema.field(*place).name())
        };
        let mut places: Vec<_> = (0..self.leaves.len()).filter(is_measured).collect();
        if places.is_empty() {
            places.push(0);
        }
        let schema = self.schema.project(&places).map_err(ParquetError::from)?;
        Ok((
            Self::new(
                Arc::new(schema),
                Compression::UNCOMPRESSED,
                self.statistics.clone(),
            )?,
            places,
        ))
    }

    pub(crate) fn column_type(&self, column: usize) -> &TypePtr {
        &self.parquet.root_schema().get_fields()[column]
    }
}

/// The leaves of each top-level column.
pub(crate) fn leaf_ranges(schema: &SchemaDescriptor) -> Vec<Range<usize>> {
    let mut end = 0;
    let columns = schema.root_schema().get_fields().iter();
    columns
        .map(|column| {
            let start = end;
            end += leaf_count(column);
            start..end
        })
        .collect()
}

pub(crate) fn leaf_count(node: &Type) -> usize {
    match node {
        Type::PrimitiveType { .. } => 1,
        Type::GroupType { fields, .. } => fields.iter().map(|field| leaf_count(field)).sum(),
    }
}

/// Rebuilds `node` with each leaf replaced, in schema order.
pub(crate) fn map_leaves(
    node: &TypePtr,
    replace: &mut impl FnMut(&TypePtr) -> Result<TypePtr>,
) -> Result<TypePtr> {
    let Type::GroupType { basic_info, fields } = node.as_ref() else {
        return replace(node);
    };
    let fields = fields.iter().map(|field| map_leaves(field, replace));
    Ok(Arc::new(Type::GroupType {
        basic_info: basic_info.clone(),
        fields: fields.collect::<Result<_>>()?,
    }))
}

/// The same leaf, stored in another physical type or with another repetition.
pub(crate) fn stored_as(
    leaf: &Type,
    physical_type: PhysicalType,
    length: i32,
    repetition: Repetition,
) -> Result<TypePtr> {
    let info = leaf.get_basic_info();
    let stored = Type::primitive_type_builder(info.name(), physical_type)
        .with_length(length)
        .with_repetition(repetition)
        .with_logical_type(info.logical_type_ref().cloned())
        .with_precision(leaf.get_precision())
        .with_scale(leaf.get_scale())
        .with_id(info.has_id().then(|| info.id()))
        .build()?;
    Ok(Arc::new(stored))
}

/// The library stores one-digit decimals in 64 bits, where Spark expects 32.
fn narrowest_decimal(leaf: &TypePtr) -> Result<TypePtr> {
    let info = leaf.get_basic_info();
    if info.converted_type() == ConvertedType::DECIMAL && leaf.get_precision() == 1 {
        return stored_as(leaf, PhysicalType::INT32, -1, info.repetition());
    }
    Ok(Arc::clone(leaf))
}

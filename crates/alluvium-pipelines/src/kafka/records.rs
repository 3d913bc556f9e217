//! Kafka's records as rows.

use std::sync::{Arc, LazyLock};

use alluvium_engine::results::columns;
use alluvium_exec::streams::batch_of;
use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, Int32Array, Int64Array, ListArray, RecordBatch,
    StringArray, StringBuilder, StructArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::error::Result;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Timestamp};

const MOST_ROWS: usize = 8192;
const MOST_BYTES: usize = 4 << 20;

pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(columns(
        "key BINARY, value BINARY, topic STRING, partition INT, offset BIGINT, timestamp TIMESTAMP, \
         timestampType INT, headers ARRAY<STRUCT<key: STRING, value: BINARY>>",
    ))
});

/// Records of one topic.
#[derive(Default)]
pub(super) struct Records {
    keys: BinaryBuilder,
    values: BinaryBuilder,
    partitions: Vec<i32>,
    offsets: Vec<i64>,
    times: Vec<Timestamp>,
    /// For each record, if headers are read.
    header_counts: Vec<usize>,
    header_keys: StringBuilder,
    header_values: BinaryBuilder,
}

impl Records {
    pub fn push(&mut self, record: &BorrowedMessage, reads_headers: bool) {
        self.keys.append_option(record.key());
        self.values.append_option(record.payload());
        self.partitions.push(record.partition());
        self.offsets.push(record.offset());
        self.times.push(record.timestamp());
        if reads_headers {
            let before = self.header_keys.len();
            for header in record.headers().into_iter().flat_map(Headers::iter) {
                self.header_keys.append_value(header.key);
                self.header_values.append_option(header.value);
            }
            self.header_counts.push(self.header_keys.len() - before);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub fn is_full(&self) -> bool {
        let bytes = [&self.keys, &self.values, &self.header_values]
            .map(|column| column.values_slice().len());
        self.offsets.len() >= MOST_ROWS || bytes.iter().sum::<usize>() >= MOST_BYTES
    }

    /// The columns of `schema`, which are some of [`SCHEMA`].
    pub fn finish(mut self, topic: &str, schema: &SchemaRef) -> Result<RecordBatch> {
        let (rows, mut columns) = (self.offsets.len(), Vec::new());
        for field in schema.fields() {
            let times = self.times.iter();
            let column: ArrayRef = match field.name().as_str() {
                "key" => Arc::new(self.keys.finish()),
                "value" => Arc::new(self.values.finish()),
                "topic" => Arc::new(StringArray::new_repeated(topic, rows)),
                "partition" => Arc::new(Int32Array::from(std::mem::take(&mut self.partitions))),
                "offset" => Arc::new(Int64Array::from(std::mem::take(&mut self.offsets))),
                "timestamp" => Arc::new(
                    TimestampMicrosecondArray::from_iter(
                        times.map(|time| time.to_millis()?.checked_mul(1000)),
                    )
                    .with_data_type(field.data_type().clone()),
                ),
                "timestampType" => {
                    Arc::new(Int32Array::from_iter_values(times.map(|time| match time {
                        Timestamp::NotAvailable => -1,
                        Timestamp::CreateTime(_) => 0,
                        Timestamp::LogAppendTime(_) => 1,
                    })))
                }
                _ if self.header_counts.is_empty() => new_null_array(field.data_type(), rows),
                _ => self.headers()?,
            };
            columns.push(cast(&column, field.data_type())?);
        }
        batch_of(schema, columns, rows)
    }

    /// As in Spark, a record without headers has null.
    fn headers(&mut self) -> Result<ArrayRef> {
        let fields = vec![
            Field::new("key", DataType::Utf8, true),
            Field::new("value", DataType::Binary, true),
        ];
        let parts: Vec<ArrayRef> = vec![
            Arc::new(self.header_keys.finish()),
            Arc::new(self.header_values.finish()),
        ];
        let item = Arc::new(Field::new_list_field(
            DataType::Struct(fields.clone().into()),
            true,
        ));
        let entries = Arc::new(StructArray::try_new(fields.into(), parts, None)?);
        let present = NullBuffer::from_iter(self.header_counts.iter().map(|count| *count > 0));
        let offsets = OffsetBuffer::from_lengths(self.header_counts.iter().copied());
        Ok(Arc::new(ListArray::try_new(
            item,
            offsets,
            entries,
            Some(present),
        )?))
    }
}

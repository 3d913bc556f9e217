//! Spark 2, and Spark in its LEGACY mode, count old days in the Julian calendar. Such values are
//! refused, as they would be read some days off.

use arrow::array::{Array, ArrayData, AsArray, RecordBatch, make_array};
use arrow::compute::min;
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use parquet::basic::ConvertedType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

pub(super) const REFUSAL: &str = "it holds dates before 1582-10-15 or timestamps before 1900 in \
    Spark's legacy calendar; rewrite it with Spark 3 or later, in the rebase mode CORRECTED";

const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// Before 1900 the two calendars also differ in their time zones' offsets.
const FIRST_SAFE_MILLISECOND: i64 = -2_208_988_800_000;

/// What a file keeps in the legacy calendar.
#[derive(Clone, Copy)]
pub(super) struct Legacy {
    dates: bool,
    int96: bool,
}

impl Legacy {
    pub fn of(footer: &ParquetMetaData) -> Self {
        let entries = footer.file_metadata().key_value_metadata();
        let entry = |key: &str| {
            entries?
                .iter()
                .find(|entry| entry.key.strip_prefix("org.apache.spark.") == Some(key))
        };
        let version = entry("version").and_then(|entry| entry.value.as_deref());
        let is_before = |release: &str| version.is_some_and(|version| version < release);
        let columns = footer.file_metadata().schema_descr().columns();
        let has_int96 = columns
            .iter()
            .any(|leaf| leaf.physical_type() == parquet::basic::Type::INT96);
        Self {
            dates: is_before("3.0") || entry("legacyDateTime").is_some(),
            int96: has_int96 && (is_before("3.1") || entry("legacyINT96").is_some()),
        }
    }

    /// Whether the statistics show such a value. Skipping must not go by them then.
    pub fn shows_in(self, footer: &ParquetMetaData) -> bool {
        let is_old = |chunk: &ColumnChunkMetaData| match (
            chunk.statistics(),
            chunk.column_descr().converted_type(),
        ) {
            (Some(Statistics::Int32(days)), ConvertedType::DATE) => {
                days.min_opt().is_some_and(|day| *day < FIRST_GREGORIAN_DAY)
            }
            (Some(Statistics::Int64(times)), ConvertedType::TIMESTAMP_MILLIS) => times
                .min_opt()
                .is_some_and(|time| *time < FIRST_SAFE_MILLISECOND),
            (Some(Statistics::Int64(times)), ConvertedType::TIMESTAMP_MICROS) => times
                .min_opt()
                .is_some_and(|time| *time < FIRST_SAFE_MILLISECOND * 1000),
            _ => false,
        };
        self.dates
            && footer
                .row_groups()
                .iter()
                .flat_map(|group| group.columns())
                .any(is_old)
    }

    /// Whether decoded rows hold such a value. INT96 has no statistics.
    pub fn occurs_in(self, rows: &RecordBatch) -> bool {
        (self.dates || self.int96)
            && rows
                .columns()
                .iter()
                .any(|column| self.is_old(&column.to_data()))
    }

    fn is_old(self, values: &ArrayData) -> bool {
        let array = || make_array(values.clone());
        match values.data_type() {
            DataType::Date32 => {
                self.dates
                    && min(array().as_primitive::<Date32Type>())
                        .is_some_and(|day| day < FIRST_GREGORIAN_DAY)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                min(array().as_primitive::<TimestampMicrosecondType>())
                    .is_some_and(|time| time < FIRST_SAFE_MILLISECOND * 1000)
            }
            _ => values.child_data().iter().any(|child| self.is_old(child)),
        }
    }
}

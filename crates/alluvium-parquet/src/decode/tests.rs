//! The `parquet` crate's own reader says what is right.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{concat, filter};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::errors::Result;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rand::prelude::*;

use super::NumberDecoder;

const TYPES: [&str; 16] = [
    "int32 n",
    "int32 n (DATE)",
    "int32 n (DECIMAL(9, 2))",
    "int64 n",
    "int64 n (TIMESTAMP(MICROS, true))",
    "int64 n (DECIMAL(18, 2))",
    "float n",
    "double n",
    "fixed_len_byte_array(1) n (DECIMAL(2, 1))",
    "fixed_len_byte_array(2) n (DECIMAL(4, 1))",
    "fixed_len_byte_array(3) n (DECIMAL(6, 1))",
    "fixed_len_byte_array(4) n (DECIMAL(9, 1))",
    "fixed_len_byte_array(5) n (DECIMAL(11, 1))",
    "fixed_len_byte_array(6) n (DECIMAL(14, 1))",
    "fixed_len_byte_array(7) n (DECIMAL(16, 1))",
    "fixed_len_byte_array(8) n (DECIMAL(18, 1))",
];

/// Runs of either value, short or long, with few or many that are true.
fn flags(random: &mut StdRng, rows: usize) -> Vec<bool> {
    let share = *[0.0, 0.02, 0.5, 0.9, 1.0].choose(random).unwrap();
    let longest = *[1, 30, 3000].choose(random).unwrap();
    let run = || vec![random.random_bool(share); random.random_range(1..=longest)];
    std::iter::repeat_with(run).flatten().take(rows).collect()
}

fn file(random: &mut StdRng, kind: &str, rows: usize, encoding: Encoding) -> Bytes {
    let is_optional = random.random_bool(0.7);
    let repetition = if is_optional { "optional" } else { "required" };
    let schema = parse_message_type(&format!("message m {{ {repetition} {kind}; }}")).unwrap();
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY];
    let page_rows = *[13, 500, 10_000].choose(random).unwrap();
    let properties = WriterProperties::builder()
        .set_writer_version(*versions.choose(random).unwrap())
        .set_compression(*codecs.choose(random).unwrap())
        .set_encoding(encoding)
        .set_dictionary_enabled(encoding == Encoding::PLAIN && random.random_bool(0.8))
        .set_dictionary_page_size_limit(*[200, 1 << 20].choose(random).unwrap())
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows);

    let levels = flags(random, rows).into_iter().map(i16::from);
    let levels = is_optional.then(|| levels.collect::<Vec<_>>());
    let levels = levels.as_deref();
    let present = levels.map_or(rows, |all| all.iter().filter(|level| **level == 1).count());
    let distinct = *[1, 3, 200, 5000].choose(random).unwrap();
    let pool: Vec<i64> = (0..distinct).map(|_| random.random()).collect();
    let mut value = pool[0];
    let next = |changes| {
        if changes {
            value = *pool.choose(random).unwrap();
        }
        value
    };
    let values = flags(&mut StdRng::seed_from_u64(pool[0] as u64), present);
    let values = values.into_iter().map(next);

    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.into(), Arc::new(properties.build())).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    macro_rules! write_as {
        ($column:ident, $convert:expr) => {
            $column.write_batch(&values.map($convert).collect::<Vec<_>>(), levels, None)
        };
    }
    match column.untyped() {
        ColumnWriter::Int32ColumnWriter(column) => write_as!(column, |v| v as i32),
        ColumnWriter::Int64ColumnWriter(column) => write_as!(column, |v| v),
        ColumnWriter::FloatColumnWriter(column) => write_as!(column, |v| f32::from_bits(v as u32)),
        ColumnWriter::DoubleColumnWriter(column) => write_as!(column, |v| v as f64),
        ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
            let width = column.get_descriptor().type_length() as usize;
            write_as!(column, |v| v.to_le_bytes()[..width].to_vec().into())
        }
        _ => panic!("{kind}"),
    }
    .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap().into()
}

/// The pages are taken from `damaged`, and the footer from `file`.
fn decode(file: &Bytes, damaged: &Bytes, kept: &BooleanArray, step: usize) -> Result<ArrayRef> {
    let footer = ParquetRecordBatchReaderBuilder::try_new(file.clone())?;
    let chunk = footer.metadata().row_group(0).column(0);
    let (start, length) = chunk.byte_range();
    let mut decoder = NumberDecoder::new(&RowSelection::from_filters(std::slice::from_ref(kept)));
    let bytes = damaged.slice(start as usize..(start + length) as usize);
    decoder.add(chunk, footer.schema().field(0).data_type(), bytes)?;
    let mut parts = Vec::new();
    for taken in (0..=kept.true_count()).step_by(step) {
        let part = decoder.take(step)?.remove(0);
        assert_eq!(part.len(), step.min(kept.true_count() - taken));
        parts.push(part);
    }
    Ok(concat(
        &parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
    )?)
}

fn read(file: &Bytes, rows: usize) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    let mut reader = builder.with_batch_size(rows).build().unwrap();
    reader.next().unwrap().unwrap()
}

#[test]
fn decodes_any_rows_of_any_pages() {
    for seed in 0..640 {
        let mut random = StdRng::seed_from_u64(seed);
        let (kind, rows) = (TYPES[seed as usize % 16], random.random_range(1..6000));
        let file = file(&mut random, kind, rows, Encoding::PLAIN);
        let kept = BooleanArray::from(flags(&mut random, rows));
        let step = *[7, 1000, 8192].choose(&mut random).unwrap();
        let expected = filter(read(&file, rows).column(0), &kept).unwrap();
        let found = decode(&file, &file, &kept, step).unwrap();
        assert_eq!(&found, &expected, "seed {seed}");
    }
}

#[test]
fn other_encodings_are_left_to_the_parquet_crate() {
    for encoding in [Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT] {
        let file = file(&mut StdRng::seed_from_u64(1), "int64 n", 100, encoding);
        let footer = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        let chunk = footer.metadata().row_group(0).column(0);
        let data_type = footer.schema().field(0).data_type();
        assert!(!NumberDecoder::supports(chunk, data_type));
    }
}

#[test]
fn a_damaged_page_gives_an_error_or_as_many_rows() {
    let mut errors = 0;
    for seed in 0..400 {
        let mut random = StdRng::seed_from_u64(seed);
        let file = file(&mut random, TYPES[seed as usize % 16], 100, Encoding::PLAIN);
        let mut damaged = file.to_vec();
        damaged[random.random_range(4..60)] ^= 1 << random.random_range(0..8);
        match decode(&file, &damaged.into(), &vec![true; 100].into(), 64) {
            Ok(values) => assert_eq!(values.len(), 100),
            Err(_) => errors += 1,
        }
    }
    assert!(errors > 40, "{errors}");
}

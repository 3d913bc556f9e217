//! Checksums, footers and the calendar: a damaged file gives an error or the right rows.

use std::ops::Range;

use alluvium_error::Result;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaDataWriter, RowGroupMetaData,
};

use super::*;
use crate::page::StoredPage;

const ROWS: usize = 2 * PAGE_ROWS + 100;

/// Two row groups. The first has several pages in each of a flat, a nested and a boolean column.
async fn sample() -> (RecordBatch, File) {
    let numbers = Int32Array::from_iter_values((0..ROWS as i32).map(|row| row / 1000));
    let lists = (0..ROWS).map(|row| Some(vec![Some(row as i64 / 4000); row / 20_000]));
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
    let element = Arc::new(Field::new("element", DataType::Int64, true));
    let flags = BooleanArray::from_iter((0..ROWS).map(|row| Some(row > 5000)));
    let rows = batch(vec![
        ("number", Arc::new(numbers)),
        ("list", cast(&lists, &DataType::List(element)).unwrap()),
        ("flag", Arc::new(flags)),
    ]);
    let file = File::build(format_of(&rows, Compression::SNAPPY), async |writer| {
        writer.write(&rows.slice(0, ROWS - 10)).await.unwrap();
        writer.end_group().await.unwrap();
        writer.write(&rows.slice(ROWS - 10, 10)).await.unwrap();
    });
    let file = file.await;
    (rows, file)
}

async fn stored(bytes: &Bytes) -> (Arc<InMemory>, Path, u64) {
    let (store, path) = (Arc::new(InMemory::new()), Path::from("old"));
    store.put(&path, bytes.clone().into()).await.unwrap();
    (store, path, bytes.len() as u64)
}

async fn source(bytes: &Bytes) -> Result<SourceFile> {
    let (store, path, size) = stored(bytes).await;
    SourceFile::open(store, path, size).await
}

/// Reads as a scan does: it fetches only the pages that hold `rows`.
async fn read(
    bytes: &Bytes,
    schema: SchemaRef,
    rows: Range<usize>,
) -> Result<RecordBatch, ParquetError> {
    let (store, path, size) = stored(bytes).await;
    let footer = Footer::read(store.as_ref(), &path, size).await?;
    let footer = footer.with_page_index(store.as_ref(), &path, size).await?;
    let all = footer.metadata().file_metadata().num_rows() as usize;
    let options = ArrowReaderOptions::new().with_schema(Arc::clone(&schema));
    let metadata = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options)?;
    let selection = RowSelection::from_consecutive_ranges(std::iter::once(rows), all);
    let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(metadata)
        .with_row_selection(selection)
        .build()?;
    let mut batches = Vec::new();
    loop {
        match decoder.try_decode()? {
            DecodeResult::Data(batch) => batches.push(batch),
            DecodeResult::Finished => return Ok(concat_batches(&schema, &batches)?),
            DecodeResult::NeedsData(ranges) => {
                let pages = store.get_ranges(&path, &ranges).await?;
                footer.check_page_headers(&ranges, &pages)?;
                decoder.push_ranges(ranges, pages)?;
            }
        }
    }
}

async fn copy(bytes: &Bytes, format: &FileFormat) -> Result<Bytes> {
    let reuse = vec![Reuse::Unchanged; format.leaves.len()];
    let copier = Copier::new(source(bytes).await?, format, &reuse, false)?;
    let (store, path) = (Arc::new(InMemory::new()), Path::from("new"));
    let mut writer = FileWriter::new(Arc::clone(copier.format()), store.clone(), path.clone())?;
    for row_group in 0..copier.source().row_groups().count() {
        let nothing = RowGroupEncoder::new(Arc::clone(copier.format()), vec![]);
        writer.splice(&copier, row_group, nothing).await?;
    }
    writer.finish().await?;
    Ok(store.get(&path).await.unwrap().bytes().await.unwrap())
}

fn flipped(bytes: &Bytes, place: usize, bit: u8) -> Bytes {
    let mut bytes = bytes.to_vec();
    bytes[place] ^= 1 << bit;
    bytes.into()
}

fn range_of(chunk: &ColumnChunkMetaData) -> Range<usize> {
    let (start, length) = chunk.byte_range();
    start as usize..(start + length) as usize
}

fn written_by_the_library(rows: &RecordBatch, properties: WriterProperties) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

#[tokio::test]
async fn a_flipped_bit_anywhere_gives_an_error_or_the_right_rows() {
    let (rows, file) = sample().await;
    let (mut random, mut unnoticed) = (StdRng::seed_from_u64(19), 0);
    let format = format_of(&rows, Compression::SNAPPY);
    let sound_copy = copy(&file.bytes, &format).await.unwrap();
    assert!(read(&sound_copy, rows.schema(), 0..ROWS).await.unwrap() == rows);
    let some = PAGE_ROWS + 5..PAGE_ROWS + 9;
    read(&file.bytes, rows.schema(), some.clone())
        .await
        .unwrap();
    for place in 0..file.bytes.len() {
        let bytes = flipped(&file.bytes, place, random.random_range(0..8));
        if let Ok(found) = read(&bytes, rows.schema(), some.clone()).await {
            assert!(found == rows.slice(some.start, some.len()), "at {place}");
        }
        match copy(&bytes, &format).await {
            Ok(copy) => {
                assert!(copy == sound_copy, "at {place}");
                assert!(read(&bytes, rows.schema(), 0..ROWS).await.unwrap() == rows);
                unnoticed += 1;
            }
            Err(error) => assert!(error.to_string().contains("the data file old"), "{error}"),
        }
    }
    // The magic number at the start, and the bytes by which the seal is recognized.
    assert_eq!(unnoticed, 4 + 12);
}

#[tokio::test]
async fn both_decoders_notice_a_flipped_bit_in_the_body_of_any_page() {
    let (rows, file) = sample().await;
    let metadata = file.metadata();
    for chunk in metadata
        .row_groups()
        .iter()
        .flat_map(|group| group.columns())
    {
        let (range, is_number) = (range_of(chunk), chunk.column_path().string() == "number");
        let mut pages = file.bytes.slice(range.clone());
        while !pages.is_empty() {
            StoredPage::take(&mut pages).unwrap();
            let bytes = flipped(&file.bytes, range.end - pages.len() - 1, 0);
            let error = read(&bytes, rows.schema(), 0..ROWS).await.unwrap_err();
            assert!(error.to_string().contains("checksum"), "{error}");
            if is_number {
                let count = chunk.num_values() as usize;
                let all = RowSelection::from_consecutive_ranges(std::iter::once(0..count), count);
                let mut decoder = NumberDecoder::new(&all);
                let damaged = bytes.slice(range.clone());
                decoder.add(chunk, &DataType::Int32, damaged).unwrap();
                let error = decoder.take(count).unwrap_err();
                assert!(error.to_string().contains("checksum"), "{error}");
            }
        }
    }
}

#[tokio::test]
async fn copied_pages_of_either_version_gain_checksums() {
    use parquet::file::properties::WriterVersion::{PARQUET_1_0, PARQUET_2_0};
    let (rows, _) = sample().await;
    for version in [PARQUET_1_0, PARQUET_2_0] {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_write_page_header_statistics(true);
        let old = written_by_the_library(&rows, properties.build());
        let bytes = copy(&old, &format_of(&rows, Compression::SNAPPY)).await;
        let (bytes, statistics) = (bytes.unwrap(), String::new());
        let file = File { bytes, statistics };
        file.assert_holds(&rows);
        for chunk in file.metadata().row_group(0).columns() {
            let bytes = flipped(&file.bytes, range_of(chunk).end - 1, 0);
            let error = read(&bytes, rows.schema(), 0..ROWS).await.unwrap_err();
            assert!(error.to_string().contains("checksum"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_footer_longer_than_the_first_request_is_checked_too() {
    let names = Vec::from_iter((0..1500).map(|column| format!("column {column}")));
    let one = || Arc::new(Int32Array::from(vec![1])) as ArrayRef;
    let rows = batch(names.iter().map(|name| (name.as_str(), one())).collect());
    let bytes = File::of(&rows).await.bytes;
    assert!(read(&bytes, rows.schema(), 0..1).await.unwrap() == rows);
    let damaged = flipped(&bytes, bytes.len() - (80 << 10), 0);
    let error = read(&damaged, rows.schema(), 0..1).await.unwrap_err();
    assert!(error.to_string().contains("footer fails its checksum"));
}

#[tokio::test]
async fn an_offset_index_that_contradicts_its_chunk_is_not_used() {
    let rows = batch(vec![("n", Arc::new(Int32Array::from_iter_values(0..40)))]);
    let properties = WriterProperties::builder()
        .set_data_page_row_count_limit(10)
        .set_write_batch_size(10);
    let file = written_by_the_library(&rows, properties.build());
    let sound = source(&file).await.unwrap();
    assert!(sound.has_page_index());
    // After two headers of one byte for the list and one for the field comes the first offset.
    let index = sound
        .metadata()
        .row_group(0)
        .column(0)
        .offset_index_offset();
    let damaged = flipped(&file, index.unwrap() as usize + 3, 1);
    assert!(!source(&damaged).await.unwrap().has_page_index());
    assert!(read(&damaged, rows.schema(), 5..25).await.unwrap() == rows.slice(5, 20));
}

/// `file` of one chunk, with other counts of rows and another offset in its footer.
fn with_slips(
    file: &Bytes,
    (file_rows, group_rows): (i64, i64),
    dictionary_offset: Option<i64>,
) -> Bytes {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    let (old, schema) = (reader.metadata(), reader.metadata().file_metadata());
    let chunk = old.row_group(0).column(0);
    let changed = chunk.clone().into_builder();
    let changed = changed.set_dictionary_page_offset(dictionary_offset);
    let group = RowGroupMetaData::builder(schema.schema_descr_ptr())
        .set_num_rows(group_rows)
        .add_column_metadata(changed.build().unwrap());
    let description = FileMetaData::new(1, 0, None, None, schema.schema_descr_ptr(), None);
    let metadata = ParquetMetaData::new(description, vec![group.build().unwrap()]);
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &metadata)
        .finish()
        .unwrap();
    // The library always writes the sum. It is the 64-bit field before the list of row groups.
    let count = |rows: i64| [0x16, 2 * rows as u8, 0x19];
    let place = footer
        .windows(3)
        .position(|bytes| bytes == count(group_rows));
    footer[place.unwrap()..][..3].copy_from_slice(&count(file_rows));
    [&file[..range_of(chunk).end], &footer].concat().into()
}

#[tokio::test]
async fn slips_in_a_footer_that_other_readers_take_are_mended() {
    let rows = batch(vec![("n", Arc::new(Int32Array::from(vec![1, 2, 3])))]);
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    let file = written_by_the_library(&rows, properties.build());
    for (counts, dictionary_offset) in [
        ((0, 3), None),
        ((7, 3), None),
        ((3, 3), Some(0)),
        ((3, 3), Some(30)),
    ] {
        let bytes = with_slips(&file, counts, dictionary_offset);
        assert!(read(&bytes, rows.schema(), 0..3).await.unwrap() == rows);
    }
    // After the chunk's last field, `data_page_offset`, a list of one struct under the id 15.
    let mut private = with_slips(&file, (3, 3), None).to_vec();
    let end = private.windows(3).rposition(|bytes| bytes == [0x26, 8, 0]);
    let end = end.unwrap() + 2;
    let field = [0x69, 0x1c, 0x15, 2, 0];
    private.splice(end..end, field);
    let length = private.len() - 8;
    private[length] += field.len() as u8;
    assert!(ParquetRecordBatchReaderBuilder::try_new(Bytes::from(private.clone())).is_err());
    assert!(read(&private.into(), rows.schema(), 0..3).await.unwrap() == rows);

    let miscounted = with_slips(&file, (3, 2), None);
    assert!(source(&miscounted).await.is_err());
}

#[tokio::test]
async fn dates_of_the_legacy_calendar_are_not_copied_under_our_label() {
    let rows = batch(vec![
        ("day", Arc::new(Date32Array::from(vec![-354_280]))),
        ("n", Arc::new(Int32Array::from(vec![1]))),
    ]);
    let entry =
        |key: &str, value: &str| KeyValue::new(format!("org.apache.spark.{key}"), value.to_owned());
    let ours = File::of(&rows).await.metadata();
    let ours = ours.file_metadata().key_value_metadata().unwrap();
    assert_eq!(ours, &[entry("version", "3.1.0")]);
    for (entries, is_copied) in [
        (ours.clone(), true),
        (vec![entry("version", "2.4.8")], false),
        (
            vec![entry("version", "3.5.0"), entry("legacyDateTime", "")],
            false,
        ),
    ] {
        let properties = WriterProperties::builder().set_key_value_metadata(Some(entries));
        let old = written_by_the_library(&rows, properties.build());
        let (old, format) = (source(&old).await, format_of(&rows, Compression::SNAPPY));
        let copier = Copier::new(old.unwrap(), &format, &[Reuse::Unchanged; 2], false).unwrap();
        assert_eq!(
            [0, 1].map(|column| copier.can_copy(0, column)),
            [is_copied, true]
        );
    }
}

//! Writing rows as plain files.

use std::io::Write;
use std::sync::Arc;

use alluvium_log::{
    Compression, TableLocation, encode_path, format_partition_value, partition_directory,
};
use alluvium_parquet::FileWriter;
use alluvium_spark::is_variant;
use alluvium_sql::{FileFormat, quote_identifier, quote_string};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::{cast, partition};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use flate2::write::GzEncoder;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use crate::options::Unread;
use crate::{Error, check_names, csv, external};

/// Spark keeps three digits of a second unless told otherwise, which would change values.
const PATTERNS: [(&str, &str); 3] = [
    ("dateFormat", "yyyy-MM-dd"),
    ("timestampFormat", "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"),
    ("timestampNTZFormat", "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"),
];

#[derive(Debug, Clone)]
pub struct ExportOptions {
    format: FileFormat,
    compression: Compression,
    patterns: [String; 3],
    keeps_null_fields: bool,
    csv: csv::Writer,
}

impl ExportOptions {
    /// The options that a path's extensions imply.
    pub fn implied_by(path: &str, format: FileFormat) -> Vec<(String, String)> {
        let path = path.to_ascii_lowercase();
        let codecs = [(".gz", "gzip"), (".zst", "zstd"), (".zstd", "zstd")];
        let compressed = codecs
            .iter()
            .find_map(|(suffix, codec)| Some((path.strip_suffix(suffix)?, *codec)));
        let has_tabs = format == FileFormat::Csv
            && compressed
                .map_or(path.as_str(), |(plain, _)| plain)
                .ends_with(".tsv");
        let implied = [
            compressed.map(|(_, codec)| ("compression", codec)),
            has_tabs.then_some(("sep", "\t")),
        ];
        implied
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    /// With `for_table`, options that only bear on reading are passed over.
    pub fn new(format: FileFormat, options: &[(String, String)], for_table: bool) -> Result<Self> {
        let (mut unread, mut none) = (Unread::new(options), Unread::new(&[]));
        let compression = unread.parsed(
            &["compression"],
            "none, gzip or zstd, or for Parquet snappy",
            |name| {
                let codec = Compression::parse(name)?;
                (format == FileFormat::Parquet
                    || matches!(
                        codec,
                        Compression::Uncompressed | Compression::Gzip | Compression::Zstd
                    ))
                .then_some(codec)
            },
        )?;
        let text = if format == FileFormat::Parquet {
            &mut none
        } else {
            &mut unread
        };
        let patterns = PATTERNS
            .map(|(name, default)| text.text(&[name]).unwrap_or_else(|| default.to_owned()));
        text.parsed(
            &["encoding", "charset"],
            "UTF-8, the only one that is written",
            |name| name.eq_ignore_ascii_case("utf-8").then_some(()),
        )?;
        let keeps_null_fields =
            format == FileFormat::Json && unread.flag(&["ignoreNullFields"])? == Some(false);
        let csv = if format == FileFormat::Csv {
            &mut unread
        } else {
            &mut none
        };
        let exporting = Self {
            format,
            compression: compression.unwrap_or(if format == FileFormat::Parquet {
                Compression::Snappy
            } else {
                Compression::Uncompressed
            }),
            patterns,
            keeps_null_fields,
            csv: csv::Writer::new(csv)?,
        };
        if for_table {
            // With any other, such as `skipRows`, the table could not read its new files back.
            for name in [
                "inferSchema",
                "inferColumnTypes",
                "mode",
                "multiLine",
                "mergeSchema",
                "recursiveFileLookup",
                "skipBlankRows",
            ] {
                unread.text(&[name]);
            }
        }
        unread.finish(format!("writing {} files", format.name()))?;
        Ok(exporting)
    }

    pub fn format(&self) -> FileFormat {
        self.format
    }

    /// The SQL expressions whose values go into a file that has these columns.
    pub fn stored_values(&self, columns: &[Field]) -> Result<Vec<String>> {
        check_names(&columns.iter().collect_vec())?;
        let name = |field: &Field| quote_identifier(field.name());
        let [date, instant, local] = self
            .patterns
            .each_ref()
            .map(|pattern| quote_string(pattern));
        Ok(match self.format {
            FileFormat::Parquet => {
                let is_unfit = |data_type: &DataType| {
                    is_variant(data_type)
                        || alluvium_log::DataType::try_from_arrow(data_type).is_err()
                };
                if let Some(field) = columns.iter().find(|field| is_unfit(field.data_type())) {
                    return Err(Error::unsupported_type(self.format, field).into());
                }
                columns.iter().map(name).collect()
            }
            FileFormat::Csv => {
                csv::check_types(columns)?;
                // Bytes that are no text would not survive.
                if let Some(field) = columns.iter().find(|field| field.data_type().is_binary()) {
                    return Err(Error::unsupported_type(self.format, field).into());
                }
                let text = |field: &Field| match field.data_type() {
                    DataType::Date32 if self.patterns[0] != PATTERNS[0].1 => {
                        format!("date_format({}, {date})", name(field))
                    }
                    DataType::Timestamp(_, Some(_)) => {
                        format!("date_format({}, {instant})", name(field))
                    }
                    DataType::Timestamp(_, None) => format!(
                        "get_json_object(to_json(array({}), map('timestampNTZFormat', {local})), '$[0]')",
                        name(field)
                    ),
                    _ => format!("CAST({} AS STRING)", name(field)),
                };
                columns.iter().map(text).collect()
            }
            FileFormat::Json => vec![format!(
                "to_json(named_struct({}), map('dateFormat', {date}, 'timestampFormat', {instant}, 'timestampNTZFormat', {local}, 'ignoreNullFields', '{}'))",
                columns
                    .iter()
                    .map(|field| format!("{}, {}", quote_string(field.name()), name(field)))
                    .join(", "),
                !self.keeps_null_fields
            )],
        })
    }

    fn file_name(&self) -> String {
        let suffix = match (self.format, self.compression) {
            (FileFormat::Parquet, _) => "",
            (_, Compression::Gzip) => ".gz",
            (_, Compression::Zstd) => ".zst",
            _ => "",
        };
        format!(
            "part-00000-{}.c000.{}{suffix}",
            Uuid::new_v4(),
            self.format.name()
        )
    }
}

/// One statement's files.
#[derive(Debug)]
pub struct Export {
    pub folder: TableLocation,
    /// Set if all rows go to one file of this name.
    pub file_name: Option<String>,
    pub options: ExportOptions,
    pub columns: Vec<String>,
    pub partition_columns: Vec<String>,
}

impl Export {
    /// `rows` has the [stored values](ExportOptions::stored_values), then the partition columns, by
    /// which it is sorted. Returns their number and the files. After a failure none is left.
    pub async fn write(&self, rows: SendableRecordBatchStream) -> Result<(u64, Vec<Path>)> {
        let mut finished = Vec::new();
        match self.write_all(rows, &mut finished).await {
            Ok(count) => Ok((count, finished)),
            Err(error) => {
                for path in &finished {
                    // The first failure is the one to report.
                    let _ = self.folder.store().delete(path).await;
                }
                Err(error)
            }
        }
    }

    async fn write_all(
        &self,
        mut rows: SendableRecordBatchStream,
        finished: &mut Vec<Path>,
    ) -> Result<u64> {
        let stored: Vec<_> =
            (0..rows.schema().fields().len() - self.partition_columns.len()).collect();
        let schema = Arc::new(rows.schema().project(&stored)?);
        let mut open = self
            .partition_columns
            .is_empty()
            .then(|| self.create(String::new(), &schema))
            .transpose()?;
        let mut count = 0;
        while let Some(batch) = rows.try_next().await? {
            let keys = &batch.columns()[stored.len()..];
            let runs = if keys.is_empty() {
                std::iter::once(0..batch.num_rows()).collect()
            } else {
                partition(keys)?.ranges()
            };
            for run in runs {
                let values = keys
                    .iter()
                    .map(|key| format_partition_value(key, run.start));
                let folder = partition_directory(
                    &self.partition_columns,
                    &values.collect::<Result<Vec<_>, _>>().map_err(external)?,
                );
                if let Some(full) = open.take_if(|file| file.folder != folder) {
                    finished.push(full.finish().await?);
                }
                let file = match &mut open {
                    Some(file) => file,
                    none => none.insert(self.create(folder, &schema)?),
                };
                file.write(
                    &batch.slice(run.start, run.len()).project(&stored)?,
                    &self.options,
                )
                .await?;
            }
            count += batch.num_rows() as u64;
        }
        if let Some(last) = open {
            finished.push(last.finish().await?);
        }
        Ok(count)
    }

    fn create(&self, folder: String, schema: &SchemaRef) -> Result<OpenFile> {
        let (options, name) = (
            &self.options,
            self.file_name
                .clone()
                .unwrap_or_else(|| self.options.file_name()),
        );
        let below = if folder.is_empty() {
            name
        } else {
            format!("{folder}/{name}")
        };
        let file = self
            .folder
            .resolve(&encode_path(&below))
            .map_err(external)?;
        let sink = if options.format == FileFormat::Parquet {
            let format = alluvium_parquet::FileFormat::new(
                Arc::clone(schema),
                options.compression.into(),
                Vec::new(),
            );
            Sink::Parquet(Box::new(
                FileWriter::new(
                    Arc::new(format.map_err(external)?),
                    file.store,
                    file.path.clone(),
                )
                .map_err(external)?,
            ))
        } else {
            let mut pending = String::new();
            if options.csv.header {
                options.csv.write_record(
                    &mut pending,
                    self.columns.iter().map(|name| Some(name.as_str())),
                );
            }
            Sink::Text(Box::new(TextFile {
                upload: BufWriter::new(file.store, file.path.clone()),
                compression: options.compression,
                pending,
            }))
        };
        Ok(OpenFile {
            folder,
            path: file.path,
            sink,
        })
    }
}

struct OpenFile {
    folder: String,
    path: Path,
    sink: Sink,
}

enum Sink {
    Parquet(Box<FileWriter>),
    Text(Box<TextFile>),
}

impl OpenFile {
    async fn write(&mut self, rows: &RecordBatch, options: &ExportOptions) -> Result<()> {
        let file = match &mut self.sink {
            Sink::Parquet(writer) => return writer.write(rows).await.map_err(external),
            Sink::Text(file) => file,
        };
        let columns: Vec<_> = rows
            .columns()
            .iter()
            .map(|column| cast(column, &DataType::Utf8View))
            .try_collect()?;
        let columns: Vec<_> = columns
            .iter()
            .map(|column| column.as_string_view())
            .collect();
        for row in 0..rows.num_rows() {
            let values = columns
                .iter()
                .map(|column| column.is_valid(row).then(|| column.value(row)));
            match options.format {
                FileFormat::Csv => options.csv.write_record(&mut file.pending, values),
                _ => file.pending.extend(values.flatten().chain(["\n"])),
            }
        }
        if file.pending.len() >= TextFile::PIECE_BYTES {
            file.send().await?;
        }
        Ok(())
    }

    async fn finish(self) -> Result<Path> {
        match self.sink {
            Sink::Parquet(writer) => _ = writer.finish().await.map_err(external)?,
            Sink::Text(mut file) => {
                file.send().await?;
                file.upload.shutdown().await?;
            }
        }
        Ok(self.path)
    }
}

struct TextFile {
    upload: BufWriter,
    compression: Compression,
    pending: String,
}

impl TextFile {
    /// Each piece is compressed by itself: both codecs read joined pieces as one file.
    const PIECE_BYTES: usize = 4 << 20;

    async fn send(&mut self) -> Result<()> {
        let text = std::mem::take(&mut self.pending).into_bytes();
        let piece = match self.compression {
            Compression::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&text)?;
                encoder.finish()?
            }
            Compression::Zstd => {
                zstd::encode_all(text.as_slice(), zstd::DEFAULT_COMPRESSION_LEVEL)?
            }
            _ => text,
        };
        Ok(self.upload.put(piece.into()).await?)
    }
}

//! Options under Spark's names. One that is not understood is refused.

use alluvium_spark::text::TimePatterns;
use alluvium_spark::{Tz, arrow_type};
use alluvium_sql::{FileFormat, SqlType, parse_schema};
use arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use encoding_rs::Encoding;

use crate::{Error, external};

/// Options that are taken out one by one, so that those left over can be refused.
pub(crate) struct Unread(Vec<(String, String)>);

impl Unread {
    pub fn new(options: &[(String, String)]) -> Self {
        Self(options.to_vec())
    }

    /// The last value under any of the option's names.
    pub fn text(&mut self, names: &[&str]) -> Option<String> {
        let is_named = |(key, _): &mut (String, String)| {
            names.iter().any(|name| name.eq_ignore_ascii_case(key))
        };
        self.0
            .extract_if(.., is_named)
            .last()
            .map(|(_, value)| value)
    }

    pub fn parsed<T>(
        &mut self,
        names: &[&str],
        expected: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |value: String| {
            parse(&value).ok_or(Error::InvalidOption {
                key: names[0].to_owned(),
                value,
                expected,
            })
        };
        Ok(self.text(names).map(parse).transpose()?)
    }

    pub fn flag(&mut self, names: &[&str]) -> Result<Option<bool>> {
        self.parsed(names, "true or false", |value| {
            value.to_ascii_lowercase().parse().ok()
        })
    }

    /// An empty value stands for none.
    pub fn byte(&mut self, name: &str) -> Result<Option<Option<u8>>> {
        self.parsed(&[name], "one ASCII character", |value| {
            match value.as_bytes() {
                [] | [0] => Some(None),
                [byte] if !b"\r\n".contains(byte) => Some(Some(*byte)),
                _ => None,
            }
        })
    }

    pub fn separator(&mut self) -> Result<Option<String>> {
        self.parsed(
            &["sep", "delimiter"],
            "some characters other than a line break",
            |value| {
                (!value.is_empty() && !value.contains(['\r', '\n']))
                    .then(|| value.replace("\\t", "\t"))
            },
        )
    }

    pub fn finish(self, purpose: String) -> Result<()> {
        match self.0.into_iter().next() {
            Some((key, _)) => Err(Error::UnknownOption { key, purpose }.into()),
            None => Ok(()),
        }
    }
}

/// What happens to a record that does not fit the schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    FailFast,
    Permissive,
    DropMalformed,
}

/// How to read files of one format.
#[derive(Debug)]
pub struct ReadOptions {
    pub format: FileFormat,
    /// The columns in the files, and maybe those in their folders' names.
    pub schema: Option<Fields>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) multi_line: Option<bool>,
    pub(crate) mode: Mode,
    pub(crate) rescued_column: Option<String>,
    pub(crate) corrupt_column: Option<String>,
    pub(crate) infers_types: bool,
    pub(crate) times: TimePatterns,
    pub(crate) csv: CsvOptions,
}

/// `None` leaves a choice to the file's content.
#[derive(Debug, Clone, Default)]
pub(crate) struct CsvOptions {
    pub header: bool,
    pub separator: Option<String>,
    pub quote: Option<u8>,
    pub escape: Option<Option<u8>>,
    pub comment: Option<u8>,
    pub null_value: Option<String>,
    pub trims_start: bool,
    pub trims_end: bool,
    pub skip_rows: Option<usize>,
    pub skips_blank_rows: bool,
    pub decimal_comma: Option<bool>,
}

impl ReadOptions {
    /// Of two values for one option the later counts, so defaults can go first.
    pub fn new(format: FileFormat, options: &[(String, String)], zone: Tz) -> Result<Self> {
        let mut unread = Unread::new(options);
        let schema = unread
            .text(&["schema"])
            .map(|text| fields(&text))
            .transpose()?;
        unread.parsed(
            &["mergeSchema"],
            "true, as the schemas of all files are always merged",
            |value| value.eq_ignore_ascii_case("true").then_some(()),
        )?;
        // It is told by the content.
        unread.text(&["compression"]);
        let mut none = Unread::new(&[]);
        let text = if format == FileFormat::Parquet {
            &mut none
        } else {
            &mut unread
        };
        let rescued_column = text.text(&["rescuedDataColumn"]);
        let corrupt_column = text.text(&["columnNameOfCorruptRecord"]).or_else(|| {
            let named = schema.as_ref()?.find("_corrupt_record")?;
            Some(named.1.name().clone())
        });
        let mode = text.parsed(
            &["mode"],
            "FAILFAST, PERMISSIVE or DROPMALFORMED",
            |value| match value.to_ascii_uppercase().as_str() {
                "FAILFAST" => Some(Mode::FailFast),
                "PERMISSIVE" => Some(Mode::Permissive),
                "DROPMALFORMED" => Some(Mode::DropMalformed),
                _ => None,
            },
        )?;
        let keeps_faults = rescued_column.is_some() || corrupt_column.is_some();
        let zone = text
            .text(&["timeZone"])
            .map_or(Ok(zone), |name| alluvium_spark::parse_time_zone(&name))?;
        let patterns =
            ["dateFormat", "timestampFormat", "timestampNTZFormat"].map(|name| text.text(&[name]));
        let options = Self {
            format,
            schema,
            encoding: text.parsed(
                &["encoding", "charset"],
                "an encoding such as UTF-8, UTF-16LE or windows-1252",
                |name| {
                    Encoding::for_label_no_replacement(name.replace('_', "-").as_bytes())
                        .or(Encoding::for_label_no_replacement(name.as_bytes()))
                },
            )?,
            multi_line: text.flag(&["multiLine"])?,
            mode: mode.unwrap_or(if keeps_faults {
                Mode::Permissive
            } else {
                Mode::FailFast
            }),
            rescued_column,
            corrupt_column,
            infers_types: text
                .flag(&["inferSchema", "inferColumnTypes"])?
                .unwrap_or(true),
            times: TimePatterns::new(patterns.each_ref().map(Option::as_deref), zone)?,
            csv: match format {
                FileFormat::Csv => CsvOptions::new(text)?,
                _ => CsvOptions::default(),
            },
        };
        unread.finish(format!("reading {} files", format.name()))?;
        Ok(options)
    }

    /// Whether a fault in one column shows in others, so that all must be read.
    pub(crate) fn judges_whole_rows(&self) -> bool {
        self.mode == Mode::DropMalformed
            || self.rescued_column.is_some()
            || self.corrupt_column.is_some()
    }
}

impl CsvOptions {
    fn new(unread: &mut Unread) -> Result<Self> {
        let decimal = |value: &str| {
            [".", ","]
                .iter()
                .position(|mark| *mark == value)
                .map(|index| index == 1)
        };
        Ok(Self {
            header: unread.flag(&["header"])?.unwrap_or(true),
            separator: unread.separator()?,
            quote: unread.byte("quote")?.unwrap_or(Some(b'"')),
            escape: unread.byte("escape")?,
            comment: unread.byte("comment")?.flatten(),
            null_value: unread
                .text(&["nullValue"])
                .filter(|value| !value.is_empty()),
            trims_start: unread.flag(&["ignoreLeadingWhiteSpace"])?.unwrap_or(false),
            trims_end: unread.flag(&["ignoreTrailingWhiteSpace"])?.unwrap_or(false),
            skip_rows: unread.parsed(&["skipRows"], "a number of lines", |value| {
                value.parse().ok()
            })?,
            skips_blank_rows: unread.flag(&["skipBlankRows"])?.unwrap_or(true),
            decimal_comma: unread.parsed(&["decimalSeparator"], "'.' or ','", decimal)?,
        })
    }
}

fn fields(text: &str) -> Result<Fields> {
    let declared = parse_schema(text).map_err(external)?;
    match (
        matches!(declared, SqlType::Struct(_)),
        arrow_type(&declared)?,
    ) {
        (true, DataType::Struct(fields)) if !fields.is_empty() => Ok(fields),
        _ => Err(Error::InvalidOption {
            key: "schema".to_owned(),
            value: text.to_owned(),
            expected: "columns such as 'id INT, name STRING'",
        }
        .into()),
    }
}

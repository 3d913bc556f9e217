//! Options under Spark's names. One that is not understood is refused.

mod avro;
mod choice;
mod csv;
mod evolution;
mod excel;
mod fixed;
mod hints;
mod json;
mod plain_text;
mod unread;
mod xml;

use std::sync::Arc;

use alluvium_log::{Compression, variant_arrow_type};
use alluvium_spark::text::TimePatterns;
use alluvium_spark::{Tz, same_name, uncollated_type};
use alluvium_sql::{FileFormat, SqlType, parse_schema};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::error::Result;
use encoding_rs::Encoding;

pub(crate) use self::avro::AvroOptions;
#[cfg(feature = "avro")]
pub(crate) use self::avro::RebaseMode;
use self::choice::FileChoice;
pub(crate) use self::csv::CsvOptions;
pub(crate) use self::evolution::{Evolution, within};
pub(crate) use self::excel::{ExcelOptions, MOST_COLUMNS, cell_name};
pub(crate) use self::hints::{Hints, owned};
use self::json::JsonOptions;
pub(crate) use self::plain_text::TextOptions;
pub(crate) use self::unread::{Unread, invalid_option};
use self::xml::XmlOptions;
use crate::Warnings;

/// The name under which a record that cannot be taken apart is rescued.
pub(crate) const WHOLE_RECORD: &str = "_corrupt_record";
/// The rescued data column, if `schemaEvolutionMode` asks for one and no option names it.
const RESCUED_DATA: &str = "_rescued_data";

/// What happens to a record that does not fit the schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    FailFast,
    Permissive,
    DropMalformed,
}

/// How to read files of one format.
#[derive(Debug, Clone)]
pub struct ReadOptions {
    pub format: FileFormat,
    /// The columns in the files, and maybe those in their folders' names.
    pub schema: Option<Fields>,
    /// Columns that inference leaves as text, because the caller will give them their types.
    pub text_columns: Vec<String>,
    pub warnings: Warnings,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) multi_line: Option<bool>,
    mode: Option<Mode>,
    pub(crate) rescued_column: Option<String>,
    pub(crate) corrupt_column: Option<String>,
    pub(crate) infers_types: bool,
    pub(crate) times: Arc<TimePatterns>,
    pub(crate) has_own_zone: bool,
    choice: FileChoice,
    pub(crate) hints: Hints,
    pub(crate) evolution: Evolution,
    /// The columns that a stream has so far, if new files add none.
    pub(crate) settled: Option<Fields>,
    pub(crate) merges_schemas: bool,
    pub(crate) ignores_corrupt_files: bool,
    pub(crate) ignores_missing_files: bool,
    /// The column that holds each whole JSON record.
    pub(crate) variant_column: Option<String>,
    pub(crate) json: JsonOptions,
    pub(crate) csv: CsvOptions,
    pub(crate) plain_text: TextOptions,
    pub(crate) xml: XmlOptions,
    #[cfg_attr(not(feature = "avro"), allow(dead_code))]
    pub(crate) avro: AvroOptions,
    pub(crate) excel: ExcelOptions,
}

impl ReadOptions {
    /// Of two values for one option the later counts, so defaults can go first.
    pub fn new(format: FileFormat, options: &[(String, String)], zone: Tz) -> Result<Self> {
        use FileFormat::{Avro, Csv, Excel, Json, Text, Xml};
        let all = &mut Unread::new(options);
        let among = |formats: &[FileFormat]| formats.contains(&format);
        let is_spelled = is_spelled(format);
        let schema = all.text(&["schema"]).as_deref().map(fields).transpose()?;
        let evolution = Evolution::new(all, schema.is_some())?;
        let variant_column =
            all.when(among(&[Json]), |own| Ok(own.text(&["singleVariantColumn"])))?;
        let whole_record = |name| Fields::from(vec![Field::new(name, variant_arrow_type(), true)]);
        let own_zone = own_zone(all)?;
        let zone = own_zone.unwrap_or(zone);
        let patterns = all.when(is_spelled, |own| {
            Ok(["dateFormat", "timestampFormat", "timestampNTZFormat"]
                .map(|name| own.text(&[name])))
        })?;
        // Each file's content tells its own.
        all.parsed(
            &["compression"],
            "a codec such as gzip or zstd",
            Compression::parse,
        )?;
        let options = Self {
            format,
            schema: schema.or_else(|| variant_column.as_ref().map(whole_record)),
            text_columns: Vec::new(),
            warnings: Warnings::default(),
            encoding: all.when(among(&[Csv, Json, Xml, Text]), encoding)?,
            multi_line: all.when(among(&[Csv, Json]), |own| own.flag(&["multiLine"]))?,
            mode: all.when(is_spelled, mode)?,
            rescued_column: all.when(is_spelled || is_typed(format), |own| {
                rescued_column(own, evolution)
            })?,
            corrupt_column: all.when(is_spelled, |own| {
                Ok(own.text(&["columnNameOfCorruptRecord"]))
            })?,
            infers_types: all.flag(&["inferSchema", "inferColumnTypes"])? != Some(false)
                || !is_spelled,
            times: Arc::new(TimePatterns::new(
                patterns.each_ref().map(Option::as_deref),
                zone,
            )?),
            has_own_zone: own_zone.is_some(),
            choice: FileChoice::new(all, zone)?,
            hints: Hints::parse(&all.text(&["schemaHints"]).unwrap_or_default())?,
            evolution,
            settled: None,
            merges_schemas: all.flag(&["mergeSchema"])?.unwrap_or(true),
            ignores_corrupt_files: all.flag(&["ignoreCorruptFiles"])?.unwrap_or(false),
            ignores_missing_files: all.flag(&["ignoreMissingFiles"])?.unwrap_or(false),
            variant_column,
            json: all.when(format == Json, JsonOptions::new)?,
            csv: all.when(format == Csv, CsvOptions::new)?,
            plain_text: all.when(format == Text, TextOptions::new)?,
            xml: all.when(format == Xml, XmlOptions::new)?,
            avro: all.when(format == Avro, AvroOptions::new)?,
            excel: all.when(format == Excel, ExcelOptions::new)?,
        };
        fixed::check(format, all)?;
        all.finish(format!("reading {} files", format.name()))?;
        Ok(options)
    }

    /// With Spark's defaults for CSV: strings without a header, each as it is written.
    pub fn like_spark(format: FileFormat, stated: &[(String, String)], zone: Tz) -> Result<Self> {
        let off = ["header", "inferSchema"].map(|key| (key.to_owned(), "false".to_owned()));
        let defaults = if format == FileFormat::Csv {
            &off[..]
        } else {
            &[]
        };
        let mut options = Self::new(format, &[defaults, stated].concat(), zone)?;
        options.csv.follows_spark = true;
        Ok(options)
    }

    /// The options under which `read_files` reads as Auto Loader does, to go before the `stated` ones.
    pub fn auto_loader_defaults(
        format: FileFormat,
        stated: &[(String, String)],
    ) -> Vec<(String, String)> {
        let value = |names: &[&str]| Self::take(&mut stated.to_vec(), names);
        let has_schema = value(&["schema", "singleVariantColumn"]).is_some();
        let rescues = !has_schema
            && (is_spelled(format) || is_typed(format))
            && value(&["schemaEvolutionMode"])
                .is_none_or(|mode| !mode.eq_ignore_ascii_case("none"));
        let defaults = [
            Some(("format", format.name())),
            Some(("inferColumnTypes", "false")),
            rescues.then_some(("rescuedDataColumn", RESCUED_DATA)),
            // A header is assumed only where the names must come from it.
            (has_schema && format == FileFormat::Csv).then_some(("header", "false")),
        ];
        defaults
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    pub fn has_header(&self) -> bool {
        self.csv.header
    }

    /// A column for faulty records is used if the schema or a hint has one under Spark's name.
    pub(crate) fn adopt_corrupt_column(&mut self) {
        let mut stated = self.schema.iter().flatten();
        let is_named = stated.any(|field| field.name() == WHOLE_RECORD)
            || self.hints.type_of(WHOLE_RECORD).is_some();
        if is_named && !is_typed(self.format) {
            self.corrupt_column
                .get_or_insert_with(|| WHOLE_RECORD.to_owned());
        }
    }

    /// Unless it is stated, reading goes on after a fault only if a column keeps what did not fit.
    pub(crate) fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.keeps_faults() {
            Mode::Permissive
        } else {
            Mode::FailFast
        })
    }

    pub(crate) fn keeps_faults(&self) -> bool {
        self.rescued_column.is_some() || self.corrupt_column.is_some()
    }

    /// Whether a column is in the files, rather than one for their faults.
    pub(crate) fn is_stored(&self, name: &str) -> bool {
        ![&self.rescued_column, &self.corrupt_column]
            .iter()
            .any(|column| column.as_deref() == Some(name))
    }

    /// A stated option by which text reads as another value of this type than a cast gives.
    pub(crate) fn spelling_option(&self, to: &DataType) -> Option<&'static str> {
        let has_pattern = self.times.has_pattern_for(to);
        match to {
            DataType::Date32 if has_pattern => Some("dateFormat"),
            DataType::Timestamp(_, None) if has_pattern => Some("timestampNTZFormat"),
            DataType::Timestamp(..) if has_pattern => Some("timestampFormat"),
            DataType::Timestamp(_, Some(_)) if self.has_own_zone => Some("timeZone"),
            _ if to.is_numeric() && self.csv.decimal_comma == Some(true) => {
                Some("decimalSeparator")
            }
            _ => None,
        }
    }

    /// Whether a stated option tells how to read some kind of date or time.
    pub(crate) fn spells_times(&self) -> bool {
        let timestamp = |zone| DataType::Timestamp(TimeUnit::Microsecond, zone);
        let types = [
            DataType::Date32,
            timestamp(None),
            timestamp(Some("UTC".into())),
        ];
        types.iter().any(|to| self.spelling_option(to).is_some())
    }

    /// Whether a column gets its type from elsewhere, so that inference need not find one.
    pub(crate) fn leaves_as_text(&self, column: &str) -> bool {
        self.text_columns.iter().any(|name| same_name(name, column))
            || self.hints.type_of(column).is_some()
    }

    /// The number of columns that the schema expects in the files.
    pub(crate) fn declared_width(&self) -> Option<usize> {
        Some(
            self.schema
                .as_ref()?
                .iter()
                .filter(|field| self.is_stored(field.name()))
                .count(),
        )
    }

    /// Whether a fault in one column shows in others, so that all must be read.
    pub(crate) fn judges_whole_rows(&self) -> bool {
        self.mode() == Mode::DropMalformed || self.keeps_faults()
    }
}

/// Whether values are spelled as text, which may not fit a type.
fn is_spelled(format: FileFormat) -> bool {
    matches!(
        format,
        FileFormat::Csv | FileFormat::Json | FileFormat::Xml | FileFormat::Excel
    )
}

/// Whether each file states its columns and their types.
pub(crate) fn is_typed(format: FileFormat) -> bool {
    matches!(
        format,
        FileFormat::Parquet | FileFormat::Avro | FileFormat::Orc
    )
}

fn own_zone(unread: &mut Unread) -> Result<Option<Tz>> {
    let name = unread.text(&["timeZone"]);
    name.as_deref()
        .map(alluvium_spark::parse_time_zone)
        .transpose()
}

fn encoding(unread: &mut Unread) -> Result<Option<&'static Encoding>> {
    let expected = "an encoding such as UTF-8, UTF-16LE or windows-1252";
    unread.parsed(&["encoding", "charset"], expected, |name| {
        Encoding::for_label_no_replacement(name.replace('_', "-").as_bytes())
            .or(Encoding::for_label_no_replacement(name.as_bytes()))
    })
}

fn mode(unread: &mut Unread) -> Result<Option<Mode>> {
    let expected = "FAILFAST, PERMISSIVE or DROPMALFORMED";
    unread.parsed(&["mode"], expected, |value| {
        match value.to_ascii_uppercase().as_str() {
            "FAILFAST" => Some(Mode::FailFast),
            "PERMISSIVE" => Some(Mode::Permissive),
            "DROPMALFORMED" => Some(Mode::DropMalformed),
            _ => None,
        }
    })
}

fn rescued_column(unread: &mut Unread, evolution: Evolution) -> Result<Option<String>> {
    let implied = (evolution == Evolution::Rescue).then(|| RESCUED_DATA.to_owned());
    let column = unread.text(&["rescuedDataColumn"]).or(implied);
    // Case matters only to what is rescued.
    if unread.flag(&["readerCaseSensitive"])? == Some(true) && column.is_some() {
        let expected = "false, as names match whatever their case";
        return Err(invalid_option("readerCaseSensitive", true, expected).into());
    }
    Ok(column)
}

fn fields(text: &str) -> Result<Fields> {
    let declared = parse_schema(text)?;
    match (
        matches!(declared, SqlType::Struct(_)),
        uncollated_type(&declared)?,
    ) {
        (true, DataType::Struct(fields)) if !fields.is_empty() => Ok(fields),
        _ => Err(invalid_option("schema", text, "columns such as 'id INT, name STRING'").into()),
    }
}

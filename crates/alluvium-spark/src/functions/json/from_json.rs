//! `from_json`.

use alluvium_error::class;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::parser::Syntax;
use super::read::JsonReader;
use super::tree::Json;
use super::wanted::Wanted;
use crate::cast::variant::has_string_keys;
use crate::columns::input::Input;
use crate::errors::unsupported;
use crate::functions::formats::malformed::OnMalformed;
use crate::functions::formats::options::Options;
use crate::functions::formats::schema::given_schema;
use crate::functions::formats::spelling::{Times, time_patterns};
use crate::functions::formats::string_at;
use crate::functions::{Call, Function, TimePatterns, scalar};
use crate::operators::access::struct_fields;
use crate::time_zone::Tz;
use crate::types::{is_complex, is_variant};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["from_json"], 2..=3, from_json)];

fn from_json(call: Call) -> Result<Expr> {
    let (result, options) = (given_schema(&call)?, Options::of_call(&call, 2)?);
    if !is_complex(&result) || !has_string_keys(&result) {
        let needed =
            "the schema of a struct, an array or a map, and only strings as the keys of maps";
        return Err(call.mismatch(class::DATATYPE_MISMATCH::INVALID_JSON_SCHEMA, needed));
    }
    let settings = Settings::new(&options, &result, call.zone())?;
    settings
        .on_malformed
        .apply(options.pass(string_at(call, 0)?), result, false, read)
}

struct Settings {
    syntax: Syntax,
    wanted: Wanted,
    patterns: TimePatterns,
    fallback: Option<bool>,
    on_malformed: OnMalformed,
    /// The field that gets the whole document.
    single_variant: Option<String>,
}

impl Settings {
    fn new(options: &Options, result: &DataType, zone: Tz) -> Result<Self> {
        let on_malformed = OnMalformed::new(options, result)?;
        let single_variant = options.text("singleVariantColumn");
        if let Some(name) = single_variant {
            let fields = struct_fields(result).into_iter().flatten().enumerate();
            let data: Vec<_> = fields
                .filter(|(index, _)| Some(*index) != on_malformed.field)
                .collect();
            if !matches!(data[..], [(_, field)] if field.name() == name && is_variant(field.data_type()))
            {
                return Err(unsupported(
                    "`singleVariantColumn` with a schema other than that one VARIANT field",
                ));
            }
        }
        Ok(Self {
            syntax: Syntax::of(options)?,
            wanted: single_variant.map_or_else(|| Wanted::for_type(result), |_| Wanted::All),
            patterns: time_patterns(options, zone)?,
            fallback: options.optional_flag("enableDateTimeParsingFallback")?,
            on_malformed,
            single_variant: single_variant.map(str::to_owned),
        })
    }

    /// `None` if the text is malformed, or is not what the result can be made of.
    fn document<'a>(&'a self, text: &'a str, to: &DataType) -> Option<Json<'a>> {
        match (Json::parse_only(text, self.syntax, &self.wanted)?, to) {
            (value, _) if let Some(name) = &self.single_variant => {
                Some(Json::Object(vec![(name.into(), value)]))
            }
            (Json::Null, _) if !is_variant(to) => None,
            (object @ Json::Object(_), DataType::List(item))
                if struct_fields(item.data_type()).is_some() =>
            {
                Some(Json::Array(vec![object]))
            }
            (value, _) if matches!(value, Json::Object(_)) || struct_fields(to).is_none() => {
                Some(value)
            }
            _ => None,
        }
    }
}

fn read(input: &Input) -> Result<ArrayRef> {
    let to = input.result;
    let settings = Settings::new(&Options::of_input(input)?, to, input.zone)?;
    let (texts, mut lost) = (input.column::<&str>(0)?, vec![false; input.rows]);
    let documents = lost.iter_mut().enumerate().map(|(row, lost)| {
        let text = texts
            .get(row)
            .filter(|text| !text.trim_ascii().is_empty())?;
        let document = settings.document(text, to);
        *lost = document.is_none();
        // A struct is there even if none of its fields could be read.
        document.or_else(|| struct_fields(to).map(|_| Json::Object(Vec::new())))
    });
    let documents: Vec<_> = documents.collect();
    let values: Vec<_> = documents.iter().map(Option::as_ref).collect();
    let times = Times {
        patterns: &settings.patterns,
        fallback: settings.fallback,
    };
    let result =
        JsonReader::new(times, settings.syntax.non_numbers).column(&values, to, &mut lost)?;
    let records: Vec<_> = (0..input.rows)
        .map(|row| texts.get(row).filter(|_| lost[row]))
        .collect();
    if let Some(record) = records.iter().flatten().next() {
        settings.on_malformed.check(record, to)?;
    }
    settings.on_malformed.fill(result, records)
}

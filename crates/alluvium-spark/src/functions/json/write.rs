//! `to_json`.

use std::fmt::Write;

use alluvium_error::{class, err};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use base64::Engine;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::{options, patterns};
use crate::cast::Caster;
use crate::cast::format::BASE64;
use crate::cast::json::{Quoted, write_all, write_real};
use crate::cast::variant::{read_variants, write_variant};
use crate::columns::input::{At, Column, Input, Span, Value};
use crate::columns::output::collect;
use crate::functions::datetime::pattern::Pattern;
use crate::functions::java_text::java_texts;
use crate::functions::{Call, Function, STRING, scalar};
use crate::time_zone::Tz;
use crate::types::{Arg, TIMESTAMP_NTZ, is_complex, is_variant};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["to_json"], 1..=2, to_json)];

fn to_json(mut call: Call) -> Result<Expr> {
    if !is_complex(&call.type_of(0)) {
        return Err(call.mismatch(
            class::DATATYPE_MISMATCH::INVALID_JSON_SCHEMA,
            "a struct, array, map or variant",
        ));
    }
    let (patterns, ignore_nulls) = options(&call, 1, "ignoreNullFields")?;
    let writes_nulls = !ignore_nulls
        .map_or(Ok(true), |text| text.parse::<bool>())
        .map_err(|_| {
            err!(
                INVALID_OPTIONS,
                "The option `ignoreNullFields` is true or false."
            )
        })?;
    call.args.truncate(1);
    call.args
        .extend(patterns.into_iter().chain([Arg::literal(writes_nulls)]));
    call.returns(STRING, |input| Writer::new(input)?.texts(&input.args[0]))
}

struct Writer {
    zone: Tz,
    date: Pattern,
    instant: Pattern,
    local: Pattern,
    writes_nulls: bool,
}

impl Writer {
    fn new(input: &Input) -> Result<Self> {
        let [date, instant, local] = patterns(input, Pattern::for_formatting)?;
        let or = |given: Option<Pattern>, default| {
            given.map_or_else(|| Pattern::for_formatting(default), Ok)
        };
        Ok(Self {
            zone: input.zone,
            date: or(date, "yyyy-MM-dd")?,
            instant: or(instant, "yyyy-MM-dd'T'HH:mm:ss.SSSXXX")?,
            local: or(local, "yyyy-MM-dd'T'HH:mm:ss.SSS")?,
            writes_nulls: input.column(4)?.get(0) == Some(true),
        })
    }

    /// The JSON of each value, or a null for a null.
    fn texts(&self, array: &ArrayRef) -> Result<ArrayRef> {
        use DataType::*;
        let caster = Caster::strict(self.zone);
        let times = |array: &ArrayRef, pattern: &Pattern, zone| {
            let times = Column::<i64>::new(array)?;
            let text = |time| {
                pattern
                    .format(time, zone)
                    .map(|text| Quoted(&text).to_string())
            };
            collect(
                (0..array.len()).map(|row| times.get(row).map(text)),
                &STRING,
            )
        };
        match array.data_type() {
            variant if is_variant(variant) => {
                let variants = read_variants(array)?;
                each(array, |out, At(row)| {
                    variants[row]
                        .iter()
                        .try_for_each(|v| write_variant(out, v, self.zone))
                })
            }
            record @ Struct(_) if is_complex(record) => self.structs(array),
            List(_) => {
                let items = self.texts(array.as_list::<i32>().values())?;
                let items = Column::<&str>::new(&items)?;
                each(array, |out, list: Span| {
                    write_all(out, ['[', ']'], list, |out, i| {
                        out.write_str(items.get(i).unwrap_or("null"))
                    })
                })
            }
            Map(..) => {
                let keys = java_texts(array.as_map().keys())?;
                let values = self.texts(array.as_map().values())?;
                let (keys, values) = (keys.as_string_view(), Column::<&str>::new(&values)?);
                each(array, |out, entries: Span| {
                    write_all(out, ['{', '}'], entries, |out, i| {
                        write!(
                            out,
                            "{}:{}",
                            Quoted(keys.value(i)),
                            values.get(i).unwrap_or("null")
                        )
                    })
                })
            }
            Float32 => each(array, |out, value: f32| write_real(out, value)),
            Float64 => each(array, |out, value: f64| write_real(out, value)),
            Binary => each(array, |out, bytes: &[u8]| {
                write!(out, "\"{}\"", BASE64.encode(bytes))
            }),
            Date32 => times(&caster.cast(array, &TIMESTAMP_NTZ)?, &self.date, Tz::UTC),
            &TIMESTAMP_NTZ => times(array, &self.local, Tz::UTC),
            Timestamp(..) => times(array, &self.instant, self.zone),
            Decimal128(..) => java_texts(array),
            bare if bare.is_numeric() || *bare == Boolean => caster.cast(array, &STRING),
            _ => each(&caster.cast(array, &STRING)?, |out, text: &str| {
                write!(out, "{}", Quoted(text))
            }),
        }
    }

    fn structs(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let structs = array.as_struct();
        let names: Vec<_> = structs
            .fields()
            .iter()
            .map(|field| Quoted(field.name()).to_string())
            .collect();
        let columns = structs.columns().iter().map(|column| self.texts(column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let columns = columns
            .iter()
            .map(Column::<&str>::new)
            .collect::<Result<Vec<_>>>()?;
        let null = self.writes_nulls.then_some("null");
        each(array, |out, At(row)| {
            let fields = names
                .iter()
                .zip(&columns)
                .filter_map(|(name, column)| Some((name, column.get(row).or(null)?)));
            write_all(out, ['{', '}'], fields, |out, (name, value)| {
                write!(out, "{name}:{value}")
            })
        })
    }
}

fn each<'a, V: Value<'a>>(
    array: &'a ArrayRef,
    write: impl Fn(&mut String, V) -> std::fmt::Result,
) -> Result<ArrayRef> {
    let values = Column::<V>::new(array)?;
    let texts = (0..array.len()).map(|row| {
        let mut text = String::new();
        values
            .get(row)
            .map(|value| write(&mut text, value).map(|()| text).map_err(Into::into))
    });
    collect::<Option<Result<String>>>(texts, &STRING)
}

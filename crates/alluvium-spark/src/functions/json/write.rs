//! `to_json`.

use std::fmt::{self, Write};
use std::sync::Arc;

use alluvium_error::class;
use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::datatypes::DataType;
use base64::Engine;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::cast::format::BASE64;
use crate::cast::json::{Quoted, write_real};
use crate::cast::variant::{read_variants, write_variant};
use crate::columns::input::{At, Column, Span, Value};
use crate::functions::formats::options::Options;
use crate::functions::formats::texts::Speller;
use crate::functions::java_text::java_texts;
use crate::functions::{Call, Function, STRING, scalar};
use crate::time_zone::Tz;
use crate::types::{is_complex, is_variant};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["to_json"], 1..=2, to_json)];

fn to_json(call: Call) -> Result<Expr> {
    if !is_complex(&call.type_of(0)) {
        return Err(call.mismatch(
            class::DATATYPE_MISMATCH::INVALID_JSON_SCHEMA,
            "a struct, array, map or variant",
        ));
    }
    let options = Options::of_call(&call, 1)?;
    Writer::new(&options, call.zone())?;
    options.pass(call).returns(STRING, |input| {
        Writer::new(&Options::of_input(input)?, input.zone)?.texts(&input.args[0], 0)
    })
}

/// The options do not reach into a variant, whose text is always compact.
struct Writer {
    speller: Speller,
    writes_nulls: bool,
    is_pretty: bool,
    sorts_keys: bool,
    is_ascii: bool,
}

impl Writer {
    fn new(options: &Options, zone: Tz) -> Result<Self> {
        Ok(Self {
            speller: Speller::new(options, zone)?,
            writes_nulls: !options.flag("ignoreNullFields", true)?,
            is_pretty: options.flag("pretty", false)?,
            sorts_keys: options.flag("sortKeys", false)?,
            is_ascii: options.flag("writeNonAsciiCharacterAsCodePoint", false)?,
        })
    }

    /// The JSON of each value, or a null for a null. The values lie inside `depth` objects.
    fn texts(&self, array: &ArrayRef, depth: usize) -> Result<ArrayRef> {
        use DataType::*;
        match array.data_type() {
            variant if is_variant(variant) => {
                let variants = read_variants(array)?;
                each(array, |out, At(row)| {
                    variants[row]
                        .iter()
                        .try_for_each(|v| write_variant(out, v, self.speller.zone))
                })
            }
            record @ Struct(_) if is_complex(record) => self.structs(array, depth),
            List(_) => {
                let items = self.texts(array.as_list::<i32>().values(), depth)?;
                let items = Column::<&str>::new(&items)?;
                let space = if self.is_pretty { " " } else { "" };
                each(array, |out, list: Span| {
                    out.push('[');
                    for index in list.clone() {
                        let comma = if index > list.start { "," } else { "" };
                        out.extend([comma, space, items.get(index).unwrap_or("null")]);
                    }
                    out.extend([space, "]"]);
                    Ok(())
                })
            }
            Map(..) => {
                let keys = java_texts(array.as_map().keys())?;
                let values = self.texts(array.as_map().values(), depth + 1)?;
                let (keys, values) = (keys.as_string_view(), Column::<&str>::new(&values)?);
                each(array, |out, entries: Span| {
                    let entries = self.in_order(entries, |index| keys.value(index));
                    let members = entries
                        .into_iter()
                        .map(|index| (keys.value(index), values.get(index).unwrap_or("null")));
                    self.object(out, members, depth, |out, key| self.string(out, key))
                })
            }
            Float32 => each(array, |out, value: f32| write_real(out, value)),
            Float64 => each(array, |out, value: f64| write_real(out, value)),
            Binary => each(array, |out, bytes: &[u8]| {
                write!(out, "\"{}\"", BASE64.encode(bytes))
            }),
            bare if bare.is_numeric() || *bare == Boolean => self.speller.texts(array),
            _ => each(&self.speller.texts(array)?, |out, text: &str| {
                self.string(out, text)
            }),
        }
    }

    fn structs(&self, array: &ArrayRef, depth: usize) -> Result<ArrayRef> {
        let (structs, mut fields) = (array.as_struct(), Vec::new());
        let name_at = |index: usize| structs.fields()[index].name().as_str();
        for index in self.in_order(0..structs.num_columns(), name_at) {
            let mut name = String::new();
            self.string(&mut name, name_at(index))?;
            fields.push((name, self.texts(structs.column(index), depth + 1)?));
        }
        let fields = fields
            .iter()
            .map(|(name, texts)| Ok((name.as_str(), Column::<&str>::new(texts)?)));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let null = self.writes_nulls.then_some("null");
        each(array, |out, At(row)| {
            let members = fields
                .iter()
                .filter_map(|(name, column)| Some((*name, column.get(row).or(null)?)));
            self.object(out, members, depth, String::write_str)
        })
    }

    fn in_order<'a>(&self, members: Span, key: impl Fn(usize) -> &'a str) -> Vec<usize> {
        let mut members = members.collect_vec();
        if self.sorts_keys {
            members.sort_by(|a, b| key(*a).encode_utf16().cmp(key(*b).encode_utf16()));
        }
        members
    }

    fn object<'a>(
        &self,
        out: &mut String,
        members: impl Iterator<Item = (&'a str, &'a str)>,
        depth: usize,
        write_key: impl Fn(&mut String, &str) -> fmt::Result,
    ) -> fmt::Result {
        let new_line = |out: &mut String, depth: usize| {
            if self.is_pretty {
                out.push('\n');
                out.extend(std::iter::repeat_n("  ", depth));
            }
        };
        out.push('{');
        let mut is_empty = true;
        for (key, value) in members {
            out.push_str(if is_empty { "" } else { "," });
            new_line(out, depth + 1);
            write_key(out, key)?;
            out.extend([if self.is_pretty { " : " } else { ":" }, value]);
            is_empty = false;
        }
        match is_empty && self.is_pretty {
            true => out.push(' '),
            false => new_line(out, depth),
        }
        out.write_char('}')
    }

    fn string(&self, out: &mut String, text: &str) -> fmt::Result {
        if !self.is_ascii {
            return write!(out, "{}", Quoted(text));
        }
        Quoted(text)
            .to_string()
            .encode_utf16()
            .try_for_each(|unit| match unit {
                ..=0x7f => out.write_char(char::from(unit as u8)),
                _ => write!(out, "\\u{unit:04X}"),
            })
    }
}

fn each<'a, V: Value<'a>>(
    array: &'a ArrayRef,
    write: impl Fn(&mut String, V) -> fmt::Result,
) -> Result<ArrayRef> {
    let values = Column::<V>::new(array)?;
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), String::new());
    for row in 0..array.len() {
        match values.get(row) {
            Some(value) => {
                text.clear();
                write(&mut text, value)?;
                texts.try_append_value(&text)?;
            }
            None => texts.append_null(),
        }
    }
    Ok(Arc::new(texts.finish()))
}

//! A variant as JSON text.

use std::fmt;
use std::fmt::Write;

use base64::Engine;
use datafusion::common::ScalarValue;
use parquet_variant::Variant;

use super::atom;
use crate::cast::format::{BASE64, write_date, write_datetime, write_decimal};
use crate::cast::json::{Quoted, write_all, write_real};
use crate::time_zone::Tz;

pub(crate) fn write_variant(out: &mut String, variant: &Variant, zone: Tz) -> fmt::Result {
    let quoted = |out: &mut String, write: &dyn Fn(&mut String) -> fmt::Result| {
        out.push('"');
        write(out)?;
        out.write_char('"')
    };
    match (variant, atom(variant)) {
        (Variant::List(list), _) => write_all(out, ['[', ']'], list.iter(), |out, item| {
            write_variant(out, &item, zone)
        }),
        (Variant::Object(object), _) => {
            write_all(out, ['{', '}'], object.iter(), |out, (name, value)| {
                write!(out, "{}:", Quoted(name))?;
                write_variant(out, &value, zone)
            })
        }
        (_, ScalarValue::Null) => out.write_str("null"),
        (_, ScalarValue::Float32(Some(value))) => write_real(out, value),
        (_, ScalarValue::Float64(Some(value))) => write_real(out, value),
        (_, ScalarValue::Decimal128(Some(value), _, scale)) => write_decimal(out, value, scale),
        (_, ScalarValue::Utf8(Some(text))) => write!(out, "{}", Quoted(&text)),
        (_, ScalarValue::Binary(Some(bytes))) => write!(out, "\"{}\"", BASE64.encode(bytes)),
        (_, ScalarValue::Date32(Some(days))) => quoted(out, &|out| write_date(out, days)),
        (_, ScalarValue::TimestampMicrosecond(Some(time), None)) => {
            quoted(out, &|out| write_datetime(out, time))
        }
        (_, ScalarValue::TimestampMicrosecond(Some(time), _)) => quoted(out, &|out| {
            let minutes = zone.offset_at(time) / 60;
            write_datetime(out, zone.to_local(time))?;
            write!(
                out,
                "{}{:02}:{:02}",
                if minutes < 0 { '-' } else { '+' },
                minutes.abs() / 60,
                minutes.abs() % 60
            )
        }),
        (_, integer_or_boolean) => write!(out, "{integer_or_boolean}"),
    }
}

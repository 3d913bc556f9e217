//! Java's `String.format`, and numbers with separators.

use alluvium_error::err;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::{char_count, slice};
use crate::columns::input::{Column, Input};
use crate::columns::output::collect;
use crate::errors::unsupported;
use crate::functions::java_text::java_texts;
use crate::functions::math::round::{Mode, drop_digits, shortest_decimal};
use crate::functions::{Call, DOUBLE, Function, INT, MANY, STRING, scalar};
use crate::types::{decimal_digits, is_string, type_name};

pub(super) const FUNCTIONS: &[Function] = &[
    // datafusion-spark gives '2' for `%.0f` of 2.5, where Spark gives '3'.
    scalar(&["format_string", "printf"], 1..=MANY, |call| {
        call.cast_at(0, &STRING)?.checked(STRING, format_strings)
    }),
    scalar(&["format_number"], 2..=2, format_number),
];

/// Java's limit on the digits of a fraction.
const MAX_PLACES: usize = 340;

fn format_number(call: Call) -> Result<Expr> {
    if is_string(&call.type_of(1)) {
        return Err(unsupported("`format_number` with a pattern"));
    }
    let number =
        decimal_digits(&call.type_of(0)).map_or(DOUBLE, |(p, s)| DataType::Decimal128(p, s));
    call.cast(&[number, INT])?.returns(STRING, |input| {
        let places = |places: i32| Some(usize::try_from(places).ok()?.min(MAX_PLACES));
        let signed = |negative: bool, digits: String| {
            format!("{}{}", if negative { "-" } else { "" }, grouped(&digits))
        };
        match *input.args[0].data_type() {
            DOUBLE => input.map(|(x, digits): (f64, i32)| {
                let places = places(digits)?;
                Some(match x.abs() {
                    x if x.is_nan() => "NaN".into(),
                    f64::INFINITY => signed(x < 0.0, "∞".into()),
                    size => signed(x.is_sign_negative(), format!("{size:.places$}")),
                })
            }),
            _ => input.map(|(x, digits): (i128, i32)| {
                Some(signed(
                    x < 0,
                    fixed(x, input.scale(0).into(), places(digits)?, Mode::HalfEven),
                ))
            }),
        }
    })
}

/// The digits of a decimal with `places` of them after the point, and no sign.
fn fixed(unscaled: i128, scale: i32, places: usize, mode: Mode) -> String {
    let extra = scale - places as i32;
    let digits = drop_digits(unscaled, extra.max(0), mode).unsigned_abs();
    let zeros = "0".repeat(if digits == 0 {
        0
    } else {
        (-extra).max(0) as usize
    });
    let mut text = format!(
        "{:0>width$}",
        format!("{digits}{zeros}"),
        width = places + 1
    );
    if places > 0 {
        text.insert(text.len() - places, '.');
    }
    text
}

/// Puts commas between the thousands.
fn grouped(digits: &str) -> String {
    let (whole, rest) = digits.split_at(digits.bytes().take_while(u8::is_ascii_digit).count());
    let groups = whole.as_bytes().rchunks(3).rev();
    groups.map(String::from_utf8_lossy).join(",") + rest
}

fn format_strings(input: &Input) -> Result<ArrayRef> {
    let values = &input.all_expanded()?[1..];
    let texts = values.iter().map(java_texts).collect::<Result<Vec<_>>>()?;
    let texts = texts
        .iter()
        .map(Column::<&str>::new)
        .collect::<Result<Vec<_>>>()?;
    let formats = input.column::<&str>(0)?;
    let rows = (0..input.rows).map(|row| {
        let argument = |index: usize| match values.get(index) {
            Some(value) => Ok((
                ScalarValue::try_from_array(value, row)?,
                texts[index].get(row),
            )),
            None => Err(bad_format("it needs more arguments")),
        };
        formats
            .get(row)
            .map(|format| format_string(format, argument))
    });
    collect(rows, &STRING)
}

/// `argument` gives a value, and its text unless it is null.
fn format_string<'a>(
    mut format: &str,
    argument: impl Fn(usize) -> Result<(ScalarValue, Option<&'a str>)>,
) -> Result<String> {
    let (mut out, mut unnumbered) = (String::new(), 0..);
    while let Some((before, rest)) = format.split_once('%') {
        out.push_str(before);
        format = rest;
        let specifier = Specifier::parse(&mut format)
            .ok_or_else(|| bad_format("a % is incomplete or too wide"))?;
        match specifier.conversion {
            '%' => out.push('%'),
            'n' => out.push('\n'),
            _ => {
                let (value, text) =
                    argument(specifier.index.or_else(|| unnumbered.next()).unwrap_or(0))?;
                out.push_str(&specifier.apply(&value, text)?);
            }
        }
    }
    Ok(out + format)
}

fn bad_format(reason: &str) -> DataFusionError {
    err!(
        INVALID_PARAMETER_VALUE::FORMAT,
        "The format of `format_string` is wrong: {reason}."
    )
    .into()
}

/// `%[index$][flags][width][.precision]conversion`.
struct Specifier<'a> {
    index: Option<usize>,
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

impl<'a> Specifier<'a> {
    fn parse(format: &mut &'a str) -> Option<Self> {
        let end = format.find(|c: char| c.is_ascii_alphabetic() || c == '%')?;
        let (head, conversion) = (&format[..end], char::from(format.as_bytes()[end]));
        *format = &format[end + 1..];
        let number = |digits: &str| digits.parse::<u16>().ok().map(usize::from);
        let (index, head) = match head.split_once('$') {
            Some((index, rest)) => (Some(number(index)?.checked_sub(1)?), rest),
            None => (None, head),
        };
        let (head, precision) = match head.split_once('.') {
            Some((rest, precision)) => (rest, Some(number(precision)?)),
            None => (head, None),
        };
        let width = head.trim_start_matches(['-', '+', ' ', '0', ',', '(']);
        let flags = &head[..head.len() - width.len()];
        let width = if width.is_empty() { 0 } else { number(width)? };
        Some(Self {
            index,
            flags,
            width,
            precision,
            conversion,
        })
    }

    fn apply(&self, value: &ScalarValue, text: Option<&str>) -> Result<String> {
        let cut = |text| slice(text, 1, self.precision.map_or(i32::MAX, |p| p as i32)).to_owned();
        let formatted = match (self.conversion.to_ascii_lowercase(), text) {
            ('b', _) => cut(if text.is_none() || *value == false.into() {
                "false"
            } else {
                "true"
            }),
            (_, None) => cut("null"),
            ('s', Some(text)) => cut(text),
            (conversion, Some(text)) => self.number(conversion, value, text).ok_or_else(|| {
                bad_format(&format!(
                    "%{} cannot show {}",
                    self.conversion,
                    type_name(&value.data_type())
                ))
            })?,
        };
        let (width, is_upper) = (self.width, self.conversion.is_ascii_uppercase());
        let formatted = if is_upper {
            formatted.to_uppercase()
        } else {
            formatted
        };
        Ok(match self.flags.contains('-') {
            true => format!("{formatted:<width$}"),
            false => format!("{formatted:>width$}"),
        })
    }

    fn number(&self, conversion: char, value: &ScalarValue, text: &str) -> Option<String> {
        let data_type = value.data_type();
        if data_type.is_integer() {
            let number: i64 = text.parse().ok()?;
            let bits = number as u64 & (u64::MAX >> (64 - 8 * data_type.primitive_width()?));
            return Some(match conversion {
                'd' => self.signed(number < 0, number.unsigned_abs().to_string()),
                'x' => self.signed(false, format!("{bits:x}")),
                'o' => self.signed(false, format!("{bits:o}")),
                'c' => char::from_u32(number.try_into().ok()?)?.into(),
                _ => return None,
            });
        }
        let (unscaled, scale) = match *value {
            ScalarValue::Float32(Some(x)) if x.is_finite() => shortest_decimal(x.into()),
            ScalarValue::Float64(Some(x)) if x.is_finite() => shortest_decimal(x),
            ScalarValue::Decimal128(Some(x), _, scale) => (x, scale.into()),
            _ => {
                return (data_type.is_floating() && "ef".contains(conversion)).then(|| text.into());
            }
        };
        let places = self.precision.unwrap_or(6);
        let digits = match conversion {
            'f' => fixed(unscaled, scale, places, Mode::HalfUp),
            'e' => scientific(unscaled, scale, places),
            _ => return None,
        };
        Some(self.signed(text.starts_with('-'), digits))
    }

    fn signed(&self, negative: bool, digits: String) -> String {
        let has = |flag| self.flags.contains(flag);
        let digits = if has(',') { grouped(&digits) } else { digits };
        let (before, after) = match negative {
            true if has('(') => ("(", ")"),
            true => ("-", ""),
            false if has('+') => ("+", ""),
            false if has(' ') => (" ", ""),
            false => ("", ""),
        };
        let taken = before.len() + char_count(&digits) + after.len();
        let zeros = "0".repeat(if has('0') {
            self.width.saturating_sub(taken)
        } else {
            0
        });
        [before, &zeros, &digits, after].concat()
    }
}

fn scientific(unscaled: i128, scale: i32, places: usize) -> String {
    let Some(magnitude) = unscaled.unsigned_abs().checked_ilog10() else {
        return fixed(0, 0, places, Mode::HalfUp) + "e+00";
    };
    let mantissa = |magnitude| fixed(unscaled, magnitude, places, Mode::HalfUp);
    // Rounding may carry 9.99 over to 10.0.
    let magnitude = magnitude as i32 + i32::from(mantissa(magnitude as i32).starts_with("10"));
    format!("{}e{:+03}", mantissa(magnitude), magnitude - scale)
}

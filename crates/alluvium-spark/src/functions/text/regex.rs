//! Functions of regular expressions.

use std::borrow::Cow;
use std::ops::Range;

use alluvium_error::err;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::DataFusionError;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::java_regex::{JavaRegex, Patterns};
use super::{char_count, char_offset};
use crate::columns::input::Input;
use crate::columns::output::{List, Rows, collect};
use crate::functions::collection::maps_of;
use crate::functions::{BOOLEAN, Call, Function, INT, STRING, scalar};
use crate::types::{array_of, map_of};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    scalar(&["rlike", "regexp", "regexp_like"], 2..=2, |call| {
        call.cast(&[STRING])?.returns(BOOLEAN, |input| {
            let mut patterns = Patterns::default();
            input.map(|(text, pattern): (&str, &str)| patterns.get(pattern)?.is_match(text))
        })
    }),
    scalar(&["regexp_count"], 2..=2, |call| {
        call.cast(&[STRING])?.returns(INT, |input| {
            let mut patterns = Patterns::default();
            input.map(|(text, pattern): (&str, &str)| {
                patterns
                    .get(pattern)?
                    .find_all(text)
                    .try_fold(0_i32, |count, found| found.map(|_| count + 1))
            })
        })
    }),
    scalar(&["regexp_instr"], 2..=2, |call| {
        call.cast(&[STRING])?.returns(INT, |input| {
            let mut patterns = Patterns::default();
            input.map(|(text, pattern): (&str, &str)| {
                let found = patterns.get(pattern)?.find_all(text).next().transpose()?;
                Result::Ok(found.map_or(0, |found| char_count(&text[..found.start]) as i32 + 1))
            })
        })
    }),
    scalar(&["regexp_substr"], 2..=2, |call| {
        call.cast(&[STRING])?.returns(STRING, |input| {
            let mut patterns = Patterns::default();
            input.map(|(text, pattern): (&str, &str)| {
                let found = patterns.get(pattern)?.find_all(text).next().transpose()?;
                Result::Ok(
                    found
                        .filter(|found| !found.is_empty())
                        .map(|found| &text[found]),
                )
            })
        })
    }),
    scalar(&["regexp_extract"], 2..=3, |call| {
        call.or_default(2, 1)
            .cast(&[STRING, STRING, INT])?
            .returns(STRING, |input| {
                let mut patterns = Patterns::default();
                input.map(|(text, pattern, group): (&str, &str, i32)| {
                    extract(patterns.get(pattern)?, text, group)
                        .next()
                        .unwrap_or(Ok(""))
                })
            })
    }),
    scalar(&["regexp_extract_all"], 2..=3, |call| {
        call.or_default(2, 1)
            .cast(&[STRING, STRING, INT])?
            .returns(array_of(&STRING), |input| {
                let mut patterns = Patterns::default();
                input.map(|(text, pattern, group): (&str, &str, i32)| {
                    extract(patterns.get(pattern)?, text, group)
                        .collect::<Result<Vec<_>>>()
                        .map(List)
                })
            })
    }),
    scalar(&["regexp_replace"], 3..=4, regexp_replace),
    scalar(&["split"], 2..=3, |call| {
        call.or_default(2, -1)
            .cast(&[STRING, STRING, INT])?
            .returns(array_of(&STRING), |input| {
                let mut patterns = Patterns::default();
                input.map(|(text, pattern, limit): (&str, &str, i32)| {
                    split(&mut patterns, text, pattern, limit).map(List)
                })
            })
    }),
    // datafusion-spark takes the delimiters literally, where Spark takes regular expressions.
    scalar(&["str_to_map"], 1..=3, |call| {
        let call = call.or_default(1, ",").or_default(2, ":").cast(&[STRING])?;
        call.checked(map_of(&STRING, &STRING), str_to_map)
    }),
];

/// One group of each match. A group that took no part is empty.
fn extract<'t>(
    regex: &JavaRegex,
    text: &'t str,
    group: i32,
) -> impl Iterator<Item = Result<&'t str>> {
    let index = usize::try_from(group)
        .ok()
        .filter(|index| *index <= regex.group_count());
    regex.capture_all(text).map(move |groups| {
        let index = index.ok_or_else(|| {
            err!(
                INVALID_PARAMETER_VALUE::REGEX_GROUP_INDEX,
                "The regular expression has no group {group}. Group 0 is the whole match."
            )
        })?;
        Ok(groups?.get(index).map_or("", |found| found.as_str()))
    })
}

fn regexp_replace(call: Call) -> Result<Expr> {
    let call = call.or_default(3, 1).cast(&[STRING, STRING, STRING, INT])?;
    if call.constant_int(3)?.is_some_and(|position| position < 1) {
        return Err(call.out_of_range("a position from 1 on"));
    }
    call.returns(STRING, |input| {
        let mut patterns = Patterns::default();
        input.map(
            |(text, pattern, replacement, position): (&str, &str, &str, i32)| {
                let start = char_offset(text, position as usize - 1);
                match start < text.len() || position == 1 {
                    true => replace(patterns.get(pattern)?, text, start, replacement),
                    false => Ok(text.into()),
                }
            },
        )
    })
}

fn replace<'t>(
    regex: &JavaRegex,
    text: &'t str,
    start: usize,
    replacement: &str,
) -> Result<Cow<'t, str>> {
    let (before, searched) = text.split_at(start);
    let (mut out, mut copied) = (None, 0);
    let mut copy_up_to = |found: Range<usize>, replacement: &str| {
        let out = out.get_or_insert_with(|| before.to_owned());
        out.extend([&searched[copied..found.start], replacement]);
        copied = found.end;
    };
    // Finding groups is much slower than finding matches.
    if replacement.contains(['$', '\\']) {
        for groups in regex.capture_all(searched) {
            let groups = groups?;
            let group = |index| groups.get(index).map_or("", |found| found.as_str());
            let expanded =
                expand(regex, replacement, group).ok_or_else(|| bad_replacement(replacement))?;
            copy_up_to(groups.get(0).map_or(0..0, |found| found.range()), &expanded);
        }
    } else {
        for found in regex.find_all(searched) {
            copy_up_to(found?, replacement);
        }
    }
    Ok(out.map_or(text.into(), |out| Cow::Owned(out + &searched[copied..])))
}

/// Fills in `$1` and `${name}`. A backslash makes the next character plain.
fn expand<'t>(
    regex: &JavaRegex,
    mut rest: &str,
    group: impl Fn(usize) -> &'t str,
) -> Option<String> {
    let mut out = String::new();
    while let Some(special) = rest.find(['$', '\\']) {
        out.push_str(&rest[..special]);
        let is_escape = rest[special..].starts_with('\\');
        rest = &rest[special + 1..];
        let length = if is_escape {
            let plain = rest.chars().next()?;
            out.push(plain);
            plain.len_utf8()
        } else if let Some(named) = rest.strip_prefix('{') {
            let (name, _) = named.split_once('}')?;
            out.push_str(group(regex.group_named(name)?));
            name.len() + 2
        } else {
            // As many digits as still name a group.
            let digits = 1..=rest.bytes().take_while(u8::is_ascii_digit).count();
            let numbers = digits.map_while(|length| Some((length, rest[..length].parse().ok()?)));
            let (length, index) = numbers
                .take_while(|(_, index)| *index <= regex.group_count())
                .last()?;
            out.push_str(group(index));
            length
        };
        rest = &rest[length..];
    }
    Some(out + rest)
}

fn bad_replacement(replacement: &str) -> DataFusionError {
    err!(
        INVALID_REGEXP_REPLACE,
        "The replacement '{replacement:.200}' names no group after a $, or ends in a backslash. \
         Put a backslash before a plain $."
    )
    .into()
}

/// A positive `limit` is the most parts to make.
fn split<'t>(
    patterns: &mut Patterns,
    text: &'t str,
    pattern: &str,
    limit: i32,
) -> Result<Vec<&'t str>> {
    let cuts = if limit > 0 {
        limit as usize - 1
    } else {
        usize::MAX
    };
    let is_plain = !pattern.is_empty() && !pattern.contains(|c| r".$|()[]{}^?*+\".contains(c));
    if is_plain {
        // The search for a string has a set-up that costs more than most texts take.
        return Ok(match pattern.chars().exactly_one() {
            Ok(separator) => text.splitn(cuts.saturating_add(1), [separator]).collect(),
            Err(_) => text.splitn(cuts.saturating_add(1), pattern).collect(),
        });
    }
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in patterns.get(pattern)?.find_all(text) {
        let found = found?;
        if parts.len() == cuts || (pattern.is_empty() && found.end == text.len()) {
            break;
        }
        // An empty match at the start cuts nothing off.
        if found.end > 0 {
            parts.push(&text[start..found.start]);
            start = found.end;
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}

fn str_to_map(input: &Input) -> Result<ArrayRef> {
    let (mut between_pairs, mut within_pairs) = (Patterns::default(), Patterns::default());
    let (mut rows, mut keys, mut values) =
        (Rows::with_capacity(input.rows), Vec::new(), Vec::new());
    for row in input.iter::<(&str, &str, &str)>()? {
        let Some((text, between, within)) = row else {
            rows.push_null();
            continue;
        };
        for pair in split(&mut between_pairs, text, between, -1)? {
            let mut parts = split(&mut within_pairs, pair, within, 2)?.into_iter();
            keys.push(parts.next());
            values.push(parts.next());
        }
        rows.push(keys.len())?;
    }
    let text = &DataType::Utf8;
    maps_of(input, rows, collect(keys, text)?, collect(values, text)?)
}

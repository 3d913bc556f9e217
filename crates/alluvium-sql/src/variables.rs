//! `${key}` in the text of a statement. It counts inside strings and names, and not in comments.

use std::borrow::Cow;
use std::ops::Range;

use alluvium_error::{Error, Result, err};

use crate::errors;
use crate::lexer::tokenize;

const OPENING: &str = "${";
/// `${$}` stands for `$`, so `${$}{a}` gives the text `${a}`.
const DOLLAR: &str = "$";

/// `sql` with each `${key}` replaced by its value. Values are not searched for further keys.
pub fn substitute_variables<'a, 'v>(
    sql: &'a str,
    mut value_of: impl FnMut(&str) -> Result<&'v str>,
) -> Result<Cow<'a, str>> {
    let openings = openings(sql);
    if openings.is_empty() {
        return Ok(sql.into());
    }
    let (mut text, mut copied) = (String::with_capacity(sql.len()), 0);
    for start in openings {
        if start < copied {
            continue;
        }
        let fail = |error: Error| error.at(errors::place_at(sql, start));
        let (key, _) = sql[start + OPENING.len()..]
            .split_once('}')
            .filter(|(key, _)| !key.contains('\n'))
            .ok_or_else(|| {
                fail(err!(
                    UNRESOLVED_VARIABLE,
                    "The name of this variable has no closing }}: add it, or write ${{$}}{{ for a \
                     plain ${{"
                ))
            })?;
        text += &sql[copied..start];
        text += match key {
            DOLLAR => DOLLAR,
            key => value_of(key).map_err(fail)?,
        };
        copied = start + OPENING.len() + key.len() + "}".len();
    }
    Ok((text + &sql[copied..]).into())
}

/// The text that [`substitute_variables`] turns into `sql`. For statements that hold users' names.
pub fn escape_variables(sql: &str) -> String {
    let (mut text, mut copied) = (String::with_capacity(sql.len()), 0);
    for start in openings(sql) {
        text.extend([&sql[copied..start], OPENING, DOLLAR, "}"]);
        copied = start + DOLLAR.len();
    }
    text + &sql[copied..]
}

/// Where `${` stands outside comments.
fn openings(sql: &str) -> Vec<usize> {
    let mut starts: Vec<_> = sql.match_indices(OPENING).map(|(at, _)| at).collect();
    if !starts.is_empty() {
        let tokens = tokenize(sql, 0).into_iter();
        let spans: Vec<Range<usize>> = tokens.map(|token| token.start..token.end()).collect();
        starts.retain(|start| {
            let span = spans.get(spans.partition_point(|span| span.end <= *start));
            span.is_some_and(|span| span.contains(start))
        });
    }
    starts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn substituted(sql: &str) -> Result<String> {
        let value_of = |key: &str| match key {
            "a" => Ok("${b}"),
            _ => Err(errors::unset_variable(key)),
        };
        substitute_variables(sql, value_of).map(Cow::into_owned)
    }

    #[test]
    fn a_key_counts_everywhere_but_in_comments() {
        assert_eq!(
            substituted("${a} '-- $${a}' `${a}` /* ${x} */ -- ${a} ${").unwrap(),
            "${b} '-- $${b}' `${b}` /* ${x} */ -- ${a} ${"
        );
    }

    #[test]
    fn a_mistyped_key_is_refused() {
        for sql in ["'${b}'", "'${A}'", "'${ a }'", "'${}'", "'${a'", "${${a}}"] {
            let class = substituted(sql).unwrap_err().class().name();
            assert_eq!(class, "UNRESOLVED_VARIABLE", "{sql}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn escaped_text_comes_back_as_it_was(sql in r"(\$\{|[${}'`a\\/*é \n-]){0,16}") {
            prop_assert_eq!(substituted(&escape_variables(&sql)).unwrap(), sql);
        }
    }
}

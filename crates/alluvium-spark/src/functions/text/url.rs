//! Form encoding, and the parts of a URL exactly as it spells them.

use alluvium_error::bail;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion_spark::function::url;
use percent_encoding::percent_decode_str;

use crate::functions::{Call, Function, STRING, scalar};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["url_encode"], 1..=1, |call| {
        call.cast(&[STRING])?.native(url::url_encode())
    }),
    // datafusion-spark fails on '%FF', or gives NULL under `try_`, where Spark gives U+FFFD.
    scalar(&["url_decode"], 1..=1, url_decode),
    scalar(&["try_url_decode"], 1..=1, url_decode),
    // datafusion-spark, also under `try_`, gives 'example.com' for the host 'Example.COM' and '/b'
    // for the path '/a/../b'. Spark changes neither.
    scalar(&["parse_url"], 2..=3, parse_url),
    scalar(&["try_parse_url"], 2..=3, parse_url),
];

fn has_valid_escapes(text: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    text.split('%').skip(1).all(is_escape)
}

fn url_decode(call: Call) -> Result<Expr> {
    call.cast(&[STRING])?.checked(STRING, |input| {
        input.map(|text: &str| {
            if !has_valid_escapes(text) {
                bail!(
                    CANNOT_DECODE_URL,
                    "In '{text:.200}', a % is not followed by two hexadecimal digits."
                );
            }
            Ok(percent_decode_str(&text.replace('+', " "))
                .decode_utf8_lossy()
                .into_owned())
        })
    })
}

fn parse_url(call: Call) -> Result<Expr> {
    call.cast(&[STRING])?
        .checked(STRING, |input| match input.args.len() {
            2 => input.map(|(url, name): (&str, &str)| part(url, name)),
            _ => input.map(|(url, name, key): (&str, &str, &str)| {
                let query = part(url, name)?.filter(|_| name == "QUERY");
                let mut pairs = query.into_iter().flat_map(|query| query.split('&'));
                Result::Ok(pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')))
            }),
        })
}

/// Splits as RFC 3986 does. A URL library would also change the case and the escapes.
fn part<'a>(url: &'a str, name: &str) -> Result<Option<&'a str>> {
    let is_forbidden = |c: char| match c {
        '"' | '<' | '>' | '\\' | '^' | '`' | '{' | '|' | '}' => true,
        '!'..='~' => false,
        _ => c.is_whitespace() || c.is_control(),
    };
    if url.contains(is_forbidden) || !has_valid_escapes(url) {
        bail!(
            INVALID_URL,
            "'{url:.200}' is not a URL. Use `try_parse_url` to get NULL instead."
        );
    }
    let (rest, fragment) = cut(url, '#');
    let (scheme, rest) = match rest.split_once(':') {
        Some((scheme, rest)) if !scheme.contains(['/', '?']) => (Some(scheme), rest),
        _ => (None, rest),
    };
    let (authority, file) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
        None => ("", rest),
    };
    let (user, host) = match authority.split_once('@') {
        Some((user, address)) => (Some(user), host(address)),
        None => (None, host(authority)),
    };
    Ok(match name {
        "PROTOCOL" => scheme,
        "REF" => fragment,
        // As in `mailto:me@example.com`.
        _ if scheme.is_some() && !rest.starts_with('/') => None,
        "AUTHORITY" => Some(authority).filter(|authority| !authority.is_empty()),
        "USERINFO" => user.filter(|_| host.is_some()),
        "HOST" => host,
        "FILE" => Some(file),
        "PATH" => Some(cut(file, '?').0),
        "QUERY" => cut(file, '?').1,
        _ => None,
    })
}

fn cut(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator)
        .map_or((text, None), |(before, after)| (before, Some(after)))
}

fn host(address: &str) -> Option<&str> {
    if address.starts_with('[') {
        return address.split_inclusive(']').next();
    }
    let is_name = |host: &str| {
        host.bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
    };
    Some(cut(address, ':').0).filter(|host| !host.is_empty() && is_name(host))
}

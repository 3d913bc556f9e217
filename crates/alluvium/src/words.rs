//! What can be told from a statement's text alone, which may not parse yet.

use alluvium_sql::{Piece, pieces};
use itertools::Itertools;

/// The names and keywords of `sql`, in lower case.
pub(crate) fn words(sql: &str) -> Vec<String> {
    let names = pieces(sql)
        .into_iter()
        .filter(|(piece, _)| matches!(piece, Piece::Word | Piece::QuotedName));
    names
        .map(|(_, bytes)| sql[bytes].trim_matches('`').to_lowercase())
        .collect()
}

/// The last part of each name that `sql` may define, with `()` after that of a function. It goes by
/// the text, since the statement may not parse.
pub(crate) fn defined_names(sql: &str) -> Vec<String> {
    const KINDS: [&str; 8] = [
        "table",
        "view",
        "function",
        "procedure",
        "schema",
        "database",
        "variable",
        "declare",
    ];
    let pieces = pieces(sql)
        .into_iter()
        .filter(|(piece, _)| *piece != Piece::Comment);
    let mut texts: Vec<_> = pieces
        .map(|(_, bytes)| sql[bytes].trim_matches('`').to_lowercase())
        .collect();
    texts.retain(|text| !["if", "not", "exists", "or", "replace", "once"].contains(&text.as_str()));
    let (mut names, mut is_defining) = (Vec::new(), false);
    for (index, text) in texts.iter().enumerate() {
        is_defining |=
            ["create", "alter", "apply", "auto", "copy", "declare"].contains(&text.as_str());
        if is_defining && (KINDS.contains(&text.as_str()) || text == "into") {
            let parts = texts[index + 1..].chunks(2);
            let last = parts
                .take_while_inclusive(|pair| pair.get(1).is_some_and(|dot| dot == "."))
                .last();
            names.extend(
                last.map(|pair| pair[0].clone() + if text == "function" { "()" } else { "" }),
            );
            is_defining = text == "declare";
        }
    }
    names
}

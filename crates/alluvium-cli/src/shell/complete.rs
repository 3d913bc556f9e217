//! Completion of commands, keywords, tables and columns.

use std::collections::BTreeSet;

use alluvium_sql::{Piece, RESERVED, pieces, quote_identifier};

use super::commands::COMMANDS;
use super::help::KEYWORDS;

const BEFORE_TABLES: [&str; 10] = [
    "FROM", "JOIN", "INTO", "UPDATE", "TABLE", "USING", "OPTIMIZE", "VACUUM", "DESCRIBE", "SCHEMA",
];

/// Where the word at the cursor starts, and what it may become. `rows` runs a statement.
pub fn complete(
    entry: &str,
    cursor: usize,
    rows: impl Fn(&str) -> Vec<Vec<String>>,
) -> (usize, Vec<String>) {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let before = entry[..cursor].trim_end_matches(is_in_word);
    let prefix = &entry[before.len()..cursor];
    let fits = |word: &String| {
        let word = word.trim_start_matches('`');
        word.to_lowercase().starts_with(&prefix.to_lowercase())
    };
    let names = |sql: &str, column: usize| -> Vec<String> {
        let names = rows(sql)
            .into_iter()
            .filter_map(|row| row.into_iter().nth(column));
        names.map(|name| spelt(&name)).collect()
    };
    let columns = || {
        let tables = tables_in(entry).into_iter();
        tables.flat_map(|table| names(&format!("SHOW COLUMNS IN {table}"), 0))
    };
    let last = words(before).pop().unwrap_or_default();
    let candidates = if before == "." {
        COMMANDS.map(|(name, ..)| name.to_owned()).into()
    } else if before.ends_with('.') {
        let mut found = names(&format!("SHOW TABLES IN {last}"), 1);
        found.extend(names(&format!("SHOW SCHEMAS IN {last}"), 0));
        // An alias, then.
        if found.is_empty() {
            columns().collect()
        } else {
            found
        }
    } else if is_before_table(last) {
        [names("SHOW TABLES", 1), names("SHOW SCHEMAS", 0)].concat()
    } else {
        let is_lower = prefix.starts_with(char::is_lowercase);
        let in_case = |word: &&str| {
            if is_lower {
                word.to_lowercase()
            } else {
                (*word).to_owned()
            }
        };
        let others = columns().chain(names("SHOW TABLES", 1));
        KEYWORDS.iter().map(in_case).chain(others).collect()
    };
    let fitting: BTreeSet<_> = candidates.into_iter().filter(fits).collect();
    (before.len(), fitting.into_iter().collect())
}

fn is_before_table(word: &str) -> bool {
    BEFORE_TABLES
        .iter()
        .any(|keyword| keyword.eq_ignore_ascii_case(word))
}

fn tables_in(entry: &str) -> BTreeSet<&str> {
    let words = words(entry);
    let pairs = words.windows(2).filter(|pair| is_before_table(pair[0]));
    pairs.map(|pair| pair[1]).collect()
}

/// The keywords and the names, each name with the parts that dots join to it.
fn words(sql: &str) -> Vec<&str> {
    let mut words: Vec<std::ops::Range<usize>> = Vec::new();
    for (piece, bytes) in pieces(sql) {
        match words.last_mut() {
            _ if !matches!(piece, Piece::Word | Piece::QuotedName) => {}
            Some(word) if &sql[word.end..bytes.start] == "." => word.end = bytes.end,
            _ => words.push(bytes),
        }
    }
    words.into_iter().map(|bytes| &sql[bytes]).collect()
}

fn spelt(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.contains(&name.to_uppercase().as_str());
    if is_plain {
        name.to_owned()
    } else {
        quote_identifier(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` marks the cursor.
    fn at(entry: &str) -> Vec<String> {
        let rows = |sql: &str| {
            let rows: &[&str] = match sql {
                "SHOW TABLES" => &["default,orders", "default,order lines"],
                "SHOW TABLES IN dev.sales" => &["sales,refunds"],
                "SHOW COLUMNS IN dev.sales.refunds" => &["reason", "amount"],
                _ => &[],
            };
            rows.iter()
                .map(|row| row.split(',').map(String::from).collect())
                .collect()
        };
        complete(&entry.replace('|', ""), entry.find('|').unwrap(), rows).1
    }

    #[test]
    fn completes_what_fits_the_place() {
        assert_eq!(at("vacu|"), ["vacuum"]);
        assert_eq!(at("OPTIM|"), ["OPTIMIZE"]);
        assert_eq!(at(".t|"), ["tables", "timer"]);
        assert_eq!(at("SELECT * FROM ord|"), ["`order lines`", "orders"]);
        assert_eq!(at("SELECT * FROM dev.sales.|"), ["refunds"]);
        assert_eq!(at("SELECT 'é', amo| FROM dev.sales.refunds"), ["amount"]);
        assert_eq!(at("SELECT r.re| FROM dev.sales.refunds r"), ["reason"]);
    }
}

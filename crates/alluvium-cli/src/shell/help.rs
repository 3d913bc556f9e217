//! `.help`, and the keywords. Both come from the manual's page on statements.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use alluvium_sql::{Piece, RESERVED, pieces};

use super::commands::COMMANDS;

const MANUAL: &str = include_str!("../../statements.md");
const LINE_WIDTH: usize = 78;
/// Those that no example holds.
const MORE_KEYWORDS: &str = "ARRAY ASC BETWEEN BINARY BOOLEAN CASE DISTINCT DOUBLE END FALSE FLOAT \
    ILIKE INTERVAL MAP NULLS OUTER OVER RLIKE STRUCT TIMESTAMP TRUE VARIANT";

pub static KEYWORDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let examples = sections().filter_map(|(_, text)| text.split("```").nth(1));
    let words = examples.flat_map(|sql| {
        let words = pieces(sql)
            .into_iter()
            .filter(|(piece, _)| *piece == Piece::Word);
        words.map(move |(_, bytes)| &sql[bytes])
    });
    words
        .filter(|word| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase()))
        .chain(RESERVED.iter().copied())
        .chain(MORE_KEYWORDS.split(' '))
        .collect()
});

fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = MANUAL.split("\n## ").skip(1);
    sections.filter_map(|section| section.split_once('\n'))
}

fn command((name, argument, purpose): (&str, &str, &str)) -> String {
    format!("{:20}{purpose}", format!(".{name} {argument}"))
}

pub fn overview() -> String {
    let mut lines = Vec::from(COMMANDS.map(command));
    lines.extend([String::new(), "Statements:".to_owned()]);
    for (title, _) in sections() {
        match lines.last_mut() {
            Some(line) if line.len() + title.len() + 2 <= LINE_WIDTH => {
                *line += &format!(" {title},")
            }
            _ => lines.push(format!("  {title},")),
        }
    }
    lines.join("\n").trim_end_matches(',').to_owned()
}

/// A command's line, or the section of this title, or else all whose titles hold it.
pub fn topic(name: &str) -> Option<String> {
    if let Some(name) = name.strip_prefix('.') {
        return COMMANDS
            .into_iter()
            .find(|known| known.0 == name)
            .map(command);
    }
    let name = name
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_uppercase();
    let is_exact = sections().any(|(title, _)| title == name);
    let found =
        sections().filter(|(title, _)| *title == name || (!is_exact && title.contains(&name)));
    let texts: Vec<_> = found
        .map(|(title, text)| format!("{title}\n{}", plain(text)))
        .collect();
    (!texts.is_empty()).then(|| texts.join("\n\n"))
}

/// Without Markdown's fences and the links to other pages.
fn plain(text: &str) -> String {
    let lines = text
        .lines()
        .filter(|line| !line.starts_with("```") && !line.starts_with("See ["));
    let lines: Vec<_> = lines
        .map(|line| format!("  {line}").trim_end().to_owned())
        .collect();
    lines.join("\n").trim_matches('\n').to_owned()
}

//! SQL text cut into its words, literals and comments, for editors. It need not be valid.

use std::ops::Range;

use crate::lexer::{Kind, tokenize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece {
    /// A keyword or an unquoted name.
    Word,
    QuotedName,
    Literal,
    Comment,
    Symbol,
}

/// Each piece with its bytes, in order. What lies between them is blank.
pub fn pieces(sql: &str) -> Vec<(Piece, Range<usize>)> {
    let (mut pieces, mut end) = (Vec::new(), 0);
    for token in tokenize(sql, 0) {
        let start = match token.kind {
            Kind::End => sql.len(),
            _ => token.start,
        };
        if !sql[end..start].trim().is_empty() {
            pieces.push((Piece::Comment, end..start));
        }
        let piece = match token.kind {
            Kind::End => break,
            Kind::Word => Piece::Word,
            Kind::QuotedName => Piece::QuotedName,
            Kind::Symbol => Piece::Symbol,
            Kind::Hint | Kind::UnclosedComment => Piece::Comment,
            Kind::String | Kind::RawString | Kind::Hex | Kind::Number | Kind::UnclosedQuote => {
                Piece::Literal
            }
        };
        end = token.end();
        pieces.push((piece, start..end));
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_unfinished_text() {
        let sql = "SELECT /* é */ `a b`, 1 -- why\n'open";
        let found: Vec<_> = pieces(sql)
            .into_iter()
            .map(|(piece, bytes)| (piece, sql[bytes].trim()))
            .collect();
        assert_eq!(
            found,
            [
                (Piece::Word, "SELECT"),
                (Piece::Comment, "/* é */"),
                (Piece::QuotedName, "`a b`"),
                (Piece::Symbol, ","),
                (Piece::Literal, "1"),
                (Piece::Comment, "-- why"),
                (Piece::Literal, "'open"),
            ]
        );
    }
}

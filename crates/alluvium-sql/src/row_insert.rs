//! `INSERT INTO ... VALUES (?, ?)` for many rows of parameters, as one statement and so one commit.

use crate::{Piece, pieces};

/// An `INSERT INTO` that ends in one row of `VALUES`, which holds all of its `?`.
pub struct RowInsert<'a> {
    head: &'a str,
    row: &'a str,
}

impl<'a> RowInsert<'a> {
    pub fn of(sql: &'a str) -> Option<Self> {
        let mut tokens = pieces(sql);
        tokens.retain(|(piece, bytes)| *piece != Piece::Comment && &sql[bytes.clone()] != ";");
        let texts: Vec<_> = tokens
            .iter()
            .map(|(_, bytes)| &sql[bytes.clone()])
            .collect();
        let is = |index: usize, word: &str| {
            (texts.get(index)).is_some_and(|text| text.eq_ignore_ascii_case(word))
        };
        let values = (0..texts.len()).rfind(|index| is(*index, "VALUES"))?;
        let mut depth = 0;
        let end = (values + 1..texts.len()).find(|index| {
            depth += i32::from(is(*index, "(")) - i32::from(is(*index, ")"));
            depth <= 0
        })?;
        // With these, a row would depend on the rows before it, or would remove them.
        let is_append = !(0..texts.len()).any(|index| is(index, "SELECT") || is(index, "WHERE"));
        let fits = is(0, "INSERT")
            && is(1, "INTO")
            && is(values + 1, "(")
            && end + 1 == texts.len()
            && is_append
            && !texts[..values].contains(&"?")
            && texts[values..].contains(&"?");
        fits.then(|| Self {
            head: &sql[..tokens[values].1.end],
            row: &sql[tokens[values + 1].1.start..tokens[end].1.end],
        })
    }

    pub fn row_bytes(&self) -> usize {
        self.row.len()
    }

    pub fn repeated(&self, rows: usize) -> String {
        format!("{} {}", self.head, vec![self.row; rows].join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_row_is_repeated() {
        let insert = RowInsert::of("insert into t (values) values (?, f(?, ')')); -- (").unwrap();
        let expected = "insert into t (values) values (?, f(?, ')')),(?, f(?, ')'))";
        assert_eq!(insert.repeated(2), expected);
    }

    #[test]
    fn other_statements_are_left_alone() {
        for sql in [
            "INSERT OVERWRITE t VALUES (?)",
            "INSERT INTO t REPLACE WHERE a = 1 VALUES (?)",
            "INSERT INTO t PARTITION (p = ?) VALUES (?)",
            "INSERT INTO t VALUES (?), (?)",
            "INSERT INTO t VALUES (?) LIMIT 1",
            "INSERT INTO t VALUES (?, (SELECT max(a) FROM t))",
            "INSERT INTO t VALUES (:a)",
            "INSERT INTO t VALUES",
            "MERGE INTO t USING s ON a = b WHEN NOT MATCHED THEN INSERT (a) VALUES (?)",
        ] {
            assert!(RowInsert::of(sql).is_none(), "{sql}");
        }
    }
}

//! Interpreting the SQL of a table's constraints, invariants and generated columns, whose dialect
//! the log does not record.
//!
//! `deltalake` stores `"Name" != 'bad'` for the column `Name`. In Spark's dialect that compares two
//! strings, and lets every row pass.

use std::borrow::Cow;
use std::ops::Range;

use alluvium_error::bail;
use alluvium_log::TableDescriptor;
use alluvium_sql::{Piece, backticked, pieces};
use datafusion::error::Result;

type Token = (Piece, Range<usize>);

/// Rewrites `sql` to Spark's dialect, putting double-quoted column names in backticks. Fails if the
/// expression is plausible in both dialects with different meanings.
pub fn in_spark_dialect<'a>(table: &TableDescriptor, sql: &'a str) -> Result<Cow<'a, str>> {
    let (schema, pieces) = (table.schema(), pieces(sql));
    let double_quoted = |(piece, bytes): &Token| {
        let name = sql[bytes.clone()].strip_prefix('"')?.strip_suffix('"')?;
        (*piece == Piece::Literal).then(|| (bytes.clone(), name.replace("\"\"", "\"")))
    };
    let quoted: Vec<_> = pieces.iter().filter_map(double_quoted).collect();
    // In a CHECK constraint, `deltalake` drops the quotes that a name does not need.
    let is_check = table
        .metadata()
        .configuration
        .values()
        .any(|own| own == sql);
    let may_be_column = |name: &String| {
        schema.fields.iter().any(|field| field.name == *name) && (!is_check || needs_quotes(name))
    };
    let Some((first, _)) = quoted.iter().find(|(_, name)| may_be_column(name)) else {
        return Ok(sql.into());
    };
    // `deltalake` double-quotes only names that exist. So if any quoted text is not such a name,
    // the expression is Spark's, and all of them are strings.
    let is_no_name = |(bytes, name): &(Range<usize>, String)| {
        schema.field(name).is_none() && !sql[..bytes.start].trim_end().ends_with('.')
    };
    if quoted.iter().any(is_no_name) {
        return Ok(sql.into());
    }
    let text = |(_, bytes): &Token| &sql[bytes.clone()];
    let is_word = |token: &Token, word: &str| text(token).eq_ignore_ascii_case(word);
    let names_column = |term: &[Token], index: usize| match term[index].0 {
        Piece::Word => {
            let is_call = term.get(index + 1).is_some_and(|next| text(next) == "(");
            !is_call && schema.field(text(&term[index])).is_some()
        }
        piece => piece == Piece::QuotedName,
    };
    // Nobody writes a condition that reads no column. So if the only possible columns in a term are
    // double-quoted, the expression is from `deltalake`.
    let has_only_quoted_names = |term: &[Token]| {
        let mut names = term.iter().filter_map(double_quoted);
        names.any(|(_, name)| may_be_column(&name))
            && !(0..term.len()).any(|index| names_column(term, index))
    };
    let has_range = pieces.iter().any(|token| is_word(token, "between"));
    let ends_term = |token: &Token| !has_range && (is_word(token, "and") || is_word(token, "or"));
    // The dialects also differ in what a backslash escapes, and in dividing integers.
    let differs = |token: &Token| text(token) == "/" || text(token).contains('\\');
    if !pieces.split(ends_term).any(has_only_quoted_names) || pieces.iter().any(differs) {
        bail!(
            DELTA_AMBIGUOUS_STORED_EXPRESSION,
            "the table's expression ({sql}) is in doubt: Spark reads {} as a string, and \
             deltalake as a column. Put columns in backticks and strings in single quotes: drop \
             the constraint and add it again, or for a column's expression use CREATE OR REPLACE \
             TABLE",
            &sql[first.clone()]
        );
    }
    let mut translated = sql.to_owned();
    for (bytes, name) in quoted.into_iter().rev() {
        translated.replace_range(bytes, &backticked(&name));
    }
    Ok(translated.into())
}

fn needs_quotes(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    name.starts_with(|c: char| c.is_ascii_digit()) || !name.chars().all(is_plain)
}

#[cfg(test)]
mod tests {
    use alluvium_log::{DataType, StructField, StructType};

    use super::*;

    /// What `sql` means as a CHECK constraint, and as a column's expression.
    fn meanings(sql: &str) -> [Option<String>; 2] {
        let column = |name| StructField::new(name, DataType::String, true);
        let schema = StructType::new(["Name", "kind", "name2", "length"].map(column));
        let plain = TableDescriptor::unmanaged(schema, Vec::new()).unwrap();
        let mut edit = plain.edit();
        edit.set_constraint("c", Some(sql));
        [edit.finish().unwrap(), plain]
            .map(|table| in_spark_dialect(&table, sql).ok().map(Cow::into_owned))
    }

    #[test]
    fn a_quoted_name_is_a_column_where_a_string_makes_no_sense() {
        for (sql, meant) in [
            (r#""Name" != 'bad'"#, "`Name` != 'bad'"),
            (r#"length("Name") > 0"#, "length(`Name`) > 0"),
            (r#""Name" != '"Name"'"#, r#"`Name` != '"Name"'"#),
            (
                r#""Name" != '' AND kind != "Name""#,
                "`Name` != '' AND kind != `Name`",
            ),
            (r#"kind != "bad""#, r#"kind != "bad""#),
            (r#"kind != "NAME""#, r#"kind != "NAME""#),
            (r#"kind IN ("Name", "x")"#, r#"kind IN ("Name", "x")"#),
        ] {
            assert_eq!(meanings(sql), [(); 2].map(|()| Some(meant.to_owned())));
        }
    }

    #[test]
    fn an_expression_with_two_meanings_is_refused() {
        for sql in [
            r#"kind != "Name""#,
            r#"kind BETWEEN 'A' AND "Name""#,
            r#""Name" != 'a\b'"#,
            r#""Name" / 2 > 0"#,
        ] {
            assert_eq!(meanings(sql), [None, None], "{sql}");
        }
        let plain_name = r#"kind != "name2""#;
        assert_eq!(meanings(plain_name), [Some(plain_name.to_owned()), None]);
    }
}

//! Splits a script at the semicolons outside strings, backticks and comments.

use std::collections::VecDeque;

use crate::lexer::{is_blank, is_word_part};

/// The statements of a script, without their semicolons and leading comments.
pub fn split_script(script: &str) -> Vec<String> {
    let mut splitter = ScriptSplitter::default();
    splitter.push(script);
    splitter.finish();
    std::iter::from_fn(|| splitter.next_statement())
        .map(|statement| statement.sql)
        .collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScriptStatement {
    pub sql: String,
    /// The line of the script on which the statement starts, from 1.
    pub line: usize,
}

/// Splits a script that arrives in pieces, looking at each character once.
#[derive(Debug, Default)]
pub struct ScriptSplitter {
    state: State,
    /// The statement being read; before its first token, only an open comment.
    text: String,
    has_token: bool,
    lines_read: usize,
    ready: VecDeque<ScriptStatement>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Code,
    /// After a `-` or `/`, which may open a comment.
    MaybeComment(char),
    Quoted {
        quote: char,
        escapes: bool,
    },
    Escaped {
        quote: char,
    },
    LineComment,
    BlockComment {
        depth: usize,
        previous: Option<char>,
    },
}

impl ScriptSplitter {
    pub fn push(&mut self, text: &str) {
        text.chars().for_each(|c| self.push_char(c));
    }

    /// Ends the script, so that a last statement needs no semicolon.
    pub fn finish(&mut self) {
        // An unclosed comment goes to the parser, which reports it.
        self.has_token = self.is_mid_statement();
        self.state = State::Code;
        self.end_statement();
    }

    pub fn next_statement(&mut self) -> Option<ScriptStatement> {
        self.ready.pop_front()
    }

    /// Whether a statement or a comment has begun and not ended.
    pub fn is_mid_statement(&self) -> bool {
        self.has_token || !matches!(self.state, State::Code | State::LineComment)
    }

    fn push_char(&mut self, c: char) {
        self.state = match (self.state, c) {
            (State::MaybeComment('-'), '-') => State::LineComment,
            (State::MaybeComment('/'), '*') => State::BlockComment {
                depth: 1,
                previous: None,
            },
            (State::Code | State::MaybeComment(_), _) => self.after_code(c),
            (State::Quoted { quote, escapes }, '\\') if escapes => State::Escaped { quote },
            (State::Quoted { quote, .. }, _) if c == quote => State::Code,
            (State::Escaped { quote }, _) => State::Quoted {
                quote,
                escapes: true,
            },
            (State::LineComment, '\n' | '\r') => State::Code,
            (State::BlockComment { depth, previous }, _) => {
                let (depth, previous) = match (previous, c) {
                    (Some('/'), '*') => (depth + 1, None),
                    (Some('*'), '/') => (depth - 1, None),
                    _ => (depth, Some(c)),
                };
                match depth {
                    0 => State::Code,
                    _ => State::BlockComment { depth, previous },
                }
            }
            (state, _) => state,
        };
        self.lines_read += usize::from(c == '\n');
        if self.is_mid_statement() {
            self.text.push(c);
        } else {
            self.text.clear();
        }
    }

    fn after_code(&mut self, c: char) -> State {
        self.has_token |= self.state != State::Code;
        match c {
            ';' => self.end_statement(),
            '-' | '/' => return State::MaybeComment(c),
            _ => self.has_token |= !is_blank(c),
        }
        match c {
            '\'' | '"' | '`' => State::Quoted {
                quote: c,
                escapes: c != '`' && !self.ends_with_raw_prefix(),
            },
            _ => State::Code,
        }
    }

    fn ends_with_raw_prefix(&self) -> bool {
        let before = self.text.strip_suffix(['r', 'R']);
        before.is_some_and(|before| !before.ends_with(is_word_part))
    }

    fn end_statement(&mut self) {
        let mut sql = std::mem::take(&mut self.text);
        if std::mem::take(&mut self.has_token) {
            let line = self.lines_read + 1 - sql.matches('\n').count();
            sql.truncate(sql.trim_end().len());
            self.ready.push_back(ScriptStatement { sql, line });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::lexer::{Kind, tokenize};

    #[test]
    fn semicolons_in_quotes_and_comments_do_not_split() {
        for statement in [
            r#"SELECT ';', ";", `;`"#,
            r"SELECT 'a\';', 'b'';'",
            r"SELECT r'\', `\`",
            r"SELECT year'\';'",
            "SELECT /* ; /* ; */ ; ' */ 1",
            "SELECT -- it's; here\n 1 - -2 / 3",
        ] {
            let script = format!("{statement};{statement}");
            assert_eq!(split_script(&script), [statement; 2]);
        }
    }

    #[test]
    fn blanks_and_comments_are_no_statements() {
        assert!(split_script("\u{feff} ;; -- a\r\n/* b */; -- c").is_empty());
    }

    #[test]
    fn unclosed_text_is_kept_for_the_parser() {
        assert_eq!(split_script("a; /* b; c"), ["a", "/* b; c"]);
        assert_eq!(split_script("a; 'b; c"), ["a", "'b; c"]);
        assert_eq!(split_script("a; -"), ["a", "-"]);
    }

    #[test]
    fn statements_come_as_soon_as_they_end() {
        let mut splitter = ScriptSplitter::default();
        splitter.push("-- title\n\nSELECT\n1 -");
        assert!(splitter.is_mid_statement());
        splitter.push("- ;\n");
        assert_eq!(splitter.next_statement(), None);
        splitter.push("; -- done");
        let first = splitter.next_statement().unwrap();
        assert_eq!((first.sql.as_str(), first.line), ("SELECT\n1 -- ;", 3));
        assert!(!splitter.is_mid_statement());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn splits_where_the_lexer_sees_semicolons(script in r#"[;'"`\\/*rx1.é<> \n-]{0,24}"#) {
            let tokens = tokenize(&script, 0);
            let expected: Vec<_> = tokens
                .split(|token| token.is(";") || token.kind == Kind::End)
                .filter(|statement| !statement.is_empty())
                .map(|statement| statement.len())
                .collect();
            let found: Vec<_> =
                split_script(&script).iter().map(|sql| tokenize(sql, 0).len() - 1).collect();
            prop_assert_eq!(found, expected);
        }
    }
}

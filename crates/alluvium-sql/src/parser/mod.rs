//! A recursive-descent parser: this file is the cursor, and each submodule a part of the grammar.
//!
//! It never backtracks, so time is linear in the text. It measures the tree while building it,
//! so no tree deeper than [`MAX_DEPTH`] ever exists, not even one that an error drops.
//!
//! sqlparser's own parser offers neither, has no hook for Spark's forms of `FROM`, and reads
//! `a IS DISTINCT FROM b OR c` as `a IS DISTINCT FROM (b OR c)`. Only its tree is used.

mod alter;
mod annotations;
mod blocks;
mod call;
mod catalog;
mod column;
mod command;
mod conditions;
mod create;
mod cursors;
mod data_type;
mod dml;
mod export;
mod expr;
mod flows;
mod identifier;
mod inspect;
mod jobs;
mod literal;
mod maintenance;
mod pipelines;
mod pipes;
mod pivot;
mod primary;
mod properties;
mod query;
mod relation;
mod routines;
mod schedule;
mod select;
mod set;
mod tuning;
mod variables;

use std::fmt::Display;
use std::str::FromStr;

use alluvium_error::{Error, Result, err};
use sqlparser::ast::Ident;

pub use self::identifier::{IdentifierClause, identifier_clauses, with_names};
use crate::errors::printable;
use crate::lexer::{Kind, Token, tokenize};
use crate::{TableName, errors};

/// The deepest tree that is parsed. An operator, parenthesis or join is one level, a call two,
/// a set operation four and a subquery about eight: in proportion to the stack that cloning
/// them takes, so that 2 MB suffice in a debug build. Runs of `AND`, `OR`, `||` and `UNION` are
/// balanced, and cost little however long they are.
pub const MAX_DEPTH: usize = 256;

const SET_OPERATION_LEVELS: usize = 4;
const QUERY_LEVELS: usize = 5;
const NESTED_JOIN_LEVELS: usize = 6;

/// Words that end an expression or a relation, and so are an alias only after `AS`.
#[rustfmt::skip]
pub const RESERVED: &[&str] = &[
    "AND", "ANTI", "AS", "CLUSTER", "CROSS", "DISTRIBUTE", "ELSE", "EXCEPT", "FOR", "FROM", "FULL",
    "GROUP", "HAVING", "IN", "INNER", "INTERSECT", "IS", "JOIN", "LATERAL", "LEFT", "LIMIT",
    "MINUS", "NATURAL", "OFFSET", "ON", "OR", "ORDER", "PIVOT", "QUALIFY", "RIGHT", "SELECT",
    "SEMI", "SET", "SORT", "TABLESAMPLE", "THEN", "UNION", "UNPIVOT", "USING", "WHEN", "WHERE",
    "WINDOW", "WITH",
];

pub(crate) struct Parser<'a> {
    sql: &'a str,
    /// The text as it was given. In `sql`, the `IDENTIFIER` clauses of a block are masked.
    written: &'a str,
    tokens: Vec<Token<'a>>,
    /// For each `(`, the index of its `)`, or of the end.
    closers: Vec<usize>,
    at: usize,
    /// Levels of the tree above the node being parsed.
    depth: usize,
    /// Levels below it, so far.
    height: usize,
    positional_parameters: usize,
    named_parameters: Vec<String>,
    sources: pipelines::Sources,
    surroundings: blocks::Surroundings,
}

impl<'a> Parser<'a> {
    /// Applies `rule`, which must use up the text.
    pub(crate) fn parse_all<T>(
        sql: &'a str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut parser = Self::new(sql, tokenize(sql, 0));
        let parsed = rule(&mut parser)?;
        match parser.peek().kind {
            Kind::End => Ok(parsed),
            _ => parser.expected("nothing more"),
        }
    }

    fn new(sql: &'a str, tokens: Vec<Token<'a>>) -> Self {
        let mut closers = vec![tokens.len() - 1; tokens.len()];
        let mut open = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            if token.text == "(" {
                open.push(index);
            } else if token.text == ")"
                && let Some(opener) = open.pop()
            {
                closers[opener] = index;
            }
        }
        Self {
            sql,
            written: sql,
            surroundings: blocks::Surroundings::default(),
            tokens,
            closers,
            at: 0,
            depth: 0,
            height: 0,
            positional_parameters: 0,
            named_parameters: Vec::new(),
            sources: pipelines::Sources::default(),
        }
    }

    fn token(&self, index: usize) -> Token<'a> {
        self.tokens[index.min(self.tokens.len() - 1)]
    }

    /// The index of the `)` that closes the `(` at `index`, or else of the end.
    fn closer(&self, index: usize) -> usize {
        self.closers[index.min(self.closers.len() - 1)]
    }

    fn peek(&self) -> Token<'a> {
        self.token(self.at)
    }

    fn ahead(&self, distance: usize) -> Token<'a> {
        self.token(self.at + distance)
    }

    fn advance(&mut self) -> Token<'a> {
        self.at += 1;
        self.token(self.at - 1)
    }

    /// Whether the next tokens are the keywords or symbols of `phrase`, which spaces separate.
    fn sees(&self, phrase: &str) -> bool {
        let mut words = phrase.split(' ').enumerate();
        words.all(|(distance, word)| self.ahead(distance).is(word))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.sees(phrase);
        if found {
            self.at += phrase.split(' ').count();
        }
        found
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        for word in phrase.split(' ') {
            if !self.eat(word) {
                return self.expected(&format!("'{word}'"));
            }
        }
        Ok(())
    }

    /// Applies `rule` if `phrase` comes next.
    fn after<T>(
        &mut self,
        phrase: &str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(phrase).then(|| rule(self)).transpose()
    }

    /// One or more items, separated by commas.
    pub(crate) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The list that follows `phrase`, or an empty one.
    fn list_after<T>(
        &mut self,
        phrase: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.after(phrase, |p| p.list(item))?.unwrap_or_default())
    }

    /// A list in parentheses if one comes next, or else an empty one.
    fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        match self.sees("(") && !self.sees_subquery() {
            true => self.parenthesized_list(item),
            false => Ok(Vec::new()),
        }
    }

    /// A list whose parentheses may be left out.
    fn loose_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        match self.sees("(") {
            true => self.parenthesized_list(item),
            false => self.list(item),
        }
    }

    fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let parsed = rule(self)?;
        self.expect(")")?;
        Ok(parsed)
    }

    fn parenthesized_list<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parenthesized(|p| p.list(item))
    }

    /// Parses a node one level further down the tree.
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nested_by(1, rule)
    }

    #[recursive::recursive]
    fn nested_by<T>(
        &mut self,
        levels: usize,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let tallest_sibling = std::mem::take(&mut self.height);
        self.depth += levels;
        self.grow(0)?;
        let node = rule(self)?;
        self.depth -= levels;
        self.height = tallest_sibling.max(self.height + levels);
        Ok(node)
    }

    /// Accounts for `levels` of nodes put on top of what the current rule has parsed.
    fn grow(&mut self, levels: usize) -> Result<()> {
        self.height += levels;
        if self.depth + self.height > MAX_DEPTH {
            return self.fail(err!(
                FAILED_TO_PARSE_TOO_COMPLEX,
                "Expressions, operator chains, joins and subqueries nest more than {MAX_DEPTH} \
                 levels deep: group the terms with parentheses, or split the statement"
            ));
        }
        Ok(())
    }

    /// Joins the operands of an associative operator: from the left if they are few, else
    /// pairwise, so that the tree stays shallow. The caller has counted the first join's `levels`.
    fn join_run<T>(
        &mut self,
        first: T,
        mut rest: Vec<T>,
        levels: usize,
        join: impl Fn(T, T) -> T,
    ) -> Result<T> {
        const LONGEST_UNBALANCED: usize = 8;
        while rest.len() >= LONGEST_UNBALANCED {
            self.grow(levels)?;
            let mut operands = std::mem::take(&mut rest).into_iter();
            while let Some(left) = operands.next() {
                rest.push(match operands.next() {
                    Some(right) => join(left, right),
                    None => left,
                });
            }
        }
        self.grow(levels * rest.len().saturating_sub(1))?;
        Ok(rest.into_iter().fold(first, join))
    }

    /// Runs `rule` as if the text ended at the first token outside parentheses that `is_end`.
    fn up_to<T>(
        &mut self,
        is_end: impl Fn(&Self, usize) -> bool,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut end = self.at;
        while self.token(end).kind != Kind::End && !is_end(self, end) {
            end = if self.token(end).is("(") {
                self.closer(end)
            } else {
                end
            } + 1;
        }
        let end = end.min(self.tokens.len() - 1);
        let hidden = self.tokens[end];
        (self.tokens[end].kind, self.tokens[end].text) = (Kind::End, "");
        let parsed = rule(self);
        self.tokens[end] = hidden;
        parsed
    }

    fn ident(&mut self) -> Result<Ident> {
        match self.peek().kind {
            Kind::Word => Ok(Ident::new(self.advance().text)),
            Kind::QuotedName => Ok(Ident::with_quote('`', self.advance().value())),
            _ => self.expected("a name"),
        }
    }

    fn name(&mut self) -> Result<String> {
        Ok(self.ident()?.value)
    }

    /// `a.b.c`; stops before `.*`.
    fn dotted_idents(&mut self) -> Result<Vec<Ident>> {
        let mut parts = vec![self.ident()?];
        while !self.ahead(1).is("*") && self.eat(".") {
            parts.push(self.ident()?);
        }
        Ok(parts)
    }

    fn dotted_names(&mut self) -> Result<Vec<String>> {
        let parts = self.dotted_idents()?;
        Ok(parts.into_iter().map(|part| part.value).collect())
    }

    pub(crate) fn table_name(&mut self) -> Result<TableName> {
        self.dotted_names().map(TableName)
    }

    fn sees_unreserved_name(&self) -> bool {
        let starts_insert = self.sees("INSERT INTO") || self.sees("INSERT OVERWRITE");
        self.peek().is_name()
            && !self.peek().is_any(RESERVED)
            && !starts_insert
            && !self.sees_watermark()
    }

    fn alias(&mut self) -> Result<Option<Ident>> {
        let present = self.eat("AS") || self.sees_unreserved_name();
        present.then(|| self.ident()).transpose()
    }

    /// A string literal; adjacent ones are joined.
    fn string(&mut self) -> Result<String> {
        if !self.peek().is_string() {
            return self.expected("a string in quotes");
        }
        let mut value = self.advance().value();
        while self.peek().is_string() {
            value += &self.advance().value();
        }
        Ok(value)
    }

    fn integer<T: FromStr>(&mut self) -> Result<T> {
        match self.peek().text.parse() {
            Ok(value) => {
                self.advance();
                Ok(value)
            }
            Err(_) if self.peek().text.parse::<u128>().is_ok() => self.expected("a smaller number"),
            Err(_) => self.expected("a whole number"),
        }
    }

    /// The text from the token at `first` to the last one used.
    fn text_since(&self, first: usize) -> &'a str {
        if first == self.at {
            return "";
        }
        &self.sql[self.token(first).start..self.token(self.at - 1).end()]
    }

    /// Like [`Self::text_since`], with any `IDENTIFIER` clause as it was written.
    fn written_since(&self, first: usize) -> &'a str {
        let start = self.token(first).start;
        &self.written[start..start + self.text_since(first).len()]
    }

    fn fail<T>(&self, error: Error) -> Result<T> {
        self.fail_at(self.at, error)
    }

    fn fail_at<T>(&self, index: usize, error: Error) -> Result<T> {
        Err(error.at(errors::place_at(self.written, self.token(index).start)))
    }

    fn expected<T>(&self, expected: &str) -> Result<T> {
        const LONGEST_SHOWN: usize = 40;
        let token = self.peek();
        let shown = token.text.chars().take(LONGEST_SHOWN).map(printable);
        let found = match token.kind {
            Kind::UnclosedQuote => {
                return self.fail(err!(PARSE_SYNTAX_ERROR, "This quote is never closed"));
            }
            Kind::UnclosedComment => {
                return self.fail(err!(
                    UNCLOSED_BRACKETED_COMMENT,
                    "This comment is never closed: comments nest, so each /* needs its own */"
                ));
            }
            Kind::End => "the end of the text".to_owned(),
            Kind::String | Kind::QuotedName => shown.collect(),
            _ => format!("'{}'", shown.collect::<String>()),
        };
        self.fail(err!(
            PARSE_SYNTAX_ERROR,
            "Syntax error at {found}: expected {expected}"
        ))
    }

    fn unsupported<T>(&self, feature: impl Display) -> Result<T> {
        self.fail(err!(UNSUPPORTED_FEATURE, "{feature} is not supported"))
    }

    /// Refuses valid Spark SQL that Alluvium does not run, if one of `phrases` comes next.
    fn refuse(&self, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => self.unsupported(phrase.trim_end_matches(" (")),
            None => Ok(()),
        }
    }

    fn incompatible<T>(&self, first: &'static str, second: &'static str) -> Result<T> {
        self.fail(err!(
            INVALID_SQL_SYNTAX,
            "{first} cannot be combined with {second}"
        ))
    }

    /// Parses a clause that may occur once into `slot`. Returns whether it came next.
    fn once<T>(
        &mut self,
        clause: &'static str,
        slot: &mut Option<T>,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<bool> {
        if !self.sees(clause) {
            return Ok(false);
        }
        if slot.is_some() {
            return self.fail(err!(DUPLICATE_CLAUSES, "{clause} is given twice"));
        }
        *slot = self.after(clause, rule)?;
        Ok(true)
    }
}

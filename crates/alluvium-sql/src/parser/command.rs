//! Tells statements apart.

use alluvium_error::{Result, err};
use itertools::Itertools;

use super::{Parser, identifier};
use crate::lexer::Kind;
use crate::{Statement, TableName, TransactionControl};

/// Statements of Spark, Delta Lake and Databricks that Alluvium does not run.
#[rustfmt::skip]
const UNSUPPORTED_STATEMENTS: &[&str] = &[
    "ADD", "DENY", "GRANT", "LOAD DATA", "RELEASE SAVEPOINT", "REVOKE", "SAVEPOINT", "SYNC",
];

/// The words after `CREATE`, `DROP`, `ALTER` or `SHOW` that name something Alluvium lacks.
#[rustfmt::skip]
const UNSUPPORTED_OBJECTS: &[&str] = &[
    "CONNECTION", "EXTERNAL LOCATION", "FOREIGN CATALOG", "GRANT", "GRANTS", "GROUPS", "INDEX",
    "PROVIDER", "RECIPIENT", "SHARE", "SHARES", "STORAGE CREDENTIAL", "USERS",
];

impl Parser<'_> {
    pub(crate) fn parse_statement(sql: &str) -> Result<Statement> {
        let masked = identifier::masked(sql, true).map(|(text, ..)| text);
        Parser::parse_all(masked.as_deref().unwrap_or(sql), |p| {
            p.written = sql;
            p.terminated_statement()
        })
    }

    pub(crate) fn markers(sql: &str, parse: fn(&mut Parser) -> Result<()>) -> Result<Vec<String>> {
        let (text, named, positional) =
            identifier::masked(sql, false).unwrap_or_else(|| (sql.to_owned(), Vec::new(), 0));
        Parser::parse_all(&text, |p| {
            p.written = sql;
            parse(p)?;
            let positional =
                (1..=positional + p.positional_parameters).map(|place| format!("?{place}"));
            let mut named: Vec<_> = named
                .into_iter()
                .chain(p.named_parameters.drain(..))
                .unique()
                .collect();
            if text != sql {
                named.sort_by_key(|marker| sql.find(marker.as_str()));
            }
            Ok(positional.chain(named).collect())
        })
    }

    pub(crate) fn terminated_statement(&mut self) -> Result<Statement> {
        if self.sees_end() {
            return self.fail(err!(PARSE_EMPTY_STATEMENT, "There is no statement to run"));
        }
        let statement = match self.sees_block() {
            true => self.outermost_block()?,
            false => self.maybe_explained()?,
        };
        if !self.sees_end() {
            return self.expected("the end of the statement");
        }
        while self.eat(";") {}
        match self.peek().kind {
            Kind::End => Ok(statement),
            _ => self.expected("only one statement"),
        }
    }

    pub(super) fn sees_end(&self) -> bool {
        self.peek().kind == Kind::End || self.sees(";")
    }

    pub(super) fn maybe_explained(&mut self) -> Result<Statement> {
        match self.eat("EXPLAIN") {
            true => self.explain(),
            false => self.statement(),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        if self.peek().is_any(&["CODEGEN", "COST", "LOGICAL"]) {
            return self.unsupported(format!("EXPLAIN {}", self.peek().text.to_ascii_uppercase()));
        }
        Ok(Statement::Explain {
            analyze: !self.sees("ANALYZE TABLE")
                && !self.sees("ANALYZE TABLES")
                && self.eat("ANALYZE"),
            verbose: self
                .eat_any(&["VERBOSE", "EXTENDED", "FORMATTED"])
                .is_some_and(|mode| mode != "FORMATTED"),
            statement: Box::new(self.statement()?),
        })
    }

    fn statement(&mut self) -> Result<Statement> {
        self.refuse(UNSUPPORTED_STATEMENTS)?;
        let first = self.peek().text.to_ascii_uppercase();
        let rule: fn(&mut Self) -> Result<Statement> = match first.as_str() {
            "SELECT" | "FROM" | "VALUES" | "TABLE" | "(" | "WITH" | "INSERT" | "DELETE"
            | "UPDATE" | "MERGE" => return self.query_or_dml(),
            "APPLY" | "AUTO" => return self.unnamed_flow(),
            "BEGIN" if self.sees_block() => return self.unsupported("A block in this place"),
            "BEGIN" => |p| p.transaction_control(TransactionControl::Begin),
            "START" if self.ahead(1).is("TRANSACTION") => {
                |p| p.transaction_control(TransactionControl::Begin)
            }
            "COMMIT" => |p| p.transaction_control(TransactionControl::Commit),
            "ROLLBACK" => |p| p.transaction_control(TransactionControl::Rollback),
            "DECLARE" => Self::declare,
            "EXECUTE" => Self::execute_immediate,
            "CALL" => Self::lone_call,
            "CREATE" if self.ahead(1).is("FLOW") => Self::create_flow,
            "DROP" if self.ahead(1).is("FLOW") => Self::drop_flow,
            "CREATE" => Self::create,
            "REPLACE" => Self::replace_table,
            "DROP" => Self::drop,
            "ALTER" => Self::alter,
            "TRUNCATE" => Self::truncate,
            "DESCRIBE" | "DESC" => Self::describe,
            "SHOW" => Self::show,
            "USE" => Self::use_namespace,
            "UNDROP" => Self::undrop,
            "COMMENT" => Self::comment_on,
            "COPY" => Self::copy,
            "REFRESH" => Self::refresh,
            "RESTORE" => Self::restore,
            "CONVERT" => Self::convert,
            "GENERATE" => Self::generate,
            "VACUUM" => Self::vacuum,
            "REORG" => Self::reorg,
            "FSCK" => Self::fsck,
            "OPTIMIZE" => Self::optimize,
            "ANALYZE" => Self::analyze,
            "SET" => Self::set,
            "RESET" => Self::reset,
            "UNSET" => Self::unset_tag,
            "LIST" => Self::list_files,
            "REMOVE" => Self::remove_widget,
            "CACHE" => Self::cache,
            "UNCACHE" => Self::uncache,
            "CLEAR" => Self::clear_cache,
            "MSCK" => Self::msck,
            "REPAIR" => Self::repair,
            _ => return self.expected("a statement such as SELECT, INSERT, MERGE or CREATE TABLE"),
        };
        self.advance();
        rule(self)
    }

    /// Fails for what follows `verb`, which takes only `supported`.
    pub(super) fn unsupported_object<T>(&self, verb: &str, supported: &str) -> Result<T> {
        self.refuse_after(verb, UNSUPPORTED_OBJECTS)?;
        self.expected(supported)
    }

    pub(super) fn refuse_after(&self, verb: &str, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => self.unsupported(format!("{verb} {phrase}")),
            None => Ok(()),
        }
    }

    fn transaction_control(&mut self, control: TransactionControl) -> Result<Statement> {
        self.eat_any(&["TRANSACTION", "WORK"]);
        self.refuse_after(
            "In a transaction,",
            &[
                "AND CHAIN",
                "ISOLATION LEVEL",
                "READ ONLY",
                "READ WRITE",
                "TO SAVEPOINT",
            ],
        )?;
        Ok(Statement::Transaction(control))
    }

    fn copy(&mut self) -> Result<Statement> {
        if self.eat("INTO") {
            self.copy_into()
        } else {
            self.copy_to()
        }
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        let table = self.table_name()?;
        if self.sees("PARTITION") {
            return Ok(Statement::TruncatePartitions(
                table,
                self.partition_spec(true)?,
            ));
        }
        Ok(Statement::Truncate(table))
    }

    /// Delta's own commands also take `'path'` for ``delta.`path` ``.
    pub(super) fn table_name_or_path(&mut self) -> Result<TableName> {
        if self.peek().is_string() {
            return Ok(TableName(vec!["delta".to_owned(), self.string()?]));
        }
        self.table_name()
    }
}

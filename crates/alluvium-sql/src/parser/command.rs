//! Tells statements apart, and parses the short ones.

use sqlparser::ast::{DateTimeField, Expr, Value};

use super::Parser;
use crate::lexer::Kind;
use crate::{
    AlterTableProperties, CreateMode, DescribeDetail, DescribeHistory, DescribeTable, DropTable,
    DropView, ErrorKind, PropertyChange, Reset, Result, Set, SetTimeZone, ShowPartitions,
    ShowTableProperties, ShowTables, Statement, TableName, Truncate,
};

/// Statements of Spark, Delta Lake and Databricks that Alluvium does not run.
#[rustfmt::skip]
const UNSUPPORTED_STATEMENTS: &[&str] = &[
    "ADD", "ANALYZE", "BEGIN", "CACHE", "CALL", "CLEAR CACHE", "COMMENT ON", "COMMIT",
    "CONVERT TO DELTA", "COPY", "DECLARE", "DENY", "EXECUTE IMMEDIATE", "FSCK", "GENERATE", "GRANT",
    "LIST", "LOAD DATA", "MSCK", "OPTIMIZE", "REFRESH", "REORG", "REPAIR", "RESTORE", "REVOKE",
    "ROLLBACK", "SET CATALOG", "SET VAR", "SET VARIABLE", "START TRANSACTION", "UNCACHE", "UNDROP",
    "USE", "VACUUM",
];

/// The words after `CREATE`, `DROP`, `ALTER` or `SHOW` that name something Alluvium lacks.
#[rustfmt::skip]
const UNSUPPORTED_OBJECTS: &[&str] = &[
    "BLOOMFILTER INDEX", "CATALOG", "CATALOGS", "COLUMNS", "CREATE TABLE", "CURRENT", "DATABASE",
    "DATABASES", "FUNCTION", "FUNCTIONS", "GLOBAL TEMP VIEW", "GLOBAL TEMPORARY VIEW", "GRANTS",
    "INDEX", "MATERIALIZED VIEW", "NAMESPACE", "NAMESPACES", "PROCEDURE", "SCHEMA", "SCHEMAS",
    "STREAMING TABLE", "TABLE EXTENDED", "TEMP FUNCTION", "TEMP TABLE", "TEMPORARY FUNCTION",
    "TEMPORARY TABLE", "VIEW", "VIEWS", "VOLUME",
];

#[rustfmt::skip]
const UNSUPPORTED_ALTERATIONS: &[&str] = &[
    "ADD", "ALTER", "CHANGE", "CLUSTER BY", "DROP", "OWNER", "PARTITION", "RECOVER", "RENAME",
    "REPLACE", "SET LOCATION", "SET OWNER", "SET SERDE", "SET TAGS",
];

impl Parser<'_> {
    pub(crate) fn terminated_statement(&mut self) -> Result<Statement> {
        if self.sees_end() {
            return self.fail(ErrorKind::Empty);
        }
        let statement = if self.eat("EXPLAIN") {
            self.explain()?
        } else {
            self.statement()?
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

    fn sees_end(&self) -> bool {
        self.peek().kind == Kind::End || self.sees(";")
    }

    fn explain(&mut self) -> Result<Statement> {
        if self.peek().is_any(&["CODEGEN", "COST", "LOGICAL"]) {
            return self.unsupported(format!("EXPLAIN {}", self.peek().text.to_ascii_uppercase()));
        }
        Ok(Statement::Explain {
            analyze: self.eat("ANALYZE"),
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
            "SELECT" | "VALUES" | "TABLE" | "(" | "WITH" | "INSERT" | "DELETE" | "UPDATE"
            | "MERGE" => return self.query_or_dml(),
            "FROM" => return self.unsupported("A statement that starts with FROM"),
            "CREATE" => Self::create,
            "REPLACE" => Self::replace_table,
            "DROP" => Self::drop,
            "ALTER" => Self::alter,
            "TRUNCATE" => Self::truncate,
            "DESCRIBE" | "DESC" => Self::describe,
            "SHOW" => Self::show,
            "SET" => Self::set,
            "RESET" => Self::reset,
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

    fn refuse_after(&self, verb: &str, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => self.unsupported(format!("{verb} {phrase}")),
            None => Ok(()),
        }
    }

    fn replace_table(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        self.create_table(CreateMode::Replace)
            .map(Statement::CreateTable)
    }

    fn drop(&mut self) -> Result<Statement> {
        let Some(object) = self.eat_any(&["TABLE", "VIEW"]) else {
            return self.unsupported_object("DROP", "TABLE or VIEW");
        };
        let if_exists = self.eat("IF EXISTS");
        let name = self.table_name()?;
        Ok(match object {
            "VIEW" => Statement::DropView(DropView { name, if_exists }),
            _ => Statement::DropTable(DropTable {
                name,
                if_exists,
                purge: self.eat("PURGE"),
            }),
        })
    }

    fn alter(&mut self) -> Result<Statement> {
        if !self.eat("TABLE") {
            return self.unsupported_object("ALTER", "TABLE");
        }
        let table = self.table_name()?;
        let change = if self.eat("SET TBLPROPERTIES") {
            PropertyChange::Set(self.properties()?)
        } else if self.eat("UNSET TBLPROPERTIES") {
            PropertyChange::Unset {
                if_exists: self.eat("IF EXISTS"),
                keys: self.parenthesized_list(Self::property_key)?,
            }
        } else {
            self.refuse_after("ALTER TABLE ...", UNSUPPORTED_ALTERATIONS)?;
            return self.expected("SET TBLPROPERTIES or UNSET TBLPROPERTIES");
        };
        Ok(Statement::AlterTableProperties(AlterTableProperties {
            table,
            change,
        }))
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        let table = self.table_name()?;
        self.refuse_after("TRUNCATE TABLE ...", &["PARTITION"])?;
        Ok(Statement::Truncate(Truncate { table }))
    }

    fn describe(&mut self) -> Result<Statement> {
        // `DESCRIBE history` describes a table of that name.
        let has_keyword = self.ahead(1).is_name() || self.ahead(1).is_string();
        if has_keyword && self.eat("HISTORY") {
            return Ok(Statement::DescribeHistory(DescribeHistory {
                table: self.table_name_or_path()?,
                limit: self.after("LIMIT", Self::integer)?,
            }));
        }
        if has_keyword && self.eat("DETAIL") {
            let table = self.table_name_or_path()?;
            return Ok(Statement::DescribeDetail(DescribeDetail { table }));
        }
        if self.starts_query(self.at) && !self.sees("TABLE") {
            return self.unsupported("DESCRIBE QUERY");
        }
        if has_keyword {
            let others = [
                "QUERY",
                "FUNCTION",
                "SCHEMA",
                "DATABASE",
                "NAMESPACE",
                "CATALOG",
            ];
            self.refuse_after("DESCRIBE", &others)?;
            self.eat("TABLE");
        }
        let extended =
            self.ahead(1).is_name() && self.eat_any(&["EXTENDED", "FORMATTED"]).is_some();
        let table = self.table_name()?;
        if self.peek().is_name() {
            return self.unsupported("DESCRIBE of a column, of a partition or AS JSON");
        }
        Ok(Statement::DescribeTable(DescribeTable { table, extended }))
    }

    /// Delta's own commands also take `'path'` for ``delta.`path` ``.
    fn table_name_or_path(&mut self) -> Result<TableName> {
        if self.peek().is_string() {
            return Ok(TableName(vec!["delta".to_owned(), self.string()?]));
        }
        self.table_name()
    }

    fn show(&mut self) -> Result<Statement> {
        self.refuse_after("SHOW", &["TABLES DROPPED"])?;
        if self.eat("TABLES") {
            let has_schema = self.eat_any(&["FROM", "IN"]).is_some();
            let schema = has_schema.then(|| self.table_name()).transpose()?;
            let has_pattern = self.eat("LIKE") || self.peek().is_string();
            let pattern = has_pattern.then(|| self.string()).transpose()?;
            Ok(Statement::ShowTables(ShowTables { schema, pattern }))
        } else if self.eat("PARTITIONS") {
            Ok(Statement::ShowPartitions(ShowPartitions {
                table: self.table_name()?,
                partition: self.partition_spec(true)?,
            }))
        } else if self.eat("TBLPROPERTIES") {
            let table = self.table_name()?;
            let key = self
                .sees("(")
                .then(|| self.parenthesized(Self::property_key));
            let key = key.transpose()?;
            Ok(Statement::ShowTableProperties(ShowTableProperties {
                table,
                key,
            }))
        } else {
            self.unsupported_object("SHOW", "TABLES, PARTITIONS or TBLPROPERTIES")
        }
    }

    fn set(&mut self) -> Result<Statement> {
        if self.eat("TIME ZONE") {
            return self.time_zone().map(Statement::SetTimeZone);
        }
        if self.sees_end() {
            return Ok(Statement::Set(Set::List));
        }
        if self.sees("- v") {
            return self.unsupported("SET -v");
        }
        let key = self.setting_key()?;
        Ok(Statement::Set(
            match self.after("=", Self::setting_value)? {
                Some(value) => Set::Assign { key, value },
                None => Set::Show { key },
            },
        ))
    }

    fn reset(&mut self) -> Result<Statement> {
        let key = (!self.sees_end()).then(|| self.setting_key()).transpose()?;
        Ok(Statement::Reset(Reset { key }))
    }

    /// A name in backticks, or a run of words, dots, dashes and colons without a space.
    fn setting_key(&mut self) -> Result<String> {
        if self.peek().kind != Kind::Word {
            return self.name();
        }
        let first = self.at;
        loop {
            let (last, next) = (self.advance(), self.peek());
            let fits =
                matches!(next.kind, Kind::Word | Kind::Number) || next.is_any(&[".", "-", ":"]);
            if !fits || next.start != last.end() {
                return Ok(self.text_since(first).to_owned());
            }
        }
    }

    fn setting_value(&mut self) -> Result<String> {
        let first = self.at;
        while !self.sees_end() {
            if matches!(
                self.peek().kind,
                Kind::UnclosedQuote | Kind::UnclosedComment
            ) {
                return self.expected("a value");
            }
            self.advance();
        }
        Ok(match self.token(first) {
            only if only.kind == Kind::QuotedName && self.at == first + 1 => only.value(),
            _ => self.text_since(first).to_owned(),
        })
    }

    fn time_zone(&mut self) -> Result<SetTimeZone> {
        if self.eat("LOCAL") {
            return Ok(SetTimeZone::Local);
        }
        if self.peek().is_string() {
            return self.string().map(SetTimeZone::Zone);
        }
        let start = self.at;
        if let Some(offset) = self.literal()?.as_ref().and_then(zone_offset) {
            return Ok(SetTimeZone::Zone(offset));
        }
        self.at = start;
        self.expected("LOCAL, a zone in quotes, or an interval in hours and minutes")
    }
}

/// `INTERVAL -8 HOURS` or `INTERVAL '5:30' HOUR TO MINUTE` as an offset such as `-08:00`.
fn zone_offset(interval: &Expr) -> Option<String> {
    let Expr::Interval(interval) = interval else {
        return None;
    };
    let Expr::Value(value) = interval.value.as_ref() else {
        return None;
    };
    let Value::SingleQuotedString(text) = &value.value else {
        return None;
    };
    let (sign, amount) = match text.trim().strip_prefix('-') {
        Some(amount) => ('-', amount),
        None => ('+', text.trim()),
    };
    let parts = amount
        .split(':')
        .map(|part| part.parse::<u16>().ok().map(u32::from));
    let parts: Vec<u32> = parts.collect::<Option<_>>()?;
    let minutes = match (
        interval.leading_field.as_ref()?,
        &interval.last_field,
        parts.as_slice(),
    ) {
        (DateTimeField::Hour, None, [hours]) => hours * 60,
        (DateTimeField::Minute, None, [minutes]) => *minutes,
        (DateTimeField::Hour, Some(_), [hours, minutes @ ..60] | [hours, minutes @ ..60, 0]) => {
            hours * 60 + minutes
        }
        _ => return None,
    };
    Some(format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60))
}

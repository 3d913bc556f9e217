//! `CREATE TABLE`, `REPLACE TABLE` and temporary views.

use std::collections::HashSet;

use super::Parser;
use crate::lexer::Kind;
use crate::{
    ColumnDefinition, CreateMode, CreateTable, CreateTempView, ErrorKind, Result, SourceExpr,
    Statement,
};

#[rustfmt::skip]
const UNSUPPORTED_TABLE_CLAUSES: &[&str] = &[
    "CLUSTER BY", "CLUSTERED BY", "CLONE", "SHALLOW CLONE", "DEEP CLONE", "LIKE", "OPTIONS",
    "STORED AS", "STORED BY", "ROW FORMAT", "SKEWED BY", "DEFAULT COLLATION", "WITH ROW FILTER",
];

const UNSUPPORTED_CONSTRAINTS: &[&str] = &["PRIMARY KEY", "FOREIGN KEY", "UNIQUE (", "CHECK ("];

enum Partitioning {
    Names(Vec<String>),
    /// Columns that the column list lacks, as Hive declares them.
    Columns(Vec<ColumnDefinition>),
}

impl Parser<'_> {
    /// Parses from after `CREATE`.
    pub(super) fn create(&mut self) -> Result<Statement> {
        let or_replace = self.eat("OR REPLACE");
        if self.eat_any(&["TEMPORARY VIEW", "TEMP VIEW"]).is_some() {
            return self.temp_view(or_replace).map(Statement::CreateTempView);
        }
        let external = self.eat("EXTERNAL TABLE");
        if !external && !self.eat("TABLE") {
            return self.unsupported_object("CREATE", "TABLE or TEMPORARY VIEW");
        }
        let mode = if or_replace {
            CreateMode::CreateOrReplace
        } else if self.eat("IF NOT EXISTS") {
            CreateMode::CreateIfNotExists
        } else {
            CreateMode::Create
        };
        let table = self.create_table(mode)?;
        if external && table.location.is_none() {
            return self.expected("the LOCATION of the external table");
        }
        Ok(Statement::CreateTable(table))
    }

    /// Parses from the table's name.
    pub(super) fn create_table(&mut self, mode: CreateMode) -> Result<Box<CreateTable>> {
        if self.sees("IF NOT EXISTS") {
            return self.incompatible("IF NOT EXISTS", "REPLACE");
        }
        let name = self.table_name()?;
        let has_columns = self.sees("(") && !self.sees_subquery();
        let columns = has_columns.then(|| self.parenthesized_list(Self::table_element));
        let mut columns = columns.transpose()?.unwrap_or_default();

        let (mut format, mut partitioning, mut location) = (None, None, None);
        let (mut comment, mut properties) = (None, None);
        while self.once("USING", &mut format, Self::delta_format)?
            || self.once("PARTITIONED BY", &mut partitioning, Self::partitioning)?
            || self.once("LOCATION", &mut location, Self::string)?
            || self.once("COMMENT", &mut comment, Self::string)?
            || self.once("TBLPROPERTIES", &mut properties, Self::properties)?
        {}
        self.refuse(UNSUPPORTED_TABLE_CLAUSES)?;

        let partitioned_by = match partitioning {
            None => Vec::new(),
            Some(Partitioning::Names(names)) => names,
            Some(Partitioning::Columns(added)) => {
                let names = added.iter().map(|column| column.name.clone()).collect();
                columns.extend(added);
                names
            }
        };
        let has_query = self.eat("AS") || self.starts_query(self.at);
        if has_query && !columns.is_empty() {
            return self.incompatible("AS query", "column definitions");
        }
        Ok(Box::new(CreateTable {
            mode,
            name,
            columns,
            partitioned_by,
            location,
            comment,
            properties: properties.unwrap_or_default(),
            query: has_query.then(|| self.query()).transpose()?,
        }))
    }

    fn delta_format(&mut self) -> Result<()> {
        let format = self.name()?;
        if !format.eq_ignore_ascii_case("delta") {
            self.at -= 1;
            return self.unsupported(format!("A table USING {format} rather than DELTA"));
        }
        Ok(())
    }

    fn table_element(&mut self) -> Result<ColumnDefinition> {
        let names_constraint = self
            .ahead(2)
            .is_any(&["CHECK", "PRIMARY", "FOREIGN", "UNIQUE"]);
        if self.sees("CONSTRAINT") && names_constraint {
            return self.unsupported("CONSTRAINT");
        }
        self.refuse(UNSUPPORTED_CONSTRAINTS)?;
        self.column_definition()
    }

    fn column_definition(&mut self) -> Result<ColumnDefinition> {
        let name = self.name()?;
        let data_type = self.data_type()?;
        let (mut not_null, mut comment, mut default, mut generated) = (None, None, None, None);
        while self.once("NOT NULL", &mut not_null, |_| Ok(()))?
            || self.once("COMMENT", &mut comment, Self::string)?
            || self.once("DEFAULT", &mut default, Self::source_expr)?
            || self.once("GENERATED", &mut generated, Self::generation)?
        {}
        self.refuse(UNSUPPORTED_CONSTRAINTS)?;
        self.refuse(&["CONSTRAINT", "REFERENCES", "UNIQUE", "MASK"])?;
        if default.is_some() && generated.is_some() {
            return self.incompatible("DEFAULT", "GENERATED ALWAYS AS");
        }
        Ok(ColumnDefinition {
            name,
            data_type,
            nullable: not_null.is_none(),
            comment,
            default,
            generated,
        })
    }

    fn generation(&mut self) -> Result<SourceExpr> {
        if self.sees("ALWAYS AS IDENTITY") || self.sees("BY DEFAULT AS IDENTITY") {
            return self.unsupported("An identity column");
        }
        self.expect("ALWAYS AS")?;
        self.parenthesized(Self::source_expr)
    }

    /// The first entry decides whether all have types.
    fn partitioning(&mut self) -> Result<Partitioning> {
        if self.ahead(2).kind == Kind::Word {
            let columns = self.parenthesized_list(Self::column_definition)?;
            return Ok(Partitioning::Columns(columns));
        }
        let names = self.parenthesized_list(|p| match p.ahead(1).text {
            "(" | "." => p.unsupported("Partitioning by anything but a top-level column"),
            _ => p.name(),
        })?;
        Ok(Partitioning::Names(names))
    }

    pub(super) fn properties(&mut self) -> Result<Vec<(String, String)>> {
        let mut seen = HashSet::new();
        self.parenthesized_list(|p| {
            let start = p.at;
            let key = p.property_key()?;
            if !seen.insert(key.clone()) {
                return p.fail_at(start, ErrorKind::RepeatedKey { key });
            }
            p.eat("=");
            Ok((key, p.property_value()?))
        })
    }

    pub(super) fn property_key(&mut self) -> Result<String> {
        // A single token, because the value may follow without `=`.
        if self.peek().is_string() {
            return Ok(self.advance().value());
        }
        Ok(self.dotted_names()?.join("."))
    }

    fn property_value(&mut self) -> Result<String> {
        let token = self.peek();
        match token.kind {
            Kind::String | Kind::RawString => self.string(),
            _ if token.is_any(&["TRUE", "FALSE"]) => Ok(self.advance().text.to_ascii_lowercase()),
            Kind::Number | Kind::Word | Kind::QuotedName => Ok(self.advance().value()),
            _ if self.sees_negative_number() => {
                self.advance();
                Ok(format!("-{}", self.advance().text))
            }
            _ => self.expected("the property's value"),
        }
    }

    fn temp_view(&mut self, or_replace: bool) -> Result<CreateTempView> {
        if self.sees("IF NOT EXISTS") {
            return self.incompatible("IF NOT EXISTS", "a temporary view");
        }
        let name = self.name()?;
        if self.sees(".") {
            return self.incompatible("A qualified name", "a temporary view");
        }
        let columns = self.sees("(").then(|| self.parenthesized_list(Self::name));
        let columns = columns.transpose()?.unwrap_or_default();
        if self.peek().is_any(&["USING", "COMMENT", "TBLPROPERTIES"]) {
            let clause = self.peek().text.to_ascii_uppercase();
            return self.unsupported(format!("{clause} on a temporary view"));
        }
        self.expect("AS")?;
        Ok(CreateTempView {
            name,
            or_replace,
            columns,
            query: self.query()?,
        })
    }
}

//! `CREATE TABLE`, `REPLACE TABLE` and `CREATE VIEW`.

use super::pipelines::Sources;
use alluvium_error::Result;
use sqlparser::ast::Query;

use super::Parser;
use super::column::Elements;
use crate::lexer::Kind;
use crate::statement::CLUSTER_BY_AUTO;
use crate::{
    Adaptation, CloneSource, ColumnDefinition, ColumnPath, CreateMode, CreateTable, CreateView,
    FileFormat, GLOBAL_TEMP, Properties, RoutineKind, SqlField, SqlType, Statement, TableName,
    TableSource, TimeTravel, backticked, parse_query, quote_identifier, quote_string,
};

#[rustfmt::skip]
const UNSUPPORTED_TABLE_CLAUSES: &[&str] = &[
    "CLUSTERED BY", "STORED BY", "ROW FORMAT", "SKEWED BY", "WITH ROW FILTER",
];

enum Partitioning {
    Names(Vec<String>),
    /// Columns that the column list lacks, as Hive declares them.
    Columns(Vec<ColumnDefinition>),
}

impl Parser<'_> {
    /// Parses from after `CREATE`.
    pub(super) fn create(&mut self) -> Result<Statement> {
        if self.sees_namespace_kind() {
            return self.create_namespace();
        }
        if self.sees_derived() {
            return self.create_derived();
        }
        if self.eat("WIDGET") {
            return self.create_widget();
        }
        if self.eat("BLOOMFILTER INDEX") {
            return self.bloom_filter_index();
        }
        let or_replace = self.eat("OR REPLACE");
        let lifetime = self.eat_any(&["TEMPORARY", "TEMP", "GLOBAL TEMPORARY", "GLOBAL TEMP"]);
        let (temporary, is_global) = (
            lifetime.is_some(),
            lifetime.is_some_and(|words| words.starts_with("GLOBAL")),
        );
        if is_global {
            self.refuse_after("CREATE GLOBAL TEMPORARY", &["TABLE"])?;
        }
        let objects: &[_] = match temporary {
            true => &["VIEW", "TABLE"],
            false => &[
                "VIEW",
                "TABLE",
                "EXTERNAL TABLE",
                "VOLUME",
                "EXTERNAL VOLUME",
                "MOUNT",
            ],
        };
        let routine = (!is_global).then(|| self.routine_kind()).flatten();
        let object = routine
            .map(RoutineKind::keyword)
            .or_else(|| self.eat_any(objects));
        let Some(object) = object else {
            return self.unsupported_object(
                "CREATE",
                "TABLE, VIEW, FUNCTION, PROCEDURE, VOLUME, SCHEMA or CATALOG",
            );
        };
        let mode = if or_replace {
            CreateMode::CreateOrReplace
        } else if self.eat("IF NOT EXISTS") {
            CreateMode::CreateIfNotExists
        } else {
            CreateMode::Create
        };
        if self.sees("IF NOT EXISTS") {
            return self.incompatible("IF NOT EXISTS", "REPLACE");
        }
        if let Some(kind) = routine {
            return self.create_routine(kind, mode, temporary);
        }
        if object == "MOUNT" {
            return self.create_mount(mode);
        } else if object.ends_with("VOLUME") {
            return self.create_volume(mode, object != "VOLUME");
        } else if object == "VIEW" {
            let mut name = self.table_name()?;
            if temporary && name.0.len() > 1 {
                return self.incompatible("A qualified name", "a temporary view");
            }
            name.0
                .splice(..0, is_global.then(|| GLOBAL_TEMP.to_owned()));
            return self.view(mode, name, temporary, false);
        }
        let table = self.create_table(mode, temporary)?;
        if object != "TABLE" && table.location.is_none() {
            return self.expected("the LOCATION of the external table");
        }
        Ok(Statement::CreateTable(table))
    }

    pub(super) fn replace_table(&mut self) -> Result<Statement> {
        let temporary = self.eat_any(&["TEMPORARY", "TEMP"]).is_some();
        self.expect("TABLE")?;
        self.create_table(CreateMode::Replace, temporary)
            .map(Statement::CreateTable)
    }

    /// Parses from the table's name.
    fn create_table(&mut self, mode: CreateMode, temporary: bool) -> Result<Box<CreateTable>> {
        let name = self.table_name()?;
        let mut elements = Elements::default();
        self.optional_list(|p| p.table_element(&mut elements))?;
        let Elements {
            mut columns,
            checks: constraints,
            keys,
        } = elements;
        let mut source = self.other_table()?;
        let (mut format, mut partitioning, mut clustering, mut location) = (None, None, None, None);
        let (mut comment, mut properties, mut options) = (None, None, None);
        while self.once("USING", &mut format, Self::table_format)?
            || self.once("STORED AS", &mut format, Self::stored_format)?
            || self.once("PARTITIONED BY", &mut partitioning, Self::partitioning)?
            || self.once("CLUSTER BY", &mut clustering, Self::clustering)?
            || self.once("LOCATION", &mut location, Self::string)?
            || self.once("COMMENT", &mut comment, Self::string)?
            || self.once("TBLPROPERTIES", &mut properties, Self::properties)?
            || self.once("OPTIONS", &mut options, Self::properties)?
            || self.once("DEFAULT COLLATION", &mut None, Self::binary_collation)?
        {}
        self.refuse(UNSUPPORTED_TABLE_CLAUSES)?;
        let mut options = options.unwrap_or_default();
        if let Some(path) = take_option(&mut options, "path")
            && location.replace(path).is_some()
        {
            return self.incompatible("The option path", "LOCATION");
        }
        if source.is_some() && (partitioning.is_some() || clustering.is_some()) {
            return self.incompatible("LIKE or CLONE", "PARTITIONED BY or CLUSTER BY");
        }
        let partitioned_by = match partitioning {
            None => Vec::new(),
            Some(Partitioning::Names(names)) => names,
            Some(Partitioning::Columns(added)) => {
                let names = added.iter().map(|column| column.name.clone()).collect();
                columns.extend(added);
                names
            }
        };
        let has_query = source.is_none() && (self.eat("AS") || self.starts_query(self.at));
        if (has_query || source.is_some())
            && !(columns.is_empty() && constraints.is_empty() && keys.is_empty())
        {
            return self.incompatible("AS query, LIKE or CLONE", "column definitions");
        }
        if has_query {
            source = Some(TableSource::Query(self.query()?));
        }
        if temporary {
            let is_shallow = matches!(&source, Some(TableSource::Clone(source)) if source.shallow);
            let faults = [
                (name.0.len() > 1, "A qualified name"),
                (location.is_some(), "LOCATION"),
                (format.flatten().is_some(), "A format other than Delta"),
                (!keys.is_empty(), "A key"),
                (is_shallow, "SHALLOW CLONE"),
            ];
            if let Some((_, clause)) = faults.into_iter().find(|(found, _)| *found) {
                return self.incompatible(clause, "a temporary table");
            }
        }
        Ok(Box::new(CreateTable {
            mode,
            name,
            temporary,
            keys,
            format: format.flatten(),
            columns,
            constraints,
            partitioned_by,
            properties: with_auto_clustering(properties, &clustering),
            clustered_by: clustering.flatten().unwrap_or_default(),
            location,
            comment,
            options,
            source,
        }))
    }

    fn other_table(&mut self) -> Result<Option<TableSource>> {
        Ok(
            match self.eat_any(&["LIKE", "SHALLOW CLONE", "DEEP CLONE", "CLONE"]) {
                None => None,
                Some("LIKE") => Some(TableSource::Like(self.table_name()?)),
                Some(kind) => Some(TableSource::Clone(Box::new(CloneSource {
                    table: self.table_name()?,
                    travel: self.time_travel()?.as_ref().map(TimeTravel::from_version),
                    shallow: kind == "SHALLOW CLONE",
                }))),
            },
        )
    }

    fn table_format(&mut self) -> Result<Option<FileFormat>> {
        match self.eat("DELTA") {
            true => Ok(None),
            false => self.file_format().map(Some),
        }
    }

    /// Hive's other formats differ from Spark's of the same name.
    fn stored_format(&mut self) -> Result<Option<FileFormat>> {
        match self.peek().is_any(&["PARQUET", "ORC", "AVRO"]) {
            true => self.file_format().map(Some),
            false => self.unsupported("STORED AS with a format other than PARQUET, ORC and AVRO"),
        }
    }

    pub(super) fn file_format(&mut self) -> Result<FileFormat> {
        let start = self.at;
        let name = self.property_value()?;
        FileFormat::named(&name).map_or_else(
            || {
                self.at = start;
                self.unsupported(format!("The format {name}"))
            },
            Ok,
        )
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

    /// The keys after `CLUSTER BY`, of which `NONE` has none. `None` for `AUTO`.
    pub(super) fn clustering(&mut self) -> Result<Option<Vec<ColumnPath>>> {
        match self.eat_any(&["AUTO", "NONE"]) {
            Some("AUTO") => Ok(None),
            Some(_) => Ok(Some(Vec::new())),
            None => self.parenthesized_list(Self::dotted_names).map(Some),
        }
    }

    fn delta_path_as_query(&mut self, fields: &[SqlField]) -> Result<(Box<Query>, String)> {
        self.expect("OPTIONS")?;
        let mut options = self.properties()?;
        match take_option(&mut options, "path") {
            Some(path) if options.is_empty() && fields.is_empty() => {
                let sql = format!("SELECT * FROM delta.{}", backticked(&path));
                Ok((parse_query(&sql)?, sql))
            }
            _ => self.unsupported("A view USING delta with more than the option path"),
        }
    }

    /// Parses from after the view's name.
    pub(super) fn view(
        &mut self,
        mode: CreateMode,
        name: TableName,
        temporary: bool,
        is_live: bool,
    ) -> Result<Statement> {
        let mut expectations = Vec::new();
        let after_list = self.token(self.closer(self.at) + 1);
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        if temporary && self.sees("(") && after_list.is("USING") {
            fields = self.parenthesized_list(Self::field)?;
        } else {
            self.optional_list(|p| {
                let first = p.at;
                if (is_live || temporary) && p.ahead(2).is("EXPECT") {
                    p.expectation()?;
                    expectations.push(p.text_since(first).to_owned());
                } else {
                    columns.push((p.name()?, p.after("COMMENT", Self::string)?));
                }
                Ok(())
            })?;
        }
        let (mut comment, mut properties, mut adaptation, mut collation) = (None, None, None, None);
        while self.once("COMMENT", &mut comment, Self::string)?
            || self.once("TBLPROPERTIES", &mut properties, Self::properties)?
            || self.once("WITH SCHEMA", &mut adaptation, Self::adaptation)?
            || self.once("DEFAULT COLLATION", &mut collation, Self::collation_name)?
        {}
        // A list of columns fixes their names.
        if adaptation == Some(Adaptation::Evolution) && !columns.is_empty() {
            adaptation = Some(Adaptation::TypeEvolution);
        }
        if temporary && !is_live {
            let faults = [
                (mode == CreateMode::CreateIfNotExists, "IF NOT EXISTS"),
                (adaptation.is_some(), "WITH SCHEMA"),
                (properties.is_some(), "TBLPROPERTIES"),
            ];
            if let Some((_, clause)) = faults.into_iter().find(|(found, _)| *found) {
                return self.incompatible(clause, "a temporary view");
            }
        }
        let is_for_pipelines =
            is_live || !expectations.is_empty() || (temporary && self.has_stream_ahead());
        if is_for_pipelines {
            self.sources = Sources::Streams;
        }
        let (query, sql) = match temporary && self.eat("USING") {
            true => self.files_as_query(&fields)?,
            false => {
                if !self.starts_query(self.at) {
                    self.expect("AS")?;
                }
                let first = self.at;
                (self.query()?, self.text_since(first).to_owned())
            }
        };
        Ok(Statement::CreateView(Box::new(CreateView {
            mode,
            name,
            temporary,
            columns,
            comment,
            properties: properties.unwrap_or_default(),
            adaptation,
            collation,
            is_for_pipelines,
            expectations,
            query,
            sql,
        })))
    }

    /// Parses from after `WITH SCHEMA`.
    pub(super) fn adaptation(&mut self) -> Result<Adaptation> {
        let found = Adaptation::ALL
            .into_iter()
            .find(|mode| self.eat(mode.keywords()));
        found.map_or_else(
            || self.expected("BINDING, COMPENSATION, TYPE EVOLUTION or EVOLUTION"),
            Ok,
        )
    }

    /// `USING format OPTIONS (path ...)`, as a call of `read_files` with the defaults of a table.
    /// Without options, the view has no rows.
    fn files_as_query(&mut self, fields: &[SqlField]) -> Result<(Box<Query>, String)> {
        let Some(format) = self.table_format()? else {
            return self.delta_path_as_query(fields);
        };
        if !fields.is_empty() && self.sees_end() {
            let nulls = fields.iter().map(|field| {
                format!(
                    "CAST(NULL AS {}) AS {}",
                    field.data_type,
                    backticked(&field.name)
                )
            });
            let sql = format!("SELECT {} LIMIT 0", nulls.collect::<Vec<_>>().join(", "));
            return Ok((parse_query(&sql)?, sql));
        }
        self.expect("OPTIONS")?;
        let mut options = self.properties()?;
        let Some(path) = take_option(&mut options, "path") else {
            return self.expected("the option path");
        };
        if !fields.is_empty() {
            options.push((
                "schema".to_owned(),
                SqlType::Struct(fields.to_vec()).to_string(),
            ));
        }
        if format == FileFormat::Csv {
            for key in ["header", "inferSchema"] {
                let value = take_option(&mut options, key).unwrap_or_else(|| "false".to_owned());
                options.push((key.to_owned(), value));
            }
        }
        let named = |(key, value): &(String, String)| {
            format!(", {} => {}", quote_identifier(key), quote_string(value))
        };
        let sql = format!(
            "SELECT * FROM read_files({}, format => '{}'{})",
            quote_string(&path),
            format.name(),
            options.iter().map(named).collect::<String>()
        );
        Ok((parse_query(&sql)?, sql))
    }
}

pub(super) fn take_option(options: &mut Properties, key: &str) -> Option<String> {
    let index = options
        .iter()
        .position(|(name, _)| name.eq_ignore_ascii_case(key))?;
    Some(options.remove(index).1)
}

/// `properties`, and the one that records `CLUSTER BY AUTO` if that was the clause.
pub(super) fn with_auto_clustering(
    properties: Option<Properties>,
    clause: &Option<Option<Vec<ColumnPath>>>,
) -> Properties {
    let mut properties = properties.unwrap_or_default();
    if *clause == Some(None) {
        take_option(&mut properties, CLUSTER_BY_AUTO);
        properties.push((CLUSTER_BY_AUTO.to_owned(), "true".to_owned()));
    }
    properties
}

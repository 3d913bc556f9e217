//! Streaming tables, materialized views and `COPY INTO`.

use super::RESERVED;
use crate::Body;
use crate::lexer::Kind;
use crate::trees;
use alluvium_error::Result;
use sqlparser::ast::{Query, TableFactor};

use super::Parser;
use super::create::with_auto_clustering;
use super::literal::string_expr;
use crate::{
    COPIED_FILES, CopyInto, CreateDerived, CreateMode, DerivedKind, Expectation, OnViolation,
    Pipeline, Statement,
};

const PRIVATE: &[&str] = &["PRIVATE", "TEMPORARY", "TEMP"];

/// What a `FROM` clause may hold beside tables.
#[derive(Default, PartialEq)]
pub(super) enum Sources {
    #[default]
    Tables,
    /// Elsewhere `stream` is a name like any other.
    Streams,
    /// One path in quotes.
    Path(Option<String>),
}

impl Parser<'_> {
    pub(super) fn derived_kind(&mut self) -> Option<DerivedKind> {
        [DerivedKind::StreamingTable, DerivedKind::MaterializedView]
            .into_iter()
            .find(|kind| self.eat(kind.keywords()))
    }

    fn expect_derived_kind(&mut self) -> Result<DerivedKind> {
        self.derived_kind()
            .map_or_else(|| self.expected("STREAMING TABLE or MATERIALIZED VIEW"), Ok)
    }

    /// Whether what follows `CREATE` is a streaming table, a materialized view or a live view.
    pub(super) fn sees_derived(&self) -> bool {
        let mut kind = if self.sees("OR") { 2 } else { 0 };
        kind += usize::from(self.ahead(kind).is_any(PRIVATE));
        let kinds = ["STREAMING", "MATERIALIZED", "LIVE", "INCREMENTAL"];
        self.sees("OR REFRESH") || self.ahead(kind).is_any(&kinds)
    }

    /// The kinds under the names that Delta Live Tables gave them.
    fn live_kind(&mut self) -> Option<DerivedKind> {
        match self.eat_any(&[
            "LIVE TABLE",
            "STREAMING LIVE TABLE",
            "INCREMENTAL LIVE TABLE",
        ])? {
            "LIVE TABLE" => Some(DerivedKind::MaterializedView),
            _ => Some(DerivedKind::StreamingTable),
        }
    }

    pub(super) fn create_derived(&mut self) -> Result<Statement> {
        let mut verb = self.eat_any(&["OR REPLACE", "OR REFRESH"]);
        let is_private = self.eat_any(PRIVATE).is_some();
        let views = [
            "LIVE VIEW",
            "STREAMING LIVE VIEW",
            "INCREMENTAL LIVE VIEW",
            "STREAMING VIEW",
            "VIEW",
        ];
        if self.eat_any(&views).is_some() {
            let name = self.table_name()?;
            if is_private && name.0.len() > 1 {
                return self.incompatible("A qualified name", "a temporary view");
            }
            return self.view(CreateMode::CreateOrReplace, name, is_private, true);
        }
        let kind = match self.live_kind() {
            Some(kind) => {
                // A pipeline runs its definitions again at each update.
                verb = verb.or((!self.sees("IF NOT EXISTS")).then_some("OR REFRESH"));
                kind
            }
            None => self.expect_derived_kind()?,
        };
        let mode = match (verb, self.eat("IF NOT EXISTS")) {
            (Some(verb), true) => return self.incompatible("IF NOT EXISTS", verb),
            (Some(_), false) => CreateMode::CreateOrReplace,
            (None, true) => CreateMode::CreateIfNotExists,
            (None, false) => CreateMode::Create,
        };
        let (name, mut columns, mut expectations) = (self.table_name()?, Vec::new(), Vec::new());
        self.optional_list(|p| {
            match p.sees("CONSTRAINT") {
                true => expectations.push(p.expectation()?),
                false => columns.push(p.column_definition()?),
            }
            Ok(())
        })?;
        let (mut partitioned_by, mut clustered_by, mut comment, mut properties) =
            (None, None, None, None);
        let mut schedule = None;
        while self.once("PARTITIONED BY", &mut partitioned_by, |p| {
            p.parenthesized_list(Self::name)
        })? || self.once("CLUSTER BY", &mut clustered_by, Self::clustering)?
            || self.once("COMMENT", &mut comment, Self::string)?
            || self.once("TBLPROPERTIES", &mut properties, Self::properties)?
            || self.eat("USING DELTA")
            || (schedule.is_none()
                && self
                    .schedule_text()?
                    .map(|text| schedule = Some(text))
                    .is_some())
        {}
        self.refuse(&["LOCATION", "WITH ROW FILTER"])?;
        let body = match kind {
            DerivedKind::StreamingTable if self.sees_end() => Body::None,
            DerivedKind::StreamingTable if self.eat("FLOW") => Body::Flow(self.flow_clause()?),
            _ => {
                self.expect("AS")?;
                let first = self.at;
                match kind {
                    DerivedKind::StreamingTable => self.streaming_query()?,
                    DerivedKind::MaterializedView => self.query()?,
                };
                Body::Query(self.text_since(first).to_owned())
            }
        };
        Ok(pipeline(Pipeline::Create(CreateDerived {
            kind,
            mode,
            keeps_rows: verb == Some("OR REFRESH"),
            name,
            columns,
            expectations,
            partitioned_by: partitioned_by.unwrap_or_default(),
            properties: with_auto_clustering(properties, &clustered_by),
            clustered_by: clustered_by.flatten().unwrap_or_default(),
            comment,
            is_private,
            schedule,
            body,
        })))
    }

    pub(crate) fn expectation(&mut self) -> Result<Expectation> {
        self.expect("CONSTRAINT")?;
        let name = self.name()?;
        self.expect("EXPECT")?;
        let predicate = self.parenthesized(Self::source_expr)?;
        let actions = [
            ("DROP ROW", OnViolation::Drop),
            ("FAIL UPDATE", OnViolation::Fail),
            ("QUARANTINE", OnViolation::Quarantine),
        ];
        let on_violation = match self
            .eat("ON VIOLATION")
            .then(|| actions.into_iter().find(|(phrase, _)| self.eat(phrase)))
        {
            None => OnViolation::Warn,
            Some(Some((_, action))) => action,
            Some(None) => return self.expected("DROP ROW, FAIL UPDATE or QUARANTINE"),
        };
        Ok(Expectation {
            name,
            predicate,
            on_violation,
        })
    }

    pub(crate) fn streaming_query(&mut self) -> Result<Box<Query>> {
        self.sources = Sources::Streams;
        self.query()
    }

    /// Whether the rest of the statement reads a stream.
    pub(super) fn has_stream_ahead(&self) -> bool {
        (self.at..self.tokens.len()).any(|at| {
            let [before, word, next] = [0, 1, 2].map(|distance| self.token(at + distance));
            let is_source = next.is("(") || (next.is_name() && !next.is_any(RESERVED));
            before.is_any(&["FROM", "JOIN"]) && word.is_any(&["STREAM", "CLOUD_FILES"]) && is_source
        })
    }

    /// `WATERMARK` is no reserved word, so it starts a clause only if `DELAY OF` follows.
    pub(super) fn sees_watermark(&self) -> bool {
        if self.sources != Sources::Streams || !self.sees("WATERMARK") {
            return false;
        }
        let mut at = self.at + 1;
        while self.token(at).kind != Kind::End
            && !self
                .token(at)
                .is_any(&[",", ")", "JOIN", "WATERMARK", "WHERE"])
        {
            if self.token(at).is("DELAY") && self.token(at + 1).is("OF") {
                return true;
            }
            at = 1 + if self.token(at).is("(") {
                self.closer(at)
            } else {
                at
            };
        }
        false
    }

    pub(super) fn watermark(&mut self, table: TableFactor) -> Result<TableFactor> {
        self.expect("WATERMARK")?;
        let time = self.expr()?;
        let name = (!self.sees("DELAY OF")).then(|| self.alias()).transpose()?;
        self.expect("DELAY OF")?;
        let Some(delay) = self.literal()? else {
            return self.expected("an interval, such as INTERVAL 10 MINUTES");
        };
        Ok(trees::watermarked(
            table,
            time,
            name.flatten(),
            delay,
            self.table_alias()?,
        ))
    }

    pub(super) fn refresh(&mut self) -> Result<Statement> {
        self.refuse_after("REFRESH", &["FOREIGN"])?;
        let Some(kind) = self.derived_kind() else {
            return self.refresh_cached();
        };
        let (name, full) = (self.table_name()?, self.eat("FULL"));
        self.refuse(&["ASYNC"])?;
        self.eat("SYNC");
        Ok(pipeline(Pipeline::Refresh { kind, name, full }))
    }

    pub(super) fn drop_derived(&mut self, kind: DerivedKind) -> Result<Statement> {
        Ok(pipeline(Pipeline::Drop {
            kind,
            if_exists: self.eat("IF EXISTS"),
            name: self.table_name()?,
        }))
    }

    /// A stream or a path, where the statement allows one and one comes next.
    pub(super) fn other_source(&mut self) -> Result<Option<TableFactor>> {
        let (name, args, hints) = if self.sources == Sources::Path(None) && self.peek().is_string()
        {
            self.sources = Sources::Path(Some(self.string()?));
            (
                vec![sqlparser::ast::Ident::new(COPIED_FILES)].into(),
                None,
                Vec::new(),
            )
        } else if self.sources == Sources::Streams
            && (self.eat("STREAM") || self.sees("CLOUD_FILES ("))
        {
            let (name, args) = match self.sees("(") {
                true => self.parenthesized(Self::name_and_arguments)?,
                false => self.name_and_arguments()?,
            };
            let options = self.after("WITH", Self::copy_options)?.unwrap_or_default();
            let texts = ["STREAM".to_owned()]
                .into_iter()
                .chain(options.into_iter().flat_map(<[String; 2]>::from));
            (name, args, texts.map(string_expr).collect())
        } else {
            return Ok(None);
        };
        Ok(Some(TableFactor::Table {
            name,
            alias: self.table_alias()?,
            args,
            with_hints: hints,
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        }))
    }

    /// Parses from after `COPY INTO`.
    pub(super) fn copy_into(&mut self) -> Result<Statement> {
        let table = self.table_name()?;
        let by_position = self.eat("BY POSITION");
        let columns = self.optional_list(Self::name)?;
        self.expect("FROM")?;
        self.sources = Sources::Path(None);
        let query = self
            .sees("(")
            .then(|| self.parenthesized(Self::query))
            .transpose()?;
        let path = match (std::mem::take(&mut self.sources), &query) {
            (Sources::Path(Some(path)), _) => path,
            (_, None) => self.string()?,
            _ => return self.expected("a query that reads FROM 'path'"),
        };
        self.refuse(&["WITH ("])?;
        let (
            mut format,
            mut validate,
            mut files,
            mut pattern,
            mut format_options,
            mut copy_options,
        ) = (None, None, None, None, None, None);
        while self.once("FILEFORMAT =", &mut format, Self::file_format)?
            || self.once("VALIDATE", &mut validate, Self::validated_rows)?
            || self.once("FILES =", &mut files, |p| {
                p.parenthesized_list(Self::string)
            })?
            || self.once("PATTERN =", &mut pattern, Self::string)?
            || self.once("FORMAT_OPTIONS", &mut format_options, Self::properties)?
            || self.once("COPY_OPTIONS", &mut copy_options, Self::properties)?
        {}
        let Some(format) = format else {
            return self.expected("FILEFORMAT = and a format, such as CSV");
        };
        if files.is_some() && pattern.is_some() {
            return self.incompatible("FILES", "PATTERN");
        }
        let (format_options, copy_options) = (
            format_options.unwrap_or_default(),
            copy_options.unwrap_or_default(),
        );
        Ok(pipeline(Pipeline::CopyInto(CopyInto {
            table,
            by_position,
            columns,
            path,
            query,
            format,
            validate,
            files,
            pattern,
            format_options,
            copy_options,
        })))
    }

    fn validated_rows(&mut self) -> Result<Option<usize>> {
        if self.eat("ALL") || !self.ahead(1).is("ROWS") {
            return Ok(None);
        }
        let rows = self.integer()?;
        self.expect("ROWS")?;
        Ok(Some(rows))
    }
}

pub(super) fn pipeline(statement: Pipeline) -> Statement {
    Statement::Pipeline(Box::new(statement))
}

//! What a streaming table or a materialized view keeps in its own log: its query and its progress.
//!
//! Both are one metadata domain, so two refreshes at once conflict. `docs/pipelines.md` gives the
//! format, which later versions must go on reading.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvium_engine::bind::{Context, LoadedRelations};
use alluvium_error::Error;
use alluvium_log::{Action, Add, DomainMetadata, Snapshot, StructType};
use alluvium_spark::parse_time_zone;
use alluvium_sql::{DerivedKind, OnViolation, parse_query, parse_streaming_query};
use alluvium_warehouse::CurrentSchema;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use crate::errors;
use crate::format::{FORMAT, NEWEST_FORMAT, OTHER_FOLDER, decode};
use crate::source::{Inputs, Position};

pub(crate) const DOMAIN: &str = "alluvium.pipeline";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Derivation {
    pub(super) format: u64,
    pub(super) query: Query,
    /// The locations of the Delta tables that the query read when it last ran.
    pub reads: BTreeSet<String>,
    /// The location of the side table.
    pub quarantine: Option<String>,
    /// Counts the commits that set this, and never starts again.
    pub(super) batch: i64,
    /// What the side table must get for that batch.
    pub(super) quarantined: Option<Quarantined>,
    pub(super) progress: Progress,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Query {
    pub sql: String,
    pub catalog: String,
    pub schema: String,
    pub time_zone: String,
    /// The URL of the folder in which the query's relative paths start, if it has any. Format 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// Whether the statement listed the table's columns, rather than leaving them to the query.
    pub declares_columns: bool,
    pub expectations: Vec<Expectation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Expectation {
    pub name: String,
    pub sql: String,
    #[serde(with = "Violation")]
    pub on_violation: OnViolation,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OnViolation", rename_all = "snake_case")]
enum Violation {
    Warn,
    Drop,
    Fail,
    Quarantine,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Quarantined {
    pub files: Vec<Add>,
    pub replaces: bool,
    /// The columns of `files`, which wait in the main table's folder. Format 2; in format 1 the
    /// files lie in the side table's folder, ready to be committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<StructType>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Progress {
    StreamingTable(BTreeMap<String, Position>),
    MaterializedView(Basis),
}

/// What a materialized view's rows were computed from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Basis {
    /// A digest of the bound query, or none if running it again could give other rows.
    pub meaning: Option<String>,
    /// By location, the id and the version of each table.
    pub versions: BTreeMap<String, (String, i64)>,
    /// The name of the file that has each group's running totals.
    pub totals: Option<String>,
}

impl Derivation {
    pub fn of(snapshot: &Snapshot) -> Result<Option<Self>> {
        let decode = |text: &str| {
            decode(
                text.as_bytes(),
                &format!("the pipeline state of {}", snapshot.location()),
            )
        };
        snapshot.domain(DOMAIN).map(decode).transpose()
    }

    pub fn kind(&self) -> DerivedKind {
        match self.progress {
            Progress::StreamingTable(_) => DerivedKind::StreamingTable,
            Progress::MaterializedView(_) => DerivedKind::MaterializedView,
        }
    }

    /// The commit of each source that would make a refresh worth while, unless some source has none.
    pub fn awaited_commits(&self) -> Option<Vec<(String, i64)>> {
        match &self.progress {
            Progress::MaterializedView(basis) => basis.meaning.as_ref().map(|_| {
                basis
                    .versions
                    .iter()
                    .map(|(location, (_, version))| (location.clone(), version + 1))
                    .collect()
            }),
            Progress::StreamingTable(positions) => {
                let awaited = |position: &Position| match position {
                    Position::Table { location, offset } => {
                        Some((location.clone(), offset.version))
                    }
                    Position::Files { .. } => None,
                };
                positions.values().map(awaited).collect()
            }
        }
    }

    pub(super) fn to_action(&self) -> Result<Action> {
        let has_waiting_rows = self
            .quarantined
            .as_ref()
            .is_some_and(|batch| batch.columns.is_some());
        let is_newest = self.query.folder.is_some() || has_waiting_rows;
        let stored = Self {
            format: if is_newest { NEWEST_FORMAT } else { FORMAT },
            ..self.clone()
        };
        Ok(Action::DomainMetadata(DomainMetadata {
            domain: DOMAIN.to_owned(),
            configuration: serde_json::to_string(&stored).map_err(Error::from)?,
            removed: false,
        }))
    }

    /// Names, paths and times mean what they did when the table was defined, whoever refreshes it.
    pub(super) fn context<'a>(
        &self,
        outer: &Context<'a>,
        streams: Option<Arc<Inputs>>,
    ) -> Result<Context<'a>> {
        let current = CurrentSchema {
            catalog: self.query.catalog.clone(),
            schema: self.query.schema.clone(),
        };
        let mut context = outer.lasting(current, self.query.folder.as_ref());
        context.env.time_zone = parse_time_zone(&self.query.time_zone)?;
        context.streams = streams.map(|inputs| inputs as _);
        Ok(context)
    }

    pub(super) async fn bind(&mut self, context: &Context<'_>) -> Result<LogicalPlan> {
        let query = match self.kind() {
            DerivedKind::StreamingTable => parse_streaming_query(&self.query.sql),
            DerivedKind::MaterializedView => parse_query(&self.query.sql),
        };
        let query = query?;
        let relations = LoadedRelations::of_query(context, &query, &[]).await;
        let reads = context
            .snapshots()
            .keys()
            .map(ToString::to_string)
            .collect();
        let rows = context.binder(&relations).query(&query)?;
        // Format 1 does not say where a relative path starts, but it tells what was read.
        if let Some(folder) = context.paths.used_current_folder()?
            && !self.reads.is_subset(&reads)
        {
            return Err(errors::invalid_path(folder, OTHER_FOLDER));
        }
        self.reads = reads;
        alluvium_engine::rules::in_time_zone(rows, context.env.time_zone)
    }
}

//! The state that a streaming table or a materialized view keeps in its own log: its query and its
//! progress.
//!
//! Both are stored in one metadata domain, so two concurrent refreshes conflict
//! (PROTOCOL.md, "Domain Metadata"). `docs/pipelines.md` specifies the format, which later releases
//! must keep reading.

use super::flow::Flow;
use super::text::Text;
use crate::state::State;
use alluvium_sql::ColumnPath;
use std::collections::{BTreeMap, BTreeSet};

use alluvium_error::Error;
use alluvium_log::{Action, Add, DomainMetadata, Snapshot, StructType};
use alluvium_sql::{DerivedKind, OnViolation};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::format::{FORMAT, decode};
use crate::source::Position;

pub(crate) const DOMAIN: &str = "alluvium.pipeline";

/// The content of the [`DOMAIN`] metadata domain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Derivation {
    pub(super) format: u64,
    pub(super) query: Query,
    /// The locations of the Delta tables that the query read when it last ran.
    pub(super) reads: BTreeSet<String>,
    /// The location of the side table, which gets the quarantined rows.
    pub quarantine: Option<String>,
    /// The number of the last batch. It grows with each commit of this record, and is not reset by
    /// a full refresh or a redefinition.
    pub(super) batch: i64,
    /// The rows of that batch that must be moved to the side table.
    pub(super) quarantined: Option<Quarantined>,
    pub(super) progress: Progress,
    /// What the query keeps between batches. It needs format 4, as do the next three.
    #[serde(default, skip_serializing_if = "State::is_empty")]
    pub(super) state: State,
    /// In the order in which they were created.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) flows: Vec<Flow>,
    /// The events that all flows of `AUTO CDC` keep together.
    #[serde(default, skip_serializing_if = "State::is_empty")]
    pub(super) events: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) layout: Option<AwaitedLayout>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Query {
    /// Its `sql` is empty if the table has only flows.
    #[serde(flatten)]
    pub text: Text,
    /// Whether the statement listed the table's columns, rather than leaving them to the query.
    pub declares_columns: bool,
    /// As in [`Flow::changes_rows`]. Needs format 4.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_rows: bool,
    pub expectations: Vec<Expectation>,
}

/// The partitioning and clustering of a table that has no columns until its first flow.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AwaitedLayout {
    pub partitioned_by: Vec<String>,
    pub clustered_by: Vec<ColumnPath>,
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
    /// Whether these rows replace the side table's, as after a full refresh.
    pub replaces: bool,
    /// The schema of `files`, which are staged in the main table's folder. Needs format 2. In
    /// format 1 it is `None`, and the files are already in the side table's folder, ready to be
    /// committed.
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
    /// A digest of what the query meant (see `digest.rs`). `None` if the query could give other
    /// rows from the same table versions, for example with `rand()`.
    pub meaning: Option<String>,
    /// For each source table's location, its table id and the version that was read.
    pub versions: BTreeMap<String, (String, i64)>,
    /// A file of running totals in format 1. The next refresh is a full one, and deletes it.
    pub totals: Option<String>,
}

impl Derivation {
    /// Whether the state has the values of change events, from which the table's rows are computed.
    pub fn keeps_values(&self) -> Result<bool> {
        let rules = self
            .flows
            .iter()
            .map(Flow::change_rules)
            .collect::<Result<Vec<_>>>()?;
        Ok(rules.iter().flatten().any(|rules| {
            rules.tracked.is_some()
                || rules.ignored_nulls != alluvium_sql::ColumnChoice::Only(Vec::new())
        }))
    }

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

    /// The location of each source and its next unread version. Until one of those commits exists,
    /// a refresh has nothing to do. `None` if commits alone cannot tell, as for a folder of files
    /// or a query that is not repeatable.
    pub fn awaited_commits(&self) -> Option<Vec<(String, i64)>> {
        match &self.progress {
            Progress::MaterializedView(basis) => basis.meaning.as_ref().map(|_| {
                basis
                    .versions
                    .iter()
                    .map(|(location, (_, version))| (location.clone(), version + 1))
                    .collect()
            }),
            Progress::StreamingTable(_) => {
                let awaited = |position: Position| match position {
                    Position::Table { location, offset } => Some((location, offset.version)),
                    Position::Files { .. } | Position::Kafka(_) => None,
                };
                let running = self.all_flows().into_iter().filter(|flow| !flow.is_done);
                running
                    .flat_map(|flow| flow.positions.into_values())
                    .map(awaited)
                    .collect()
            }
        }
    }

    /// The locations of the Delta tables that the query and the flows read when they last ran.
    pub fn sources(&self) -> impl Iterator<Item = &String> {
        self.reads
            .iter()
            .chain(self.flows.iter().flat_map(|flow| &flow.reads))
    }

    /// A streaming table's flows. Its own query comes first, as a flow without a name.
    pub(super) fn all_flows(&self) -> Vec<Flow> {
        let own = match &self.progress {
            Progress::StreamingTable(positions) if !self.query.text.sql.is_empty() => Some(Flow {
                reads: self.reads.clone(),
                positions: positions.clone(),
                state: self.state.clone(),
                changes_rows: self.query.changes_rows,
                ..Flow::new(String::new(), self.query.text.clone())
            }),
            _ => None,
        };
        own.into_iter().chain(self.flows.clone()).collect()
    }

    pub(super) fn flow(&self, name: &str) -> Option<Flow> {
        self.all_flows().into_iter().find(|flow| flow.name == name)
    }

    /// Adds `flow`, or puts it in place of the one of its name.
    pub(super) fn set_flow(&mut self, flow: Flow) {
        if flow.name.is_empty() {
            (self.progress, self.query.changes_rows) =
                (Progress::StreamingTable(flow.positions), flow.changes_rows);
            (self.query.text, self.reads, self.state) = (flow.text, flow.reads, flow.state);
        } else if let Some(old) = self.flows.iter_mut().find(|old| old.name == flow.name) {
            *old = flow;
        } else {
            self.flows.push(flow);
        }
    }

    /// Makes a streaming table read all its sources again.
    pub(super) fn start_again(&mut self) {
        (self.progress, self.state, self.events) = (
            Progress::StreamingTable(BTreeMap::new()),
            State::default(),
            State::default(),
        );
        for flow in &mut self.flows {
            (flow.positions, flow.state, flow.is_done) = Default::default();
        }
    }

    pub(super) fn states(&self) -> Vec<&State> {
        let all = [&self.state, &self.events]
            .into_iter()
            .chain(self.flows.iter().map(|flow| &flow.state));
        all.filter(|state| !state.is_empty()).collect()
    }

    /// The oldest format that can hold the record, so that older releases can read it.
    fn oldest_format(&self) -> u64 {
        let text = &self.query.text;
        let reads_kafka = matches!(&self.progress, Progress::StreamingTable(positions) if positions.values().any(|position| position.in_kafka().is_some()));
        let has_waiting_rows = self
            .quarantined
            .as_ref()
            .is_some_and(|batch| batch.columns.is_some());
        if reads_kafka
            || self.query.changes_rows
            || !self.states().is_empty()
            || !self.flows.is_empty()
            || text.sql.is_empty()
            || text.live
            || !text.views.is_empty()
        {
            4
        } else if text.legacy {
            3
        } else if text.folder.is_some() || has_waiting_rows {
            2
        } else {
            FORMAT
        }
    }

    pub(super) fn to_action(&self) -> Result<Action> {
        let stored = Self {
            format: self.oldest_format(),
            ..self.clone()
        };
        Ok(Action::DomainMetadata(DomainMetadata {
            domain: DOMAIN.to_owned(),
            configuration: serde_json::to_string(&stored).map_err(Error::from)?,
            removed: false,
        }))
    }
}

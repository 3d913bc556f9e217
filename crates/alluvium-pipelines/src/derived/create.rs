//! `CREATE STREAMING TABLE` and `CREATE MATERIALIZED VIEW`.
//!
//! Binding checks the query, refuses dependency cycles and derives the table's schema. The
//! [`Definition`] that results does the rest.

use super::output::DOMAINS;
use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Bound;
use alluvium_engine::rules::{Rules, check_no_reserved_property, session_properties};
use alluvium_engine::table::{check_distinct, schema_of_columns, schema_of_rows};
use alluvium_log::{StructType, TableDefinition, canonical_property_key};
use alluvium_sql::{Body, CreateDerived, CreateMode, DerivedKind};
use alluvium_warehouse::TableId;
use datafusion::error::Result;

use super::definition::{Change, DELETION_VECTORS, Definition, check_no_cycle};
use super::derivation::{AwaitedLayout, Basis, Expectation, Progress, Query};
use super::expectations::bind_expectation;
use super::flow::Flow;
use super::text::Text;
use super::{Derivation, Output, flow_definition, open};
use crate::errors;
use crate::format::FORMAT;
use crate::schedule::{self, Timetable};

/// The default properties: the change data feed is for downstream tables to read, and batches
/// would otherwise leave ever more small files.
const PROPERTIES: [(&str, &str); 3] = [
    ("delta.enableChangeDataFeed", "true"),
    DOMAINS,
    ("delta.autoOptimize.autoCompact", "true"),
];

pub async fn bind(context: &Context<'_>, sql: &CreateDerived) -> Result<Bound> {
    let name = context.current.entry_name(&sql.name)?;
    check_no_reserved_property(&sql.properties)?;
    check_distinct(sql.expectations.iter().map(|rule| rule.name.as_str()))?;
    sql.schedule
        .iter()
        .try_for_each(|clause| Timetable::new(context, clause).map(drop))?;
    let mut definition = Definition {
        name: name.clone(),
        keywords: format!("CREATE {}", sql.kind.keywords()),
        change: None,
    };
    let old = match (
        context
            .session
            .warehouse
            .content(&TableId::Named(name.clone()))
            .await?,
        sql.mode,
    ) {
        (None, _) => None,
        (Some(_), CreateMode::CreateIfNotExists) => return Ok(definition.into()),
        (Some(_), CreateMode::Create) => return Err(errors::table_exists(&name).into()),
        (Some(_), _) => Some(open(context, &sql.name, sql.kind).await?),
    };
    let (old, previous) = old.unzip();
    let kept = previous
        .as_ref()
        .filter(|_| sql.keeps_rows && sql.kind == DerivedKind::StreamingTable);
    let mut derivation = derivation(context, sql, previous.as_ref(), kept).await?;

    // A new table has no folder yet. It has no ledger to read either, so any will do.
    let warehouse = &context.session.warehouse;
    let folder = old.as_ref().map_or_else(
        || warehouse.location(warehouse.catalog()?.managed_root()),
        |old| Ok(old.log.location().clone()),
    )?;
    let (mut flow, mut trial) = (None, None);
    let mut rows = None;
    if sql.kind == DerivedKind::MaterializedView {
        let inner = derivation.query.text.context(context, None)?;
        rows = Some(
            derivation
                .query
                .text
                .bind(&inner, sql.kind, &mut derivation.reads)
                .await?,
        );
        derivation.query.text.settle(&inner)?;
    } else if let Some(stated) = stated_flow(context, sql, &derivation, &name.table).await? {
        flow = Some(stated.name.clone());
        let bound =
            flow_definition::define(context, stated, kept, &mut derivation, &folder).await?;
        rows = Some(bound.shape().clone());
        trial = Some(bound);
    }
    check_no_cycle(context, &name, &derivation, old.as_ref()).await?;

    // A table that is filled by flows keeps the columns that they have given it.
    let known = old
        .as_ref()
        .filter(|_| kept.is_some())
        .map(|old| old.descriptor().schema().clone());
    let schema = match &rows {
        _ if !sql.columns.is_empty() => schema_of_columns(&sql.columns)?,
        Some(rows) if derivation.all_flows().len() <= 1 => {
            schema_of_rows(rows.schema().as_arrow())?
        }
        _ => known.unwrap_or_default(),
    };
    let mut layout = AwaitedLayout {
        partitioned_by: sql.partitioned_by.clone(),
        clustered_by: sql.clustered_by.clone(),
    };
    derivation.layout = schema
        .fields
        .is_empty()
        .then(|| std::mem::take(&mut layout));
    let stated = table_definition(context, sql, schema, layout.partitioned_by);
    let defined = Output::define(context, name, old.clone(), stated, layout.clustered_by).await?;
    Rules::check_definition(context, &defined.table)?;
    let mut output =
        match old.filter(|old| kept.is_some() && !old.descriptor().schema().fields.is_empty()) {
            Some(old) => Output::of(old)?.with_statement(sql, &defined)?,
            None => defined,
        };
    if let Some(trial) = &trial {
        output = flow_definition::prepare_table(context, trial, &derivation, output)?;
    } else if let Some(rows) = rows {
        derivation
            .query
            .expectations
            .iter()
            .try_for_each(|rule| bind_expectation(context, &rule.sql, &rows).map(drop))?;
        if derivation.query.declares_columns {
            output.store(context, rows)?;
        }
    }
    definition.change = Some(Box::new(Change {
        output,
        derivation,
        previous,
        flow,
        is_private: Some(sql.is_private),
        operation: None,
    }));
    Ok(definition.into())
}

/// The record of the table as `sql` defines it. It goes on from `kept`, if the rows are kept.
async fn derivation(
    context: &Context<'_>,
    sql: &CreateDerived,
    previous: Option<&Derivation>,
    kept: Option<&Derivation>,
) -> Result<Derivation> {
    let expectation = |rule: &alluvium_sql::Expectation| Expectation {
        name: rule.name.clone(),
        sql: rule.predicate.sql.clone(),
        on_violation: rule.on_violation,
    };
    let own = match &sql.body {
        Body::Query(query) => query,
        Body::Flow(_) | Body::None => "",
    };
    Ok(Derivation {
        format: FORMAT,
        query: Query {
            text: Text::new(context, own, sql.kind, sql.keeps_rows).await?,
            declares_columns: !sql.columns.is_empty(),
            changes_rows: false,
            expectations: sql.expectations.iter().map(expectation).collect(),
        },
        reads: Default::default(),
        quarantine: None,
        batch: previous.map_or(0, |previous| previous.batch),
        quarantined: None,
        progress: match (kept, sql.kind) {
            (Some(kept), _) => kept.progress.clone(),
            (_, DerivedKind::StreamingTable) => Progress::StreamingTable(BTreeMap::new()),
            (_, DerivedKind::MaterializedView) => Progress::MaterializedView(Basis::default()),
        },
        state: kept.map(|kept| kept.state.clone()).unwrap_or_default(),
        flows: kept.map(|kept| kept.flows.clone()).unwrap_or_default(),
        events: kept.map(|kept| kept.events.clone()).unwrap_or_default(),
        layout: None,
    })
}

/// The flow that the statement of a streaming table defines, if any.
async fn stated_flow(
    context: &Context<'_>,
    sql: &CreateDerived,
    derivation: &Derivation,
    table: &str,
) -> Result<Option<Flow>> {
    match &sql.body {
        Body::Flow(flow) => flow_definition::stated(context, table, flow, derivation)
            .await
            .map(Some),
        Body::Query(_) | Body::None => Ok(derivation.flow("")),
    }
}

fn table_definition(
    context: &Context,
    sql: &CreateDerived,
    schema: StructType,
    partition_columns: Vec<String>,
) -> TableDefinition {
    let mut properties =
        BTreeMap::from(PROPERTIES.map(|(key, value)| (key.to_owned(), value.to_owned())));
    // A refresh changes single rows of a view.
    properties.extend(
        (sql.kind == DerivedKind::MaterializedView)
            .then(|| (DELETION_VECTORS.to_owned(), "true".to_owned())),
    );
    properties.extend(session_properties(context));
    properties.extend(
        stated_properties(sql).map(|(key, value)| (canonical_property_key(key), value.to_owned())),
    );
    TableDefinition {
        schema,
        partition_columns,
        properties,
        description: sql.comment.clone(),
        ..TableDefinition::default()
    }
}

fn stated_properties(sql: &CreateDerived) -> impl Iterator<Item = (&str, &str)> {
    let schedule = sql
        .schedule
        .as_deref()
        .map(|clause| (schedule::PROPERTY, clause));
    sql.properties
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .chain(schedule)
}

impl Output {
    /// For `CREATE OR REFRESH` on an existing table: applies the statement's comment and
    /// properties. The rows are kept, so columns, partitioning and clustering must match `stated`.
    fn with_statement(mut self, sql: &CreateDerived, stated: &Self) -> Result<Self> {
        let (old, new) = (&self.table, &stated.table);
        let same_columns = sql.columns.is_empty() || old.arrow_schema() == new.arrow_schema();
        if !same_columns
            || old.metadata().partition_columns != new.metadata().partition_columns
            || !self.has_keys_of(stated)
        {
            return Err(errors::unsupported(
                "Other columns, partitioning or clustering keys in CREATE OR REFRESH, which keeps the rows (use CREATE OR REPLACE),",
            ));
        }
        let mut edit = old.edit();
        edit.set_description(sql.comment.clone());
        let changed = edit
            .finish()
            .and_then(|table| table.with_properties(stated_properties(sql), [""; 0]))?;
        if (changed.metadata(), changed.protocol()) != (old.metadata(), old.protocol()) {
            self.table = Arc::new(changed);
        }
        Ok(self)
    }
}

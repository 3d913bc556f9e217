//! Commits the definition of a derived table or of one of its flows, and does the first refresh.
//!
//! The quarantine table is created first, if an expectation needs one. For a materialized view, the
//! definition and the first rows are one commit.

use std::collections::BTreeSet;
use std::fmt;

use alluvium_catalog::QualifiedName;
use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::columns;
use alluvium_engine::table::Table;
use alluvium_engine::transaction::Operation;
use alluvium_sql::{DerivedKind, OnViolation};
use arrow::datatypes::Schema;
use datafusion::error::Result;

use super::derivation::Quarantined;
use super::quarantine::{prepare_quarantine, settle_quarantine};
use super::{Derivation, Output, materialized, streaming};
use crate::metrics::RESULT;
use crate::{errors, state};

pub(super) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";

pub(super) struct Definition {
    pub name: QualifiedName,
    /// The start of the statement, for `EXPLAIN`.
    pub keywords: String,
    /// `None` if there is nothing to do, as for `IF NOT EXISTS` when the table exists.
    pub change: Option<Box<Change>>,
}

pub(super) struct Change {
    pub output: Output,
    pub derivation: Derivation,
    pub previous: Option<Derivation>,
    /// The flow to run afterwards.
    pub flow: Option<String>,
    /// `None` leaves it as it is.
    pub is_private: Option<bool>,
    /// For the history, unless it is the table that is defined.
    pub operation: Option<Operation>,
}

/// Fails if the new query reads `old` or its quarantine table, directly or through other derived
/// tables. A table that does not exist yet cannot be part of a cycle.
pub(super) async fn check_no_cycle(
    context: &Context<'_>,
    name: &QualifiedName,
    derivation: &Derivation,
    old: Option<&Table>,
) -> Result<()> {
    let Some(old) = old else {
        return Ok(());
    };
    let own = [
        Some(old.log.location().url().to_string()),
        Derivation::of(&old.snapshot)?.and_then(|old| old.quarantine),
    ];
    let (mut waiting, mut seen) = (
        Vec::from_iter(derivation.sources().cloned()),
        BTreeSet::new(),
    );
    while let Some(location) = waiting.pop() {
        if own.contains(&Some(location.clone())) {
            return Err(errors::pipeline_cycle(name).into());
        }
        let log = context
            .session
            .warehouse
            .log(&alluvium_warehouse::folder_url(&location)?)?;
        if seen.insert(location)
            && let Some(snapshot) = log.try_latest().await?
        {
            waiting.extend(
                Derivation::of(&snapshot)?
                    .into_iter()
                    .flat_map(|source| Vec::from_iter(source.sources().cloned())),
            );
        }
    }
    Ok(())
}

impl Definition {
    async fn define(&self, change: &Change, driver: &Driver) -> Result<Outcome> {
        let (context, output, mut derivation) = (
            Context::without_params(&driver.state)?,
            &change.output,
            change.derivation.clone(),
        );
        if let Some(previous) = &change.previous {
            settle_quarantine(output, previous, driver).await?;
        }
        if derivation
            .query
            .expectations
            .iter()
            .any(|rule| rule.on_violation == OnViolation::Quarantine)
        {
            derivation.quarantine =
                Some(prepare_quarantine(&context, &self.name, output, driver).await?);
        }
        if derivation.kind() == DerivedKind::MaterializedView {
            let refresh = materialized::bind(
                &context,
                output.clone(),
                derivation,
                Some("the view is new"),
            )
            .await?;
            let outcome = output.register(refresh.run(driver).await, driver).await?;
            return self.set_privacy(change, driver).await.map(|()| outcome);
        }
        let stated = |derivation: &Derivation| {
            (
                derivation.query.clone(),
                derivation.quarantine.clone(),
                derivation.flows.clone(),
                derivation.layout.clone(),
            )
        };
        if output.is_redefined()
            || change.previous.as_ref().map(stated) != Some(stated(&derivation))
        {
            commit(change, derivation, driver).await?;
        }
        self.set_privacy(change, driver).await?;
        let refresh = streaming::Refresh {
            output: output.clone(),
            full: false,
        };
        refresh
            .catch_up(Vec::from_iter(change.flow.clone()), driver)
            .await
    }

    async fn set_privacy(&self, change: &Change, driver: &Driver) -> Result<()> {
        match change.is_private {
            Some(is_private) => {
                driver
                    .session
                    .warehouse
                    .set_private(&self.name, is_private)
                    .await
            }
            None => Ok(()),
        }
    }
}

/// Commits a streaming table's new record.
async fn commit(change: &Change, mut derivation: Derivation, driver: &Driver) -> Result<()> {
    let output = &change.output;
    derivation.batch += 1;
    let emptied = Quarantined {
        files: Vec::new(),
        replaces: true,
        columns: None,
    };
    derivation.quarantined =
        (derivation.quarantine.is_some() && output.starts_empty()).then_some(emptied);
    let had_columns = output
        .base
        .as_ref()
        .is_some_and(|base| !base.table().schema().fields.is_empty());
    let operation = match output.starts_empty() && had_columns {
        true => Operation::ReplaceStreamingTable,
        false => change.operation.unwrap_or(Operation::CreateStreamingTable),
    };
    let mut commit = output.begin(operation, false).await?;
    commit.extend([derivation.to_action()?]);
    output
        .register(driver.publish(commit).await, driver)
        .await?;
    if change
        .previous
        .as_ref()
        .is_some_and(|previous| !previous.states().is_empty())
    {
        let swept =
            state::sweep(output.log.location(), derivation.batch, derivation.states()).await;
        driver
            .session
            .warn_of("Old files of the table's state could not be deleted", swept);
    }
    Ok(())
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.keywords, self.name)
    }
}

impl Command for Definition {
    fn result_schema(&self) -> Schema {
        columns(RESULT)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            match &self.change {
                Some(change) => self.define(change, driver).await,
                None => Ok(Outcome::default()),
            }
        })
    }
}

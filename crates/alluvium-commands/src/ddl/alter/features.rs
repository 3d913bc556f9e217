//! `ALTER TABLE ... DROP FEATURE`, in two commits:
//!
//! 1. The table stops using the feature, and the data files that depend on it are rewritten.
//! 2. The feature is removed from the protocol.
//!
//! A reader that lacks a dropped reader feature must never replay the versions that had it. So both
//! versions get a checkpoint, and the `checkpointProtection` feature keeps other writers from
//! deleting those checkpoints while older commits remain.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::table::{Table, files_where};
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_error::{bail, err};
use alluvium_log::{
    Action, Add, CLUSTERING_DOMAIN, ColumnMappingMode, DomainMetadata, Feature,
    ROW_TRACKING_DOMAIN, TableDescriptor,
};
use datafusion::error::Result;
use serde_json::json;

use crate::layout::rewrite_files;
use crate::maintain::without_row_ids;

pub(super) fn bind(table: Table, name: &str, truncates_history: bool) -> Result<DropFeature> {
    let old = table.descriptor();
    let feature = Feature::named(name)
        .filter(|feature| old.protocol().supports(*feature))
        .ok_or_else(|| {
            err!(
                DELTA_FEATURE_DROP_FEATURE_NOT_PRESENT,
                "the table has no feature {name}"
            )
        })?;
    let has = |feature| old.protocol().supports(feature);
    let refusal = match feature {
        Feature::CHECKPOINT_PROTECTION if !truncates_history => {
            "the history that it protects must go too; add TRUNCATE HISTORY"
        }
        _ if truncates_history && feature != Feature::CHECKPOINT_PROTECTION => {
            "TRUNCATE HISTORY is only needed, and only taken, for checkpointProtection"
        }
        Feature::CLUSTERING if !table.snapshot.clustering_columns()?.is_empty() => {
            "first run ALTER TABLE ... CLUSTER BY NONE"
        }
        Feature::DOMAIN_METADATA
            if has(Feature::CLUSTERING)
                || has(Feature::ROW_TRACKING)
                || table.snapshot.domains().next().is_some() =>
        {
            "the table keeps metadata domains"
        }
        _ if feature.name().starts_with("variant")
            && old
                .protocol()
                .feature_names()
                .iter()
                .any(|name| name.starts_with("variantShredding")) =>
        {
            "its files may hold shredded values"
        }
        _ => {
            let mut edit = old.edit();
            edit.disable(feature);
            let unused = edit.finish()?;
            match without(&unused, feature, None)?
                .protocol()
                .supports(feature)
            {
                true => "the table's columns or constraints use it; drop those first",
                false => {
                    return Ok(DropFeature {
                        table,
                        feature,
                        unused: Arc::new(unused),
                    });
                }
            }
        }
    };
    bail!(
        DELTA_FEATURE_DROP_DEPENDENT_FEATURE,
        "the feature {} cannot be dropped: {refusal}",
        feature.name()
    )
}

/// `table` with `feature` removed from its protocol. With `protected_before`, the checkpoints
/// before that version come under `checkpointProtection`.
fn without(
    table: &TableDescriptor,
    feature: Feature,
    protected_before: Option<i64>,
) -> Result<TableDescriptor> {
    let mut edit = table.edit();
    edit.remove_feature(feature, protected_before);
    edit.finish().map_err(Into::into)
}

/// Rewrites the data files that depend on `feature`, and adds the actions to `commit`. The new
/// files are written for `unused`, the table's definition with the feature turned off.
pub(super) async fn free_files(
    table: &Table,
    feature: Feature,
    unused: &Arc<TableDescriptor>,
    commit: &mut Commit,
    driver: &Driver,
) -> Result<()> {
    let (old, snapshot) = (table.descriptor(), &table.snapshot);
    commit.exclude_others();
    let depends = |file: &Add| match feature {
        Feature::DELETION_VECTORS => file.deletion_vector.is_some(),
        Feature::TYPE_WIDENING => old.schema().was_widened(),
        Feature::COLUMN_MAPPING => old.column_mapping() != ColumnMappingMode::None,
        _ => false,
    };
    let files = files_where(snapshot, depends).await?;
    commit.add_written(rewrite_files(table, unused, files, driver).await?);
    // Clustering columns are stored by physical name, and those names change when column mapping
    // ends (PROTOCOL.md, "Writer Requirements for Column Mapping").
    let keys = snapshot.clustering_columns()?;
    if feature == Feature::COLUMN_MAPPING && !keys.is_empty() {
        commit.extend([Action::DomainMetadata(unused.clustering(&keys)?)]);
    }
    Ok(())
}

pub(super) struct DropFeature {
    table: Table,
    feature: Feature,
    /// The table's definition with the feature turned off, but still listed in the protocol.
    unused: Arc<TableDescriptor>,
}

impl DropFeature {
    /// Makes the first commit, which turns the feature off, and returns its version. If there is
    /// nothing to change, returns the current version.
    async fn end_use(&self, driver: &Driver) -> Result<i64> {
        let (old, snapshot) = (self.table.descriptor(), &self.table.snapshot);
        let mut commit = Commit::to(&self.table, Operation::DisableFeature);
        commit.parameter("featureName", self.feature.name());
        free_files(&self.table, self.feature, &self.unused, &mut commit, driver).await?;
        if self.unused.metadata() != old.metadata() {
            commit.set_table(self.unused.as_ref().clone());
        }
        Ok(driver.publish(commit).await?.unwrap_or(snapshot.version()))
    }
}

impl fmt::Display for DropFeature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ALTER TABLE {} DROP FEATURE {}",
            self.table.id,
            self.feature.name()
        )
    }
}

impl Command for DropFeature {
    fn target(&self) -> Option<&Table> {
        Some(&self.table)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let (log, feature) = (&self.table.log, self.feature);
            let truncates_history = feature == Feature::CHECKPOINT_PROTECTION;
            if truncates_history {
                log.truncate_history(self.table.snapshot.version()).await?;
            }
            let base = log.just_committed(self.end_use(driver).await?).await?;
            let mut commit = Commit::new(Operation::DropFeature, log, Some(&base));
            commit.parameter("featureName", feature.name());
            commit.parameter("truncateHistory", json!(truncates_history));
            commit.exclude_others();
            let domain = match feature {
                Feature::ROW_TRACKING => {
                    let files = files_where(&base, |file| file.base_row_id.is_some()).await?;
                    commit.extend(files.into_iter().map(without_row_ids).map(Action::Add));
                    Some(ROW_TRACKING_DOMAIN)
                }
                Feature::CLUSTERING => Some(CLUSTERING_DOMAIN),
                _ => None,
            };
            let removal = domain.and_then(|domain| {
                Some(DomainMetadata {
                    domain: domain.to_owned(),
                    configuration: base.domain(domain)?.to_owned(),
                    removed: true,
                })
            });
            commit.extend(removal.map(Action::DomainMetadata));
            let protects = feature.is_for_readers();
            commit.set_table(without(
                base.table(),
                feature,
                protects.then_some(base.version() + 1),
            )?);
            if protects {
                log.checkpoint(&base).await?;
            }
            let version = driver.publish_even_if_empty(commit).await?;
            if protects {
                log.checkpoint(&*log.just_committed(version).await?).await?;
            }
            Ok(Outcome::default())
        })
    }
}

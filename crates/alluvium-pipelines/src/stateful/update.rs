//! An aggregation that no watermark ends. Its table always shows every group as it is by now.

use datafusion::common::Column;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, lit};

use super::operator::Round;
use super::split::{UNENDING, source_of};
use crate::errors;
use crate::plans::{self, Effect};
use crate::state::{Keeps, Layout, NO_WATERMARK, Store, Wanted};
use crate::summary::Summary;

pub(super) struct Update {
    summary: Summary,
    /// The query above the aggregation.
    above: LogicalPlan,
    /// The result's columns that show the keys, if each group is one row and all keys are shown.
    keys: Option<Vec<String>>,
}

impl Update {
    /// `above` reads the aggregation through the scan of the step `number`.
    pub fn new(summary: Summary, above: LogicalPlan, number: usize) -> Result<Self> {
        above.apply_with_subqueries(|node| match source_of(node) {
            Some(other) if other != Some(number) => Err(errors::cannot_stream(UNENDING).into()),
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        let shown = |column: &Column| {
            let mut nodes = plans::chain(&above).take_while(|node| source_of(node).is_none());
            nodes.try_fold(column.clone(), |column, node| {
                plans::passed_on(node, &column)
            })
        };
        let showing = |key: Column| {
            above
                .schema()
                .columns()
                .into_iter()
                .find(|column| shown(column).as_ref() == Some(&key))
        };
        let keys = summary
            .aggregate
            .schema
            .columns()
            .into_iter()
            .take(summary.key_count());
        let keys = keys
            .map(|key| Some(showing(key)?.name))
            .collect::<Option<Vec<_>>>();
        Ok(Self {
            summary,
            above,
            keys: keys.filter(|keys| !keys.is_empty()),
        })
    }

    pub fn layout(&self) -> Layout {
        let keeps = if self.summary.has_totals() {
            Keeps::Newest
        } else {
            Keeps::All
        };
        self.summary.layout("groups", keeps)
    }

    pub async fn run(
        &self,
        rows: LogicalPlan,
        store: &mut Store,
        may_upsert: bool,
        round: &Round<'_>,
    ) -> Result<Effect> {
        let (summary, context, driver) = (&self.summary, round.context, round.driver);
        let fresh = summary
            .collect_by_key(context, summary.of(rows, round.batch)?, store, driver)
            .await?;
        let changed = if summary.has_totals() {
            let old = store.find_like(&fresh, NO_WATERMARK, driver).await?;
            let merged = summary.merged(plans::union_of([
                summary.read(&old)?,
                summary.read(&fresh)?,
            ])?)?;
            let merged = summary
                .collect_by_key(context, merged, store, driver)
                .await?;
            store.add(&merged);
            merged
        } else {
            store.add(&fresh);
            store.find_like(&fresh, NO_WATERMARK, driver).await?
        };
        let result = |groups| {
            let groups = summary.answer(summary.read(&groups)?)?;
            plans::substituted(&self.above, |node| {
                Ok(source_of(node).map(|_| groups.clone()))
            })
        };
        Ok(match self.keys.clone().filter(|_| may_upsert) {
            Some(keys) => Effect::Upsert {
                keys,
                rows: plans::extended(result(changed)?, lit(false))?,
            },
            None => Effect::Replace(result(
                store.find(Wanted::all(), NO_WATERMARK, driver).await?,
            )?),
        })
    }
}

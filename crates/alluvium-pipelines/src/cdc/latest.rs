//! Type 1: the table has the latest row of each key.
//!
//! A truncation deletes whatever has an earlier sequence, even if it arrives later.

use datafusion::error::DataFusionError;
use std::sync::Arc;

use alluvium_exec::Spool;
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, ident, lit};
use itertools::Itertools;

use super::events::{DELETE, Events, TRUNCATE, UPSERT, list};
use crate::plans::Effect;
use crate::state::{FOREVER, NO_WATERMARK, Store, Wanted, payload, stored_form};

/// The latest truncation.
struct Cut {
    /// Has its `seq`, or no row.
    rows: LogicalPlan,
    /// A condition for an event that it removes.
    removes: &'static str,
}

impl Events<'_> {
    pub(super) async fn latest(
        &self,
        newest: &mut Store,
        truncations: &mut Store,
    ) -> Result<Effect> {
        let (cut, has_moved) = self.cut(truncations).await?;
        let wanted = Wanted::values_in(&self.spool, 0).await?;
        let key_count = wanted.listed().len();
        let known = newest
            .find(
                if has_moved { Wanted::all() } else { wanted },
                NO_WATERMARK,
                &self.driver,
            )
            .await?;
        let (kept, changes) = match self.columns.ignored_nulls.is_empty() {
            true => self.whole_rows(&known, &cut, key_count).await?,
            false => self.combined_rows(&known, &cut).await?,
        };
        newest
            .replace(&known, &self.to_store(kept, newest).await?, &self.driver)
            .await?;
        self.upsert(changes, &[])
    }

    /// Also returns whether this batch has a truncation later than all before.
    async fn cut(&self, store: &mut Store) -> Result<(Cut, bool)> {
        let read = |rows: &Arc<Spool>| payload(rows, &[Column::new_unqualified("seq")]);
        let mut cut = store
            .find(Wanted::all(), NO_WATERMARK, &self.driver)
            .await?;
        let mut has_moved = false;
        if self.has_truncations {
            let sql = format!(
                "SELECT max(seq) AS seq FROM (SELECT * FROM events WHERE kind = {TRUNCATE}) e ANTI JOIN cut ON cut.seq >= e.seq HAVING count(*) > 0"
            );
            let later = self.bind(&sql, [("events", self.rows()?), ("cut", read(&cut)?)])?;
            let later = store
                .collect(
                    &stored_form(later, lit(0_i64), lit(FOREVER), [ident("seq")])?,
                    &self.driver,
                )
                .await?;
            has_moved = later.num_rows() > 0;
            if has_moved {
                store.add(&later);
                cut = later;
            }
        }
        let removes = if cut.num_rows() > 0 {
            "seq < (SELECT max(seq) FROM cut)"
        } else {
            "false"
        };
        Ok((
            Cut {
                rows: read(&cut)?,
                removes,
            },
            has_moved,
        ))
    }

    fn same_keys(&self) -> String {
        self.columns
            .keys
            .iter()
            .map(|key| format!("a.c{key} <=> b.c{key}"))
            .join(" AND ")
    }

    /// Where an event gives the whole row, only the latest of each key matters. Returns the events
    /// to keep in place of `known`, and the changes of the table.
    async fn whole_rows(
        &self,
        known: &Arc<Spool>,
        cut: &Cut,
        key_count: usize,
    ) -> Result<(LogicalPlan, LogicalPlan)> {
        let (keys, same_keys, is_cut) = (
            list(self.columns.keys.clone()),
            self.same_keys(),
            cut.removes,
        );
        let mut latest = self.bind(
            &format!("SELECT * FROM events WHERE kind <> {TRUNCATE}"),
            [("events", self.rows()?)],
        )?;
        // There are at least as many keys as hashes, so with no more events no key has two.
        let mut count = self.spool.num_rows();
        if count > key_count {
            let sql = format!(
                "SELECT b.* FROM (SELECT {keys}, max(seq) AS seq FROM events GROUP BY {keys}) a JOIN events b ON {same_keys} AND a.seq = b.seq"
            );
            (latest, count) = self
                .computed(self.bind(&sql, [("events", latest)])?)
                .await?;
        }
        if count > key_count || self.has_truncations {
            let sql = format!(
                "SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY {keys} ORDER BY seq DESC, kind DESC, tie DESC) = 1"
            );
            latest = self
                .computed(self.bind(&sql, [("events", latest)])?)
                .await?
                .0;
        }
        if known.num_rows() > 0 {
            let is_stale = "b.seq > a.seq OR b.seq = a.seq AND (b.kind > a.kind OR b.kind = a.kind AND b.tie >= a.tie)";
            let sql = format!(
                "SELECT a.* FROM events a ANTI JOIN known b ON {same_keys} AND ({is_stale})"
            );
            latest = self
                .computed(self.bind(&sql, [("events", latest), ("known", self.stored(known)?)])?)
                .await?
                .0;
        }
        let relations = || {
            Ok::<_, DataFusionError>([
                ("events", latest.clone()),
                ("known", self.stored(known)?),
                ("cut", cut.rows.clone()),
            ])
        };
        let untouched = format!("SELECT * FROM known a ANTI JOIN events b ON {same_keys}");
        let kept = format!(
            "SELECT * FROM (SELECT {keys}, seq, kind, tie FROM events UNION ALL {untouched}) WHERE NOT ({is_cut})"
        );
        let nulls = self.columns.all().map(|index| {
            if self.columns.keys.contains(&index) {
                format!("c{index}")
            } else {
                "NULL".to_owned()
            }
        });
        let changes = format!(
            "SELECT {}, kind = {DELETE} OR {is_cut} FROM events UNION ALL SELECT {}, true FROM ({untouched}) WHERE {is_cut}",
            list(self.columns.all()),
            nulls.format(", ")
        );
        Ok((
            self.bind(&kept, relations()?)?,
            self.bind(&changes, relations()?)?,
        ))
    }

    /// Where nulls are ignored, each value comes from the latest event that has one, unless a
    /// delete lies between. So these events are kept, with the latest delete and the latest of all.
    async fn combined_rows(
        &self,
        known: &Arc<Spool>,
        cut: &Cut,
    ) -> Result<(LogicalPlan, LogicalPlan)> {
        let (key, is_cut) = (
            format!("PARTITION BY {}", list(self.columns.keys.clone())),
            cut.removes,
        );
        let sql = format!(
            "SELECT *, is_cut OR n < max(if(kind = {DELETE}, n, 0)) OVER ({key}) AS is_dead, n = max(n) OVER ({key}) AS is_last
             FROM (SELECT *, {is_cut} AS is_cut FROM events)"
        );
        let events = self
            .computed(self.bind(
                &sql,
                [("events", self.merged(known)?), ("cut", cut.rows.clone())],
            )?)
            .await?
            .0;
        let sources = self
            .columns
            .ignored_nulls
            .iter()
            .map(|index| format!("n = max(if(c{index} IS NULL, 0, n)) OVER ({key})"));
        let kept = format!(
            "SELECT * FROM events WHERE NOT is_dead QUALIFY is_last OR kind = {DELETE} OR {}",
            sources.format(" OR ")
        );
        let values = self.columns.all().map(|index| match self.columns.ignored_nulls.contains(&index) {
            true => format!("last(if(kind = {UPSERT} AND NOT is_dead, c{index}, NULL), true) OVER ({key} ORDER BY n ROWS UNBOUNDED PRECEDING)"),
            false => format!("c{index}"),
        });
        let changes = format!(
            "SELECT {}, kind = {DELETE} OR is_dead FROM events QUALIFY is_last",
            values.format(", ")
        );
        Ok((
            self.bind(&kept, [("events", events.clone())])?,
            self.bind(&changes, [("events", events)])?,
        ))
    }
}

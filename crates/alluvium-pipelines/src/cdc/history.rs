//! Type 2: the table has a row for each version of a key, from `__START_AT` up to `__END_AT`.
//!
//! A late event may split a version or unite two, so all events are kept. A key's versions are
//! computed again from them, and written from the one in which its earliest new event falls.

use datafusion::error::Result;
use itertools::Itertools;

use super::events::{DELETE, END_AT, Events, START_AT, UPSERT, list};
use crate::plans::Effect;
use crate::state::{NO_WATERMARK, Store};

impl Events<'_> {
    pub(super) async fn history(&self, store: &mut Store) -> Result<Effect> {
        let known = store
            .find_like(&self.spool, NO_WATERMARK, &self.driver)
            .await?;
        let (keys, all) = (list(self.columns.keys.clone()), list(self.columns.all()));
        let ordered = format!("PARTITION BY {keys} ORDER BY n");
        let so_far = format!("{ordered} ROWS UNBOUNDED PRECEDING");
        // A key's `life` ends at each delete, and no value is carried over to the next.
        let filled = self.columns.all().map(|index| match self.columns.ignored_nulls.contains(&index) {
            true => format!("last(if(kind = {UPSERT}, c{index}, NULL), true) OVER (PARTITION BY {keys}, life ORDER BY n ROWS UNBOUNDED PRECEDING) AS c{index}"),
            false => format!("c{index}"),
        });
        let differs = self.columns.tracked.iter().flatten().map(|index| {
            let value = if self.columns.is_plain(*index) {
                format!("c{index}")
            } else {
                format!("to_json(array(c{index}))")
            };
            format!(" OR NOT {value} <=> lag({value}) OVER ({ordered})")
        });
        let sql = format!(
            "WITH lives AS (SELECT *, count_if(kind = {DELETE}) OVER ({so_far}) AS life FROM events),
             filled AS (SELECT {}, seq, kind, is_new, n FROM lives),
             marked AS (SELECT *, kind = {DELETE} OR lag(kind, 1, {DELETE}) OVER ({ordered}) = {DELETE}{} AS starts FROM filled)
             SELECT *,
                last(if(starts, seq, NULL), true) OVER ({so_far}) AS start_at,
                lead(seq) OVER ({ordered}) AS end_at,
                lead(starts, 1, true) OVER ({ordered}) AS ends,
                min(if(is_new, n, NULL)) OVER (PARTITION BY {keys}) AS first_new
             FROM marked",
            filled.format(", "),
            differs.format("")
        );
        let events = self
            .computed(self.bind(&sql, [("events", self.merged(&known)?)])?)
            .await?
            .0;
        store.add(&self.to_store(self.rows()?, store).await?);
        // An event that starts no version may have done so before.
        let changes = format!(
            "SELECT {all}, start_at, end_at, false FROM events WHERE kind = {UPSERT} AND ends AND n + 1 >= first_new
             UNION ALL SELECT {all}, seq, NULL, true FROM events WHERE NOT (kind = {UPSERT} AND starts) AND n >= first_new"
        );
        self.upsert(
            self.bind(&changes, [("events", events)])?,
            &[START_AT, END_AT],
        )
    }
}

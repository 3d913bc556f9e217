//! Rewrites a transaction's file actions so that they apply after a concurrent commit, the winner,
//! that changed the same files.
//!
//! Two cases can be resolved, both with deletion vectors. Anything else is a conflict.
//!
//! - Both deleted different rows of one file: our vector becomes the union of the two.
//! - The winner deleted rows that we only moved, as OPTIMIZE does: we delete them from our new
//!   files.

use std::collections::{HashMap, HashSet};

use alluvium_error::Result;
use roaring::RoaringTreemap;

use super::Transaction;
use super::overlap::Conflict;
use super::winner::Winner;
use crate::deletion_vector::load_or_empty;
use crate::storage::canonical_path;
use crate::{Action, Add, DeletionVectorWriter, Remove};

/// The indexes of our `remove` and `add` for one path in the transaction's actions.
#[derive(Default, Clone, Copy)]
struct Places {
    remove: Option<usize>,
    add: Option<usize>,
}

impl Transaction {
    pub(super) async fn rebase(&mut self, winner: &Winner<'_>) -> Result<Option<Conflict>> {
        let ours = places(&self.actions);
        let find = |path: &str| ours.get(canonical_path(path).as_ref()).copied();
        let mut vectors = DeletionVectorWriter::new(winner.table);
        let (mut lost, mut obsolete) = (HashMap::new(), Vec::new());
        for remove in &winner.actions.removes {
            let Some(places) = find(&remove.path) else {
                continue;
            };
            let successor = winner.successor(remove);
            let is_combined = match (places.remove, places.add, successor, &self.relocator) {
                _ if !remove.data_change => false,
                (Some(_), Some(add), Some(theirs), _) => {
                    unite(&mut self.actions[add], remove, theirs, winner, &mut vectors).await?
                }
                (Some(_), None, _, Some(_)) => note_lost(remove, winner, &mut lost).await?,
                _ => false,
            };
            let (true, Some(place)) = (is_combined, places.remove) else {
                return Ok(Some(Conflict::DeleteDelete {
                    file: remove.path.clone(),
                }));
            };
            match (&mut self.actions[place], successor) {
                (Action::Remove(ours), Some(theirs)) => {
                    *ours =
                        theirs.to_remove(ours.deletion_timestamp.unwrap_or(0), ours.data_change);
                }
                _ => obsolete.push(place),
            }
        }
        let moved = match self.relocator.as_ref().zip(lost.keys().next()) {
            None => Vec::new(),
            Some((relocator, file)) => match relocator(&lost) {
                Some(moved) => moved,
                None => return Ok(Some(Conflict::DeleteDelete { file: file.clone() })),
            },
        };
        for (path, rows) in moved {
            if let Some(Action::Add(add)) =
                find(&path).and_then(|places| self.actions.get_mut(places.add?))
            {
                let rows = rows | load_or_empty(add.deletion_vector.as_ref(), winner.table).await?;
                *add = Add {
                    data_change: false,
                    ..add.with_deletion_vector(vectors.push(&rows)?)
                };
            }
        }
        vectors.finish().await?;
        obsolete.sort_unstable();
        obsolete
            .into_iter()
            .rev()
            .for_each(|place| _ = self.actions.remove(place));

        // A row id backfill re-adds files without removing them. Our actions on such a file lack
        // its new `baseRowId`, and would undo the backfill.
        let removed: HashSet<_> = winner
            .actions
            .removes
            .iter()
            .map(|remove| &remove.path)
            .collect();
        let mut backfilled = winner
            .actions
            .adds
            .iter()
            .filter(|add| add.base_row_id.is_some() && !add.data_change);
        let undone =
            backfilled.find(|add| find(&add.path).is_some() && !removed.contains(&add.path));
        Ok(undone.map(|add| Conflict::DeleteRead {
            file: add.path.clone(),
        }))
    }
}

fn places(actions: &[Action]) -> HashMap<String, Places> {
    let mut places = HashMap::<_, Places>::new();
    for (index, action) in actions.iter().enumerate() {
        let key = |path: &str| canonical_path(path).into_owned();
        match action {
            Action::Add(add) => places.entry(key(&add.path)).or_default().add = Some(index),
            Action::Remove(remove) => {
                places.entry(key(&remove.path)).or_default().remove = Some(index)
            }
            _ => {}
        }
    }
    places
}

/// Merges the winner's deletion vector for a file into ours. Returns `false` if that is impossible,
/// as when both deleted the same row.
async fn unite(
    ours: &mut Action,
    remove: &Remove,
    theirs: &Add,
    winner: &Winner<'_>,
    vectors: &mut DeletionVectorWriter,
) -> Result<bool> {
    let Action::Add(
        ours @ Add {
            data_change: true, ..
        },
    ) = ours
    else {
        return Ok(false);
    };
    let (base, their_rows) = winner.vectors(remove, theirs).await?;
    let our_rows = load_or_empty(ours.deletion_vector.as_ref(), winner.table).await?;
    if &our_rows & &their_rows != base {
        return Ok(false);
    }
    *ours = ours.with_deletion_vector(vectors.push(&(our_rows | their_rows))?);
    Ok(true)
}

/// Adds to `lost` the rows that the winner deleted from a file, with `None` for the whole file.
/// Returns `false` if the winner also undeleted rows, as RESTORE can.
async fn note_lost(
    remove: &Remove,
    winner: &Winner<'_>,
    lost: &mut HashMap<String, Option<RoaringTreemap>>,
) -> Result<bool> {
    let rows = match winner.successor(remove) {
        Some(theirs) => match winner.vectors(remove, theirs).await? {
            (old, new) if old.is_subset(&new) => Some(new - old),
            _ => return Ok(false),
        },
        None => None,
    };
    lost.insert(canonical_path(&remove.path).into_owned(), rows);
    Ok(true)
}

//! Where each row of a rewrite came from, so that rows deleted meanwhile can be found again.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_log::{Add, canonical_path};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManager;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::write::spill::{Segment, Spill};

/// An address is the file's place in its bin, then the row's position in so many bits.
const POSITION_BITS: u32 = 40;
/// The addresses of so many rows stay in memory.
const HELD_ROWS: usize = 1 << 20;

pub(super) fn address(file: usize, position: u64) -> u64 {
    (file as u64) << POSITION_BITS | position
}

/// The rows of one new file, in order.
pub(super) enum Lineage {
    /// For each file of the bin in turn, the positions that were taken.
    Joined(Vec<RoaringTreemap>),
    Listed(Vec<Addresses>),
}

/// A batch of one column.
pub(super) enum Addresses {
    Held(RecordBatch),
    Spilled(Segment),
}

struct NewFile {
    path: String,
    bin: Arc<[Add]>,
    lineage: Lineage,
}

#[derive(Default)]
pub struct Origins {
    files: Mutex<Vec<NewFile>>,
    /// The rows listed so far. They share one spill file, as each would keep a descriptor open.
    listed: Mutex<(usize, Option<Spill>)>,
    is_complete: AtomicBool,
}

impl fmt::Debug for Origins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origins").finish_non_exhaustive()
    }
}

impl Origins {
    pub(super) fn keep(
        &self,
        addresses: RecordBatch,
        disk: &Arc<DiskManager>,
    ) -> Result<Addresses> {
        let (rows, spill) = &mut *self.listed.lock();
        *rows += addresses.num_rows();
        if *rows <= HELD_ROWS || !disk.tmp_files_enabled() {
            return Ok(Addresses::Held(addresses));
        }
        let spill = match spill {
            Some(spill) => spill,
            none => none.insert(Spill::new(disk)?),
        };
        spill.append(&addresses).map(Addresses::Spilled)
    }

    pub(super) fn record(&self, path: String, bin: &Arc<[Add]>, lineage: Lineage) {
        self.files.lock().push(NewFile {
            path,
            bin: Arc::clone(bin),
            lineage,
        });
    }

    pub(super) fn complete(&self) {
        self.is_complete.store(true, Ordering::Release);
    }

    /// Not if workers did the rewrite, as they keep no record of it.
    pub fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Acquire)
    }

    /// The new files and positions of some rows of old files. `None` stands for all of a file's.
    pub fn find(
        &self,
        rows: &HashMap<String, Option<RoaringTreemap>>,
    ) -> Result<Vec<(String, RoaringTreemap)>> {
        let mut found = Vec::new();
        for file in self.files.lock().iter() {
            let wanted: Vec<_> = file
                .bin
                .iter()
                .map(|old| rows.get(canonical_path(&old.path).as_ref()))
                .collect();
            if wanted.iter().any(Option::is_some) {
                found.push((file.path.clone(), file.lineage.find(&wanted)?));
            }
        }
        found.retain(|(_, positions)| !positions.is_empty());
        Ok(found)
    }
}

impl Lineage {
    /// `wanted` has an entry for each file of the bin.
    fn find(&self, wanted: &[Option<&Option<RoaringTreemap>>]) -> Result<RoaringTreemap> {
        let (mut found, mut next) = (RoaringTreemap::new(), 0);
        match self {
            Self::Joined(files) => {
                for (taken, wanted) in files.iter().zip(wanted) {
                    match wanted {
                        Some(Some(rows)) => found
                            .extend((rows & taken).iter().map(|row| next + taken.rank(row) - 1)),
                        Some(None) => _ = found.insert_range(next..next + taken.len()),
                        None => {}
                    }
                    next += taken.len();
                }
            }
            Self::Listed(batches) => {
                for addresses in batches {
                    for address in addresses
                        .read()?
                        .column(0)
                        .as_primitive::<UInt64Type>()
                        .values()
                    {
                        let (file, position) = (
                            address >> POSITION_BITS,
                            address & ((1 << POSITION_BITS) - 1),
                        );
                        if wanted[file as usize].is_some_and(|rows| {
                            rows.as_ref().is_none_or(|rows| rows.contains(position))
                        }) {
                            found.insert(next);
                        }
                        next += 1;
                    }
                }
            }
        }
        Ok(found)
    }
}

impl Addresses {
    fn read(&self) -> Result<RecordBatch> {
        match self {
            Self::Held(batch) => Ok(batch.clone()),
            Self::Spilled(segment) => segment.read(),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, UInt64Array};
    use datafusion::execution::TaskContext;
    use rand::prelude::*;

    use super::*;

    fn batch(rows: &[(usize, u64)]) -> RecordBatch {
        let addresses = rows
            .iter()
            .map(|(file, position)| address(*file, *position));
        let column: ArrayRef = Arc::new(UInt64Array::from_iter_values(addresses));
        RecordBatch::try_from_iter([("address", column)]).unwrap()
    }

    #[test]
    fn exactly_the_wanted_rows_are_found_where_they_went() {
        let disk = Arc::clone(&TaskContext::default().runtime_env().disk_manager);
        let old = |file| Add {
            path: format!("p=a%20b/{file}"),
            ..Add::default()
        };
        let bin: Arc<[Add]> = (0..4).map(old).collect();
        for seed in 0..60 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut some_rows = || -> RoaringTreemap {
                let positions = (0..40).map(|row| row << 28);
                positions.filter(|_| random.random()).collect()
            };
            let taken: Vec<_> = (0..4).map(|_| some_rows()).collect();
            let mut wanted = [
                None,
                Some(None),
                Some(Some(some_rows())),
                Some(Some(some_rows())),
            ];
            wanted.shuffle(&mut random);

            let origins = Origins::default();
            origins.listed.lock().0 = HELD_ROWS - 30;
            let joined = taken
                .iter()
                .enumerate()
                .flat_map(|(file, rows)| rows.iter().map(move |row| (file, row)));
            let joined: Vec<_> = joined.collect();
            let mut shuffled = joined.clone();
            shuffled.shuffle(&mut random);
            let listed: Vec<_> = shuffled
                .chunks(16)
                .map(|rows| origins.keep(batch(rows), &disk).unwrap())
                .collect();
            assert!(matches!(
                listed[..],
                [Addresses::Held(_), .., Addresses::Spilled(_)]
            ));
            origins.record("joined".into(), &bin, Lineage::Joined(taken));
            origins.record("listed".into(), &bin, Lineage::Listed(listed));

            let places = |rows: &[(usize, u64)]| -> RoaringTreemap {
                let is_wanted = |(file, position): &(usize, u64)| match &wanted[*file] {
                    Some(Some(rows)) => rows.contains(*position),
                    other => other.is_some(),
                };
                (0..)
                    .zip(rows)
                    .filter(|(_, row)| is_wanted(row))
                    .map(|(place, _)| place)
                    .collect()
            };
            let named = |(file, rows): (usize, Option<_>)| Some((format!("p=a b/{file}"), rows?));
            let lost = wanted
                .iter()
                .cloned()
                .enumerate()
                .filter_map(named)
                .collect();
            let expected = [
                ("joined".to_owned(), places(&joined)),
                ("listed".to_owned(), places(&shuffled)),
            ];
            assert_eq!(origins.find(&lost).unwrap(), expected);
            assert_eq!(
                origins
                    .find(&HashMap::from([("other".to_owned(), None)]))
                    .unwrap(),
                []
            );
        }
        assert_eq!(disk.used_disk_space(), 0);
    }
}

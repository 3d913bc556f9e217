//! Where each row of a rewrite came from, so that rows deleted meanwhile can be found again.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use alluvium_log::{Add, canonical_path};
use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use datafusion::error::Result;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::write::spill::Segment;

/// An address is the file's place in its bin, then the row's position in so many bits.
const POSITION_BITS: u32 = 40;

pub(super) fn address(file: usize, position: u64) -> u64 {
    (file as u64) << POSITION_BITS | position
}

/// The rows of one new file, in order.
pub(super) enum Lineage {
    /// For each file of the bin in turn, the positions that were taken.
    Joined(Vec<RoaringTreemap>),
    /// Batches of addresses.
    Listed(Vec<Segment>),
}

struct NewFile {
    path: String,
    bin: Arc<[Add]>,
    lineage: Lineage,
}

#[derive(Default)]
pub struct Origins(Mutex<Vec<NewFile>>);

impl fmt::Debug for Origins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origins").finish_non_exhaustive()
    }
}

impl Origins {
    pub(super) fn record(&self, path: String, bin: &Arc<[Add]>, lineage: Lineage) {
        self.0.lock().push(NewFile {
            path,
            bin: Arc::clone(bin),
            lineage,
        });
    }

    /// The new files and positions of some rows of old files. `None` stands for all of a file's.
    pub fn find(
        &self,
        rows: &HashMap<String, Option<RoaringTreemap>>,
    ) -> Result<Vec<(String, RoaringTreemap)>> {
        let mut found = Vec::new();
        for file in self.0.lock().iter() {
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
    fn find(&self, wanted: &[Option<&Option<RoaringTreemap>>]) -> Result<RoaringTreemap> {
        let (mut found, mut next) = (RoaringTreemap::new(), 0);
        let mut visit = |file: usize, position: u64| {
            if wanted[file]
                .is_some_and(|rows| rows.as_ref().is_none_or(|rows| rows.contains(position)))
            {
                found.insert(next);
            }
            next += 1;
        };
        match self {
            Self::Joined(files) => {
                for (file, taken) in files.iter().enumerate() {
                    taken.iter().for_each(|position| visit(file, position));
                }
            }
            Self::Listed(segments) => {
                for segment in segments {
                    for address in segment
                        .read()?
                        .column(0)
                        .as_primitive::<UInt64Type>()
                        .values()
                    {
                        visit(
                            (address >> POSITION_BITS) as usize,
                            address & ((1 << POSITION_BITS) - 1),
                        );
                    }
                }
            }
        }
        Ok(found)
    }
}

//! The definition levels of a column that is not nested: one bit for each row, which is set for a value.

use bytes::Bytes;
use parquet::errors::Result;

use super::hybrid::{Run, Runs, window};

/// Levels and indices are unpacked for this many rows at a time, to stay in the nearest cache.
pub(super) const STEP: usize = 2048;
const WORDS: usize = STEP / 64 + 1;
/// However a run lies in its bytes, so many of its bits are in one word.
const BITS_AT_ONCE: usize = 56;

pub(super) struct Levels {
    runs: Runs,
    run: Run,
}

/// Which of at most [`STEP`] rows have a value.
pub(super) struct Presence {
    words: [u64; WORDS],
    /// For each word, the number of values before it.
    before: [u32; WORDS],
}

impl Levels {
    /// `None` if all `rows` have a value.
    pub fn new(bytes: Bytes, rows: usize) -> Result<Option<Self>> {
        let mut runs = Runs::new(bytes, 1);
        let run = runs.next()?;
        Ok((run.repeated != Some(1) || run.length < rows).then_some(Self { runs, run }))
    }

    pub fn take(&mut self, count: usize) -> Result<Presence> {
        let (mut words, mut filled, mut run) = ([0; WORDS], 0, self.run);
        while filled < count {
            if run.length == 0 {
                run = self.runs.next()?;
            }
            let added = run.length.min(count - filled).min(BITS_AT_ONCE);
            let bits = match run.repeated {
                Some(0) => 0,
                Some(_) => u64::MAX,
                None => {
                    u64::from_le_bytes(window(self.runs.bytes_at(run.first_bit)))
                        >> (run.first_bit % 8)
                }
            };
            let placed = u128::from(bits & ((1 << added) - 1)) << (filled % 64);
            words[filled / 64] |= placed as u64;
            words[filled / 64 + 1] |= (placed >> 64) as u64;
            (filled, run.length, run.first_bit) =
                (filled + added, run.length - added, run.first_bit + added);
        }
        self.run = run;
        let mut total = 0;
        let before = words.map(|word| {
            total += word.count_ones();
            total - word.count_ones()
        });
        Ok(Presence { words, before })
    }
}

impl Presence {
    #[inline]
    pub fn has(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    /// The number of values before `row`.
    #[inline]
    pub fn rank(&self, row: usize) -> usize {
        let earlier = self.words[row / 64] & ((1 << (row % 64)) - 1);
        (self.before[row / 64] + earlier.count_ones()) as usize
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.words.map(u64::to_le_bytes).as_flattened().to_vec()
    }
}

//! Parquet's mix of repeated and bit-packed integers, which holds levels and dictionary indices.

use std::ops::Range;

use bytes::Bytes;
use parquet::errors::Result;

use super::{damaged, too_short};

/// Packed values come in groups of this many, so that a group has as many bytes as a value has bits.
const GROUP: usize = 8;
/// A group's last value can be read as a whole word from this many bytes.
const WINDOW: usize = 40;

/// A run is filled in pieces of this many values, which may reach past its end.
const FILL: usize = 16;

type Unpack = fn(&[u8], &mut [[u32; GROUP]]);

macro_rules! unpackers {
    ($($bits:literal)*) => { [$(unpack::<$bits>),*] };
}

const UNPACKERS: [Unpack; 33] = unpackers!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

/// The runs of a stream of values with so many `bits`.
pub(super) struct Runs {
    bytes: Bytes,
    bits: usize,
    next_header: usize,
}

/// What is left of a run.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub length: usize,
    /// `None` if the values are packed.
    pub repeated: Option<u32>,
    /// Where the packed values start in [`Runs::bytes`].
    pub first_bit: usize,
}

impl Runs {
    pub fn new(bytes: Bytes, bits: usize) -> Self {
        Self {
            bytes,
            bits,
            next_header: 0,
        }
    }

    /// The bytes from the one that has this bit on.
    #[inline]
    pub fn bytes_at(&self, bit: usize) -> &[u8] {
        self.bytes.get(bit / 8..).unwrap_or_default()
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Run> {
        let header = self.header()?;
        let (length, start) = ((header >> 1) as usize, self.next_header);
        let (rest, first_bit) = (&self.bytes[start..], start * 8);
        if header & 1 == 0 {
            let value = rest.get(..self.bits.div_ceil(8)).ok_or_else(too_short)?;
            self.next_header += value.len();
            let value = (value.iter()).rfold(0, |value, byte| value << 8 | u32::from(*byte));
            return Ok(Run {
                length,
                repeated: Some(value),
                first_bit,
            });
        }
        let size = length.saturating_mul(self.bits);
        self.next_header += size.min(rest.len());
        let length = match size <= rest.len() {
            true => length.saturating_mul(GROUP),
            // Some writers cut the last group short.
            false => rest.len() * 8 / self.bits,
        };
        Ok(Run {
            length,
            repeated: None,
            first_bit,
        })
    }

    #[inline(always)]
    fn header(&mut self) -> Result<u32> {
        let mut header = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = *self.bytes.get(self.next_header).ok_or_else(too_short)?;
            self.next_header += 1;
            header |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(header);
            }
        }
        Err(damaged("a run is longer than any page"))
    }
}

/// Dictionary indices.
pub(super) struct Hybrid {
    runs: Runs,
    run: Run,
    /// Those that were last taken, then the rest of a group, and then room to write.
    values: Vec<u32>,
    untaken: Range<usize>,
}

impl Hybrid {
    pub fn new(bytes: Bytes, bits: u8) -> Result<Self> {
        if usize::from(bits) >= UNPACKERS.len() {
            return Err(damaged("a page's indices are wider than 32 bits"));
        }
        Ok(Self {
            runs: Runs::new(bytes, bits.into()),
            run: Run::default(),
            values: Vec::new(),
            untaken: 0..0,
        })
    }

    pub fn take(&mut self, count: usize) -> Result<&[u32]> {
        self.values.resize(self.values.len().max(count + FILL), 0);
        self.values.copy_within(self.untaken.clone(), 0);
        let (mut filled, mut run) = (self.untaken.len(), self.run);
        while filled < count {
            if run.length == 0 {
                run = self.runs.next()?;
            }
            let (room, mut added) = (&mut self.values[filled..], run.length.min(count - filled));
            match run.repeated {
                Some(value) => room.as_chunks_mut().0[..added.div_ceil(FILL)].fill([value; FILL]),
                None => {
                    let groups = &mut room.as_chunks_mut().0[..added.div_ceil(GROUP)];
                    UNPACKERS[self.runs.bits](self.runs.bytes_at(run.first_bit), groups);
                    added = run.length.min(groups.len() * GROUP);
                    run.first_bit += added * self.runs.bits;
                }
            }
            (filled, run.length) = (filled + added, run.length - added);
        }
        (self.run, self.untaken) = (run, count..filled);
        Ok(&self.values[..count])
    }
}

/// The first `N` of `bytes`. Those past the end count as zeros.
#[inline(always)]
pub(super) fn window<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    })
}

fn unpack<const BITS: usize>(bytes: &[u8], groups: &mut [[u32; GROUP]]) {
    let unpacked = |window: &[u8; WINDOW]| -> [u32; GROUP] {
        std::array::from_fn(|place| {
            let (bit, mut word) = (place * BITS, [0; 8]);
            word.copy_from_slice(&window[bit / 8..][..8]);
            (u64::from_le_bytes(word) >> (bit % 8) & ((1 << BITS) - 1)) as u32
        })
    };
    for (index, group) in groups.iter_mut().enumerate() {
        let (rest, padded) = (bytes.get(index * BITS..).unwrap_or_default(), &mut None);
        *group = unpacked(
            rest.first_chunk()
                .unwrap_or_else(|| padded.insert(window(rest))),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacks_every_width() {
        for bits in 0..=32_usize {
            let value = |index: u64| (index * 0x9e37_79b9 % (1 << bits)) as u32;
            let values: Vec<_> = (0..96).map(value).collect();
            let mut bytes = vec![0; 1 + 12 * bits];
            bytes[0] = 12 << 1 | 1;
            for bit in 0..96 * bits {
                bytes[1 + bit / 8] |= ((values[bit / bits] >> (bit % bits) & 1) as u8) << (bit % 8);
            }
            let mut hybrid = Hybrid::new(bytes.into(), bits as u8).unwrap();
            assert_eq!(hybrid.take(3).unwrap(), &values[..3]);
            assert_eq!(hybrid.take(2).unwrap(), &values[3..5]);
            assert_eq!(hybrid.take(91).unwrap(), &values[5..]);
            assert!(hybrid.take(1).is_err());
        }
    }

    #[test]
    fn a_short_last_group_gives_only_the_values_that_it_holds() {
        let bytes = Bytes::from_static(&[2 << 1, 9, 1 << 1 | 1, 0x21, 0x43]);
        let mut hybrid = Hybrid::new(bytes, 4).unwrap();
        assert_eq!(hybrid.take(6).unwrap(), [9, 9, 1, 2, 3, 4]);
        assert!(hybrid.take(1).is_err());
    }
}

//! Parquet's mix of repeated and bit-packed integers, which holds levels and dictionary indices.

use bytes::{Buf, Bytes};
use parquet::errors::Result;

use super::{damaged, too_short};

/// Packed values come in groups of this many, so that a group has as many bytes as a value has bits.
const GROUP: usize = 8;
/// A group's last value can be read as a whole word from this many bytes.
const WINDOW: usize = 40;

type Unpack = fn(&[u8], usize, &mut Vec<u32>);

macro_rules! unpackers {
    ($($bits:literal)*) => { [$(unpack::<$bits>),*] };
}

const UNPACKERS: [Unpack; 33] = unpackers!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

pub(super) struct Hybrid {
    bytes: Bytes,
    bits: usize,
    /// The value of the current run, unless that is packed.
    repeated: Option<u32>,
    left_in_run: usize,
    /// Those that were last taken, and then the rest of a group.
    values: Vec<u32>,
    taken: usize,
}

impl Hybrid {
    pub fn new(bytes: Bytes, bits: u8) -> Result<Self> {
        let bits = usize::from(bits);
        if bits >= UNPACKERS.len() {
            return Err(damaged("a page's indices are wider than 32 bits"));
        }
        Ok(Self {
            bytes,
            bits,
            repeated: None,
            left_in_run: 0,
            values: Vec::new(),
            taken: 0,
        })
    }

    /// Whether the first `count` values are one run of `value`.
    pub fn starts_with(&mut self, value: u32, count: usize) -> Result<bool> {
        self.start_run()?;
        Ok(self.repeated == Some(value) && self.left_in_run >= count)
    }

    pub fn take(&mut self, count: usize) -> Result<&[u32]> {
        self.values.drain(..std::mem::take(&mut self.taken));
        while self.values.len() < count {
            if self.left_in_run == 0 {
                self.start_run()?;
            }
            let (before, missing) = (self.values.len(), count - self.values.len());
            match self.repeated {
                Some(value) => {
                    (self.values).resize(before + missing.min(self.left_in_run), value);
                }
                None => {
                    let groups = missing.min(self.left_in_run).div_ceil(GROUP);
                    UNPACKERS[self.bits](&self.bytes, groups, &mut self.values);
                    self.values.truncate(before + self.left_in_run);
                    self.bytes.advance(self.bytes.len().min(groups * self.bits));
                }
            }
            self.left_in_run -= self.values.len() - before;
        }
        self.taken = count;
        Ok(&self.values[..count])
    }

    fn start_run(&mut self) -> Result<()> {
        let header = self.header()?;
        let length = (header >> 1) as usize;
        if header & 1 == 0 {
            let value = self.bytes.try_get_uint_le(self.bits.div_ceil(8));
            self.repeated = Some(value.map_err(|_| too_short())? as u32);
            self.left_in_run = length;
        } else {
            // Some writers cut the last group short.
            let present = (self.bytes.len() * 8).checked_div(self.bits);
            self.repeated = None;
            self.left_in_run = (length.saturating_mul(GROUP)).min(present.unwrap_or(usize::MAX));
        }
        Ok(())
    }

    fn header(&mut self) -> Result<u32> {
        let mut header = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.bytes.try_get_u8().map_err(|_| too_short())?;
            header |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(header);
            }
        }
        Err(damaged("a run is longer than any page"))
    }
}

/// Bytes past the end count as zeros.
fn unpack<const BITS: usize>(bytes: &[u8], groups: usize, values: &mut Vec<u32>) {
    let group = |window: &[u8; WINDOW]| -> [u32; GROUP] {
        std::array::from_fn(|place| {
            let (bit, mut word) = (place * BITS, [0; 8]);
            word.copy_from_slice(&window[bit / 8..][..8]);
            (u64::from_le_bytes(word) >> (bit % 8) & ((1 << BITS) - 1)) as u32
        })
    };
    for index in 0..groups {
        let rest = bytes.get(index * BITS..).unwrap_or_default();
        let mut padded;
        let window = match rest.first_chunk() {
            Some(window) => window,
            None => {
                padded = [0; WINDOW];
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        values.extend_from_slice(&group(window));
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

//! The two serialized layouts of a deletion vector's 64-bit bitmap. All numbers are little-endian.
//!
//! We write the portable layout of PROTOCOL.md, "Deletion Vector Format". The legacy layout is only
//! read.

use std::io::{self, ErrorKind, Read};

use roaring::{RoaringBitmap, RoaringTreemap};

/// Followed by a 64-bit count and, for each 32-bit bitmap, its key and the bitmap.
const PORTABLE_MAGIC: u32 = 1_681_511_377;
/// Followed by a 32-bit count and, for the keys 0, 1, 2 and so on, a length and a bitmap.
const LEGACY_MAGIC: u32 = 1_681_511_376;

pub(super) fn encode(rows: &RoaringTreemap) -> Vec<u8> {
    let mut rows = rows.clone();
    rows.optimize();
    let mut data = Vec::with_capacity(size_of_val(&PORTABLE_MAGIC) + rows.serialized_size());
    data.extend(PORTABLE_MAGIC.to_le_bytes());
    rows.serialize_into(&mut data)
        .expect("writing to a vector cannot fail");
    data
}

pub(super) fn decode(mut data: &[u8]) -> io::Result<RoaringTreemap> {
    let mut bitmaps: Vec<(u32, RoaringBitmap)> = Vec::new();
    match u32::from_le_bytes(take(&mut data)?) {
        PORTABLE_MAGIC => {
            for _ in 0..u64::from_le_bytes(take(&mut data)?) {
                let key = u32::from_le_bytes(take(&mut data)?);
                if bitmaps.last().is_some_and(|(previous, _)| *previous >= key) {
                    return Err(invalid("its keys are out of order"));
                }
                bitmaps.push((key, RoaringBitmap::deserialize_from(&mut data)?));
            }
        }
        LEGACY_MAGIC => {
            for key in 0..u32::from_le_bytes(take(&mut data)?) {
                let length = u32::from_le_bytes(take(&mut data)?) as usize;
                let bitmap = data.split_off(..length).ok_or(ErrorKind::UnexpectedEof)?;
                bitmaps.push((key, RoaringBitmap::deserialize_from(bitmap)?));
            }
        }
        _ => return Err(invalid("its magic number is unknown")),
    }
    Ok(RoaringTreemap::from_bitmaps(
        bitmaps.into_iter().filter(|(_, bitmap)| !bitmap.is_empty()),
    ))
}

fn take<const N: usize>(data: &mut &[u8]) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    data.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

//! Digests of bytes, and Spark's hashes of rows.

use alluvium_error::class;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion_spark::function::hash;
use twox_hash::XxHash64;

use super::{BIGINT, BINARY, Call, Function, INT, MANY, scalar};
use crate::columns::input::{At, Column, Input, Span, Value, unexpected};
use crate::columns::output::collect;
use crate::interval::amounts;
use crate::operators::float::{normal_double, normal_float};
use crate::types::{CALENDAR_INTERVAL, DAYS, YEAR_MONTH, is_orderable};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["md5"], 1..=1, |call| {
        bytes(call)?.native(datafusion::functions::crypto::md5())
    }),
    scalar(&["sha1", "sha"], 1..=1, |call| {
        bytes(call)?.native(hash::sha1())
    }),
    scalar(&["sha2"], 2..=2, |call| {
        bytes(call)?.cast_at(1, &INT)?.native(hash::sha2())
    }),
    scalar(&["crc32"], 1..=1, |call| bytes(call)?.native(hash::crc32())),
    scalar(&["hash"], 1..=MANY, |call| {
        hashable(call)?.returns(INT, |input| {
            let hashes = hash_rows(input, |bytes, seed| murmur3(bytes, seed as u32).into())?;
            collect(hashes.into_iter().map(|hash| hash as i32), &INT)
        })
    }),
    // datafusion-spark takes no intervals, and gives another hash than Spark for a DECIMAL(30, 2).
    scalar(&["xxhash64"], 1..=MANY, |call| {
        hashable(call)?.returns(BIGINT, |input| {
            let hashes = hash_rows(input, |bytes, seed| XxHash64::oneshot(seed, bytes))?;
            collect(hashes.into_iter().map(|hash| hash as i64), &BIGINT)
        })
    }),
];

fn bytes(call: Call) -> Result<Call> {
    call.cast_at(0, &BINARY)
}

fn hashable(call: Call) -> Result<Call> {
    for index in 0..call.args.len() {
        match call.type_of(index) {
            other if is_orderable(&other) && other != CALENDAR_INTERVAL => {}
            _ => {
                let needed = "no maps, variants or calendar intervals";
                return Err(call.mismatch(class::DATATYPE_MISMATCH::HASH_MAP_TYPE, needed));
            }
        }
    }
    Ok(call)
}

/// Hashes bytes with a seed.
type Mix = fn(&[u8], u64) -> u64;

/// Takes a row and the hash of the values before it. A null leaves the hash as it was.
type RowHasher<'a> = Box<dyn Fn(usize, u64) -> u64 + 'a>;

fn hash_rows(input: &Input, mix: Mix) -> Result<Vec<u64>> {
    let mut hashes = vec![42; input.rows];
    for arg in &input.args {
        let hasher = hasher(arg, mix)?;
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = hasher(row, *hash);
        }
    }
    Ok(hashes)
}

fn hasher(array: &ArrayRef, mix: Mix) -> Result<RowHasher<'_>> {
    use DataType::*;
    let int = move |value: i32, seed| mix(&value.to_le_bytes(), seed);
    let long = move |value: i64, seed| mix(&value.to_le_bytes(), seed);
    match array.data_type() {
        Null => Ok(Box::new(|_, seed| seed)),
        Boolean => each(array, move |v: bool, seed| int(v.into(), seed)),
        Int8 => each(array, move |v: i8, seed| int(v.into(), seed)),
        Int16 => each(array, move |v: i16, seed| int(v.into(), seed)),
        Float32 => each(array, move |v, seed| {
            int(normal_float(v).to_bits() as i32, seed)
        }),
        Float64 => each(array, move |v, seed| {
            long(normal_double(v).to_bits() as i64, seed)
        }),
        Int32 | Date32 | &YEAR_MONTH => each(array, int),
        Int64 | Timestamp(..) | Duration(_) => each(array, long),
        &DAYS => {
            let micros = amounts(array)?;
            each(array, move |At(row), seed| long(micros.value(row), seed))
        }
        Decimal128(..=18, _) => each(array, move |v: i128, seed| long(v as i64, seed)),
        Decimal128(..) => each(array, move |v: i128, seed| {
            // The fewest bytes that hold the number and its sign, as Java's BigInteger has them.
            let spare_bits = (v ^ (v >> 127)).leading_zeros() as usize - 1;
            mix(&v.to_be_bytes()[spare_bits / 8..], seed)
        }),
        Utf8 | Utf8View | Binary => each(array, move |v: &[u8], seed| mix(v, seed)),
        List(_) => {
            let element = hasher(array.as_list::<i32>().values(), mix)?;
            each(array, move |list: Span, seed| {
                list.fold(seed, |seed, i| element(i, seed))
            })
        }
        Struct(_) => {
            let fields = array
                .as_struct()
                .columns()
                .iter()
                .map(|field| hasher(field, mix));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            each(array, move |At(row), seed| {
                fields.iter().fold(seed, |seed, field| field(row, seed))
            })
        }
        other => Err(unexpected(other)),
    }
}

fn each<'a, V: Value<'a> + 'a>(
    array: &'a ArrayRef,
    hash: impl Fn(V, u64) -> u64 + 'a,
) -> Result<RowHasher<'a>> {
    let column = Column::<V>::new(array)?;
    Ok(Box::new(move |row, seed| {
        column.get(row).map_or(seed, |value| hash(value, seed))
    }))
}

/// MurmurHash3 with Spark's deviation: each byte of the tail is mixed as a signed word.
pub(super) fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|word| u32::from_le_bytes(*word));
    let words = words.chain(tail.iter().map(|byte| *byte as i8 as u32));
    let mut hash = words.fold(seed, |hash, word| {
        let word = word
            .wrapping_mul(0xcc9e_2d51)
            .rotate_left(15)
            .wrapping_mul(0x1b87_3593);
        (hash ^ word)
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(0xe654_6b64)
    });
    hash ^= bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

//! Deletion vectors in each storage type and layout, whole and damaged.

use alluvium_log::{DeletionVectorDescriptor, DeletionVectorWriter};
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;

use crate::support::*;

const DAMAGED: &str = "DELTA_DELETION_VECTOR_DAMAGED";
/// The 32-bit Roaring bitmap of 3 and 7: cookie, containers, key and count less one, offset, values.
const BITMAP: &[u8] = &[
    58, 48, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 16, 0, 0, 0, 3, 0, 7, 0,
];

fn portable(keys: &[u32]) -> Vec<u8> {
    let mut data = 1_681_511_377_u32.to_le_bytes().to_vec();
    data.extend((keys.len() as u64).to_le_bytes());
    for key in keys {
        data.extend([&key.to_le_bytes(), BITMAP].concat());
    }
    data
}

fn inline(data: &[u8], cardinality: i64) -> DeletionVectorDescriptor {
    let mut padded = data.to_vec();
    padded.resize(data.len().next_multiple_of(4), 0);
    DeletionVectorDescriptor {
        storage_type: "i".to_owned(),
        path_or_inline_dv: z85::encode(padded),
        offset: None,
        size_in_bytes: data.len() as i32,
        cardinality,
    }
}

/// The file that holds only the rows 3 and 7.
fn vector_file() -> Vec<u8> {
    let data = portable(&[0]);
    let (length, checksum) = (data.len() as u32, crc32fast::hash(&data));
    [
        &[1],
        &length.to_be_bytes()[..],
        &data,
        &checksum.to_be_bytes(),
    ]
    .concat()
}

fn stored(storage_type: &str, path: &str) -> DeletionVectorDescriptor {
    DeletionVectorDescriptor {
        storage_type: storage_type.to_owned(),
        path_or_inline_dv: path.to_owned(),
        offset: Some(1),
        ..inline(&portable(&[0]), 2)
    }
}

async fn put(table: &Table, path: &str, contents: Vec<u8>) {
    let file = table.location().resolve(path).unwrap();
    file.store.put(&file.path, contents.into()).await.unwrap();
}

#[tokio::test]
async fn written_vectors_share_a_file_in_the_protocols_format() {
    let table = Table::absent();
    let sets = [
        RoaringTreemap::from([3, 7]),
        (0..200_000).collect(),
        (0..20_000).step_by(2).chain([1 << 40]).collect(),
        RoaringTreemap::new(),
    ];
    let mut writer = DeletionVectorWriter::new(table.location());
    let vectors = sets.each_ref().map(|rows| writer.push(rows).unwrap());
    writer.finish().await.unwrap();
    for (vector, rows) in vectors.iter().zip(sets) {
        assert_eq!(vector.load(table.location()).await.unwrap(), rows);
    }
    let file = vectors[3].file(table.location()).unwrap().unwrap();
    let contents = file.store.get(&file.path).await.unwrap().bytes().await;
    assert!(contents.unwrap().starts_with(&vector_file()));
}

#[tokio::test]
async fn each_storage_type_is_found() {
    let table = Table::absent();
    let name = "x y/deletion_vector_01010101-0101-0101-0101-010101010101.bin";
    put(&table, name, vector_file()).await;
    put(&table, "/else where/v.bin", vector_file()).await;
    for vector in [
        stored("u", &format!("x y{}", z85::encode([1; 16]))),
        stored("p", "memory:///else%20where/v.bin"),
        inline(&portable(&[0]), 2),
    ] {
        assert_eq!(vector.load(table.location()).await.unwrap(), [3, 7].into());
    }
}

#[tokio::test]
async fn both_layouts_hold_positions_beyond_32_bits() {
    let sized = [&(BITMAP.len() as u32).to_le_bytes(), BITMAP].concat();
    let head = [1_681_511_376_u32, 2].map(u32::to_le_bytes).concat();
    let legacy = [head, sized.clone(), sized].concat();
    for data in [legacy, portable(&[0, 1])] {
        let rows = inline(&data, 4).load(Table::absent().location()).await;
        assert_eq!(rows.unwrap(), [3, 7, (1 << 32) + 3, (1 << 32) + 7].into());
    }
}

#[tokio::test]
async fn a_missing_changed_or_short_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for table in [Table::absent(), Table::on_disk(folder.path())] {
        let url = table.location().resolve("v.bin").unwrap().url;
        let vector = stored("p", url.as_str());
        let load = || vector.load(table.location());
        assert_fails(load().await, "DELTA_DELETION_VECTOR_MISSING", "v.bin");
        for position in 1..vector_file().len() {
            let mut changed = vector_file();
            changed[position] ^= 4;
            put(&table, "v.bin", changed).await;
            let reason = if position < 5 { "size" } else { "checksum" };
            assert_fails(
                load().await,
                DAMAGED,
                &format!("v.bin is damaged: its {reason}"),
            );
            put(&table, "v.bin", vector_file()[..position].to_vec()).await;
            assert_fails(
                load().await,
                DAMAGED,
                "v.bin is damaged: the file is cut short",
            );
        }
    }
}

#[tokio::test]
async fn a_malformed_vector_says_what_is_wrong() {
    let negative = DeletionVectorDescriptor {
        offset: Some(-1),
        ..stored("p", "/v.bin")
    };
    for (vector, reason) in [
        (inline(&portable(&[0]), 3), "cardinality is 3"),
        (inline(&portable(&[1, 0]), 4), "out of order"),
        (inline(&portable(&[0])[..30], 2), "does not decode"),
        (inline(BITMAP, 2), "magic number"),
        (stored("i", "00000"), "shorter"),
        (stored("u", "short"), "no UUID"),
        (stored("x", ""), "storage type"),
        (negative, "negative"),
    ] {
        assert_fails(
            vector.load(Table::absent().location()).await,
            DAMAGED,
            reason,
        );
    }
}

//! A commit of ours whose text has changed gives its files as they were written, or an error.

use alluvium_error::Result;
use alluvium_log::{Action, Add};

use crate::support::{Table, assert_fails, commit_name, file, files, vector};

const STATS: &str = r#"{"numRecords":10,"minValues":{"id":3},"maxValues":{"id":7}}"#;

/// A table whose version 1 adds one file, and the text of that commit.
async fn table() -> (Table, String) {
    let table = Table::new(&[("delta.enableDeletionVectors", "true")]).await;
    let added = Add {
        partition_values: [("day".to_owned(), Some("2025-01-31".to_owned()))].into(),
        stats: Some(STATS.to_owned()),
        deletion_vector: Some(vector(1)),
        ..file("a.parquet")
    };
    table.commit([Action::Add(added)]).await;
    let text = table.get(&commit_name(1)).await;
    (table, String::from_utf8(text.to_vec()).unwrap())
}

async fn read(table: &Table, text: impl Into<Vec<u8>>) -> Result<Vec<Add>> {
    table.put(&commit_name(1), text.into()).await;
    files(&*table.reopened().log.latest().await?).await
}

#[tokio::test]
async fn no_flipped_bit_changes_what_a_scan_goes_by() {
    let (table, text) = table().await;
    let [written] = &read(&table, text.clone()).await.unwrap()[..] else {
        panic!("one file");
    };
    let key = |file: &Add| {
        (
            file.key().into_owned(),
            file.partition_values.clone(),
            file.deleted_rows(),
            file.size,
        )
    };
    let mut refused = 0;
    for bit in 8 * text.find('\n').unwrap()..8 * text.len() {
        let mut bytes = text.clone().into_bytes();
        bytes[bit / 8] ^= 1 << (bit % 8);
        match read(&table, bytes).await.as_deref() {
            Ok([found]) => {
                assert_eq!(key(found), key(written), "bit {bit}");
                assert!(
                    found.stats.is_none() || found.stats == written.stats,
                    "bit {bit}"
                );
            }
            Ok(other) => panic!("bit {bit} gave {other:?}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 8 * STATS.len());
}

#[tokio::test]
async fn line_ends_and_spacing_may_change() {
    let (table, text) = table().await;
    let saved = text
        .replace('\n', "\r\n")
        .replace(r#""path":"#, r#" "path" : "#);
    assert_eq!(
        read(&table, saved).await.unwrap(),
        read(&table, text).await.unwrap()
    );
}

#[tokio::test]
async fn deleting_the_checksum_file_accepts_a_change() {
    let (table, text) = table().await;
    let edited = text.replace("2025-01-31", "2025-01-30");
    assert_fails(
        read(&table, edited.clone()).await,
        "DELTA_TXN_LOG_FAILED_INTEGRITY",
        "00000000000000000001.crc",
    );

    table.delete("00000000000000000001.crc").await;
    let found = read(&table, edited).await.unwrap();
    assert_eq!(
        found[0].partition_values["day"].as_deref(),
        Some("2025-01-30")
    );
}

//! The times of commits, and time travel by them.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::support::*;

const IN_COMMIT: Properties = &[("delta.enableInCommitTimestamps", "true")];
const TOO_EARLY: &str = "DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION";
const TOO_LATE: &str = "DELTA_TIMESTAMP_GREATER_THAN_COMMIT";

fn set_file_times(folder: &Path, times: &[u64]) {
    for (version, millis) in (0..).zip(times) {
        let path = folder.join("_delta_log").join(commit_name(version));
        let file = File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(*millis))
            .unwrap();
    }
}

async fn table_with_file_times(folder: &Path, times: &[u64]) -> Table {
    let table = Table::on_disk(folder);
    table
        .create(&[("delta.checkpointInterval", "3")])
        .await
        .unwrap();
    for version in 1..times.len() {
        table.append(&format!("f{version}")).await;
    }
    set_file_times(folder, times);
    table
}

async fn times(table: &Table) -> Vec<i64> {
    let history = table.log.history(None).await.unwrap();
    history.iter().rev().map(|entry| entry.timestamp).collect()
}

async fn assert_versions(table: &Table, expected: &[(i64, i64)]) {
    for (time, version) in expected {
        assert_eq!(
            table.log.version_at(*time).await.unwrap(),
            *version,
            "at {time}"
        );
    }
}

#[tokio::test]
async fn file_times_are_made_to_increase() {
    let folder = tempfile::tempdir().unwrap();
    let table = table_with_file_times(folder.path(), &[1000, 2000, 2000, 1500, 5000]).await;
    assert_eq!(times(&table).await, [1000, 2000, 2001, 2002, 5000]);
    assert_versions(
        &table,
        &[
            (1000, 0),
            (1999, 0),
            (2000, 1),
            (2001, 2),
            (4999, 3),
            (5000, 4),
        ],
    )
    .await;
    let range = "from 1970-01-01T00:00:01.000Z to 1970-01-01T00:00:05.000Z";
    assert_fails(table.log.version_at(999).await, TOO_EARLY, range);
    assert_fails(table.log.version_at(i64::MIN).await, TOO_EARLY, range);
    assert_fails(table.log.version_at(5001).await, TOO_LATE, range);
}

#[tokio::test]
async fn commits_that_cannot_be_rebuilt_are_history_but_no_destination() {
    let folder = tempfile::tempdir().unwrap();
    let table = table_with_file_times(folder.path(), &[1000, 2000, 3000, 4000, 5000]).await;
    table.clean_up_before(2).await;
    assert_eq!(times(&table).await, [3000, 4000, 5000]);
    assert_fails(table.log.version_at(3500).await, TOO_EARLY, "00:00:04");
}

#[tokio::test]
async fn a_time_that_may_belong_to_a_missing_commit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let table = table_with_file_times(folder.path(), &[1000, 2000, 3000, 4000]).await;
    table.delete(&commit_name(2)).await;
    assert_versions(&table, &[(1500, 0), (2000, 1), (4000, 3)]).await;
    let result = table.log.version_at(3500).await;
    assert_fails(result, "DELTA_VERSIONS_NOT_CONTIGUOUS", &commit_name(2));
}

#[tokio::test]
async fn in_commit_timestamps_increase_whatever_the_clock_says() {
    let table = Table::new(IN_COMMIT).await;
    let loser = table.begin([add("loser")]).await;
    let other = table.reopened();
    other.set_time(NOW + 500);
    other.append("winner").await;
    commit(loser).await.unwrap();
    assert_eq!(times(&table).await, [NOW, NOW + 500, NOW + 501]);
    assert_versions(&table, &[(NOW + 499, 0), (NOW + 500, 1), (NOW + 501, 2)]).await;
    let text = table.get(&commit_name(2)).await;
    assert!(text.starts_with(br#"{"commitInfo":{"inCommitTimestamp":"#));
}

#[tokio::test]
async fn versions_before_in_commit_timestamps_keep_their_file_times() {
    let folder = tempfile::tempdir().unwrap();
    let table = table_with_file_times(folder.path(), &[1000, 2000]).await;
    table.set_time(1500);
    table.alter(IN_COMMIT).await;
    table.set_time(9000);
    table.alter(&[("owner", "me")]).await;
    assert_eq!(times(&table).await, [1000, 2000, 2001, 9000]);
    assert_versions(&table, &[(1999, 0), (2000, 1), (2001, 2), (9000, 3)]).await;
    let latest = table.latest().await;
    let properties = &latest.table().metadata().configuration;
    assert_eq!(properties["delta.inCommitTimestampEnablementVersion"], "2");
    assert_eq!(
        properties["delta.inCommitTimestampEnablementTimestamp"],
        "2001"
    );

    // A copy of the table has files that are newer than every commit.
    set_file_times(folder.path(), &[50_000; 4]);
    assert_versions(&table, &[(2001, 2), (9000, 3)]).await;
}

#[tokio::test]
async fn a_commit_that_lacks_its_timestamp_is_named() {
    let table = Table::new(IN_COMMIT).await;
    table.put(&commit_name(1), lines(&[add("a")])).await;
    assert_fails(
        table.log.version_at(NOW).await,
        "DELTA_MISSING_COMMIT_TIMESTAMP",
        "commit 1",
    );
}

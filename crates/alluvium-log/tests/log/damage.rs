//! A damaged log gives the right files or an error that names the damage.

use crate::support::*;

const V2: Properties = &[("delta.checkpointPolicy", "v2")];

#[tokio::test]
async fn a_gap_names_the_missing_commit() {
    let table = Table::with_versions(0, &[]).await;
    assert_eq!(table.latest().await.version(), 0);
    table.put(&commit_name(2), lines(&[add("a")])).await;
    for table in [table.reopened(), table] {
        assert_fails(
            table.paths().await,
            "DELTA_VERSIONS_NOT_CONTIGUOUS",
            &commit_name(1),
        );
    }
}

#[tokio::test]
async fn a_gap_below_a_checkpoint_harms_only_the_versions_that_need_it() {
    let table = Table::with_versions(4, &[]).await;
    table.delete(&commit_name(1)).await;
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(4));
    let result = table.log.at_version(2).await;
    assert_fails(result, "DELTA_VERSIONS_NOT_CONTIGUOUS", &commit_name(1));
}

#[tokio::test]
async fn a_commit_torn_inside_a_line_is_named() {
    let table = Table::new(&[]).await;
    let text = lines(&[add("é")]).trim_end().as_bytes().to_vec();
    for length in 0..text.len() {
        table.put(&commit_name(1), text[..length].to_vec()).await;
        assert_fails(table.paths().await, "DELTA_DAMAGED_COMMIT", &commit_name(1));
    }
}

#[tokio::test]
async fn a_malformed_action_is_named() {
    let table = Table::new(&[]).await;
    for text in [
        "\0\0\0\0",
        "7",
        r#"{"add":{"size":1,"dataChange":true}}"#,
        r#"{"add":{"path":"a","size":"big","dataChange":true}}"#,
        r#"{"add":{"path":"a","size":1,"dataChange":true,"deletionVector":{}}}"#,
        r#"{"remove":{"dataChange":true}}"#,
        r#"{"protocol":{}}"#,
    ] {
        table.put(&commit_name(1), text).await;
        assert_fails(table.paths().await, "DELTA_DAMAGED_COMMIT", &commit_name(1));
    }
}

#[tokio::test]
async fn a_damaged_checkpoint_falls_back_to_an_older_one_and_then_to_the_commits() {
    let table = Table::with_versions(7, &[]).await;
    let whole = table.get(&checkpoint_name(6)).await;
    let footer = u32::from_le_bytes(*whole[whole.len() - 8..].first_chunk().unwrap()) as usize;
    let mut blanked = whole.to_vec();
    blanked[4..whole.len() - 8 - footer].fill(0);
    for damaged in [Vec::new(), whole[..whole.len() / 2].to_vec(), blanked] {
        table.put(&checkpoint_name(6), damaged).await;
        assert_eq!(table.reopened().paths().await.unwrap(), first_files(7));
    }
    table.put(&checkpoint_name(3), "PAR1").await;
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(7));
    table.delete(&commit_name(0)).await;
    let result = table.reopened().paths().await;
    assert_fails(result, "DELTA_DAMAGED_CHECKPOINT", &checkpoint_name(6));
}

#[tokio::test]
async fn a_missing_sidecar_falls_back_or_is_named() {
    let table = Table::with_versions(4, V2).await;
    let sidecar = &table.names("_sidecars").await[0];
    table.delete(sidecar).await;
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(4));
    table.clean_up_before(3).await;
    assert_fails(
        table.reopened().paths().await,
        "DELTA_DAMAGED_CHECKPOINT",
        sidecar,
    );
}

#[tokio::test]
async fn a_json_checkpoint_cut_between_lines_falls_back() {
    let table = Table::with_versions(3, V2).await;
    let name = &table.names(".checkpoint.").await[0];
    let whole = table.get(name).await;
    for redefined in [false, true] {
        if redefined {
            // This commit has all the definition, so nothing else misses the lines that were cut.
            table
                .alter(&[("delta.enableDeletionVectors", "true")])
                .await;
        }
        for end in (0..whole.len()).filter(|end| whole[*end] == b'\n') {
            table.put(name, whole.slice(..=end)).await;
            assert_eq!(table.reopened().paths().await.unwrap(), first_files(3));
        }
    }
}

#[tokio::test]
async fn a_snapshot_never_takes_its_files_from_a_recreated_table() {
    let table = Table::with_versions(4, V2).await;
    let old = table.reopened().latest().await;
    table.drop_log().await;
    table.create(&[]).await.unwrap();
    for path in ["a", "b", "c", "d"] {
        table.append(path).await;
    }
    assert_fails(paths(&old).await, "DELTA_DAMAGED_CHECKPOINT", "_sidecars");
}

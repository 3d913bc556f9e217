//! Files as other writers lay them out.

use super::*;

#[tokio::test]
async fn columns_may_be_missing_extra_narrower_or_in_another_case() {
    let table =
        Table::new("(id BIGINT, label STRING, n STRUCT<kept: DOUBLE, added: INT>, absent DATE)")
            .await;
    let ints = || Int32Array::from(vec![1, 2]);
    let columns = vec![
        nested("N", vec![column("dropped", ints()), column("KEPT", ints())]),
        column("_change_type", StringArray::from(vec!["insert"; 2])),
        column("LABEL", BinaryArray::from_iter_values(["a", "b"])),
        column("Id", ints()),
    ];
    table.add_file(columns, small_pages());
    assert_eq!(
        table
            .rows("SELECT id, label, n.kept, n.added, absent FROM t WHERE n.kept > 1")
            .await,
        ["2 b 2.0 NULL NULL"]
    );
    assert_eq!(
        table
            .rows("SELECT n FROM t WHERE label = 'a' AND absent IS NULL")
            .await,
        ["{kept: 1.0, added: }"]
    );
    assert_eq!(
        table.rows("SELECT count(*) FROM t WHERE n.added = 1").await,
        ["0"]
    );
}

#[tokio::test]
async fn column_mapping_by_id_ignores_names() {
    let table = Table::new(
        "(a INT, n STRUCT<b: INT, c: INT>) TBLPROPERTIES ('delta.columnMapping.mode' = 'id')",
    )
    .await;
    let with_id = |(field, values): (Field, ArrayRef), id: i32| {
        (
            field.with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())].into()),
            values,
        )
    };
    let value = |name, id| with_id(column(name, Int32Array::from(vec![id * 10])), id);
    let columns = vec![
        with_id(nested("a", vec![value("b", 4), value("c", 3)]), 2),
        value("n", 1),
    ];
    table.add_file(columns, small_pages());
    assert_eq!(
        table.rows("SELECT * FROM t WHERE n.b = 30").await,
        ["10 {b: 30, c: 40}"]
    );
}

#[tokio::test]
async fn int96_is_read_in_a_two_level_list_and_beyond_nanosecond_range() {
    let table = Table::new("(times ARRAY<TIMESTAMP>)").await;
    let schema =
        parse_message_type("message m { optional group times (LIST) { repeated int96 array; } }")
            .unwrap();
    let file = File::create(table.path("old.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut times = group.next_column().unwrap().unwrap();
    let days = [
        Int96::from(vec![1000, 0, 2_440_588]),
        Int96::from(vec![0, 0, 5_373_484]),
    ];
    times
        .typed::<Int96Type>()
        .write_batch(&days, Some(&[2, 2]), Some(&[0, 1]))
        .unwrap();
    times.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    table.add(&table.path("old.parquet"), "old.parquet");
    assert_eq!(
        table.rows("SELECT * FROM t").await,
        ["[1970-01-01T00:00:00.000001Z, 9999-12-31T00:00:00Z]"]
    );
}

#[tokio::test]
async fn a_shredded_variant_is_put_together() {
    let table = Table::new("(v VARIANT)").await;
    let no_bytes = || BinaryArray::from(vec![None::<&[u8]>; 2]);
    // The first row is the object {"a": 7}, shredded; the second is `true`, which is no object.
    let a = nested(
        "a",
        vec![
            column("value", no_bytes()),
            column("typed_value", Int64Array::from(vec![Some(7), None])),
        ],
    );
    let object = StructArray::new(vec![a.0].into(), vec![a.1], Some(vec![true, false].into()));
    let parts = vec![
        column(
            "metadata",
            BinaryArray::from_iter_values([b"\x01\x01\x00\x01a"; 2]),
        ),
        column("value", BinaryArray::from(vec![None, Some(&b"\x04"[..])])),
        column("typed_value", object),
    ];
    table.add_file(vec![nested("v", parts)], small_pages());
    assert_eq!(
        table.rows("SELECT to_json(v) FROM t").await,
        [r#"{"a":7}"#, "true"]
    );
}

#[tokio::test]
async fn an_absolute_path_may_lead_out_of_the_table() {
    let table = Table::new("(id INT)").await;
    let path = table.folder.path().join("a b%20c.parquet");
    write_parquet(
        &path,
        vec![column("id", Int32Array::from(vec![1]))],
        small_pages(),
    );
    let url = url::Url::from_file_path(&path).unwrap();
    table.add(&path, url.as_str());
    assert_eq!(
        table.rows("SELECT id, _metadata.file_path FROM t").await,
        [format!("1 {url}")]
    );
}

#[tokio::test]
async fn a_parquet_path_may_have_wildcards_and_its_folder_notes() {
    let table = Table::new("(id INT)").await;
    let folder = table.folder.path().join("files");
    fs::create_dir_all(folder.join("old")).unwrap();
    fs::write(folder.join("README.md"), "notes").unwrap();
    for (id, name) in [(1, "a1.parquet"), (2, "b1.parquet"), (3, "old/a2.parquet")] {
        write_parquet(
            &folder.join(name),
            vec![column("id", Int32Array::from(vec![id]))],
            small_pages(),
        );
    }
    for (path, ids) in [
        ("", "1 2 3"),
        ("*.parquet", "1 2"),
        ("a*", "1"),
        ("*/a*", "3"),
        ("o*", "3"),
    ] {
        let sql = format!(
            "SELECT id FROM parquet.`{}/{path}` ORDER BY id",
            folder.display()
        );
        assert_eq!(table.rows(&sql).await.join(" "), ids, "{path}");
    }
}

//! Protocols, table features and schemas.

use alluvium_error::Result;
use alluvium_log::{
    Action, DataType, Metadata, Protocol, StructField, StructType, TableDescriptor,
};
use serde_json::{Value, json};

use crate::support::*;

fn listing(readers: &[&str], writers: &[&str]) -> Protocol {
    let owned = |names: &[&str]| Some(names.iter().map(|name| (*name).to_owned()).collect());
    Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: owned(readers),
        writer_features: owned(&[readers, writers].concat()),
    }
}

async fn upgraded_to(protocol: Protocol) -> Table {
    let table = Table::with_versions(1, &[]).await;
    table
        .put(&commit_name(2), lines(&[Action::Protocol(protocol)]))
        .await;
    table
}

/// A table with the one column `c`.
fn with_column(data_type: Value, metadata: Value) -> Result<TableDescriptor> {
    let field = json!({"name": "c", "type": data_type, "nullable": true, "metadata": metadata});
    let metadata = Metadata {
        schema_string: json!({"type": "struct", "fields": [field]}).to_string(),
        ..Metadata::default()
    };
    TableDescriptor::new(listing(&["typeWidening"], &[]), metadata)
}

#[tokio::test]
async fn an_unknown_reader_feature_is_refused_by_name_in_the_versions_that_have_it() {
    let table = upgraded_to(listing(
        &["deletionVectors", "catalogManaged", "novelty"],
        &[],
    ))
    .await;
    for table in [&table, &table.reopened()] {
        let class = "DELTA_UNSUPPORTED_FEATURES_FOR_READ";
        assert_fails(
            table.paths().await,
            class,
            "features catalogManaged, novelty",
        );
    }
    assert_eq!(table.log.at_version(1).await.unwrap().version(), 1);
    table
        .put(
            &commit_name(3),
            lines(&[Action::Protocol(listing(&[], &[]))]),
        )
        .await;
    assert_eq!(table.paths().await.unwrap(), ["f1"]);
}

#[tokio::test]
async fn an_unknown_writer_feature_stops_commits_and_checkpoints_but_not_reads() {
    let table = upgraded_to(listing(&["variantType-preview"], &["icebergCompatV2"])).await;
    assert_eq!(table.paths().await.unwrap(), ["f1"]);
    let (class, name) = (
        "DELTA_UNSUPPORTED_FEATURES_FOR_WRITE",
        "features icebergCompatV2",
    );
    assert_fails(commit(table.begin([add("a")]).await).await, class, name);
    assert_fails(
        table.log.checkpoint(&*table.latest().await).await,
        class,
        name,
    );
}

#[tokio::test]
async fn newer_protocol_versions_are_refused() {
    let class = "DELTA_INVALID_PROTOCOL_VERSION";
    let table = upgraded_to(Protocol {
        min_reader_version: 4,
        ..listing(&[], &[])
    })
    .await;
    assert_fails(table.paths().await, class, "reader version 4");
    let table = upgraded_to(Protocol {
        min_writer_version: 8,
        ..listing(&[], &[])
    })
    .await;
    assert_fails(
        commit(table.begin([]).await).await,
        class,
        "writer version 8",
    );
}

#[test]
fn identity_and_collated_columns_are_not_written() {
    for (key, feature) in [
        ("delta.identity.start", "identityColumns"),
        ("__COLLATIONS", "collations"),
    ] {
        let table = with_column(json!("long"), json!({key: 1})).unwrap();
        assert_fails(
            table.check_writable(),
            "DELTA_UNSUPPORTED_FEATURES_FOR_WRITE",
            feature,
        );
    }
}

#[test]
fn a_new_table_gets_the_features_that_it_needs_and_those_that_they_need() {
    for (key, value, versions, features) in [
        ("delta.enableDeletionVectors", "false", (1, 2), &[][..]),
        (
            "DELTA.ENABLEDELETIONVECTORS",
            "TRUE",
            (3, 7),
            &["deletionVectors"],
        ),
        (
            "delta.constraints.positive",
            "id > 0",
            (1, 3),
            &["checkConstraints"],
        ),
        ("delta.columnMapping.mode", "id", (2, 7), &["columnMapping"]),
        (
            "delta.enableRowTracking",
            "true",
            (1, 7),
            &["domainMetadata", "rowTracking"],
        ),
        (
            "delta.feature.variantShredding",
            "supported",
            (3, 7),
            &["variantShredding", "variantType"],
        ),
    ] {
        let table = TableDescriptor::create(definition(&[(key, value)]), None).unwrap();
        let protocol = table.protocol();
        assert_eq!(
            (protocol.min_reader_version, protocol.min_writer_version),
            versions
        );
        let expected = sorted([features, &["appendOnly", "invariants"]].concat());
        assert_eq!(Vec::from_iter(protocol.feature_names()), expected);
    }
}

#[test]
fn a_property_that_would_not_be_honoured_is_refused() {
    for (key, value, class) in [
        ("delta.novelty", "1", "DELTA_UNKNOWN_CONFIGURATION"),
        (
            "delta.checkpointInterval",
            "0",
            "DELTA_INVALID_TABLE_PROPERTY",
        ),
        (
            "delta.deletedFileRetentionDuration",
            "1 month",
            "DELTA_INVALID_TABLE_PROPERTY",
        ),
        (
            "delta.enableIcebergCompatV2",
            "true",
            "DELTA_UNSUPPORTED_TABLE_PROPERTY",
        ),
        (
            "delta.feature.novelty",
            "supported",
            "DELTA_UNSUPPORTED_TABLE_PROPERTY",
        ),
        (
            "delta.columnMapping.maxColumnId",
            "1",
            "DELTA_CANNOT_MODIFY_TABLE_PROPERTY",
        ),
    ] {
        assert_fails(
            TableDescriptor::create(definition(&[(key, value)]), None),
            class,
            key,
        );
    }
}

#[test]
fn column_mapping_keeps_old_names_when_enabled_and_takes_new_ids_when_replaced() {
    let mapped = [("delta.columnMapping.mode", "name")];
    let plain = TableDescriptor::create(definition(&[]), None).unwrap();
    let upgraded = plain.with_properties(mapped, [""; 0]).unwrap();
    let replaced = TableDescriptor::create(definition(&mapped), Some(&upgraded)).unwrap();
    for (table, name, id) in [(upgraded, "id", 1), (replaced, "col-", 3)] {
        let field = &table.schema().fields[0];
        assert!(
            field
                .physical_name(table.column_mapping())
                .starts_with(name)
        );
        assert_eq!(field.column_id(), Some(id));
    }
}

#[test]
fn a_clustered_table_is_not_replaced_by_a_partitioned_one() {
    let plain = TableDescriptor::create(definition(&[]), None).unwrap();
    let protocol = listing(&[], &["clustering", "domainMetadata"]);
    let clustered = TableDescriptor::new(protocol, plain.metadata().clone()).unwrap();
    let mut partitioned = definition(&[]);
    partitioned.partition_columns = vec!["part".to_owned()];
    let result = TableDescriptor::create(partitioned, Some(&clustered));
    assert_fails(
        result,
        "SPECIFY_CLUSTER_BY_WITH_PARTITIONED_BY_IS_NOT_ALLOWED",
        "was clustered",
    );
}

#[test]
fn only_type_changes_that_keep_old_files_readable_are_accepted() {
    let changed = |from, to| {
        with_column(
            json!(to),
            json!({"delta.typeChanges": [{"fromType": from, "toType": to}]}),
        )
    };
    for (from, to) in [
        ("byte", "long"),
        ("integer", "decimal(12,2)"),
        ("date", "timestamp_ntz"),
    ] {
        changed(from, to).unwrap().check_writable().unwrap();
    }
    for (from, to) in [
        ("long", "double"),
        ("integer", "decimal(11,2)"),
        ("decimal(5,2)", "decimal(5,3)"),
    ] {
        assert_fails(
            changed(from, to),
            "DELTA_UNSUPPORTED_TYPE_CHANGE_IN_SCHEMA",
            "`c`",
        );
    }
}

#[test]
fn a_nested_schema_round_trips_with_its_metadata() {
    let leaf =
        StructField::new("é\"", DataType::Decimal(38, 0), false).with_metadata("k", json!([1]));
    let values = DataType::array(DataType::Struct(StructType::new([leaf])), false);
    let schema = StructType::new([StructField::new(
        "m",
        DataType::map(DataType::Date, values, true),
        true,
    )]);
    let json = serde_json::to_string(&schema).unwrap();
    assert_eq!(StructType::from_json(&json).unwrap(), schema);
}

#[test]
fn a_malformed_schema_is_an_error() {
    for name in ["interval", "decimal(39,0)", "decimal(2,3)"] {
        assert_fails(
            with_column(json!(name), json!({})),
            "DELTA_UNSUPPORTED_DATA_TYPES",
            name,
        );
    }
    for text in [
        "",
        "[]",
        r#"{"fields":[{"name":"a"}]}"#,
        &"[".repeat(100_000),
    ] {
        assert_fails(StructType::from_json(text), "DELTA_INVALID_SCHEMA", "");
    }
}

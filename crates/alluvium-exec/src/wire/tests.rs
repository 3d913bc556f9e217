//! Round trips of the writing nodes. The scan's is beside it.

use alluvium_log::{Add, LocalStores, StructType, TableDescriptor};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_expr::expressions::{col, is_not_null};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionConfig;
use url::Url;

use super::*;
use crate::SessionStores;
use crate::layout::Clustering;
use crate::write::RowCheck;

pub fn context() -> TaskContext {
    let stores = Arc::new(SessionStores(Arc::new(LocalStores)));
    TaskContext::default().with_session_config(SessionConfig::new().with_extension(stores))
}

pub fn root() -> Url {
    "file:///a%20table/".parse().unwrap()
}

pub fn table() -> Arc<TableDescriptor> {
    let id = r#"{"name":"id","type":"long","nullable":true,"metadata":{}}"#;
    let schema = StructType::from_json(&format!(r#"{{"type":"struct","fields":[{id}]}}"#));
    Arc::new(TableDescriptor::unmanaged(schema.unwrap(), Vec::new()).unwrap())
}

pub fn file(size: i64) -> Add {
    let vector = r#"{"storageType":"i","pathOrInlineDv":"abc","sizeInBytes":2,"cardinality":1}"#;
    Add {
        path: format!("{size}%25.parquet"),
        size,
        stats: Some(r#"{"numRecords":3}"#.into()),
        deletion_vector: serde_json::from_str(vector).unwrap(),
        base_row_id: Some(size),
        ..Add::default()
    }
}

pub fn round_trip(node: &dyn ExecutionPlan) -> Arc<dyn ExecutionPlan> {
    let (json, exprs) = encode(node).unwrap().unwrap();
    let inputs: Vec<_> = node.children().into_iter().cloned().collect();
    let mut exprs = exprs.into_iter();
    let copy = decode(
        &json,
        &mut |_| Ok(exprs.next().unwrap()),
        &inputs,
        &context(),
    )
    .unwrap();
    assert_eq!(exprs.len(), 0);
    copy
}

fn spec() -> WriteSpec {
    let check = RowCheck {
        class: alluvium_error::class::DELTA_REPLACE_WHERE_MISMATCH,
        description: "id is known".into(),
        predicate: is_not_null(col("id", &table().arrow_schema()).unwrap()).unwrap(),
    };
    let keys = vec![vec!["id".to_owned()]];
    WriteSpec::new(root(), table())
        .with_checks(vec![check])
        .with_target_file_size(77)
        .with_files_per_partition(3)
        .with_clustering(Some(Clustering { keys, liquid: true }))
}

fn input(types: &[DataType]) -> Arc<dyn ExecutionPlan> {
    let fields = types.iter().enumerate();
    let fields = fields.map(|(index, kind)| Field::new(format!("c{index}"), kind.clone(), true));
    Arc::new(EmptyExec::new(Arc::new(Schema::new(
        fields.collect::<Vec<_>>(),
    ))))
}

fn assert_arrives_whole(node: &dyn ExecutionPlan) {
    assert_eq!(format!("{:?}", round_trip(node)), format!("{node:?}"));
}

fn rewrite(sizes: &[i64]) -> RewriteExec {
    RewriteExec::new(RewriteSpec {
        write: spec(),
        source: table(),
        bins: sizes.iter().map(|size| [file(*size)].into()).collect(),
        copies: true,
    })
}

#[test]
fn a_write_arrives_whole() {
    assert_arrives_whole(&WriteExec::new(input(&[DataType::Int64]), spec()).unwrap());
}

#[test]
fn a_change_arrives_whole() {
    let spec = ChangeSpec {
        write: spec(),
        files: [file(1), file(2)].into(),
        carried: vec![0],
        assigned: vec![0],
        deletion_vectors: true,
        allow_repeated_deletes: true,
    };
    let types = [
        DataType::UInt32,
        DataType::Int64,
        DataType::UInt8,
        DataType::Int64,
    ];
    let change = ChangeExec::new(input(&types), spec).unwrap();
    assert_arrives_whole(&change);
    assert_arrives_whole(change.spread(3, 2).unwrap().as_ref());
}

#[test]
fn a_rewrite_arrives_whole() {
    assert_arrives_whole(&rewrite(&[5, 6]));
}

#[test]
fn bins_are_dealt_out_evenly() {
    let shares = split(&rewrite(&[2, 9, 3, 4]), 2).unwrap();
    let bytes: Vec<_> = shares
        .iter()
        .map(|share| file_bytes(share.as_ref()))
        .collect();
    assert_eq!(bytes, [Some(9), Some(9)]);
}

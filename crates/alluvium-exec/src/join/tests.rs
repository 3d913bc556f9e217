//! Random joins under tiny pools, against DataFusion's own join without a limit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, collect_partitioned};
use datafusion::prelude::SessionContext;
use futures::future::try_join_all;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use rand::prelude::*;

use super::SpillingJoin;
use crate::fed::Plan;
use crate::memory::testing::limiting;

const KINDS: [JoinType; 10] = [
    JoinType::Inner,
    JoinType::Left,
    JoinType::Right,
    JoinType::Full,
    JoinType::LeftSemi,
    JoinType::RightSemi,
    JoinType::LeftAnti,
    JoinType::RightAnti,
    JoinType::LeftMark,
    JoinType::RightMark,
];

fn column(name: &str, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(name, index))
}

/// Rows of (key, number, text) that are sorted by their number. One key may be very frequent.
fn side(random: &mut StdRng, partitions: usize) -> Plan {
    let (frequent, spread) = (
        *[0.0, 0.1, 0.9].choose(random).unwrap(),
        *[3, 300].choose(random).unwrap(),
    );
    let (nulls, mut count) = (*[0.0, 0.1].choose(random).unwrap(), 0);
    let mut batch = |random: &mut StdRng| {
        let rows = *[0, 7, 30, 170].choose(random).unwrap();
        let key = |_| match random.random_bool(frequent) {
            true => Some(1),
            false => Some(random.random_range(0..spread)).filter(|_| !random.random_bool(nulls)),
        };
        let keys: Int64Array = (0..rows).map(key).collect();
        let numbers = Int64Array::from_iter_values((count..count + rows).map(|row| row / 100));
        count += rows;
        let texts = keys.iter().map(|key| key.map(|key| format!("{key:020}")));
        let texts: ArrayRef = Arc::new(texts.collect::<StringViewArray>());
        let columns = [
            ("key", Arc::new(keys) as _, true),
            ("number", Arc::new(numbers) as _, false),
            ("text", texts, true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let parts = (0..partitions)
        .map(|_| vec![batch(random), batch(random)])
        .collect_vec();
    let order = [PhysicalSortExpr::new_default(column("number", 1))].into();
    let rows = MemorySourceConfig::try_new(&parts, parts[0][0].schema(), None).unwrap();
    DataSourceExec::from_data_source(rows.try_with_sort_information(vec![order]).unwrap())
}

fn numbers_differ() -> JoinFilter {
    let field = |name| Field::new(name, DataType::Int64, false);
    let columns = [JoinSide::Left, JoinSide::Right].map(|side| ColumnIndex { index: 1, side });
    let less = BinaryExpr::new(column("a", 0), Operator::Lt, column("b", 1));
    JoinFilter::new(
        Arc::new(less),
        columns.into(),
        Arc::new(Schema::new(vec![field("a"), field("b")])),
    )
}

/// The left key lies between the right key and that plus the right number.
fn key_in_range() -> JoinFilter {
    let places = [
        (JoinSide::Left, 0),
        (JoinSide::Right, 0),
        (JoinSide::Right, 1),
    ];
    let fields = ["point", "low", "length"].map(|name| Field::new(name, DataType::Int64, true));
    let binary = |left, op, right| Arc::new(BinaryExpr::new(left, op, right)) as PhysicalExprRef;
    let high = binary(column("low", 1), Operator::Plus, column("length", 2));
    let from = binary(column("point", 0), Operator::GtEq, column("low", 1));
    JoinFilter::new(
        binary(
            from,
            Operator::And,
            binary(high, Operator::Gt, column("point", 0)),
        ),
        places
            .map(|(side, index)| ColumnIndex { index, side })
            .into(),
        Arc::new(Schema::new(fields.to_vec())),
    )
}

/// The same seed gives the same plan.
fn random_join(seed: u64) -> Plan {
    let random = &mut StdRng::seed_from_u64(seed);
    let kind = KINDS[seed as usize % KINDS.len()];
    let partitions = random.random_range(1..=2);
    let (left, right) = (side(random, 1), side(random, partitions));
    let filter = random.random_bool(0.5).then(numbers_differ);
    let projection = [None, Some(vec![]), Some(vec![1, 0])]
        .choose(random)
        .unwrap()
        .clone();
    let on = vec![(column("key", 0), column("key", 0))];
    let hashed = |side| -> Plan {
        let by_key = Partitioning::Hash(vec![column("key", 0)], 2);
        Arc::new(RepartitionExec::try_new(side, by_key).unwrap())
    };
    let mut join = match random.random_range(0..7) {
        0 if kind == JoinType::Inner && filter.is_none() => {
            return Arc::new(CrossJoinExec::new(left, right));
        }
        0 | 5 | 6 => {
            let filter = filter.or_else(|| Some(key_in_range()));
            let join = NestedLoopJoinExec::try_new(left, right, filter, &kind, projection);
            return Arc::new(join.unwrap());
        }
        1 | 2 => HashJoinExecBuilder::new(hashed(left), hashed(right), on, kind)
            .with_partition_mode(PartitionMode::Partitioned),
        _ => HashJoinExecBuilder::new(left, right, on, kind)
            .with_partition_mode(PartitionMode::CollectLeft)
            .with_null_aware(kind == JoinType::LeftAnti && random.random_bool(0.5)),
    };
    if random.random_bool(0.3) {
        join = join.with_null_equality(NullEquality::NullEqualsNull);
    }
    join.with_filter(filter)
        .with_projection(projection)
        .build_exec()
        .unwrap()
}

fn sorted_rows<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> Vec<Vec<String>> {
    let rows_of = |batch: &'a RecordBatch| {
        let value = |column, row| array_value_to_string(column, row).unwrap();
        (0..batch.num_rows())
            .map(move |row| batch.columns().iter().map(|c| value(c, row)).collect())
    };
    batches.into_iter().flat_map(rows_of).sorted().collect()
}

#[tokio::test]
async fn a_join_gives_the_same_rows_however_little_memory_it_gets() {
    let mut spilled = 0;
    for seed in 0..210 {
        let expected = collect_partitioned(random_join(seed), Arc::default())
            .await
            .unwrap();
        let node = random_join(seed);
        let context = limiting("JoinBuildSide", [1, 20_000, 1 << 20][seed as usize % 3]);

        let join = SpillingJoin::new(&node).unwrap().unwrap();
        let run = |partition| {
            join.execute(partition, Arc::clone(&context))
                .unwrap()
                .try_collect::<Vec<_>>()
        };
        let found = try_join_all((0..expected.len()).map(run)).await.unwrap();
        let whole = |parts: &[Vec<RecordBatch>]| sorted_rows(parts.iter().flatten());
        assert!(whole(&found) == whole(&expected), "seed {seed}");
        if let Some(order) = node.output_ordering() {
            for part in &found {
                let keys = part
                    .iter()
                    .map(|batch| order.first().evaluate_to_sort_column(batch).unwrap().values);
                let keys = keys.flat_map(|keys| keys.as_primitive::<Int64Type>().values().to_vec());
                assert!(keys.is_sorted(), "seed {seed}");
            }
        }
        spilled += usize::from(join.metrics().spilled_rows() > Some(0));
        drop((join, node));
        assert_eq!(context.memory_pool().reserved(), 0, "seed {seed}");
        assert_eq!(
            context.runtime_env().disk_manager.used_disk_space(),
            0,
            "seed {seed}"
        );
    }
    assert!(spilled > 50, "{spilled}");
}

#[tokio::test]
async fn a_join_that_is_dropped_while_it_builds_frees_its_memory() {
    let range = SessionContext::new()
        .sql("SELECT value FROM range(1000000000000)")
        .await;
    let endless = range.unwrap().create_physical_plan().await.unwrap();
    let node: Plan = Arc::new(CrossJoinExec::new(Arc::clone(&endless), endless));
    for bytes in [usize::MAX, 1] {
        let (join, context) = (
            SpillingJoin::new(&node).unwrap().unwrap(),
            limiting("JoinBuildSide", bytes),
        );
        let mut rows = join.execute(0, Arc::clone(&context)).unwrap();
        assert!(rows.try_next().now_or_never().is_none());
        assert!(context.memory_pool().reserved() > 0);
        drop((rows, join));
        assert_eq!(context.memory_pool().reserved(), 0);
        tokio::task::yield_now().await;
    }
}

//! Rows keep their values, whichever of Arrow's layouts they come in.

use std::sync::Arc;

use alluvium::arrow::array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int32Array, RecordBatch,
    TimestampNanosecondArray, UnionArray,
};
use alluvium::arrow::compute::cast;
use alluvium::arrow::datatypes::{DataType, Field, TimeUnit, UnionFields};
use alluvium::datafusion::error::Result;
use alluvium::delta_table::{MergeClause, WriteMetrics};
use alluvium::{DeltaSessionExt, DeltaTable};
use parquet::arrow::ArrowWriter;

use crate::support::{Fixture, class_of};

/// Two of `value` around a null, in `layout`.
async fn column(db: &Fixture, value: &str, layout: &DataType) -> RecordBatch {
    let sql = format!("SELECT explode(array({value}, NULL, {value}))");
    let frame = db.ctx.delta_sql(&sql).await.unwrap();
    let rows = frame.collect().await.unwrap().remove(0);
    let values: ArrayRef = cast(rows.column(0), layout).unwrap();
    RecordBatch::try_from_iter_with_nullable([("v", values, true)]).unwrap()
}

#[tokio::test]
async fn each_layout_is_stored_with_its_values() {
    use DataType::*;
    let field = |name, data_type, nullable| Arc::new(Field::new(name, data_type, nullable));
    let item = |data_type| field("item", data_type, true);
    let runs = |values| {
        RunEndEncoded(
            field("run_ends", Int32, false),
            field("values", values, true),
        )
    };
    let db = Fixture::new();
    for (index, (value, layout)) in [
        ("-123.75", Decimal32(5, 2)),
        ("-123.75", Decimal64(12, 2)),
        ("-123.75", Decimal256(20, 2)),
        ("array(-123.75)", List(item(Decimal256(38, 2)))),
        ("-123.75", Dictionary(Int8.into(), Decimal256(20, 2).into())),
        ("18446744073709551615", UInt64),
        ("float(1.5)", Float16),
        ("'é'", runs(Utf8)),
        ("7", runs(UInt8)),
        ("array(1, 2)", ListView(item(Int32))),
        ("array('a')", LargeListView(item(LargeUtf8))),
        ("array(1, 2)", FixedSizeList(item(UInt16), 2)),
        ("DATE '1960-02-29'", Date64),
        (
            "TIMESTAMP '1960-02-29 01:02:03'",
            Timestamp(TimeUnit::Second, Some("+09:00".into())),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let table = DeltaTable::for_name(&db.ctx, &format!("t{index}")).unwrap();
        for _create_then_append in 0..2 {
            let written = table.write(column(&db, value, &layout).await).await;
            written.unwrap_or_else(|error| panic!("{layout}: {error}"));
        }
        let counts = format!("SELECT count_if(v = {value}), count(v), count(*) FROM t{index}");
        assert_eq!(db.run(&counts).await, ["4 4 6"], "{layout}");
    }
}

#[tokio::test]
async fn a_decimal_of_76_digits_is_stored_where_its_value_fits() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (v DECIMAL(5, 2))").await;
    let write = async |name, value| {
        let rows = column(&db, value, &DataType::Decimal256(76, 38)).await;
        DeltaTable::for_name(&db.ctx, name)
            .unwrap()
            .write(rows)
            .await
    };
    write("t", "-123.755").await.unwrap();
    assert_eq!(db.run("SELECT max(v) FROM t").await, ["-123.76"]);
    assert_eq!(
        class_of(write("t", "1234.5").await),
        "CAST_OVERFLOW_IN_TABLE_INSERT"
    );
    assert_eq!(
        class_of(write("new", "1.5").await),
        "DELTA_UNSUPPORTED_DATA_TYPES"
    );
}

fn batch(values: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("v", Arc::new(values) as ArrayRef)]).unwrap()
}

/// Appends to a new table `t` of one column, from a DataFrame, which is not looked at before.
async fn append(db: &Fixture, column: &str, rows: RecordBatch) -> Result<WriteMetrics> {
    db.run(&format!("CREATE OR REPLACE TABLE t (v {column})"))
        .await;
    DeltaTable::for_name(&db.ctx, "t")?
        .write(db.ctx.read_batch(rows)?)
        .await
}

#[tokio::test]
async fn what_a_column_would_garble_is_refused() {
    let db = Fixture::new();
    let digits = Decimal128Array::from(vec![3_000_000_000]).with_precision_and_scale(9, 2);
    let fields = UnionFields::from_fields([Field::new("n", DataType::Int32, true)]);
    let members = vec![Arc::new(Int32Array::from(vec![1])) as ArrayRef];
    let union = UnionArray::try_new(fields, vec![0].into(), None, members);
    for (column, rows, class) in [
        (
            "DECIMAL(9, 2)",
            batch(digits.unwrap()),
            "CAST_OVERFLOW_IN_TABLE_INSERT",
        ),
        (
            "STRING",
            batch(BinaryArray::from_vec(vec![b"\xff"])),
            "INVALID_UTF8_STRING",
        ),
        (
            "STRING",
            batch(union.unwrap()),
            "INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST",
        ),
    ] {
        assert_eq!(class_of(append(&db, column, rows).await), class);
    }
}

#[tokio::test]
async fn nanoseconds_round_down_before_1970_too() {
    let db = Fixture::new();
    let times = TimestampNanosecondArray::from(vec![-1500, -1, 1999]).with_timezone("+09:00");
    append(&db, "TIMESTAMP", batch(times)).await.unwrap();
    assert_eq!(
        db.run("SELECT unix_micros(v) FROM t ORDER BY v").await,
        ["-2", "-1", "1"]
    );
}

#[tokio::test]
async fn a_nan_with_a_sign_is_the_one_nan() {
    let db = Fixture::new();
    let signed = batch(Float64Array::from(vec![-f64::NAN]));
    append(&db, "DOUBLE", signed.clone()).await.unwrap();
    let table = DeltaTable::for_name(&db.ctx, "t").unwrap();
    let update = table.update("v = :v").set("v", "v").param("v", -f64::NAN);
    assert_eq!(update.await.unwrap().updated_rows, 1);
    let merge = table
        .merge(signed.clone(), "source.v > 100")
        .when_matched(MergeClause::delete());
    assert_eq!(merge.await.unwrap().deleted_rows, 1);
    db.run("ALTER TABLE t ADD CONSTRAINT small CHECK (v < 100)")
        .await;
    let refused = table.write(db.ctx.read_batch(signed).unwrap()).await;
    assert_eq!(class_of(refused), "DELTA_VIOLATE_CONSTRAINT_WITH_VALUES");
}

#[tokio::test]
async fn half_floats_in_a_file_are_read_as_floats() {
    let db = Fixture::new();
    let (rows, path) = (
        column(&db, "float(1.5)", &DataType::Float16).await,
        db.path("a.parquet"),
    );
    let file = std::fs::File::create(&path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
    let sql = format!(
        "SELECT sum(v) FROM parquet.`{}` WHERE v > 1.25",
        path.display()
    );
    assert_eq!(db.run(&sql).await, ["3.0"]);
}

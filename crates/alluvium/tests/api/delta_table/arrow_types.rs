//! Rows keep their values, whichever of Arrow's layouts they come in.

use std::sync::Arc;

use alluvium::DeltaSessionExt;
use alluvium::DeltaTable;
use alluvium::arrow::array::{ArrayRef, RecordBatch};
use alluvium::arrow::compute::cast;
use alluvium::arrow::datatypes::{DataType, Field, TimeUnit};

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

//! What each format writes.

use std::io::Cursor;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;

use crate::Sandbox;

/// Fails after several megabytes of output.
const FAILS_LATE: &str = "SELECT id, 1 / (300000 - id) AS x FROM range(400000)";

#[test]
fn json_has_one_line_per_statement_that_succeeds() {
    let script = format!(
        "SET TIME ZONE 'UTC'; SELECT 1 AS a WHERE false; {FAILS_LATE};
         SELECT * FROM VALUES (1, 'x'), (2, NULL) t(a, b)"
    );
    let args = ["--format", "json", "--keep-going", "-c", &script];
    let outcome = Sandbox::new().run(&args).failed(1, "DIVIDE_BY_ZERO");
    let lines: Vec<_> = outcome.stdout.lines().skip(1).collect();
    assert_eq!(lines, ["[]", r#"[{"a":1,"b":"x"},{"a":2,"b":null}]"#]);
}

#[test]
fn a_large_json_result_is_whole() {
    let text = Sandbox::new().output("json", "SELECT id FROM range(200000)");
    let rows: Vec<serde_json::Value> = serde_json::from_str(&text).unwrap();
    assert_eq!((rows.len(), text.lines().count()), (200_000, 1));
}

#[test]
fn json_spells_every_type() {
    let cases = [
        ("NULL", "null"),
        ("true", "true"),
        ("-9223372036854775808", "-9223372036854775808"),
        (
            "999999999999999999999999999999.99999990",
            "999999999999999999999999999999.99999990",
        ),
        ("0.00000001", "0.00000001"),
        ("array(0.1F, 3F)", "[0.1,3.0]"),
        (
            "array(1e300, 'NaN'::double, '-inf'::double)",
            r#"[1.0E300,"NaN","-Infinity"]"#,
        ),
        (r#"'é"\n\0'"#, r#""é\"\n\u0000""#),
        ("X'00ff'", r#""AP8=""#),
        ("DATE '2025-01-31'", r#""2025-01-31""#),
        (
            "TIMESTAMP '2025-01-31 01:02:03.000004'",
            r#""2025-01-31T01:02:03.000004Z""#,
        ),
        ("TIMESTAMP_NTZ '0001-01-01'", r#""0001-01-01T00:00:00""#),
        ("INTERVAL 14 MONTHS", r#""INTERVAL '1-2' YEAR TO MONTH""#),
        (
            "named_struct('a', array(), 'b', NULL)",
            r#"{"a":[],"b":null}"#,
        ),
        ("map(1.5, 'a', 2.0, NULL)", r#"{"1.5":"a","2.0":null}"#),
        (
            "map(array('k'), DATE '2025-01-31')",
            r#"{"[\"k\"]":"2025-01-31"}"#,
        ),
        (
            r#"parse_json('{"a": [1.25, null, "x"]}')"#,
            r#"{"a":[1.25,null,"x"]}"#,
        ),
    ];
    let script: String = cases
        .iter()
        .map(|(sql, _)| format!("SELECT {sql} AS v;"))
        .collect();
    let text = Sandbox::new().output("ndjson", &script);
    let expected = cases.map(|(_, json)| format!(r#"{{"v":{json}}}"#));
    assert_eq!(Vec::from_iter(text.lines()), expected);
}

#[test]
fn repeated_names_lose_no_value() {
    let (sandbox, sql) = (Sandbox::new(), "SELECT 1 AS a, 2 AS a, 3 AS a_1");
    assert_eq!(
        sandbox.output("json", sql),
        "[{\"a\":1,\"a_2\":2,\"a_1\":3}]\n"
    );
    assert_eq!(sandbox.output("csv", sql), "a,a,a_1\n1,2,3\n");
}

#[test]
fn timestamps_are_shown_in_the_zone_of_the_session() {
    let script = "SET TIME ZONE 'America/St_Johns';
        SELECT TIMESTAMP '2025-01-31 12:00:00Z' AS a, TIMESTAMP '2025-07-31 12:00:00Z' AS b";
    let sandbox = Sandbox::new();
    let csv = sandbox.output("csv", script);
    assert!(
        csv.ends_with("2025-01-31T08:30:00-03:30,2025-07-31T09:30:00-02:30\n"),
        "{csv}"
    );
    let table = sandbox.output("table", script);
    assert!(
        table.contains("| 2025-01-31 08:30:00 | 2025-07-31 09:30:00 |"),
        "{table}"
    );
}

#[test]
fn csv_tells_null_from_empty_and_quotes_what_it_must() {
    let sql = r#"SELECT NULL AS `a,b`, '' AS c, 'x"\ny' AS d, array(1, 2) AS e; SELECT 1 AS f WHERE false"#;
    assert_eq!(
        Sandbox::new().output("csv", sql),
        "\"a,b\",c,d,e\n,\"\",\"x\"\"\ny\",\"[1,2]\"\nf\n"
    );
}

#[test]
fn a_table_aligns_its_columns_and_escapes_control_characters() {
    let sql = r"SELECT * FROM VALUES (1, '日本'), (200, 'a\nb'), (NULL, '\033[') t(n, text)";
    assert_eq!(
        Sandbox::new().run(&["-c", sql]).succeeded(),
        r"+------+---------+
|    n | text    |
+------+---------+
|    1 | 日本    |
|  200 | a       |
|      | b       |
| NULL | \u{1b}[ |
+------+---------+
"
    );
}

fn arrow_streams(bytes: &[u8]) -> Vec<(Vec<DataType>, usize)> {
    let mut input = Cursor::new(bytes);
    let mut streams = Vec::new();
    while input.position() < bytes.len() as u64 {
        let reader = StreamReader::try_new(&mut input, None).unwrap();
        let types = reader
            .schema()
            .fields()
            .iter()
            .map(|f| f.data_type().clone())
            .collect();
        let batches: Vec<RecordBatch> = reader.map(Result::unwrap).collect();
        streams.push((types, batches.iter().map(RecordBatch::num_rows).sum()));
    }
    streams
}

#[test]
fn arrow_has_one_stream_per_result() {
    let script = "CREATE TABLE t (s STRING); INSERT INTO t VALUES 'a', 'b', 'c'; TABLE t; SELECT 1 WHERE false";
    let outcome = Sandbox::new().run(&["--format", "arrow", "-c", script]);
    assert_eq!(
        arrow_streams(&outcome.bytes),
        [
            (vec![DataType::Int64; 2], 1),
            (vec![DataType::Utf8], 3),
            (vec![DataType::Int32], 0)
        ]
    );
    outcome.succeeded();
}

#[test]
fn a_failure_does_not_garble_the_next_arrow_stream() {
    let script = format!("SELECT 1 / id FROM range(1); {FAILS_LATE}; SELECT 1");
    let args = [
        "--format",
        "arrow",
        "--threads",
        "1",
        "--keep-going",
        "-c",
        &script,
    ];
    let streams = arrow_streams(&Sandbox::new().run(&args).failed(1, "DIVIDE_BY_ZERO").bytes);
    assert_eq!(streams[1..], [(vec![DataType::Int32], 1)]);
}

#[test]
fn vertical_has_a_line_for_each_value() {
    let shown = Sandbox::new().output("vertical", r"SELECT id, 'a\nb' AS `é long` FROM range(1)");
    assert_eq!(shown, "-- row 1\nid     | 0\né long | a\n       | b\n");
}

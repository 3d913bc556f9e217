//! Filters derived for generated partition columns skip files, and never a row.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Fixture, files_in};

/// Leaves the partitions as the only way to skip a file.
const NO_STATISTICS: &str = "TBLPROPERTIES (delta.dataSkippingNumIndexedCols = 0)";

#[tokio::test]
async fn far_partitions_are_not_opened() {
    let db = Fixture::new();
    db.run(&format!(
        "CREATE TABLE t (n INT, at TIMESTAMP, day DATE GENERATED ALWAYS AS (CAST(at AS DATE)))
         PARTITIONED BY (day) {NO_STATISTICS};
         INSERT INTO t (n, at) VALUES (1, '2024-01-01 12:00:00'), (2, '2024-01-04 12:00:00')"
    ))
    .await;
    let mut files = files_in(&db.path("warehouse")).into_iter();
    let far = files.find(|file| file.to_string_lossy().contains("day=2024-01-04"));
    std::fs::remove_file(far.unwrap()).unwrap();

    let near = "at BETWEEN '2024-01-01' AND '2024-01-02'";
    let script = format!("UPDATE t SET n = 3 WHERE {near}; SELECT n FROM t WHERE {near}");
    assert_eq!(db.run(&script).await, ["3"]);
    assert_eq!(db.run(&format!("DELETE FROM t WHERE {near}")).await, ["1"]);
    assert!(db.try_run("SELECT sum(n) FROM t").await.is_err());
}

/// Close to the turn of a year, where every unit of time changes.
fn instant(rng: &mut StdRng) -> String {
    let day = [
        "2023-12-30",
        "2023-12-31",
        "2024-01-01",
        "2024-01-02",
        "2024-02-10",
    ][rng.random_range(0..5)];
    format!("'{day} {:02}:30:00'", [0, 11, 23][rng.random_range(0..3)])
}

#[tokio::test]
async fn no_row_is_skipped_whatever_the_zones_of_writer_and_reader() {
    let mut rng = StdRng::seed_from_u64(6);
    for (base, generated) in [
        ("TIMESTAMP", "DATE GENERATED ALWAYS AS (CAST(c AS DATE))"),
        (
            "TIMESTAMP",
            "TIMESTAMP GENERATED ALWAYS AS (date_trunc('MONTH', c))",
        ),
        (
            "TIMESTAMP",
            "STRING GENERATED ALWAYS AS (date_format(c, 'yyyy-MM-dd-HH'))",
        ),
        ("TIMESTAMP", "INT GENERATED ALWAYS AS (month(c))"),
        ("TIMESTAMP_NTZ", "INT GENERATED ALWAYS AS (day(c))"),
        ("TIMESTAMP_NTZ", "INT GENERATED ALWAYS AS (hour(c))"),
        ("STRING", "STRING GENERATED ALWAYS AS (substring(c, 1, 7))"),
        ("STRING", "DATE GENERATED ALWAYS AS (left(c, 10))"),
    ] {
        let db = Fixture::new();
        db.run(&format!(
            "CREATE TABLE t (c {base}, p {generated}) PARTITIONED BY (p) {NO_STATISTICS}"
        ))
        .await;
        for zone in ["Pacific/Kiritimati", "Pacific/Pago_Pago"] {
            let rows: Vec<_> = (0..6).map(|_| instant(&mut rng)).collect();
            db.run(&format!(
                "SET TIME ZONE '{zone}'; INSERT INTO t (c) VALUES ({})",
                rows.join("), (")
            ))
            .await;
        }
        db.run("CREATE TABLE plain AS SELECT c FROM t").await;
        for _ in 0..6 {
            let mut bounds = [instant(&mut rng), instant(&mut rng)];
            bounds.sort();
            let [low, high] = bounds;
            let count =
                |table| format!("SELECT count(*) FROM {table} WHERE c BETWEEN {low} AND {high}");
            assert_eq!(
                db.run(&count("t")).await,
                db.run(&count("plain")).await,
                "{generated}: {}",
                count("t")
            );
        }
    }
}

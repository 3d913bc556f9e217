//! Partition values as text, and their folders.

use alluvium_log::DataType::{self, *};
use alluvium_log::{
    encode_path, format_partition_value, parse_partition_values, partition_directory,
};

use crate::support::assert_fails;

fn respelled(data_type: &DataType, text: Option<&str>) -> Option<std::string::String> {
    let values = parse_partition_values([text], data_type).unwrap();
    assert_eq!(values.data_type(), &data_type.to_arrow());
    format_partition_value(&values, 0).unwrap()
}

#[test]
fn values_of_every_type_round_trip() {
    for (data_type, texts) in [
        (Boolean, &["true", "false"][..]),
        (Byte, &["-128"]),
        (Short, &["32767"]),
        (Integer, &["-2147483648"]),
        (Long, &["9223372036854775807"]),
        (Float, &["0.1", "-0.0", "NaN", "3.4028235E38"]),
        (Double, &["5E-324", "Infinity", "-Infinity"]),
        (
            Decimal(38, 2),
            &["-0.05", "999999999999999999999999999999999999.99"],
        ),
        (String, &[" a/b=é ", "null"]),
        (Binary, &["\u{1}é"]),
        (
            Date,
            &["0001-01-01", "2024-02-29", "+10000-01-01", "-0001-12-31"],
        ),
        (
            Timestamp,
            &[
                "1969-12-31T23:59:59.999999Z",
                "+10000-01-01T00:00:00.000000Z",
            ],
        ),
        (
            TimestampNtz,
            &["2024-01-31 12:00:00", "0001-01-01 00:00:00.000001"],
        ),
    ] {
        for text in texts {
            assert_eq!(respelled(&data_type, Some(text)).unwrap(), *text);
        }
        assert_eq!(respelled(&data_type, Some("")), None);
        assert_eq!(respelled(&data_type, None), None);
    }
}

#[test]
fn other_writers_spellings_mean_the_same() {
    for (data_type, theirs, ours) in [
        (Boolean, "True", "true"),
        (Integer, "007", "7"),
        (Double, "1.0E10", "10000000000.0"),
        (Decimal(20, 18), "0E-18", "0.000000000000000000"),
        (Decimal(5, 2), "1.5", "1.50"),
        (Date, "2024-1-5", "2024-01-05"),
        (
            Timestamp,
            "2024-01-31 12:00:00.5",
            "2024-01-31T12:00:00.500000Z",
        ),
        (
            Timestamp,
            "2024-01-31T13:00:00+01:00",
            "2024-01-31T12:00:00.000000Z",
        ),
        (TimestampNtz, "2024-01-31", "2024-01-31 00:00:00"),
    ] {
        assert_eq!(respelled(&data_type, Some(theirs)).unwrap(), ours);
    }
}

#[test]
fn a_value_that_is_not_of_the_type_is_an_error_and_not_null() {
    for (data_type, text) in [
        (Boolean, "yes"),
        (Byte, "128"),
        (Long, "1.5"),
        (Decimal(3, 1), "100"),
        (Decimal(3, 1), "1.25"),
        (Date, "2023-02-29"),
        (Timestamp, "2024-01-31 25:00:00"),
    ] {
        let result = parse_partition_values([Some(text)], &data_type);
        assert_fails(result, "DELTA_PARTITION_COLUMN_CAST_FAILED", text);
    }
}

#[test]
fn folders_are_escaped_as_hive_does_and_then_as_a_uri() {
    let folder = partition_directory(["p", "q"], &[Some("a:b c/.."), Some("")]);
    assert_eq!(folder, "p=a%3Ab c%2F../q=__HIVE_DEFAULT_PARTITION__");
    assert!(encode_path(&folder).starts_with("p=a%253Ab%20c%252F../"));
    assert_eq!(
        partition_directory(["p"], &[Some("é".repeat(200))]).len(),
        254
    );
}

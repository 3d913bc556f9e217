//! Per-file statistics, parsed on demand and only for the columns that are asked for (PROTOCOL.md,
//! "Per-file Statistics").

mod bounds;
mod scanner;

use std::collections::BTreeMap;
use std::iter;
use std::sync::LazyLock;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::BooleanBuffer;
use itertools::{Itertools, izip};
use serde_json::value::RawValue;

use self::bounds::Side;
pub use self::bounds::{FIRST_GREGORIAN_DAY, FIRST_GREGORIAN_INSTANT};
use self::scanner::Selection;
use crate::DataType;

pub(crate) const NUM_RECORDS: &str = "numRecords";
pub(crate) const TIGHT_BOUNDS: &str = "tightBounds";
pub(crate) const MIN_VALUES: &str = "minValues";
pub(crate) const MAX_VALUES: &str = "maxValues";
pub(crate) const NULL_COUNT: &str = "nullCount";

/// A leaf column, identified by the physical path under which its statistics are recorded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StatsColumn {
    pub physical_path: Vec<String>,
    pub data_type: DataType,
}

/// The statistics of a batch of files, with one entry for each file and null where unknown.
#[derive(Debug, Clone)]
pub struct FileStats {
    /// Physical rows, deleted ones included.
    pub num_records: Int64Array,
    /// Whether the bounds and null counts describe exactly the rows that are not deleted.
    pub tight_bounds: BooleanBuffer,
    /// In the order in which the columns were asked for.
    pub columns: Vec<ColumnStats>,
}

/// One column's statistics, with one entry for each file.
///
/// `min` and `max` have the type `data_type.to_arrow()`. They bound every value except NaN, which
/// most writers leave out. Only for integers and dates are they sure to be values in the file.
#[derive(Debug, Clone)]
pub struct ColumnStats {
    pub min: ArrayRef,
    pub max: ArrayRef,
    /// Without tight bounds this is known only where it is zero or `num_records`.
    pub null_count: Int64Array,
}

/// One file's statistics as JSON, and whether the file has a deletion vector.
pub(crate) type Source<'a> = (Option<&'a str>, bool);

impl FileStats {
    /// Statistics whose bounds are widened to be safe for data skipping.
    pub(crate) fn parse(files: &[Source], columns: &[StatsColumn]) -> Self {
        Self::parse_sides(files, columns, Side::Lower, Side::Upper)
    }

    /// Statistics as the writer recorded them.
    pub(crate) fn parse_recorded(files: &[Source], columns: &[StatsColumn]) -> Self {
        Self::parse_sides(files, columns, Side::Recorded, Side::Recorded)
    }

    fn parse_sides(files: &[Source], columns: &[StatsColumn], low: Side, high: Side) -> Self {
        let mut wanted = Wanted::default();
        let rows_slot = wanted.add(NUM_RECORDS, &[]);
        let column_slots = columns
            .iter()
            .map(|column| {
                [MIN_VALUES, MAX_VALUES, NULL_COUNT]
                    .map(|kind| wanted.add(kind, &column.physical_path))
            })
            .collect_vec();
        let json = wanted.scan(files);

        let num_records: Int64Array = json[rows_slot].iter().map(|text| count((*text)?)).collect();
        let tight_bounds: BooleanBuffer = files.iter().map(has_tight_bounds).collect();
        let null_counts = |json: &[Option<&str>]| {
            let known = |(text, rows, tight): (&Option<&str>, Option<i64>, bool)| {
                count((*text)?).filter(|nulls| tight || *nulls == 0 || Some(*nulls) == rows)
            };
            izip!(json, &num_records, &tight_bounds)
                .map(known)
                .collect()
        };
        let columns = iter::zip(columns, column_slots)
            .map(|(column, [min, max, nulls])| ColumnStats {
                min: bounds::parse(&json[min], &column.data_type, low),
                max: bounds::parse(&json[max], &column.data_type, high),
                null_count: null_counts(&json[nulls]),
            })
            .collect();
        Self {
            num_records,
            tight_bounds,
            columns,
        }
    }
}

#[derive(Default)]
struct Wanted {
    selection: Selection,
    slots: usize,
}

impl Wanted {
    fn add(&mut self, kind: &str, column: &[String]) -> usize {
        let slot = self.selection.insert(
            iter::once(kind).chain(column.iter().map(String::as_str)),
            self.slots,
        );
        self.slots = self.slots.max(slot + 1);
        slot
    }

    /// For each slot, its JSON text in each file.
    fn scan<'a>(&self, files: &[Source<'a>]) -> Vec<Vec<Option<&'a str>>> {
        let mut columns = vec![vec![None; files.len()]; self.slots];
        let mut found = vec![None; self.slots];
        for (row, (json, _)) in files.iter().enumerate() {
            let Some(json) = json else { continue };
            self.selection.scan(json, &mut found);
            iter::zip(&mut columns, &found).for_each(|(column, text)| column[row] = *text);
        }
        columns
    }

    fn only(kind: &str) -> Self {
        let mut wanted = Self::default();
        wanted.add(kind, &[]);
        wanted
    }

    fn scan_one<'a>(&self, json: &'a str) -> Option<&'a str> {
        let mut found = [None];
        self.selection.scan(json, &mut found);
        found[0]
    }
}

fn count(text: &str) -> Option<i64> {
    text.parse().ok().filter(|count| *count >= 0)
}

/// A missing `tightBounds` means true (PROTOCOL.md, "Per-file Statistics"). But some writers add a
/// deletion vector without setting the flag, so for a file with a vector we assume false.
fn has_tight_bounds(&(json, has_deletion_vector): &Source) -> bool {
    static WANTED: LazyLock<Wanted> = LazyLock::new(|| Wanted::only(TIGHT_BOUNDS));
    // `tightBounds` is usually last or absent, so two string tests avoid most full scans.
    let recorded = match json {
        Some(json) if json.ends_with(r#","tightBounds":true}"#) => Some("true"),
        Some(json) if json.contains(TIGHT_BOUNDS) => WANTED.scan_one(json),
        _ => None,
    };
    match recorded {
        Some("true") => true,
        Some("false") => false,
        _ => !has_deletion_vector,
    }
}

pub(crate) fn num_records(json: &str) -> Option<i64> {
    static WANTED: LazyLock<Wanted> = LazyLock::new(|| Wanted::only(NUM_RECORDS));
    count(WANTED.scan_one(json)?)
}

/// Sets one member of a file's statistics to the JSON `value`, leaving the others' text as it is.
pub(crate) fn with_member(json: Option<&str>, name: &str, value: &str) -> String {
    let members: BTreeMap<String, &RawValue> = json
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default();
    let others = members
        .iter()
        .filter(|(key, _)| *key != name)
        .map(|(key, value)| (key.as_str(), value.get()));
    let members = others
        .chain([(name, value)])
        .sorted_by_key(|(key, _)| *key != NUM_RECORDS);
    let mut members =
        members.map(|(key, value)| format!("{}:{value}", serde_json::Value::from(key)));
    format!("{{{}}}", members.join(","))
}

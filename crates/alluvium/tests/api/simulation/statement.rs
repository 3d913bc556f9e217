//! The statements of the simulation: their SQL, and what each does to a list of rows.

use std::fmt;

use itertools::Itertools;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    pub p: i64,
    pub v: i64,
}

#[derive(Debug, Clone, Copy)]
pub enum Predicate {
    Id(i64),
    IdBetween(i64, i64),
    Partition(i64),
    /// Statistics cannot decide this one.
    Remainder(i64),
    /// The rows with the table's greatest `v`.
    Greatest,
}

#[derive(Debug, Clone, Copy)]
pub enum Assignment {
    AddToValue(i64),
    Id(i64),
    Partition(i64),
}

#[derive(Debug, Clone, Copy)]
pub enum Merge {
    Upsert,
    InsertNew,
    DeleteMatched,
    /// An upsert that also deletes the other rows of a partition.
    Mirror(i64),
}

#[derive(Debug, Clone)]
pub enum Statement {
    Select,
    Insert(Vec<Row>),
    /// Adds a row whose value is a sum over the table.
    InsertSum(Row, Predicate),
    Overwrite(Vec<Row>),
    /// The same text, in a session that overwrites partitions dynamically.
    OverwritePartitions(Vec<Row>),
    ReplacePartition(i64, Vec<Row>),
    Update(Assignment, Predicate),
    Delete(Predicate),
    Merge(Merge, Vec<Row>),
    Restore(usize),
    Clone {
        name: String,
        is_shallow: bool,
        version: Option<usize>,
    },
    /// Anything that leaves the rows as they are.
    Maintain(String),
}

impl Predicate {
    fn on(self, table: &[Row]) -> impl Fn(&Row) -> bool + use<> {
        let greatest = table.iter().map(|row| row.v).max();
        move |row| match self {
            Self::Id(id) => row.id == id,
            Self::IdBetween(low, high) => (low..=high).contains(&row.id),
            Self::Partition(p) => row.p == p,
            Self::Remainder(remainder) => row.v % 5 == remainder,
            Self::Greatest => Some(row.v) == greatest,
        }
    }
}

impl Statement {
    pub fn may_change_rows(&self) -> bool {
        !matches!(self, Self::Select | Self::Clone { .. } | Self::Maintain(_))
    }

    /// The version that it takes its rows from.
    pub fn source_version(&self) -> Option<usize> {
        match self {
            Self::Restore(version) => Some(*version),
            Self::Clone { version, .. } => *version,
            _ => None,
        }
    }

    /// Returns `num_affected_rows`, for the statements that count the rows which they change.
    pub fn apply(&self, table: &mut Vec<Row>, versions: &[Vec<Row>]) -> Option<usize> {
        match self {
            Self::Select | Self::Clone { .. } | Self::Maintain(_) => None,
            Self::Insert(rows) => Some(insert(table, rows.iter().copied())),
            Self::InsertSum(row, predicate) => {
                let matches = predicate.on(table);
                let v = table
                    .iter()
                    .filter(|row| matches(row))
                    .map(|row| row.v)
                    .sum();
                Some(insert(table, [Row { v, ..*row }]))
            }
            Self::Overwrite(rows) => replace(table, |_| true, rows),
            Self::OverwritePartitions(rows) => {
                replace(table, |old| rows.iter().any(|new| new.p == old.p), rows)
            }
            Self::ReplacePartition(p, rows) => replace(table, |old| old.p == *p, rows),
            Self::Restore(version) => replace(table, |_| true, &versions[*version]),
            Self::Delete(predicate) => Some(delete(table, predicate.on(table))),
            Self::Update(assignment, predicate) => {
                let matches = predicate.on(table);
                let assign = |row: &mut Row| match *assignment {
                    Assignment::AddToValue(amount) => row.v += amount,
                    Assignment::Id(id) => row.id = id,
                    Assignment::Partition(p) => row.p = p,
                };
                Some(
                    table
                        .iter_mut()
                        .filter(|row| matches(row))
                        .map(assign)
                        .count(),
                )
            }
            Self::Merge(kind, source) => Some(merge(table, *kind, source)),
        }
    }
}

fn insert(table: &mut Vec<Row>, rows: impl IntoIterator<Item = Row>) -> usize {
    let before = table.len();
    table.extend(rows);
    table.len() - before
}

fn delete(table: &mut Vec<Row>, matches: impl Fn(&Row) -> bool) -> usize {
    table.extract_if(.., |row| matches(row)).count()
}

fn replace(table: &mut Vec<Row>, matches: impl Fn(&Row) -> bool, rows: &[Row]) -> Option<usize> {
    delete(table, matches);
    table.extend(rows);
    None
}

fn merge(table: &mut Vec<Row>, kind: Merge, source: &[Row]) -> usize {
    let partner = |row: &Row| source.iter().find(|new| new.id == row.id);
    let is_new = |new: &&Row| table.iter().all(|row| row.id != new.id);
    let new = source.iter().filter(is_new).copied().collect_vec();
    let deleted = match kind {
        Merge::InsertNew => return insert(table, new),
        Merge::DeleteMatched => return delete(table, |row| partner(row).is_some()),
        Merge::Upsert => 0,
        Merge::Mirror(p) => delete(table, |row| row.p == p && partner(row).is_none()),
    };
    let updated = (table.iter_mut())
        .filter_map(|row| partner(row).map(|new| row.v += new.v))
        .count();
    deleted + updated + insert(table, new)
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}, {})", self.id, self.p, self.v)
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "id = {id}"),
            Self::IdBetween(low, high) => write!(f, "id BETWEEN {low} AND {high}"),
            Self::Partition(p) => write!(f, "p = {p}"),
            Self::Remainder(remainder) => write!(f, "v % 5 = {remainder}"),
            Self::Greatest => write!(f, "v = (SELECT max(v) FROM t)"),
        }
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddToValue(amount) => write!(f, "v = v + {amount}"),
            Self::Id(id) => write!(f, "id = {id}"),
            Self::Partition(p) => write!(f, "p = {p}"),
        }
    }
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let insert = "WHEN NOT MATCHED THEN INSERT *";
        match self {
            Self::Upsert => write!(f, "WHEN MATCHED THEN UPDATE SET v = t.v + s.v {insert}"),
            Self::InsertNew => write!(f, "{insert}"),
            Self::DeleteMatched => write!(f, "WHEN MATCHED THEN DELETE"),
            Self::Mirror(p) => write!(
                f,
                "{} WHEN NOT MATCHED BY SOURCE AND t.p = {p} THEN DELETE",
                Self::Upsert
            ),
        }
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = |rows: &[Row]| format!("VALUES {}", rows.iter().join(", "));
        match self {
            Self::Select => write!(f, "SELECT * FROM t"),
            Self::Insert(rows) => write!(f, "INSERT INTO t {}", values(rows)),
            Self::InsertSum(Row { id, p, .. }, predicate) => {
                write!(
                    f,
                    "INSERT INTO t SELECT {id}, {p}, coalesce(sum(v), 0) FROM t WHERE {predicate}"
                )
            }
            Self::Overwrite(rows) | Self::OverwritePartitions(rows) => {
                write!(f, "INSERT OVERWRITE t {}", values(rows))
            }
            Self::ReplacePartition(p, rows) => {
                write!(f, "INSERT INTO t REPLACE WHERE p = {p} {}", values(rows))
            }
            Self::Update(assignment, predicate) => {
                write!(f, "UPDATE t SET {assignment} WHERE {predicate}")
            }
            Self::Delete(predicate) => write!(f, "DELETE FROM t WHERE {predicate}"),
            Self::Merge(kind, rows) => {
                write!(
                    f,
                    "MERGE INTO t USING (SELECT * FROM {} AS s(id, p, v)) s ON t.id = s.id {kind}",
                    values(rows)
                )
            }
            Self::Restore(version) => write!(f, "RESTORE t TO VERSION AS OF {version}"),
            Self::Clone {
                name,
                is_shallow,
                version,
            } => {
                let depth = if *is_shallow { "SHALLOW" } else { "DEEP" };
                write!(f, "CREATE TABLE {name} {depth} CLONE t")?;
                version.map_or(Ok(()), |version| write!(f, " VERSION AS OF {version}"))
            }
            Self::Maintain(sql) => f.write_str(sql),
        }
    }
}

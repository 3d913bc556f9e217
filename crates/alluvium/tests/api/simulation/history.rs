//! Holds the table's history against the statements, run one at a time on a list of rows.
//!
//! The serial order is that of the commits. Under WriteSerializable a blind append may come later:
//! it is put off until just before the first statement that read a version with it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::bucket::Commit;
use super::client::{Outcome, Record};
use super::statement::{Row, Statement};

/// The default of `delta.deletedFileRetentionDuration`, less a margin for skewed clocks.
const RETENTION_MILLIS: u64 = (7 * 24 - 1) * 3_600_000;

pub struct History<'a> {
    pub is_serializable: bool,
    pub records: &'a [Record],
    pub commits: &'a [Commit],
    /// The sorted rows of each version, as they were read from the store.
    pub versions: &'a [Vec<Row>],
}

/// The rows as a query prints them, sorted.
pub fn printed(rows: &[Row]) -> Vec<String> {
    rows.iter()
        .map(|Row { id, p, v }| format!("{id} {p} {v}"))
        .sorted()
        .collect()
}

impl History<'_> {
    pub fn check(&self) {
        self.check_serial_order();
        self.check_idempotence();
        let times = self
            .commits
            .iter()
            .filter_map(|commit| commit.in_commit_timestamp);
        assert!(
            times.is_sorted_by(|a, b| a < b),
            "in-commit timestamps do not increase"
        );
        self.records
            .iter()
            .for_each(|record| self.check_outcome(record));
    }

    /// The statement whose change of rows a commit is.
    pub fn author(&self, commit: &Commit) -> Option<&Record> {
        let record = &self.records[commit.statement?];
        // A write's automatic compaction is a commit of its own.
        (record.job.statement.may_change_rows() && commit.operation != "OPTIMIZE").then_some(record)
    }

    pub fn is_retained(&self, version: usize, time: u64) -> bool {
        (self.commits.get(version + 1)).is_none_or(|next| next.time + RETENTION_MILLIS > time)
    }

    /// The rows that a statement may have read.
    pub fn readable_by(&self, record: &Record) -> &[Vec<Row>] {
        let (first, last) = record
            .job
            .statement
            .source_version()
            .map_or(record.versions, |version| (version, version));
        &self.versions[first..=last]
    }

    fn check_serial_order(&self) {
        let (mut table, mut put_off) = (Vec::new(), Vec::<(usize, &Vec<Row>)>::new());
        for commit in self.commits {
            let version = commit.version;
            if let Some(record) = self.author(commit) {
                let read = commit.read_version.unwrap();
                assert!(
                    read >= record.versions.0,
                    "version {version} read a stale version"
                );
                let affected = match &record.job.statement {
                    Statement::Insert(rows) if !self.is_serializable => {
                        put_off.push((version, rows));
                        Some(rows.len())
                    }
                    statement => {
                        let seen = put_off.iter().filter(|(appended, _)| *appended <= read);
                        let mut after = table.clone();
                        after.extend(seen.flat_map(|(_, rows)| *rows));
                        let before = after.clone();
                        let affected = statement.apply(&mut after, self.versions);
                        // One that changed nothing only read, and so fixes no append's place.
                        if affected != Some(0) || after != before {
                            put_off.retain(|(appended, _)| *appended > read);
                            table = after;
                        }
                        affected
                    }
                };
                check_count(record, affected);
            }
            let rows = table
                .iter()
                .chain(put_off.iter().flat_map(|(_, rows)| *rows));
            let serial = rows.copied().sorted().collect_vec();
            let found = &self.versions[version];
            assert!(
                *found == serial,
                "version {version} has\n{:?}, and not\n{:?}",
                printed(found),
                printed(&serial)
            );
        }
    }

    /// The writes that applications made up to `version`, in order.
    fn txns(&self, version: usize) -> impl Iterator<Item = (char, usize)> {
        self.commits[..=version]
            .iter()
            .filter_map(|commit| self.author(commit)?.job.txn)
    }

    fn check_idempotence(&self) {
        let mut newest = BTreeMap::new();
        for (app, version) in self.txns(self.commits.len() - 1) {
            assert!(
                newest.insert(app, version) < Some(version),
                "{app} wrote its version {version} too late"
            );
        }
    }

    fn check_outcome(&self, record: &Record) {
        let is_own = |commit: &&Commit| {
            self.author(commit)
                .is_some_and(|author| author.number == record.number)
        };
        let own = self.commits.iter().filter(is_own).collect_vec();
        assert!(own.len() <= 1, "committed twice: {record}");
        match (&record.outcome, own.first()) {
            (Outcome::Acknowledged(_), Some(commit)) => {
                assert!(
                    commit.version <= record.versions.1,
                    "acknowledged too early: {record}"
                );
            }
            (Outcome::Acknowledged(answer), None) => {
                assert!(
                    self.needs_no_commit(record, answer),
                    "acknowledged, but not true: {record}"
                );
            }
            (Outcome::Refused { .. }, Some(_)) => panic!("refused, but committed: {record}"),
            (
                Outcome::Refused {
                    class,
                    winner,
                    message,
                },
                None,
            ) => {
                assert!(
                    record.met_fault || self.may_refuse(record, class, *winner),
                    "needlessly refused: {record}\n{message}"
                );
            }
            (Outcome::Unknown, _) => {
                assert!(record.met_fault, "in doubt without a fault: {record}")
            }
            (Outcome::Crashed, _) => {}
        }
    }

    fn needs_no_commit(&self, record: &Record, answer: &[String]) -> bool {
        let statement = &record.job.statement;
        let mut readable = self.readable_by(record).iter();
        let is_repeat = |(app, version)| {
            self.txns(record.versions.1)
                .any(|txn| txn.0 == app && txn.1 >= version)
        };
        match statement {
            Statement::Select => readable.any(|rows| printed(rows) == answer),
            _ if !statement.may_change_rows() || record.job.txn.is_some_and(is_repeat) => true,
            _ => {
                check_count(record, Some(0));
                readable.any(|rows| statement.apply(&mut rows.clone(), self.versions) == Some(0))
            }
        }
    }

    /// Whether a statement may fail although the store did not.
    fn may_refuse(&self, record: &Record, class: &str, winner: Option<usize>) -> bool {
        let Record {
            job,
            versions: (first, last),
            ..
        } = record;
        if let Some(winner) = winner {
            let stops_append =
                class == "DELTA_CONCURRENT_TRANSACTION" || self.commits[winner].redefines_table;
            let is_append = matches!(job.statement, Statement::Insert(_));
            return !record.retries
                && (first + 1..=*last).contains(&winner)
                && (stops_append || !is_append);
        }
        let needs_expired_version = |other: &Record| {
            (other.job.statement.source_version())
                .is_some_and(|version| !self.is_retained(version, record.times.1))
        };
        // Log cleanup can take the version away under a clone that is being made of it.
        if class == "DELTA_UNREADABLE_CLONE" {
            return self.records.iter().any(|clone| {
                matches!(clone.job.statement, Statement::Clone { .. })
                    && clone.times.0 <= record.times.1
                    && record.times.0 <= clone.times.1
                    && needs_expired_version(clone)
            });
        }
        needs_expired_version(record)
    }
}

fn check_count(record: &Record, affected: Option<usize>) {
    if let (Outcome::Acknowledged(answer), Some(affected)) = (&record.outcome, affected) {
        let told = answer
            .first()
            .and_then(|row| row.split(' ').next()?.parse().ok());
        assert_eq!(told, Some(affected), "wrong count: {record}");
    }
}

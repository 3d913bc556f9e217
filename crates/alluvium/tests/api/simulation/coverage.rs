//! The events that the simulation exists for. A run that never meets one of them proves too little.

use super::World;
use super::bucket::Commit;
use super::client::{Outcome, Record};
use super::statement::Statement;

type Event = (&'static str, fn(&World) -> bool);

const EVENTS: &[Event] = &[
    ("a conflict is returned", |world| {
        any_record(world, |record| {
            matches!(
                record.outcome,
                Outcome::Refused {
                    winner: Some(_),
                    ..
                }
            )
        })
    }),
    ("a statement runs again", |world| {
        any_commit(world, |commit, record| {
            commit.operation == "UPDATE" && commit.read_version > Some(record.versions.0 + 1)
        })
    }),
    ("two statements change one file", |world| {
        shares_a_file(world, "UPDATE")
    }),
    ("rows are deleted under a compaction", |world| {
        shares_a_file(world, "OPTIMIZE")
    }),
    ("a write is compacted", |world| {
        any_commit(world, |commit, record| {
            commit.operation == "OPTIMIZE" && record.job.statement.may_change_rows()
        })
    }),
    ("a crashed statement has committed", |world| {
        any_commit(world, |_, record| {
            matches!(record.outcome, Outcome::Crashed)
        })
    }),
    ("a statement in doubt has committed", |world| {
        any_commit(world, |_, record| {
            matches!(record.outcome, Outcome::Unknown)
        })
    }),
    ("a repeated write is skipped", |world| {
        any_record(world, |record| {
            matches!(
                (&record.job.statement, &record.outcome),
                (Statement::Insert(_), Outcome::Acknowledged(_))
            ) && !any_commit(world, |_, author| author.number == record.number)
        })
    }),
    ("a table is restored", |world| {
        any_commit(world, |commit, _| commit.operation == "RESTORE")
    }),
    ("data files are vacuumed", |world| {
        any_deleted(world, "t/part-")
    }),
    ("data files are vacuumed beside a shallow clone", |world| {
        any_deleted(world, "t/part-")
            && any_record(world, |record| {
                matches!(
                    (&record.job.statement, &record.outcome),
                    (
                        Statement::Clone {
                            is_shallow: true,
                            ..
                        },
                        Outcome::Acknowledged(_)
                    )
                )
            })
    }),
    ("the log is cleaned up", |world| {
        any_deleted(world, "t/_delta_log/0")
    }),
];

pub fn all_events() -> impl Iterator<Item = &'static str> {
    EVENTS.iter().map(|(name, _)| *name)
}

pub fn events(world: &World) -> Vec<&'static str> {
    EVENTS
        .iter()
        .filter(|(_, happened)| happened(world))
        .map(|(name, _)| *name)
        .collect()
}

fn any_record(world: &World, test: impl Fn(&Record) -> bool) -> bool {
    world.records.borrow().iter().any(test)
}

fn any_commit(world: &World, test: impl Fn(&Commit, &Record) -> bool) -> bool {
    let (records, commits) = (world.records.borrow(), world.bucket.commits());
    commits.iter().any(|commit| {
        commit
            .statement
            .is_some_and(|number| test(commit, &records[number]))
    })
}

fn any_deleted(world: &World, prefix: &str) -> bool {
    world
        .bucket
        .deleted()
        .iter()
        .any(|path| path.as_ref().starts_with(prefix))
}

/// Whether such an operation committed although another had changed one of its files meanwhile.
fn shares_a_file(world: &World, operation: &str) -> bool {
    let commits = world.bucket.commits();
    commits
        .iter()
        .filter(|commit| commit.operation == operation)
        .any(|commit| {
            let winners = &commits[commit.read_version.unwrap() + 1..commit.version];
            winners
                .iter()
                .flat_map(|winner| &winner.removed)
                .any(|file| commit.removed.contains(file))
        })
}

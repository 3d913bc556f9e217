//! `AUTO CDC` against a model, with the events shuffled and cut into batches at random.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::prelude::*;

use crate::support::Fixture;

#[derive(Clone, Copy)]
struct Event {
    key: i32,
    seq: i32,
    /// Upsert, delete or truncate.
    op: char,
    values: [Option<i32>; 2],
}

#[derive(Clone, Copy)]
struct Clauses {
    ignores_nulls: bool,
    /// For type 2, how many of the values are tracked.
    tracked: Option<usize>,
}

struct Version {
    values: [Option<i32>; 2],
    start: i32,
    end: Option<i32>,
}

fn shown(value: Option<i32>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

/// Applies the events one by one, in the order of their sequence.
fn model(events: &[Event], clauses: Clauses) -> Vec<String> {
    let mut table = BTreeMap::<i32, Vec<Version>>::new();
    for event in events
        .iter()
        .sorted_by_key(|event| event.seq)
        .dedup_by(|a, b| a.seq == b.seq)
    {
        if event.op == 'T' {
            table.clear();
            continue;
        }
        let (versions, mut values) = (table.entry(event.key).or_default(), event.values);
        if let Some(open) = versions.last_mut().filter(|last| last.end.is_none()) {
            if clauses.ignores_nulls {
                values = [0, 1].map(|index| values[index].or(open.values[index]));
            }
            let tracked = clauses.tracked.unwrap_or(0);
            if event.op == 'U' && values[..tracked] == open.values[..tracked] {
                open.values = values;
                continue;
            }
            open.end = Some(event.seq);
        }
        versions.extend((event.op == 'U').then_some(Version {
            values,
            start: event.seq,
            end: None,
        }));
    }
    let versions = table
        .iter()
        .flat_map(|(key, versions)| versions.iter().map(move |version| (key, version)));
    let row = |(key, Version { values, start, end }): (&i32, &Version)| {
        let row = format!("{key} {}", values.map(shown).join(" "));
        match clauses.tracked {
            Some(_) => Some(format!("{row} {start} {}", shown(*end))),
            None => end.is_none().then_some(row),
        }
    };
    versions.filter_map(row).sorted().collect()
}

async fn check(clauses: Clauses, seed: u64) {
    let (db, mut rng) = (Fixture::new(), StdRng::seed_from_u64(seed));
    let event = |seq| Event {
        key: rng.random_range(0..5),
        seq,
        op: match rng.random_range(0..30) {
            0 if clauses.tracked.is_none() => 'T',
            0..6 => 'D',
            _ => 'U',
        },
        values: [(); 2].map(|()| rng.random_bool(0.6).then(|| rng.random_range(0..2))),
    };
    let mut events = (0..50).map(event).collect_vec();
    events.extend_from_within(..8);
    events.shuffle(&mut rng);
    let ignoring = if clauses.ignores_nulls {
        "IGNORE NULL UPDATES"
    } else {
        ""
    };
    let kind = match clauses.tracked {
        None => "APPLY AS TRUNCATE WHEN op = 'T'",
        Some(1) => "STORED AS SCD TYPE 2 TRACK HISTORY ON * EXCEPT (b)",
        Some(_) => "STORED AS SCD TYPE 2",
    };
    db.run(&format!(
        "CREATE TABLE events (k INT, a INT, b INT, op STRING, seq INT);
         CREATE STREAMING TABLE t FLOW AUTO CDC FROM STREAM events KEYS (k) {ignoring}
         APPLY AS DELETE WHEN op = 'D' SEQUENCE BY seq COLUMNS * EXCEPT (op, seq) {kind}"
    ))
    .await;
    let mut sent = 0;
    while sent < events.len() {
        let end = events.len().min(sent + rng.random_range(1..16));
        let row = |event: &Event| {
            format!(
                "({}, {}, '{}', {})",
                event.key,
                event.values.map(shown).join(", "),
                event.op,
                event.seq
            )
        };
        let rows = events[std::mem::replace(&mut sent, end)..end]
            .iter()
            .map(row)
            .join(", ");
        let table = db
            .run(&format!(
                "INSERT INTO events VALUES {rows}; REFRESH STREAMING TABLE t; TABLE t"
            ))
            .await;
        assert_eq!(
            table.into_iter().sorted().collect_vec(),
            model(&events[..end], clauses),
            "seed {seed}, {ignoring} {kind}: {rows}"
        );
    }
}

#[tokio::test]
async fn type_1_has_the_latest_row_of_each_key() {
    for seed in 0..6 {
        check(
            Clauses {
                ignores_nulls: seed % 2 == 1,
                tracked: None,
            },
            seed,
        )
        .await;
    }
}

#[tokio::test]
async fn type_2_has_each_version() {
    for seed in 0..4 {
        check(
            Clauses {
                ignores_nulls: seed % 2 == 1,
                tracked: Some(1 + seed as usize / 2),
            },
            seed,
        )
        .await;
    }
}

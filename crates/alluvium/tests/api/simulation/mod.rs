//! A seeded, deterministic simulation of several sessions that change one table at once.
//!
//! They run on one thread in virtual time, and reach one store over a network that delays, fails,
//! loses replies and crashes them. After each round the table's history must equal a serial order
//! of the statements.
//!
//! `ALLUVIUM_SEEDS=10000` runs that many seeds, and `ALLUVIUM_SEEDS=17..18` seed 17 alone.

mod bucket;
mod client;
mod clock;
mod coverage;
mod history;
mod network;
mod observer;
mod scenario;
mod statement;

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::sleep;

use self::bucket::Bucket;
use self::client::{Client, Record};
use self::clock::VirtualClock;
use self::observer::Observer;
use self::scenario::Scenario;

const DEFAULT_SEEDS: Range<u64> = 0..200;
/// Longer than any request stays on its way.
const SETTLING: Duration = Duration::from_secs(60);

/// What the sessions of one seed share.
struct World {
    scenario: Scenario,
    clock: VirtualClock,
    bucket: Arc<Bucket>,
    /// In the order in which the statements began.
    records: RefCell<Vec<Record>>,
}

impl World {
    async fn play(&self) {
        let mut observer = Observer::new(self).await;
        let mut clients = Vec::new();
        for number in 0..self.scenario.retries.len() {
            clients.push(Client::connect(self, number).await);
        }
        for round in &self.scenario.rounds {
            sleep(round.after).await;
            let work = clients.iter_mut().zip(&round.work);
            join_all(work.map(|(client, work)| client.run_all(work))).await;
            sleep(SETTLING).await;
            observer.check_round().await;
        }
    }

    /// Everything that happened, with its time.
    fn trace(&self) -> String {
        let records = self.records.borrow();
        let commits = self.bucket.commits();
        format!(
            "{}\n{}\n{}",
            self.scenario,
            records.iter().join("\n"),
            commits.iter().join("\n")
        )
    }
}

/// Runs one seed, and gives its world, or the trace if a check failed.
fn simulate(seed: u64) -> Result<World, String> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let clock = runtime.block_on(async { VirtualClock::start() });
    let world = World {
        scenario: Scenario::new(seed),
        bucket: Arc::new(Bucket::new(clock)),
        clock,
        records: RefCell::default(),
    };
    match catch_unwind(AssertUnwindSafe(|| runtime.block_on(world.play()))) {
        Ok(()) => Ok(world),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map_or("", String::as_str);
            Err(format!("seed {seed} failed: {cause}\n{}\n", world.trace()))
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ALLUVIUM_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("ALLUVIUM_SEEDS is a count or a range");
    number(first)..number(end)
}

#[test]
fn every_history_equals_a_serial_order() {
    let pending = Mutex::new(seeds());
    let (failures, seen) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let next = || (pending.lock().next()).filter(|_| failures.lock().is_empty());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    match simulate(seed) {
                        Ok(world) => seen.lock().extend(coverage::events(&world)),
                        Err(trace) => failures.lock().push(trace),
                    }
                }
            });
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "{}", failures.join("\n"));

    let seen = seen.into_inner().into_iter().counts();
    for (event, seeds) in seen.iter().sorted() {
        println!("{seeds:6} seeds: {event}");
    }
    if seeds().count() >= DEFAULT_SEEDS.count() {
        let missed = coverage::all_events().filter(|event| !seen.contains_key(event));
        assert_eq!(missed.collect_vec(), [""; 0], "no seed got this far");
    }
}

#[test]
fn a_seed_replays_identically() {
    for seed in seeds().step_by(25) {
        let trace = || simulate(seed).map_or_else(|trace| trace, |world| world.trace());
        let (first, second) = (trace(), trace());
        assert!(first == second, "{first}\n\nand then\n\n{second}");
    }
}

/// Seeds beyond the usual ones, in which log cleanup or a statement without effect matters.
#[test]
fn rare_histories_equal_a_serial_order() {
    for seed in [566, 1884, 2557, 5425, 6729] {
        if let Err(trace) = simulate(seed) {
            panic!("{trace}");
        }
    }
}

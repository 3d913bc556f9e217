//! A session in which hours pass at once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use alluvium::datafusion::error::Result;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};
use alluvium::{DeltaSessionExt, Options};
use alluvium_log::Clock;

use crate::support::Fixture;

/// 2020-01-01: so long ago that a file's time tells whether it was just written.
const START_MILLIS: i64 = 1_577_836_800_000;

#[derive(Debug)]
struct ManualClock(AtomicI64);

impl Clock for ManualClock {
    fn now_millis(&self) -> i64 {
        self.0.load(SeqCst)
    }
}

/// Each statement takes a second, and the files that it writes get the clock's time.
pub struct Timed {
    db: Fixture,
    clock: Arc<ManualClock>,
}

impl Timed {
    pub fn new() -> Self {
        let clock = Arc::new(ManualClock(START_MILLIS.into()));
        Self {
            db: Fixture::on(context(&clock)),
            clock,
        }
    }

    pub fn other_session(&self) -> Fixture {
        let mut other = self.db.clone();
        other.ctx = context(&self.clock);
        alluvium::install(
            &other.ctx,
            Options::new().with_warehouse(self.path("warehouse")),
        )
        .unwrap();
        other
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.db.path(name)
    }

    pub fn advance(&self, hours: i64) {
        self.pass(hours * 3_600_000);
    }

    /// `${DIR}` stands for the folder that [`Self::path`] starts from.
    pub async fn try_run(&self, sql: &str) -> Result<Vec<String>> {
        let folder = self.path("");
        let folder = folder.to_str().unwrap().trim_end_matches('/');
        self.pass(1000);
        let rows = self.db.try_run(&sql.replace("${DIR}", folder)).await;
        self.pass(0);
        Ok(rows?
            .iter()
            .map(|row| row.replace(folder, "${DIR}"))
            .collect())
    }

    pub async fn run(&self, script: &str) -> Vec<String> {
        let mut last = Vec::new();
        for sql in alluvium::split_script(script) {
            last = (self.try_run(&sql).await).unwrap_or_else(|error| panic!("{sql}\n{error}"));
        }
        last
    }

    pub fn take_warnings(&self) -> String {
        self.db.ctx.take_delta_warnings().join("\n")
    }

    pub async fn version(&self, table: &str) -> usize {
        self.db.version(table).await
    }

    fn pass(&self, millis: i64) {
        let before = self.clock.0.fetch_add(millis, SeqCst);
        backdate(
            &self.path(""),
            SystemTime::UNIX_EPOCH + Duration::from_millis(before as u64),
        );
    }
}

fn context(clock: &Arc<ManualClock>) -> SessionContext {
    let clock = Arc::new(Arc::clone(clock) as Arc<dyn Clock>);
    SessionContext::new_with_config(SessionConfig::new().with_extension(clock))
}

fn backdate(folder: &Path, now: SystemTime) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            backdate(&entry.path(), now);
        }
        if !metadata.is_symlink() && metadata.modified().unwrap() > now {
            File::open(entry.path()).unwrap().set_modified(now).unwrap();
        }
    }
}

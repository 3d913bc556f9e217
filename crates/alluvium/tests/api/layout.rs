//! OPTIMIZE, clustering and auto compaction: where rows end up, and that none changes.

mod clustering;
mod compaction;
mod races;

use crate::support::Fixture;

/// A value that looks random, from 0 to 9999, for each `id` and `salt`.
fn scattered(salt: u32) -> String {
    format!("pmod(xxhash64(id, {salt}), 10000)")
}

impl Fixture {
    async fn number(&self, sql: &str) -> f64 {
        self.run(sql).await[0].parse().unwrap()
    }

    async fn file_count(&self) -> usize {
        self.number("SELECT count(*) FROM table_files(t)").await as usize
    }

    /// Differs if any row of `t` does.
    async fn digest(&self, columns: &str) -> Vec<String> {
        self.run(&format!(
            "SELECT count(*), sum(xxhash64({columns}) % 1000000007) FROM t"
        ))
        .await
    }

    /// The bytes that all OPTIMIZE commits after a version removed.
    async fn bytes_rewritten_since(&self, version: usize) -> f64 {
        self.number(&format!(
            "SELECT coalesce(sum(CAST(operationMetrics['numRemovedBytes'] AS BIGINT)), 0)
             FROM (DESCRIBE HISTORY t) WHERE operation = 'OPTIMIZE' AND version > {version}"
        ))
        .await
    }

    async fn assert_commits_nothing(&self, sql: &str) {
        let version = self.version("t").await;
        self.run(sql).await;
        assert_eq!(self.version("t").await, version, "{sql}");
    }
}

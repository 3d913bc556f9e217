//! What RESTORE, CLONE, VACUUM and their kin do to the files, which SQL alone cannot show.

mod clones;
#[cfg(unix)]
mod confined;
mod damage;
mod erasure;
mod full_disk;
pub mod hooked_store;
mod manifests;
mod moves;
mod other_writers;
mod races;
mod restore;
mod vacuum;

use std::fs;
use std::path::Path;

use itertools::Itertools;

use crate::support::files_in;
use crate::timed::Timed;

const UNCHECKED: &str = "SET spark.databricks.delta.retentionDurationCheck.enabled = false";
const PAST_RETENTION: i64 = 7 * 24 + 1;

/// A table `t` in the folder `t` with the ids 1 to 4, two to a file, and no retention check.
async fn four_rows(properties: &str) -> Timed {
    let db = Timed::new();
    db.run(&format!(
        "{UNCHECKED}; CREATE TABLE t PARTITIONED BY (p) LOCATION '${{DIR}}/t' {properties}
         AS SELECT id, (id + 1) DIV 2 AS p FROM range(1, 5)"
    ))
    .await;
    db
}

async fn ids(db: &Timed, table: &str) -> String {
    db.run(&format!("SELECT id FROM {table} ORDER BY id"))
        .await
        .join(" ")
}

/// The files below a folder, by their paths from it, without logs and notes of clones.
fn names(folder: &Path) -> Vec<String> {
    let files = files_in(folder);
    let names = files
        .iter()
        .map(|file| file.strip_prefix(folder).unwrap().to_str().unwrap());
    names
        .filter(|name| !name.contains("_delta_log") && !name.contains("_clones"))
        .map(str::to_owned)
        .sorted()
        .collect()
}

fn data_files(folder: &Path) -> usize {
    names(folder)
        .iter()
        .filter(|name| name.ends_with(".parquet"))
        .count()
}

fn put(file: &Path) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, "not a table's").unwrap();
}

//! Chooses which files to rewrite, and groups them into bins.
//!
//! Compaction, Z-ordering and liquid clustering are each idempotent: run again on its own output,
//! the rule chooses nothing. A *cube* is a set of files that were clustered together in one
//! rewrite; they share a cube tag.

use std::collections::BTreeMap;

use alluvium_exec::layout::{
    CUBE_TAG, Clustering, KEYS_TAG, LIQUID, TARGET_TAG, insertion_time, live_bytes,
};
use alluvium_log::{Add, TableDescriptor};
use itertools::Itertools;

/// Files of one partition that are rewritten together.
pub(super) type Bin = Vec<Add>;

/// A tag on compacted files: the modification time of the newest file that the compaction
/// considered. See `has_news`.
pub(super) const HORIZON_TAG: &str = "OPTIMIZE_HORIZON";

/// A file whose deletion vector covers more than this fraction of its rows is rewritten, whatever
/// its size.
const DELETED_SHARE: f64 = 0.05;
/// A file or cube is merged with the smaller ones only if it is at most this many times their total
/// size. So the number of times that a row is rewritten is logarithmic in the table's size.
const ALIKE: f64 = 1.25;
/// The looser ratio for a cube whose smaller cubes are all being merged already. It lets a merge
/// take in the next larger cube too, rather than leave two cubes of similar size.
const NEARLY_ALIKE: f64 = 1.9;
/// Incremental clustering never merges a cube of this size or larger with others.
const FULL_CUBE_BYTES: u64 = 100 << 30;
/// A cube up to this size is so cheap to rewrite that the size ratios do not apply to it.
const TINY_CUBE_BYTES: u64 = 1 << 20;

/// The files of each partition, in the order in which their rows were written.
pub(super) fn by_partition(table: &TableDescriptor, mut files: Vec<Add>) -> Vec<Vec<Add>> {
    files.sort_by_cached_key(|file| (insertion_time(file), file.path.clone()));
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        partitions
            .entry(table.partition_texts(&file))
            .or_default()
            .push(file);
    }
    partitions.into_values().collect()
}

pub(super) fn bytes(files: &[Add]) -> u64 {
    files.iter().map(live_bytes).sum()
}

fn has_vector(file: &Add) -> bool {
    file.deletion_vector.is_some()
}

fn is_worn(file: &Add) -> bool {
    has_vector(file)
        && file.deleted_rows() as f64 > DELETED_SHARE * file.num_records().unwrap_or(0) as f64
}

fn is_within(size: u64, times: f64, other: u64) -> bool {
    size as f64 <= times * other as f64
}

/// Packs consecutive files into bins of at most `target` bytes. A larger file gets its own bin.
pub(super) fn pack(files: Vec<Add>, target: u64) -> Vec<Bin> {
    let (mut bins, mut filled) = (Vec::<Bin>::new(), 0);
    for file in files {
        let size = live_bytes(&file);
        filled += size;
        match bins.last_mut().filter(|_| filled <= target) {
            Some(bin) => bin.push(file),
            None => {
                bins.push(vec![file]);
                filled = size;
            }
        }
    }
    bins
}

/// The bins for a plain `OPTIMIZE` of one partition: its files below `smallest` bytes, and those
/// with many deleted rows. A bin of one file is chosen only if that file has a deletion vector.
pub(super) fn compaction(mut files: Vec<Add>, smallest: u64, target: u64) -> Vec<Bin> {
    files.retain(|file| file.size.unsigned_abs() < smallest || is_worn(file));
    let mut bins = pack(files, target);
    if !bins.iter().any(|bin| has_news(bin, target)) {
        return Vec::new();
    }
    let mut chosen = Vec::new();
    // Once the chosen bins are taken out, the leftover files become adjacent and may fit together.
    loop {
        let (useful, left): (Vec<_>, Vec<_>) = bins
            .into_iter()
            .partition(|bin| bin.len() > 1 || has_vector(&bin[0]));
        if useful.is_empty() {
            return chosen;
        }
        chosen.extend(useful);
        bins = pack(left.concat(), target);
    }
}

/// Whether `bin` has work that an earlier compaction did not already decline.
///
/// Merged files usually come out smaller than their inputs, so the outputs of one run may fit into
/// a bin again. That alone does not count, or `OPTIMIZE` would not be idempotent. What counts is a
/// deletion vector, two files that are not such outputs, or one that is newer than their horizon.
fn has_news(bin: &[Add], target: u64) -> bool {
    let target = target.to_string();
    let horizon = |file: &Add| {
        let tag = file
            .tag(HORIZON_TAG)
            .filter(|_| file.tag(TARGET_TAG) == Some(&target));
        tag?.parse::<i64>().ok()
    };
    let others = bin
        .iter()
        .filter(|file| horizon(file).is_none())
        .collect_vec();
    let is_unseen = |file: &Add| {
        bin.iter()
            .filter_map(horizon)
            .max()
            .is_some_and(|seen| file.modification_time > seen)
    };
    bin.iter().any(has_vector) || others.len() > 1 || others.into_iter().any(is_unseen)
}

/// The bins for auto compaction of one partition. The largest files are left out for as long as
/// each exceeds `ALIKE` times the total of the rest: of sizes 1, 1 and 50, only 1 and 1 are merged.
pub(super) fn small_files(mut files: Vec<Add>, target: u64) -> Vec<Bin> {
    let mut sizes = files.iter().map(live_bytes).sorted().collect_vec();
    let mut total: u64 = sizes.iter().sum();
    while let Some(largest) = sizes.pop_if(|largest| !is_within(*largest, ALIKE, total - *largest))
    {
        total -= largest;
    }
    files.retain(|file| Some(&live_bytes(file)) <= sizes.last());
    pack(files, target)
        .into_iter()
        .filter(|bin| bin.len() > 1)
        .collect()
}

/// One bin with all of a partition's files, or none if they already form one cube with these keys
/// and this target size, and have no deletion vectors.
pub(super) fn zorder(files: Vec<Add>, clustering: &Clustering, target: u64) -> Vec<Bin> {
    let (keys, target) = (clustering.tag(), target.to_string());
    let is_ordered = |file: &Add| {
        file.tag(KEYS_TAG) == Some(&keys)
            && file.tag(TARGET_TAG) == Some(&target)
            && !has_vector(file)
    };
    match files.iter().all(is_ordered) && files.iter().map(|file| file.tag(CUBE_TAG)).all_equal() {
        true => Vec::new(),
        false => vec![files],
    }
}

/// The bins for incremental liquid clustering: files that are not clustered yet or have many
/// deleted rows, plus the cubes that `cubes_to_join` picks. Cubes that were clustered by other
/// keys, and files of another clustering provider, are left alone.
pub(super) fn liquid(files: Vec<Add>, clustering: &Clustering, target: u64) -> Vec<Bin> {
    let (keys, tiny) = (clustering.tag(), TINY_CUBE_BYTES.min(target / 2));
    let (mut chosen, mut cubes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for file in files {
        match (file.clustering_provider.as_deref(), file.tag(CUBE_TAG)) {
            (Some(provider), _) if provider != LIQUID => {}
            (None, _) | (_, None) => chosen.push(file),
            _ if is_worn(&file) || (has_vector(&file) && live_bytes(&file) <= tiny) => {
                chosen.push(file)
            }
            (_, Some(cube)) if file.tag(KEYS_TAG) == Some(&keys) => {
                cubes.entry(cube.to_owned()).or_default().push(file)
            }
            _ => {}
        }
    }
    let cubes = cubes.into_values().map(|cube| (bytes(&cube), cube));
    let cubes = cubes
        .filter(|(size, _)| *size < FULL_CUBE_BYTES)
        .sorted_by_key(|(size, _)| *size);
    let (sizes, cubes): (Vec<_>, Vec<_>) = cubes.unzip();
    let joined = cubes_to_join(bytes(&chosen), &sizes, tiny);
    chosen.extend(cubes.into_iter().take(joined).flatten());
    cubes_of(chosen)
}

/// How many of the smallest cubes to merge with each other and with `new` bytes of unclustered
/// data. `sizes` are the cubes' sizes in ascending order.
fn cubes_to_join(new: u64, sizes: &[u64], tiny: u64) -> usize {
    let (mut joined, mut smaller) = (0, new);
    for (index, &size) in sizes.iter().enumerate() {
        let times = if joined == index { NEARLY_ALIKE } else { ALIKE };
        if smaller > 0 && (size <= tiny || is_within(size, times, smaller)) {
            joined = index + 1;
        }
        smaller += size;
    }
    joined
}

pub(super) fn cubes_of(files: Vec<Add>) -> Vec<Bin> {
    pack(files, FULL_CUBE_BYTES + FULL_CUBE_BYTES / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: u64 = 1000;

    fn file(size: u64, time: i64, tags: &[(&str, String)]) -> Add {
        let tags = tags
            .iter()
            .map(|(name, value)| ((*name).to_owned(), Some(value.clone())));
        Add {
            path: format!("{time}"),
            size: size as i64,
            modification_time: time,
            tags: Some(tags.collect()),
            ..Add::default()
        }
    }

    /// Simulates a compaction whose output is a third of its input. Returns whether it had work.
    fn compact(files: &mut Vec<Add>, smallest: u64, now: &mut i64) -> bool {
        let tags = [
            (TARGET_TAG, TARGET.to_string()),
            (HORIZON_TAG, now.to_string()),
        ];
        let bins = compaction(files.clone(), smallest, TARGET);
        for bin in &bins {
            assert!(bytes(bin) <= TARGET);
            *now += 1;
            let place = files.iter().position(|file| *file == bin[0]).unwrap();
            files[place] = file(bytes(bin).div_ceil(3), *now, &tags);
            files.retain(|file| !bin.contains(file));
        }
        !bins.is_empty()
    }

    #[test]
    fn a_second_compaction_finds_nothing() {
        for (step, smallest) in (1..200).cartesian_product([300, TARGET]) {
            let (mut files, mut now) = (Vec::new(), 0);
            for round in 0..6 {
                for _ in 0..(step + round) % 9 {
                    now += 1;
                    files.push(file((now * now * step) as u64 % 1100 + 1, now, &[]));
                }
                compact(&mut files, smallest, &mut now);
                assert!(
                    !compact(&mut files, smallest, &mut now),
                    "{step} {smallest} {round}"
                );
            }
        }
    }

    #[test]
    fn a_file_that_landed_during_a_compaction_joins_its_result() {
        let result = file(
            10,
            9,
            &[
                (TARGET_TAG, TARGET.to_string()),
                (HORIZON_TAG, "5".to_owned()),
            ],
        );
        assert_eq!(
            compaction(vec![result.clone(), file(10, 7, &[])], TARGET, TARGET).len(),
            1
        );
        assert_eq!(
            compaction(vec![result, file(10, 5, &[])], TARGET, TARGET).len(),
            0
        );
    }

    #[test]
    fn a_stream_of_appends_keeps_few_cubes_and_is_rewritten_few_times() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..1024 {
            let joined = 100 + sizes.drain(..cubes_to_join(100, &sizes, 0)).sum::<u64>();
            rewritten += joined;
            sizes.insert(0, joined);
            sizes.sort_unstable();
            assert_eq!(cubes_to_join(0, &sizes, 0), 0);
            assert!(sizes.len() <= 10);
        }
        assert!(rewritten < 10 * 1024 * 100, "{rewritten}");
    }

    #[test]
    fn a_small_cube_does_not_keep_large_ones_apart() {
        assert_eq!(cubes_to_join(0, &[1, 50, 50, 900], 0), 3);
        assert_eq!(cubes_to_join(1, &[40, 60], 0), 0);
    }

    #[test]
    fn files_of_another_provider_are_left_alone() {
        let clustering = Clustering {
            keys: vec![vec!["a".to_owned()]],
            liquid: true,
        };
        let foreign = Add {
            clustering_provider: Some("other".to_owned()),
            ..file(1, 1, &[])
        };
        let new = file(1, 2, &[]);
        assert_eq!(
            liquid(vec![foreign, new.clone()], &clustering, TARGET),
            [[new]]
        );
    }
}

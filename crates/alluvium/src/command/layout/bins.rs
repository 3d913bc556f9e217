//! Which files are rewritten together. Each rule leaves its own result alone in a second run.

use std::collections::BTreeMap;

use alluvium_exec::layout::{CUBE_TAG, Clustering, KEYS_TAG, LIQUID, TARGET_TAG};
use alluvium_log::{Add, TableDescriptor};
use itertools::Itertools;

pub(super) type Bin = Vec<Add>;

/// A cube joins new files if it is at most so many times their size. So a row is rewritten a
/// number of times that grows with the logarithm of the table's size.
const GROWTH: u64 = 3;
/// A cube of this size is clustered well enough for good.
const FULL_CUBE_BYTES: u64 = 100 << 30;
/// A cube below this size costs next to nothing to rewrite.
const TINY_CUBE_BYTES: u64 = 1 << 20;

/// The files of each partition, in their order.
pub(super) fn by_partition(table: &TableDescriptor, files: Vec<Add>) -> Vec<Vec<Add>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    files.into_iter().for_each(|file| {
        partitions
            .entry(table.partition_texts(&file))
            .or_default()
            .push(file)
    });
    partitions.into_values().collect()
}

fn live_bytes(file: &Add) -> u64 {
    let deleted = file
        .num_records()
        .map_or(0.0, |rows| file.deleted_rows() as f64 / rows.max(1) as f64);
    (file.size as f64 * (1.0 - deleted)) as u64
}

pub(super) fn bytes(files: &[Add]) -> u64 {
    files.iter().map(live_bytes).sum()
}

fn has_vector(file: &Add) -> bool {
    file.deletion_vector.is_some()
}

/// Runs of neighbouring files, each of at most `target` bytes or else one file.
pub(super) fn pack(files: Vec<Add>, target: u64) -> Vec<Bin> {
    let (mut bins, mut room) = (Vec::<Bin>::new(), 0);
    for file in files {
        let size = live_bytes(&file);
        match bins.last_mut().filter(|_| size <= room) {
            Some(bin) => bin.push(file),
            None => {
                bins.push(vec![file]);
                room = target;
            }
        }
        room = room.saturating_sub(size);
    }
    bins
}

/// Joins a partition's files below `smallest` bytes, and applies its deletion vectors.
pub(super) fn compaction(mut files: Vec<Add>, smallest: u64, target: u64) -> Vec<Bin> {
    files.retain(|file| file.size.unsigned_abs() < smallest || has_vector(file));
    let (target_tag, mut chosen) = (target.to_string(), Vec::new());
    // Files shrink when they are joined, which must not make an earlier run's results worth joining.
    let is_worthwhile = |bin: &Bin| {
        let (results, others): (Vec<_>, Vec<_>) = bin
            .iter()
            .partition(|file| file.tag(TARGET_TAG) == Some(&target_tag));
        let is_newer = |file: &&Add| {
            !results.is_empty()
                && results
                    .iter()
                    .all(|result| result.modification_time <= file.modification_time)
        };
        bin.iter().any(has_vector) || others.len() > 1 || others.iter().any(is_newer)
    };
    // The files that are left become neighbours, and may fit together in turn.
    loop {
        let (worthwhile, left): (Vec<_>, Vec<_>) =
            pack(files, target).into_iter().partition(is_worthwhile);
        if worthwhile.is_empty() {
            return chosen;
        }
        chosen.extend(worthwhile);
        files = left.concat();
    }
}

/// Joins a partition's small files, but for any that is larger than all smaller ones together.
pub(super) fn small_files(mut files: Vec<Add>, target: u64) -> Vec<Bin> {
    let mut sizes = files.iter().map(live_bytes).sorted().collect_vec();
    let mut total: u64 = sizes.iter().sum();
    // Two files of about one size are still worth joining.
    while let Some(largest) =
        sizes.pop_if(|largest| *largest > (total - *largest) + (total - *largest) / 4)
    {
        total -= largest;
    }
    files.retain(|file| Some(&live_bytes(file)) <= sizes.last());
    pack(files, target)
        .into_iter()
        .filter(|bin| bin.len() > 1)
        .collect()
}

/// All of a partition's files, unless they were ordered together by these keys.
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

/// The files that are not clustered or have deleted rows, with the cubes that are small beside
/// them. Files clustered by other keys stay as they are.
pub(super) fn liquid(files: Vec<Add>, clustering: &Clustering, target: u64) -> Vec<Bin> {
    let (keys, mut chosen, mut cubes) =
        (clustering.tag(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for file in files {
        match file
            .tag(CUBE_TAG)
            .filter(|_| file.clustering_provider.as_deref() == Some(LIQUID) && !has_vector(&file))
        {
            None => chosen.push(file),
            Some(cube) if file.tag(KEYS_TAG) == Some(&keys) => {
                cubes.entry(cube.to_owned()).or_default().push(file)
            }
            Some(_) => {}
        }
    }
    let cubes = cubes
        .into_values()
        .map(|cube| (bytes(&cube), cube))
        .filter(|(size, _)| *size < FULL_CUBE_BYTES);
    let (cubes, tiny) = (
        cubes.sorted_by_key(|(size, _)| *size).collect_vec(),
        TINY_CUBE_BYTES.min(target / 2),
    );
    // Without new files, it takes less of a difference than a run leaves behind.
    let mut reach = match cubes.as_slice() {
        _ if !chosen.is_empty() => 0,
        [(first, _), (second, _), ..] if *second <= tiny.max((GROWTH - 1) * first) => *second,
        _ => return Vec::new(),
    };
    for (size, cube) in cubes {
        reach = reach.max(tiny).max(GROWTH * bytes(&chosen));
        if size > reach {
            break;
        }
        chosen.extend(cube);
    }
    cubes_of(chosen)
}

pub(super) fn cubes_of(files: Vec<Add>) -> Vec<Bin> {
    pack(files, FULL_CUBE_BYTES + FULL_CUBE_BYTES / 2)
}

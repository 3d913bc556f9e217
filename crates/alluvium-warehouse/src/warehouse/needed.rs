//! Tells the listed files that a table or a clone needs, although a log may spell them otherwise.
//!
//! A disk that ignores case, or normalises Unicode, keeps the partitions `p=Paris` and `p=PARIS` in
//! one folder, and lists it under one name. No rule tells which disks do. But the listing then
//! lacks a needed file, so every file with the same last name is kept in its place.

use std::collections::HashSet;

use alluvium_log::{FileNames, TableLocation};

use crate::folders;

pub struct Needed<'a> {
    exact: HashSet<&'a str>,
    /// The loose names of the files whose folder is in doubt.
    anywhere: HashSet<String>,
}

impl<'a> Needed<'a> {
    /// `is_listed` tells the names below `folder` that its listing has.
    pub fn new(
        folder: &TableLocation,
        names: &'a FileNames,
        is_listed: impl Fn(&str) -> bool,
    ) -> Self {
        let paths = names.paths().iter();
        let exact: HashSet<_> = paths.map(|path| folders::below(folder, path)).collect();
        let unlisted = exact.iter().copied().filter(|name| !is_listed(name));
        let unplaced = names.unplaced().iter().map(String::as_str);
        Self {
            anywhere: unlisted.chain(unplaced).map(loose_name).collect(),
            exact,
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.exact.contains(name) || self.anywhere.contains(&loose_name(name))
    }
}

/// The last part of a name, in a form that no disk changes. Writers name their files in ASCII, so
/// all other names may count as one.
fn loose_name(name: &str) -> String {
    let last = name.rsplit('/').next().filter(|last| last.is_ascii());
    last.unwrap_or_default().to_ascii_lowercase()
}

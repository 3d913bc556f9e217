//! Matching listed files against those that a table or its shallow clones need, where the log and
//! the listing may spell a path differently.
//!
//! A file system that ignores case or normalises Unicode keeps the partitions `p=Paris` and
//! `p=PARIS` in one folder, and lists it under one name. Such a file system cannot be recognised in
//! advance, but its listing then lacks a needed path. In that case every file with the same file
//! name is kept, whatever its folder.

use std::collections::HashSet;

use alluvium_log::{FileNames, TableLocation};

use crate::folders;

/// The files below one folder that must not be deleted.
pub struct Needed<'a> {
    exact: HashSet<&'a str>,
    /// The [`loose_name`] of each needed file whose folder is uncertain.
    anywhere: HashSet<String>,
}

impl<'a> Needed<'a> {
    /// `is_listed` says whether the listing has a path, given relative to `folder`.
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

/// The file name of a path, in lower case, so that no file system can change it. Writers give their
/// files ASCII names, so all other names can share the empty string.
fn loose_name(name: &str) -> String {
    let last = name.rsplit('/').next().filter(|last| last.is_ascii());
    last.unwrap_or_default().to_ascii_lowercase()
}

//! Where a trial keeps its warehouse and its scratch folder: on disk, or in an object store.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use tempfile::TempDir;

const SCRATCH: &str = "${SCRATCH}";

static PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(file:/*)?\$\{SCRATCH\}([^'`$]*)").unwrap());

pub struct Place {
    root: String,
    is_remote: bool,
    _folder: TempDir,
}

impl Place {
    /// Below the URL `store`, or else on disk.
    pub fn new(store: Option<&str>) -> Self {
        let folder = TempDir::with_prefix("alluvium-").unwrap();
        std::fs::create_dir(folder.path().join("scratch")).unwrap();
        let root = match store {
            Some(url) => format!("{url}/{}", folder.path().file_name().unwrap().display()),
            None => folder.path().display().to_string(),
        };
        Self {
            root,
            is_remote: store.is_some(),
            _folder: folder,
        }
    }

    pub fn warehouse(&self) -> String {
        format!("{}/warehouse", self.root)
    }

    fn scratch(&self) -> String {
        format!("{}/scratch", self.root)
    }

    /// A record's SQL as it runs here. In a store, its paths and `file:` URLs become the store's.
    pub fn expand(&self, sql: &str) -> String {
        let Some((scheme, _)) = self.root.split_once(':').filter(|_| self.is_remote) else {
            return sql.replace(SCRATCH, &self.scratch());
        };
        let url = |found: &Captures| match found.get(1) {
            Some(_) => self.scratch() + &found[2],
            None => self.scratch() + &found[2].replace('%', "%25"),
        };
        PATH.replace_all(sql, url)
            .replace("'file:%", &format!("'{scheme}:%"))
    }

    /// Whether two texts agree. On disk a folder has three spellings, and in a store only one.
    pub fn agree(&self, expected: &str, actual: &str) -> bool {
        let plain = |text: &str| {
            let text = text.replace(&format!("file://{SCRATCH}"), SCRATCH);
            text.replace(&format!("file:{SCRATCH}"), SCRATCH)
        };
        expected == actual || self.is_remote && plain(expected) == plain(actual)
    }

    /// A result or a message as it would read on disk, with `${SCRATCH}` for the folder.
    pub fn abbreviate(&self, text: &str) -> String {
        let scheme = if self.is_remote { "file:" } else { "" };
        text.replace(&self.scratch(), &format!("{scheme}{SCRATCH}"))
    }
}

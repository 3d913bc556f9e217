//! Where a file or a folder lies, relative to others.

use std::path::PathBuf;

use alluvium_log::TableLocation;
use object_store::path::Path;
use url::Url;

/// The name of a file that lies in `folder`.
pub(crate) fn below<'a>(folder: &TableLocation, path: &'a Path) -> &'a str {
    path.as_ref()
        .strip_prefix(folder.root().as_ref())
        .unwrap_or_default()
        .trim_start_matches('/')
}

/// `None` for a name that a store cannot have.
pub(crate) fn path_in(folder: &TableLocation, name: &str) -> Option<Path> {
    Path::parse(format!("{}/{name}", folder.root())).ok()
}

pub(super) fn local_path(url: &Url) -> Option<PathBuf> {
    (url.scheme() == "file").then(|| url.to_file_path().ok())?
}

/// One spelling for a folder that symbolic links or another scheme give several names.
pub(crate) fn real_url(url: &Url) -> Url {
    let real = |path: PathBuf| {
        let resolved = path.ancestors().find_map(|base| {
            Some(
                base.canonicalize()
                    .ok()?
                    .join(path.strip_prefix(base).ok()?),
            )
        });
        Url::from_directory_path(resolved?).ok()
    };
    let plain = || Url::parse(&format!("s3:{}", url.as_str().strip_prefix("s3a:")?)).ok();
    local_path(url)
        .and_then(real)
        .or_else(plain)
        .unwrap_or_else(|| url.clone())
}

/// Whether `inner` is the folder `outer`, or lies in it.
pub(crate) fn contains(outer: &Url, inner: &Url) -> bool {
    real_url(inner)
        .as_str()
        .starts_with(real_url(outer).as_str())
}

/// The folders on the way to a file, outermost first.
pub(crate) fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(end, _)| &name[..end])
}

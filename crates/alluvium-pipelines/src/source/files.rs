//! Finding the files that are new to a table.

use alluvium_engine::bind::Context;
use alluvium_files::{FileList, ListedFile};
use alluvium_log::encode_path;
use alluvium_warehouse::folders;
use datafusion::error::Result;

use super::ledger::Ledger;

/// The files at a path. There may be none, but their folder must be there. Only a disk can tell:
/// in an object store, a folder goes with its last file.
pub(crate) async fn list(context: &Context<'_>, path: &str) -> Result<FileList> {
    let locate = |path: &str| {
        context
            .session
            .warehouse
            .location(&context.paths.url(path)?)
    };
    let list = FileList::of_path(path, &locate).await?;
    let folder = list.folder.url();
    if list.files.is_empty()
        && folder.scheme() == "file"
        && folder.to_file_path().is_ok_and(|folder| !folder.is_dir())
    {
        return Err(alluvium_files::errors::path_not_found(folder).into());
    }
    Ok(list)
}

/// Gives each file of `list` the name under which a ledger has it, however its path was spelled.
pub(crate) fn ledger_names(list: &FileList) -> impl Fn(&ListedFile) -> String + use<> {
    let folder = folders::real_url(list.folder.url());
    move |file| format!("{folder}{}", encode_path(&file.name))
}

/// Keeps the files that `ledger` lacks. An empty one is left for later, as it may be about to get
/// its rows. Returns a warning if one that it has was changed since.
pub(crate) fn retain_new(list: &mut FileList, ledger: &Ledger) -> Option<String> {
    let (loaded, name_of, mut changed) = (ledger.files(), ledger_names(list), None);
    list.files.retain(|file| {
        let name = name_of(file);
        let is_loaded = loaded.contains(name.as_str());
        if is_loaded && ledger.saved < Some(file.object.last_modified) {
            changed = Some(name);
        }
        !is_loaded && file.object.size > 0
    });
    changed.map(|file| format!("{file} was changed after it was loaded, and is not read again; give new rows a new file"))
}

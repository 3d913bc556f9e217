//! Resolving a statement's relative paths: against the working directory, or, in a stored query,
//! against the folder in which the query was defined.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_files::FileList;
use alluvium_sql::TableName;
use alluvium_warehouse::{Mapped, PATH_SCHEMA, TableId, folder_url, path_url};
use datafusion::error::Result;
use url::Url;

use super::Context;
use crate::errors;
use crate::session::REHEARSAL_ROOT;

#[derive(Default)]
pub struct Paths {
    /// The URL of the folder that a stored query was defined in. `None` means the working
    /// directory.
    settled: Option<String>,
    has_used_current_folder: AtomicBool,
}

impl Paths {
    pub(super) fn starting_in(settled: Option<&String>) -> Arc<Self> {
        Arc::new(Self {
            settled: settled.cloned(),
            ..Self::default()
        })
    }

    /// Resolves a user's path to a URL.
    fn url(&self, path: &str) -> Result<Url> {
        if self.depends_on_current_folder(path) {
            self.has_used_current_folder.store(true, Ordering::Relaxed);
        }
        let Some(folder) = self.settled.as_ref().filter(|_| TableId::is_relative(path)) else {
            return folder_url(path);
        };
        let local = folder_url(folder)?.to_file_path();
        let local = local.map_err(|()| errors::invalid_path(folder, "it is no local folder"))?;
        path_url(&local.join(path))
    }

    pub fn depends_on_current_folder(&self, path: &str) -> bool {
        self.settled.is_none() && TableId::is_relative(path)
    }

    /// The URL of the working directory, if any path has been resolved against it.
    pub fn used_current_folder(&self) -> Result<Option<String>> {
        let is_used = self.has_used_current_folder.load(Ordering::Relaxed);
        is_used
            .then(|| folder_url(".").map(String::from))
            .transpose()
    }
}

impl Context<'_> {
    /// The URL of the folder or the file at `path`, which may lie in a volume or a mount.
    pub async fn url(&self, path: &str) -> Result<Url> {
        match self.session.warehouse.mapped(path).await? {
            Some(mapped) => self.url_in(Some(&mapped), &mapped.rest),
            None => self.url_in(None, path),
        }
    }

    pub async fn url_if_given(&self, path: Option<&str>) -> Result<Option<Url>> {
        match path {
            Some(path) => self.url(path).await.map(Some),
            None => Ok(None),
        }
    }

    fn url_in(&self, mapped: Option<&Mapped>, path: &str) -> Result<Url> {
        let url = mapped.map_or_else(|| self.paths.url(path), |mapped| mapped.url(path))?;
        if self.session.limits.rehearses {
            stand_in(&url)
        } else {
            Ok(url)
        }
    }

    /// The files at `path`, which may be a glob.
    pub async fn files_at(&self, path: &str) -> Result<FileList> {
        let warehouse = &self.session.warehouse;
        let mapped = warehouse.mapped(path).await?;
        let locate = |path: &str| warehouse.location(&self.url_in(mapped.as_ref(), path)?);
        FileList::of_path(mapped.as_ref().map_or(path, |mapped| &mapped.rest), &locate).await
    }

    /// The path or the place in the catalog that `name` stands for. No table need be there.
    pub async fn table_id(&self, name: &TableName) -> Result<TableId> {
        match name.0.as_slice() {
            [schema, path] if schema.eq_ignore_ascii_case(PATH_SCHEMA) => {
                self.url(path).await.map(TableId::Path)
            }
            _ => self.current.table(name),
        }
    }
}

/// The folder in memory that a rehearsal uses in place of `url`.
pub fn stand_in(url: &Url) -> Result<Url> {
    match url.as_str().starts_with(REHEARSAL_ROOT) {
        true => Ok(url.clone()),
        false => folder_url(&format!(
            "{REHEARSAL_ROOT}{}{}",
            url.host_str().unwrap_or(url.scheme()),
            url.path()
        )),
    }
}

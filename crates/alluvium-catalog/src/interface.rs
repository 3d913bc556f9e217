//! What a catalog must do, and what it may do besides. Each call sees what other processes have
//! written before it.

use std::fmt::Debug;
use std::sync::Arc;

use alluvium_error::Result;
use async_trait::async_trait;
use url::Url;
use uuid::Uuid;

use crate::{Content, Entry, Folder, Loan, Move, Namespace, Notes, Pin, QualifiedName};

/// Schemas, tables and views by name.
#[async_trait]
pub trait Catalog: Namespaces + Tables {
    /// Whether anything was ever written to it.
    async fn exists(&self) -> Result<bool>;

    /// `None` if it deletes the files of dropped tables itself, and cannot bring them back.
    fn undropping(self: Arc<Self>) -> Option<Arc<dyn Undropping>> {
        None
    }

    /// `None` if it does not record shallow clones. Their notes in the source's folder then serve alone.
    fn lending(self: Arc<Self>) -> Option<Arc<dyn Loans>> {
        None
    }
}

#[async_trait]
pub trait Namespaces: Debug + Send + Sync {
    /// All catalogs, each followed by its schemas.
    async fn namespaces(&self) -> Result<Vec<(Namespace, Notes)>>;

    async fn namespace(&self, name: &Namespace) -> Result<Notes>;

    /// A new catalog comes with the schema `default`.
    async fn create_namespace(&self, name: &Namespace, notes: &Notes) -> Result<()>;

    async fn update_namespace(
        &self,
        name: &Namespace,
        change: &(dyn for<'c> Fn(&'c mut Notes) + Sync),
    ) -> Result<()>;

    /// With `cascade`, its tables are dropped as by `DROP TABLE`, all at once.
    async fn drop_namespace(&self, name: &Namespace, cascade: bool, now_ms: u64) -> Result<()>;
}

#[async_trait]
pub trait Tables: Debug + Send + Sync {
    async fn get(&self, name: &QualifiedName) -> Result<Option<Entry>>;

    /// The tables and views of a schema or a catalog, in the order of their names.
    async fn list(&self, namespace: &Namespace) -> Result<Vec<Entry>>;

    /// Whether some table, dropped or not, has the folder `location`.
    async fn names_folder(&self, location: &Url) -> Result<bool>;

    /// The folder that holds the managed tables.
    fn managed_root(&self) -> &Url;

    /// A folder that no table has had, to be filled and then given to [`Self::create`].
    fn new_managed_folder(&self) -> Folder;

    /// Refuses a name that no new table can have, before any file is written for it.
    async fn check_free(&self, name: &QualifiedName) -> Result<()>;

    /// Of several processes that create one name, all but one get `TABLE_OR_VIEW_ALREADY_EXISTS`.
    async fn create(&self, name: &QualifiedName, content: &Content, now_ms: u64) -> Result<()>;

    /// Changes the content of the entry `name`, as it is at that moment.
    async fn update(
        &self,
        name: &QualifiedName,
        change: &(dyn for<'c> Fn(&'c mut Content) -> Result<()> + Sync),
    ) -> Result<()>;

    async fn rename(&self, from: &QualifiedName, to: &QualifiedName) -> Result<()>;

    /// Drops the entry, unless another writer was first. A view is forgotten at once.
    async fn drop_entry(&self, id: Uuid, purge: bool, now_ms: u64) -> Result<bool>;
}

/// Keeps dropped tables for a while, and then hands them out to be deleted.
#[async_trait]
pub trait Undropping: Tables {
    /// The tables that can be brought back, the last dropped first.
    async fn dropped(&self, now_ms: u64) -> Result<Vec<Entry>>;

    /// Brings back the last dropped table that is `wanted`, if there is one.
    async fn undrop(
        &self,
        wanted: &(dyn for<'n> Fn(Uuid, &'n QualifiedName) -> bool + Sync),
        now_ms: u64,
    ) -> Result<bool>;

    /// Purges the tables whose time is up, and returns all purged ones. The caller deletes their
    /// files, and then calls [`Self::forget`].
    async fn purged(&self, now_ms: u64) -> Result<Vec<Entry>>;

    /// The tables that can no longer come back. Unlike [`Self::purged`], this changes nothing.
    async fn purged_now(&self, now_ms: u64) -> Result<Vec<Entry>>;

    /// Removes a purged table, and its loans unless another table has the same folder.
    async fn forget(&self, entry: &Entry) -> Result<()>;
}

/// Records which shallow clones read the files of which tables. A loan outlasts the drop of its
/// lender, so this needs [`Undropping`].
#[async_trait]
pub trait Loans: Undropping {
    /// The loans, with the folders of managed tables where they are now.
    async fn loans(&self) -> Result<Vec<Loan>>;

    /// Where a folder that was recorded as `folder` is now.
    async fn present_location(&self, folder: &Url) -> Result<Url>;

    /// The lenders that have moved together with their clones, as of the last read of the catalog.
    /// `None` if it knows of no loan, as after a read that failed.
    async fn moves(&self) -> Option<Vec<Move>>;

    /// Records that `borrower` is about to read the pinned version's files, which lie in the
    /// folders `lenders`.
    async fn borrow(&self, borrower: &Url, lenders: &[Url], pin: &Pin) -> Result<Vec<Loan>>;

    /// Takes the pins off `loans`. Those that are not `kept`, or that repeat another, go.
    async fn settle(&self, loans: &[Loan], kept: bool) -> Result<()>;
}

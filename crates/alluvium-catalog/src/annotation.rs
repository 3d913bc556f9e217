//! What the catalog records about an object for people and tools. No query depends on it, and it
//! requires catalog format 3.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::format::Text;
use crate::{Namespace, QualifiedName};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    Namespace(Namespace),
    /// A table or a view.
    Entry(#[serde(with = "Text")] Uuid),
    Volume(#[serde(with = "Text")] Uuid),
    Routine(QualifiedName),
}

pub type Tags = BTreeMap<String, String>;

/// The annotations of all objects that have any.
pub type AllAnnotations = BTreeMap<Object, Annotations>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Annotations {
    pub tags: Tags,
    /// By the column's name in lower case.
    pub column_tags: BTreeMap<String, Tags>,
    pub keys: Vec<Key>,
    /// `None` if it is inherited from the schema or the catalog.
    pub predictive_optimization: Option<bool>,
    /// Whether lists of tables leave it out, as a pipeline's private table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// In lower case, and unique in its schema when it is added.
    pub name: String,
    pub kind: KeyKind,
    pub columns: Vec<String>,
    pub timeseries: Vec<String>,
    pub rely: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum KeyKind {
    Primary,
    Unique,
    /// It counts only while its parent is not dropped.
    Foreign {
        #[serde(with = "Text")]
        parent: Uuid,
        /// The name of the parent's key, and its columns in the order of this key's.
        key: String,
        columns: Vec<String>,
    },
}

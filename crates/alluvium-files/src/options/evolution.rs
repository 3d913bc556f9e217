//! `schemaEvolutionMode`: what becomes of columns that files have beyond the known ones.
//!
//! The known columns are those of the option `schema`, or those that a stream's earlier files had.

use std::sync::Arc;

use alluvium_spark::{is_variant, same_name};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;

use super::{ReadOptions, Unread, owned};

const OPTION: &str = "schemaEvolutionMode";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evolution {
    AddNewColumns,
    AddAndWiden,
    Rescue,
    FailOnNewColumns,
    None,
}

impl Evolution {
    pub fn new(unread: &mut Unread, has_schema: bool) -> Result<Self> {
        let expected = match has_schema {
            true => {
                "none, rescue or failOnNewColumns beside the option schema; schemaHints leaves room for new columns"
            }
            false => {
                "addNewColumns, addNewColumnsWithTypeWidening, rescue, failOnNewColumns or none"
            }
        };
        let stated = unread.parsed(&[OPTION], expected, |value| {
            match value.to_ascii_lowercase().as_str() {
                "addnewcolumns" if !has_schema => Some(Self::AddNewColumns),
                "addnewcolumnswithtypewidening" if !has_schema => Some(Self::AddAndWiden),
                "rescue" => Some(Self::Rescue),
                "failonnewcolumns" => Some(Self::FailOnNewColumns),
                "none" => Some(Self::None),
                _ => None,
            }
        })?;
        Ok(stated.unwrap_or(Self::AddNewColumns))
    }
}

impl ReadOptions {
    /// Prepares for a stream's next batch. `columns` are those of the batches before it.
    pub fn follow(&mut self, columns: &Fields) {
        self.text_columns = columns.iter().map(|field| field.name().clone()).collect();
        // One file cannot stand for its batch: it may lack columns that the stream has.
        self.merges_schemas = true;
        if !matches!(
            self.evolution,
            Evolution::AddNewColumns | Evolution::AddAndWiden
        ) {
            self.settled = (!columns.is_empty()).then(|| columns.clone());
        }
    }

    /// Whether a stream's columns take a wider type when new files need one.
    pub fn widens_types(&self) -> bool {
        self.evolution == Evolution::AddAndWiden
    }

    /// Turns the columns that were found in files into those that are read. A hinted column that is
    /// absent is appended, if `may_add` says so.
    pub(crate) fn shape(
        &self,
        found: &mut Vec<Field>,
        may_add: impl Fn(&str) -> bool,
    ) -> Result<()> {
        if let Some(settled) = &self.settled {
            *found = within(found, &owned(settled), "", &mut Vec::new());
        }
        self.hints.apply(found, may_add)
    }

    /// Whether [`Self::shape`] may change anything.
    pub(crate) fn reshapes(&self) -> bool {
        self.settled.is_some() || !self.hints.is_empty()
    }
}

/// `found` without the fields, at any depth, that `known` lacks. Their paths go to `unknown`.
pub(crate) fn within(
    found: &[Field],
    known: &[Field],
    prefix: &str,
    unknown: &mut Vec<String>,
) -> Vec<Field> {
    let kept = found.iter().filter_map(|field| {
        let path = format!("{prefix}{}", field.name());
        let Some(own) = known.iter().find(|own| same_name(own.name(), field.name())) else {
            unknown.push(path);
            return None;
        };
        Some(trimmed(field, own, &path, unknown))
    });
    kept.collect()
}

fn trimmed(found: &Field, known: &Field, path: &str, unknown: &mut Vec<String>) -> Field {
    let data_type = match (found.data_type(), known.data_type()) {
        (DataType::Struct(inner), to @ DataType::Struct(own)) if !is_variant(to) => {
            match within(&owned(inner), &owned(own), &format!("{path}."), unknown) {
                none if none.is_empty() => to.clone(),
                kept => DataType::Struct(kept.into()),
            }
        }
        (DataType::List(item), DataType::List(own)) => DataType::List(Arc::new(trimmed(
            item,
            own,
            &format!("{path}.element"),
            unknown,
        ))),
        (DataType::Map(entry, sorted), DataType::Map(own, _)) => {
            DataType::Map(Arc::new(trimmed(entry, own, path, unknown)), *sorted)
        }
        (other, _) => other.clone(),
    };
    found.clone().with_data_type(data_type)
}

//! Strings with a collation.
//!
//! Such a string is a struct around the text, with the collation in its type. So plain strings pay
//! nothing, and code that does not know about collations refuses the value instead of comparing
//! its bytes. Comparisons, sorts and groups use a [key](crate::collated::key::comparable) in its place.

mod name;

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_error::bail;
use alluvium_sql::SqlType;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;

pub use self::name::Collation;
pub(crate) use self::name::Rules;
use crate::nested::with_parent_nulls;

/// The metadata key that marks the text inside the struct. Its value is the [`Strength`].
const MARKER: &str = "collation";

/// Where a collation comes from. When strings meet, the strongest decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strength {
    /// A literal's.
    Default,
    /// A column's.
    Implicit,
    /// From `COLLATE`.
    Explicit,
}

impl Strength {
    fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Implicit => "implicit",
            Self::Explicit => "explicit",
        }
    }
}

impl Collation {
    /// The type of strings with this collation.
    pub(crate) fn data_type(&self, strength: Strength) -> DataType {
        if self.is_binary() && strength != Strength::Explicit {
            return DataType::Utf8View;
        }
        let marker = HashMap::from([(MARKER.to_owned(), strength.name().to_owned())]);
        let text = Field::new(self.to_string(), DataType::Utf8, true).with_metadata(marker);
        DataType::Struct(vec![text].into())
    }

    /// The collation in a type that [is collated](is_collated).
    pub(crate) fn of(data_type: &DataType) -> Option<(Self, Strength)> {
        let text = text_field(data_type)?;
        let mut strengths = [Strength::Default, Strength::Implicit, Strength::Explicit].into_iter();
        let strength = strengths.find(|strength| strength.name() == text.metadata()[MARKER])?;
        Some((
            Self::named(text.name()).unwrap_or(Self::INDETERMINATE),
            strength,
        ))
    }

    /// Fails if strings cannot be compared under this collation.
    pub(crate) fn check_determinate(&self) -> Result<()> {
        if self.rules == Rules::Indeterminate {
            bail!(
                INDETERMINATE_COLLATION_IN_EXPRESSION,
                "Strings with different collations are compared. Choose one with COLLATE."
            );
        }
        Ok(())
    }

    /// Gives this collation to each `STRING` in `sql_type` that names none.
    pub(crate) fn fill_in(&self, sql_type: &mut SqlType) {
        match sql_type {
            SqlType::String => *sql_type = SqlType::Collated(self.to_string()),
            SqlType::Array(inner) | SqlType::Map(_, inner) => self.fill_in(inner),
            SqlType::Struct(fields) => fields
                .iter_mut()
                .for_each(|field| self.fill_in(&mut field.data_type)),
            _ => {}
        }
    }
}

fn text_field(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::Struct(fields) => fields
            .first()
            .filter(|field| field.metadata().contains_key(MARKER)),
        _ => None,
    }
}

/// Whether this is the type of a string with a collation.
pub fn is_collated(data_type: &DataType) -> bool {
    text_field(data_type).is_some()
}

/// Whether there is a collated string at any depth.
pub fn has_collation(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(inner) | DataType::Map(inner, _) => has_collation(inner.data_type()),
        DataType::Struct(fields) => {
            is_collated(data_type) || fields.iter().any(|field| has_collation(field.data_type()))
        }
        _ => false,
    }
}

/// Fails if the keys of a map have a collation, since they would be looked up by their bytes.
pub(crate) fn check_map_keys(data_type: &DataType) -> Result<()> {
    if has_collated_keys(data_type) {
        bail!(
            UNSUPPORTED_FEATURE::COLLATIONS_IN_MAP_KEYS,
            "The keys of a map cannot have a collation."
        );
    }
    Ok(())
}

fn has_collated_keys(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => has_collated_keys(item.data_type()),
        DataType::Map(entries, _) if let DataType::Struct(parts) = entries.data_type() => {
            has_collation(parts[0].data_type()) || has_collated_keys(parts[1].data_type())
        }
        DataType::Struct(fields) => fields
            .iter()
            .any(|field| has_collated_keys(field.data_type())),
        _ => false,
    }
}

/// The type with each collated string, at any depth, replaced.
pub(crate) fn replace_collated(
    data_type: &DataType,
    replacement: &dyn Fn(&Collation) -> DataType,
) -> DataType {
    let field = |field: &FieldRef| {
        let replaced = match replace_collated(field.data_type(), replacement) {
            DataType::Utf8View => DataType::Utf8,
            other => other,
        };
        Arc::new(field.as_ref().clone().with_data_type(replaced))
    };
    match data_type {
        _ if let Some((collation, _)) = Collation::of(data_type) => replacement(&collation),
        _ if !has_collation(data_type) => data_type.clone(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        other => other.clone(),
    }
}

pub(crate) fn without_collations(data_type: &DataType) -> DataType {
    replace_collated(data_type, &|_| DataType::Utf8View)
}

/// The `Utf8` array inside an array of collated strings.
pub(crate) fn texts(array: &ArrayRef) -> Result<ArrayRef> {
    with_parent_nulls(array.as_struct().column(0), array.nulls())
}

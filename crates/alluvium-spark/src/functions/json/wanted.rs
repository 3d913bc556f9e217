//! Which parts of a JSON text a function or a scan needs.

use arrow::datatypes::DataType;

use crate::operators::access::struct_fields;
use crate::types::same_name;

/// The parts of a value that are built. The others are only checked, which takes no allocation.
#[derive(Debug, Clone)]
pub enum Wanted {
    All,
    /// Of an object, and of each object in an array, the members of these names in any case.
    Members(Vec<(String, Wanted)>),
}

impl Wanted {
    /// What a column of this type is made of.
    pub fn for_type(data_type: &DataType) -> Self {
        match (data_type, struct_fields(data_type)) {
            (DataType::List(item), _) => Self::for_type(item.data_type()),
            (_, Some(fields)) => Self::members(
                fields
                    .iter()
                    .map(|field| (field.name(), Self::for_type(field.data_type()))),
            ),
            _ => Self::All,
        }
    }

    pub fn members(members: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        let mut distinct = Vec::<(String, Self)>::new();
        for (name, inside) in members {
            let name = name.into();
            match distinct.iter_mut().find(|(own, _)| same_name(own, &name)) {
                Some((_, earlier)) => *earlier = Self::All,
                None => distinct.push((name, inside)),
            }
        }
        Self::Members(distinct)
    }

    #[inline(always)]
    pub(super) fn member(&self, name: &str) -> Option<&Self> {
        let Self::Members(members) = self else {
            return Some(self);
        };
        // Most names differ in their first letter, unless that lies outside ASCII.
        let may_match = |own: &str| match (own.as_bytes(), name.as_bytes()) {
            ([a @ ..0x80, ..], [b @ ..0x80, ..]) => a.eq_ignore_ascii_case(b),
            _ => true,
        };
        let found = members
            .iter()
            .find(|(own, _)| may_match(own) && same_name(own, name));
        found.map(|(_, inside)| inside)
    }
}

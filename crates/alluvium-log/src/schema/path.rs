//! Finds nested fields by path. A path steps into an array with `element`, and into a map with
//! `key` or `value`, as in `orders.element.price`.

use alluvium_error::{Error, Result, err};

use super::{DataType, StructField, StructType};

impl DataType {
    fn part_mut(&mut self, name: &str) -> Option<&mut Self> {
        match (self, name.to_ascii_lowercase().as_str()) {
            (Self::Struct(inner), _) => inner.field_mut(name).map(|field| &mut field.data_type),
            (Self::Array(array), "element") => Some(&mut array.element_type),
            (Self::Map(map), "key") => Some(&mut map.key_type),
            (Self::Map(map), "value") => Some(&mut map.value_type),
            _ => None,
        }
    }

    pub(crate) fn at_mut(&mut self, path: &[String]) -> Option<&mut Self> {
        path.iter()
            .try_fold(self, |data_type, name| data_type.part_mut(name))
    }
}

impl StructType {
    pub(crate) fn field_mut(&mut self, name: &str) -> Option<&mut StructField> {
        self.index_of(name).map(|index| &mut self.fields[index])
    }

    /// The struct at `path`; this one if the path is empty.
    pub(crate) fn struct_mut(&mut self, path: &[String]) -> Result<&mut Self> {
        let Some((first, rest)) = path.split_first() else {
            return Ok(self);
        };
        match self
            .field_mut(first)
            .and_then(|field| field.data_type.at_mut(rest))
        {
            Some(DataType::Struct(inner)) => Ok(inner),
            Some(other) => Err(err!(
                INVALID_FIELD_NAME,
                "`{}` is {other} and has no fields; those in an array lie below `element`, and \
                 those in a map below `key` and `value`",
                path.join(".")
            )),
            None => Err(not_found(path)),
        }
    }

    /// The struct that holds the field at `path`, and the field's index in it.
    pub(crate) fn parent_mut(&mut self, path: &[String]) -> Result<(&mut Self, usize)> {
        let (name, parent) = path.split_last().ok_or_else(|| not_found(path))?;
        let parent = self.struct_mut(parent)?;
        let index = parent.index_of(name).ok_or_else(|| not_found(path))?;
        Ok((parent, index))
    }

    pub fn at_mut(&mut self, path: &[String]) -> Result<&mut StructField> {
        let (parent, index) = self.parent_mut(path)?;
        Ok(&mut parent.fields[index])
    }

    /// The field at each step of `path`, which must not pass through an array or a map.
    pub fn along(&self, path: &[String]) -> Result<Vec<&StructField>> {
        let mut inner = Some(self);
        let step = |name: &String| {
            let field = inner
                .and_then(|inner| inner.field(name))
                .ok_or_else(|| not_found(path))?;
            inner = match &field.data_type {
                DataType::Struct(nested) => Some(nested),
                _ => None,
            };
            Ok(field)
        };
        path.iter().map(step).collect()
    }
}

pub(crate) fn not_found(path: &[String]) -> Error {
    err!(
        FIELD_NOT_FOUND,
        "the table has no column or field `{}`",
        path.join(".")
    )
}

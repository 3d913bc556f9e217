//! Preserves the parts of a stored schema that our types do not model, so that rewriting the schema
//! does not lose them.
//!
//! The main case is Spark's user-defined type, such as an ML vector. We read and write it as its
//! underlying SQL type. Spark treats it as a single value, so its inner fields get no column
//! mapping, no statistics and no `NOT NULL` of their own.

use std::sync::Arc;

use alluvium_error::{Result, bail};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{DataType, StructField, StructType};

const USER_TYPE: &str = "udt";
/// The JSON keys under which a field, an array or a map holds a type.
const TYPE_MEMBERS: [&str; 4] = ["type", "elementType", "keyType", "valueType"];
const OTHER_MEMBERS: [&str; 6] = [
    "name",
    "nullable",
    "metadata",
    "fields",
    "containsNull",
    "valueContainsNull",
];

/// What a field's stored JSON has beyond the members of [`StructField`].
#[derive(Debug, Clone, Default)]
pub(super) struct Stored {
    /// The field's original JSON, kept only if it has unknown keys.
    json: Option<Arc<Value>>,
    in_user_type: bool,
}

/// Always equal, so that the preserved JSON does not affect the comparison of fields.
impl PartialEq for Stored {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Stored {}

impl Stored {
    pub fn of(field: &Value) -> Self {
        Self {
            json: has_unknown_members(field).then(|| Arc::new(field.clone())),
            in_user_type: false,
        }
    }
}

/// Whether a field's JSON has unknown keys. Descends into arrays and maps, but not into a struct's
/// fields, which each have their own [`Stored`].
fn has_unknown_members(json: &Value) -> bool {
    let mut members = json.as_object().into_iter().flatten();
    members.any(|(key, value)| match TYPE_MEMBERS.contains(&key.as_str()) {
        true => has_unknown_members(value),
        false => !OTHER_MEMBERS.contains(&key.as_str()),
    })
}

/// Puts the user-defined types and the unknown members of `stored` into `own`.
fn graft(own: &mut Value, stored: &Value) {
    if stored["type"] == USER_TYPE {
        own.clone_from(stored);
    } else if let (Value::Object(own), Value::Object(stored)) = (own, stored) {
        for (key, value) in stored {
            match own.get_mut(key) {
                Some(inner) if TYPE_MEMBERS.contains(&key.as_str()) => graft(inner, value),
                Some(_) => {}
                None => _ = own.insert(key.clone(), value.clone()),
            }
        }
    }
}

impl DataType {
    /// Marks this type as the underlying SQL type of a user-defined type.
    pub(super) fn into_user_type(mut self) -> Self {
        fn mark(data_type: &mut DataType) {
            let structs = data_type.structs_mut().into_iter();
            for field in structs.flat_map(|inner| &mut inner.fields) {
                field.stored.in_user_type = true;
                // With a `NOT NULL` inner field, the user-defined value itself could not be null.
                field.nullable = true;
                mark(&mut field.data_type);
            }
        }
        mark(&mut self);
        self
    }
}

impl StructType {
    /// Whether this struct is part of the underlying SQL type of a user-defined type.
    pub(crate) fn is_user_type(&self) -> bool {
        self.fields.iter().any(|field| field.stored.in_user_type)
    }

    /// Copies user-defined types from the columns of `source` that have the same name and Arrow
    /// type. A schema derived from a query's result has lost them.
    pub fn take_user_types(&mut self, source: &Self) {
        for field in &mut self.fields {
            if let Some(model) = source.field(&field.name)
                && model.data_type.to_arrow() == field.data_type.to_arrow()
                && let Some(json) = &model.stored.json
                && json["type"] != json!(model.data_type)
            {
                field.data_type = model.data_type.clone();
                field.stored = model.stored.clone();
            }
        }
    }

    /// Rejects a change inside a user-defined type. Serializing the schema would silently revert
    /// it.
    pub(crate) fn check_user_types(&self) -> Result<()> {
        for field in self.all_fields() {
            if field.stored.json.is_some()
                && DataType::from_json(&serde_json::to_value(field)?["type"])? != field.data_type
            {
                bail!(
                    DELTA_UNSUPPORTED_ALTER_TABLE_CHANGE_COL_OP,
                    "column `{}` has a user-defined type, whose parts cannot be changed",
                    field.name
                );
            }
        }
        Ok(())
    }
}

/// Serializes a field without its preserved JSON.
struct Modelled<'a>(&'a StructField);

impl Serialize for Modelled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_struct("StructField", 4)?;
        members.serialize_field("name", &self.0.name)?;
        members.serialize_field("type", &self.0.data_type)?;
        members.serialize_field("nullable", &self.0.nullable)?;
        members.serialize_field("metadata", &self.0.metadata)?;
        members.end()
    }
}

impl Serialize for StructField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(stored) = &self.stored.json else {
            return Modelled(self).serialize(serializer);
        };
        let mut own = json!(Modelled(self));
        graft(&mut own, stored);
        own.serialize(serializer)
    }
}

//! Schema evolution: adding struct fields and widening types to fit incoming data.
//!
//! `evolve` and `retype` record each widening in the field's `delta.typeChanges` (PROTOCOL.md,
//! "Type Change Metadata").

use alluvium_error::{Result, err};
use serde_json::{Value, json};

use super::widening::TYPE_CHANGES;
use super::{DataType, StructField, StructType};

/// How incoming rows may change a schema.
#[derive(Debug, Clone, Copy)]
pub struct Evolution {
    /// Whether struct fields are matched by position rather than by name.
    pub by_position: bool,
    pub widens: bool,
}

impl StructField {
    /// Adds the struct fields of `incoming` that this field lacks, and widens types if `evolution`
    /// allows. Any remaining difference is left for the writer to cast.
    pub fn evolve(&mut self, incoming: &DataType, evolution: Evolution) {
        let mut changes = Vec::new();
        evolve(
            &mut self.data_type,
            incoming,
            evolution,
            &mut Vec::new(),
            &mut changes,
        );
        self.record(changes);
    }

    /// Changes the type to exactly `to`, whose structs must have the same fields. Returns whether
    /// any type was widened, and fails on any other change.
    pub(crate) fn retype(&mut self, to: &DataType) -> Result<bool> {
        let (mut changes, from) = (Vec::new(), self.data_type.clone());
        let widened = retype(&mut self.data_type, to, &mut Vec::new(), &mut changes);
        self.record(changes);
        widened.ok_or_else(|| {
            err!(
                DELTA_UNSUPPORTED_ALTER_TABLE_CHANGE_COL_OP,
                "column `{}` cannot change from {from} to {to}, as that is no widening; rewrite \
                 the table with CREATE OR REPLACE TABLE ... AS SELECT",
                self.name
            )
        })
    }

    fn record(&mut self, changes: Vec<Value>) {
        if !changes.is_empty()
            && let Value::Array(known) = self.metadata.entry(TYPE_CHANGES).or_insert(json!([]))
        {
            known.extend(changes);
        }
    }
}

impl StructType {
    /// Merges in the schema of another file, keeping the wider type of each column. On incompatible
    /// types, returns the field of `other` and the type that this schema has for it.
    pub fn unite(&mut self, other: &Self) -> Result<(), Box<(StructField, DataType)>> {
        for field in &other.fields {
            match self.field_mut(&field.name) {
                None => self.fields.push(field.clone()),
                Some(known) => {
                    if !unite(&mut known.data_type, &field.data_type) {
                        return Err(Box::new((field.clone(), known.data_type.clone())));
                    }
                }
            }
        }
        Ok(())
    }
}

fn unite(known: &mut DataType, other: &DataType) -> bool {
    if *known == DataType::Void || known.widens_to(other) {
        *known = other.clone();
    }
    match (known, other) {
        (DataType::Struct(known), DataType::Struct(other)) => known.unite(other).is_ok(),
        (DataType::Array(known), DataType::Array(other)) => {
            unite(&mut known.element_type, &other.element_type)
        }
        (DataType::Map(known), DataType::Map(other)) => {
            unite(&mut known.key_type, &other.key_type)
                && unite(&mut known.value_type, &other.value_type)
        }
        (known, other) => known == other || *other == DataType::Void || other.widens_to(known),
    }
}

/// The `fieldPath` from a struct field to a type nested in its arrays and maps, such as
/// `["element", "value"]`.
type Parts = Vec<&'static str>;

/// Pairs the element types of two arrays, or the key and value types of two maps.
fn parts<'a>(
    own: &'a mut DataType,
    other: &'a DataType,
) -> Vec<(&'static str, &'a mut DataType, &'a DataType)> {
    match (own, other) {
        (DataType::Array(own), DataType::Array(other)) => {
            vec![("element", &mut own.element_type, &other.element_type)]
        }
        (DataType::Map(own), DataType::Map(other)) => vec![
            ("key", &mut own.key_type, &other.key_type),
            ("value", &mut own.value_type, &other.value_type),
        ],
        _ => Vec::new(),
    }
}

fn evolve(
    own: &mut DataType,
    incoming: &DataType,
    evolution: Evolution,
    path: &mut Parts,
    changes: &mut Vec<Value>,
) {
    match (own, incoming) {
        (DataType::Struct(own), DataType::Struct(incoming)) => {
            for (position, field) in incoming.fields.iter().enumerate() {
                let index = match evolution.by_position {
                    true => Some(position).filter(|position| *position < own.fields.len()),
                    false => own.index_of(&field.name),
                };
                match index {
                    Some(index) => own.fields[index].evolve(&field.data_type, evolution),
                    None => own.fields.push(field.clone()),
                }
            }
        }
        (own @ DataType::Void, _) => *own = incoming.clone(),
        (own, _) if evolution.widens && widens_by_itself(own, incoming) => {
            widen(own, incoming, path, changes)
        }
        (own, _) => {
            for (name, own, incoming) in parts(own, incoming) {
                path.push(name);
                evolve(own, incoming, evolution, path, changes);
                path.pop();
            }
        }
    }
}

/// Whether schema evolution may apply this widening automatically. Integer to DOUBLE or DECIMAL
/// needs an explicit ALTER TABLE, so that one odd source cannot turn an integer key into a
/// fraction.
fn widens_by_itself(from: &DataType, to: &DataType) -> bool {
    use DataType::{Byte, Decimal, Double, Integer, Long, Short};
    let changes_kind = matches!(
        (from, to),
        (Byte | Short | Integer | Long, Double | Decimal(..))
    );
    from != to && from.widens_to(to) && !changes_kind
}

fn retype(
    own: &mut DataType,
    to: &DataType,
    path: &mut Parts,
    changes: &mut Vec<Value>,
) -> Option<bool> {
    match (own, to) {
        (DataType::Struct(own), DataType::Struct(to)) if own.fields.len() == to.fields.len() => own
            .fields
            .iter_mut()
            .zip(&to.fields)
            .try_fold(false, |widened, (own, to)| {
                own.name.eq_ignore_ascii_case(&to.name).then_some(())?;
                Some(own.retype(&to.data_type).ok()? | widened)
            }),
        (own @ DataType::Array(_), DataType::Array(_))
        | (own @ DataType::Map(_), DataType::Map(_)) => {
            parts(own, to)
                .into_iter()
                .try_fold(false, |widened, (name, own, to)| {
                    path.push(name);
                    let result = retype(own, to, path, changes);
                    path.pop();
                    Some(result? | widened)
                })
        }
        (own, _) if *own == DataType::Void || own == to => {
            *own = to.clone();
            Some(false)
        }
        (own, _) => own.widens_to(to).then(|| {
            widen(own, to, path, changes);
            true
        }),
    }
}

fn widen(own: &mut DataType, to: &DataType, path: &Parts, changes: &mut Vec<Value>) {
    let mut change = json!({"toType": to, "fromType": own});
    if !path.is_empty() {
        change["fieldPath"] = path.join(".").into();
    }
    changes.push(change);
    *own = to.clone();
}

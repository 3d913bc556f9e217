//! Automatic schema evolution: a target that has room for the rows of its statement.

use std::sync::Arc;

use alluvium_log::{DataType, Evolution, StructField};
use arrow::datatypes::DataType as ArrowType;
use datafusion::error::Result;

use super::{Target, check_unused};
use crate::bind::Context;
use crate::table::declared;

/// A column of the statement's source.
pub struct Incoming {
    /// The table's column that it goes to, if there is one yet.
    pub column: Option<usize>,
    pub name: String,
    pub data_type: ArrowType,
}

impl Target {
    /// With `by_position`, the fields of structs are matched by their order.
    pub fn evolve(
        self,
        context: &Context,
        incoming: Vec<Incoming>,
        by_position: bool,
    ) -> Result<Self> {
        let old = Arc::clone(self.descriptor());
        let mut edit = old.edit();
        for Incoming {
            column,
            name,
            data_type,
        } in incoming
        {
            let data_type = DataType::try_from_arrow(&data_type);
            // An earlier part of the statement may have added it.
            let added = || {
                edit.schema
                    .index_of(&name)
                    .filter(|index| !by_position && *index >= old.schema().fields.len())
            };
            match (column.or_else(added), data_type) {
                (None, data_type) => edit
                    .schema
                    .fields
                    .push(StructField::new(name, data_type?, true)),
                (Some(index), Ok(data_type)) => {
                    let field = &mut edit.schema.fields[index];
                    // A wider type could change what an expression gives for the old rows.
                    let is_free = field.generation_expression().is_none()
                        && field.identity().is_none()
                        && check_unused(&old, std::slice::from_ref(&field.name)).is_ok();
                    field.evolve(
                        &data_type,
                        Evolution {
                            by_position,
                            widens: is_free && old.config().type_widening,
                        },
                    );
                }
                (Some(_), Err(_)) => {}
            }
        }
        if edit.schema == *old.schema() {
            return self.evolving(context, None);
        }
        declared::gather(&mut edit.schema)?;
        self.evolving(context, Some(Arc::new(edit.finish()?)))
    }
}

/// Whether each value of `from` is unchanged as a `to`, whose structs may have more fields.
pub fn fits_without_loss(from: &ArrowType, to: &ArrowType) -> bool {
    match (from, to) {
        (ArrowType::Struct(from), ArrowType::Struct(to)) => from.iter().all(|field| {
            let mut namesakes = to
                .iter()
                .filter(|own| alluvium_spark::same_name(own.name(), field.name()));
            namesakes.any(|own| fits_without_loss(field.data_type(), own.data_type()))
        }),
        (ArrowType::List(from), ArrowType::List(to))
        | (ArrowType::Map(from, _), ArrowType::Map(to, _)) => {
            fits_without_loss(from.data_type(), to.data_type())
        }
        _ => {
            from == to
                || from.is_null()
                || (from.is_string() && to.is_string())
                || alluvium_spark::can_widen(from, to)
        }
    }
}

//! The columns and struct fields that a set of expressions reads.
//!
//! Binding turns `s.a > 1 AND b = 2` into `#0 > 1 AND #1 = 2` with the inputs `[s.a, b]`. To
//! skipping and decoding, a nested field is then a column like any other.

use std::sync::Arc;

use alluvium_log::{DataType as DeltaType, StructField, TableDescriptor};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions::core::input_file_name::InputFileNameFunc;
use datafusion::physical_expr::expressions::{Column, LambdaExpr, Literal};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::schema::{METADATA_FIELDS, ScanColumn, ScanSchema};

/// A column, or a field reached from one through structs.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Input {
    pub column: ScanColumn,
    /// The index of the field to enter at each level.
    pub path: Vec<usize>,
    pub data_type: DataType,
}

impl Input {
    pub fn new(column: ScanColumn, table: &TableDescriptor) -> Self {
        Self {
            column,
            path: Vec::new(),
            data_type: column.data_type(table),
        }
    }

    /// The table's fields from the column down to this input; none for the scan's own columns.
    pub fn fields<'a>(&self, table: &'a TableDescriptor) -> Vec<&'a StructField> {
        let (ScanColumn::Data(index) | ScanColumn::Partition(index)) = self.column else {
            return Vec::new();
        };
        let mut path = self.path.iter();
        let child = |field: &&'a StructField| match &field.data_type {
            DeltaType::Struct(parent) => parent.fields.get(*path.next()?),
            _ => None,
        };
        std::iter::successors(table.schema().fields.get(index), child).collect()
    }

    /// The input at `path` below a column, if there is one.
    pub fn at(column: ScanColumn, path: &[usize], table: &TableDescriptor) -> Option<Self> {
        path.iter()
            .try_fold(Self::new(column, table), |input, index| {
                let DataType::Struct(fields) = input.data_type.clone() else {
                    return None;
                };
                input.child(fields.get(*index)?.name(), table)
            })
    }

    fn child(mut self, name: &str, table: &TableDescriptor) -> Option<Self> {
        let DataType::Struct(fields) = &self.data_type else {
            return None;
        };
        let (index, field) = fields.find(name)?;
        if self.column == ScanColumn::Metadata {
            return Some(Self::new(METADATA_FIELDS[index].1, table));
        }
        // A variant is a struct only in memory.
        if !matches!(self.fields(table).last()?.data_type, DeltaType::Struct(_)) {
            return None;
        }
        self.data_type = field.data_type().clone();
        self.path.push(index);
        Some(self)
    }

    /// The input that `expr` is, if it is nothing more.
    pub fn of(expr: &PhysicalExprRef, schema: &ScanSchema) -> Option<Self> {
        let table = schema.table();
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Some(Self::new(schema.column_named(column.name())?, table));
        }
        if is_input_file_name(expr) {
            return Some(Self::new(ScanColumn::FilePath, table));
        }
        let access = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
        let (parent, names) = access.args().split_first()?;
        names
            .iter()
            .try_fold(Self::of(parent, schema)?, |input, name| {
                let name = name.downcast_ref::<Literal>()?.value().try_as_str()??;
                input.child(name, table)
            })
    }
}

/// Distinct inputs. Bound expressions refer to them by position, their *slot*.
#[derive(Debug, Clone, Default)]
pub(super) struct Inputs(Vec<Input>);

impl Inputs {
    /// Rewrites `expr`, which [`can_bind`] accepts, from the scan's columns to slots.
    pub fn bind(&mut self, expr: &PhysicalExprRef, schema: &ScanSchema) -> Result<PhysicalExprRef> {
        let to_slot = |node: PhysicalExprRef| {
            let Some(input) = Input::of(&node, schema) else {
                return Ok(Transformed::no(node));
            };
            let slot = self.slot_of(&input).unwrap_or_else(|| {
                self.0.push(input);
                self.0.len() - 1
            });
            let column = Arc::new(Column::new(&slot_name(slot), slot));
            Ok(Transformed::new(column as _, true, TreeNodeRecursion::Jump))
        };
        Arc::clone(expr).transform_down(to_slot).data()
    }

    pub fn slot_of(&self, input: &Input) -> Option<usize> {
        self.0.iter().position(|known| known == input)
    }

    /// The schema of a batch that holds these inputs.
    pub fn schema(&self) -> SchemaRef {
        slot_schema(self.0.iter().map(|input| &input.data_type))
    }
}

impl std::ops::Deref for Inputs {
    type Target = [Input];

    fn deref(&self) -> &[Input] {
        &self.0
    }
}

impl FromIterator<Input> for Inputs {
    fn from_iter<I: IntoIterator<Item = Input>>(inputs: I) -> Self {
        Self(inputs.into_iter().collect())
    }
}

/// A schema with one nullable slot of each type.
pub(super) fn slot_schema<'a>(types: impl Iterator<Item = &'a DataType>) -> SchemaRef {
    let field =
        |(slot, data_type): (_, &DataType)| Field::new(slot_name(slot), data_type.clone(), true);
    Arc::new(Schema::new(
        types.enumerate().map(field).collect::<Vec<_>>(),
    ))
}

fn slot_name(slot: usize) -> String {
    format!("#{slot}")
}

/// Whether a scan can evaluate `expr`. A lambda's variables are numbered after the columns of
/// its original input, so it cannot move to another.
pub(super) fn can_bind(expr: &PhysicalExprRef) -> bool {
    !contains(expr, |node| node.is::<LambdaExpr>())
}

/// Whether `expr` gives the same result however often it is evaluated on a row.
pub(super) fn is_repeatable(expr: &PhysicalExprRef) -> bool {
    !contains(expr, |node| {
        node.is_volatile_node() && !is_input_file_name(node)
    })
}

fn contains(expr: &PhysicalExprRef, test: impl Fn(&PhysicalExprRef) -> bool) -> bool {
    expr.exists(|node| Ok(test(node))).unwrap_or(true)
}

fn is_input_file_name(expr: &PhysicalExprRef) -> bool {
    ScalarFunctionExpr::try_downcast_func::<InputFileNameFunc>(expr.as_ref()).is_some()
}

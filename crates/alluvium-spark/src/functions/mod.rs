//! The table of Spark's functions.
//!
//! Each entry is a builder from typed arguments to an expression that holds Spark's implicit
//! casts, has Spark's result type and depends on no session setting. A name that is not here is
//! refused, so that a DataFusion namesake with another meaning is never reached.
//!
//! A scalar function is usually one line: [`Call::cast`] gives the arguments their types, and
//! [`Call::returns`] or [`Call::checked`] names the result's type and a kernel, which
//! [`Input::map`](crate::columns::input::Input::map) makes from a closure over one row.
//!
//! A function that datafusion-spark 55 also has says beside it why that one is not used.

mod aggregate;
mod avro;
mod binary;
mod buffered;
mod call;
mod collection;
mod conditional;
mod csv;
mod datetime;
mod formats;
mod hash;
mod java_text;
mod json;
mod keys;
mod math;
mod memo;
mod number_format;
mod operators;
mod origin;
mod random;
mod session;
mod sketch;
mod text;
mod window;
mod xml;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use alluvium_error::bail;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

pub use self::aggregate::{Fold, exact_total, fold_of};
pub(crate) use self::aggregate::{Ranks, origin_of, ranks_of};
pub(crate) use self::call::{Builtin, Call, SortedArg};
pub use self::datetime::time_patterns::TimePatterns;
pub use self::json::{Json, JsonReader, Shape, Syntax, Wanted};
pub(crate) use self::json::{JsonAccess, JsonRows, Step, json_fields, variant_entries};
pub(crate) use self::origin::Origin;
pub(crate) use self::random::Random;
pub use self::xml::{XmlColumn, XmlReader, XmlRows};
use crate::errors;

const BOOLEAN: DataType = DataType::Boolean;
const INT: DataType = DataType::Int32;
const BIGINT: DataType = DataType::Int64;
const DOUBLE: DataType = DataType::Float64;
const STRING: DataType = DataType::Utf8View;
const BINARY: DataType = DataType::Binary;
const DATE: DataType = DataType::Date32;

/// The upper end of the arity of a function that takes any number of arguments.
const MANY: usize = usize::MAX;

/// The table, under the headings of `docs/functions.md`.
const FAMILIES: &[(&str, &[&[Function]])] = &[
    ("Conditionals and nulls", &[conditional::FUNCTIONS]),
    ("Operators and casts", &[operators::FUNCTIONS]),
    ("Mathematics", math::FUNCTIONS),
    ("Strings and binary values", text::FUNCTIONS),
    ("Number formats", &[number_format::FUNCTIONS]),
    (
        "Encryption, compression and IP addresses",
        binary::FUNCTIONS,
    ),
    ("Regular expressions", &[text::regex::FUNCTIONS]),
    ("Dates and times", datetime::FUNCTIONS),
    ("Arrays, maps and structs", collection::FUNCTIONS),
    ("JSON and variants", json::FUNCTIONS),
    (
        "CSV, XML and Avro",
        &[csv::FUNCTIONS, xml::FUNCTIONS, avro::FUNCTIONS],
    ),
    ("Hashes", &[hash::FUNCTIONS]),
    ("Random values", &[random::FUNCTIONS]),
    ("Session and errors", &[session::FUNCTIONS]),
    ("Aggregates", aggregate::FUNCTIONS),
    ("Sketches", sketch::FUNCTIONS),
    ("Windows", &[window::FUNCTIONS]),
];

type Builder = fn(Call) -> Result<Expr>;

/// Where a function may stand, and what builds its expression.
#[derive(Clone, Copy)]
pub(crate) enum FunctionKind {
    Scalar(Builder),
    /// Builds an expression over one or more `Expr::AggregateFunction`s. The caller puts `FILTER`
    /// and `OVER` onto each of them.
    Aggregate(Builder),
    /// Builds an expression over `Expr::WindowFunction`s whose window is still empty.
    Window(Builder),
}

/// An entry of the table.
pub(crate) struct Function {
    /// The lower-case name, then its synonyms.
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    pub kind: FunctionKind,
    takes_ignore_nulls: bool,
    takes_within_group: bool,
}

type Names = &'static [&'static str];

const fn scalar(names: Names, arity: RangeInclusive<usize>, build: Builder) -> Function {
    Function::new(names, arity, FunctionKind::Scalar(build))
}

const fn aggregate(names: Names, arity: RangeInclusive<usize>, build: Builder) -> Function {
    Function::new(names, arity, FunctionKind::Aggregate(build))
}

const fn window(names: Names, arity: RangeInclusive<usize>, build: Builder) -> Function {
    Function::new(names, arity, FunctionKind::Window(build))
}

impl Function {
    const fn new(names: Names, arity: RangeInclusive<usize>, kind: FunctionKind) -> Self {
        Self {
            names,
            arity,
            kind,
            takes_ignore_nulls: false,
            takes_within_group: false,
        }
    }

    /// The first of its names.
    pub(crate) fn name(&self) -> &'static str {
        self.names[0]
    }

    /// The heading under which the manual lists it.
    pub(crate) fn family(&self) -> &'static str {
        let has_it = |parts: &[&[Self]]| {
            parts
                .iter()
                .copied()
                .flatten()
                .any(|other| other.names == self.names)
        };
        FAMILIES
            .iter()
            .find(|(_, parts)| has_it(parts))
            .map_or("", |(family, _)| family)
    }

    const fn with_ignore_nulls(mut self) -> Self {
        self.takes_ignore_nulls = true;
        self
    }

    const fn with_within_group(mut self) -> Self {
        self.takes_within_group = true;
        self
    }

    /// Checks the number of arguments and the clauses of `call`, then builds its expression.
    pub(crate) fn build(&self, mut call: Call) -> Result<Expr> {
        self.check_clauses(&call)?;
        if !self.arity.contains(&call.args.len()) {
            return Err(
                call.wrong_count(match (*self.arity.start(), *self.arity.end()) {
                    (least, MANY) => format!("at least {least}"),
                    (least, most) if least == most => least.to_string(),
                    (least, most) => format!("{least} to {most}"),
                }),
            );
        }
        // Synonyms must build equal expressions, or GROUP BY would tell them apart.
        call.name = self.names[0];
        call.origin = Origin::of(&call).into();
        let (FunctionKind::Scalar(build)
        | FunctionKind::Aggregate(build)
        | FunctionKind::Window(build)) = self.kind;
        build(call)
    }

    fn check_clauses(&self, call: &Call) -> Result<()> {
        let clause = if call.distinct && !matches!(self.kind, FunctionKind::Aggregate(_)) {
            "DISTINCT"
        } else if call.ignore_nulls && !self.takes_ignore_nulls {
            "IGNORE NULLS"
        } else if !call.within_group.is_empty() && !self.takes_within_group {
            "WITHIN GROUP"
        } else {
            return Ok(());
        };
        bail!(
            INVALID_SQL_SYNTAX::FUNCTION_WITH_UNSUPPORTED_SYNTAX,
            "`{}` does not take {clause}.",
            call.name
        )
    }
}

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let functions = FAMILIES.iter().flat_map(|(_, parts)| *parts).copied();
    let named = |function: &'static Function| function.names.iter().map(move |n| (*n, function));
    functions.flatten().flat_map(named).collect()
});

/// The function with this lower-case name.
pub(crate) fn lookup(name: &str) -> Option<&'static Function> {
    BY_NAME.get(name).copied()
}

/// The names of all built-in functions.
pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

pub(crate) fn resolve(name: &str) -> Result<&'static Function> {
    lookup(name).ok_or_else(|| errors::unresolved_function(name, &[]).into())
}

#[cfg(test)]
mod tests;

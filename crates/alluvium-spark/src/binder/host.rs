//! The functions that the host program registered with its session, or gave with a statement.

use std::sync::Arc;

use alluvium_sql::ast;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, Placeholder, WindowFunction,
};
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF};

use super::call::arguments_of;
use super::scope::Scope;
use crate::cast::cast_arg;
use crate::collation::has_collation;
use crate::errors::unsupported;
use crate::functions::FunctionKind;
use crate::interchange::plain_value;
use crate::native::{AGGREGATES, SCALARS, WINDOWS};
use crate::types::canonical;

enum HostFunction {
    Scalar(Arc<ScalarUDF>),
    Aggregate(Arc<AggregateUDF>),
    Window(Arc<WindowUDF>),
}

impl Scope<'_> {
    fn host_function(&self, name: &str) -> Option<(HostFunction, FunctionKind)> {
        let registry = self.binder.host_functions;
        let unbuilt = |_: crate::functions::Call| Ok(Expr::default());
        let scalar = registry
            .udf(name)
            .ok()
            .filter(|found| !SCALARS.contains(found));
        let aggregate = || {
            registry
                .udaf(name)
                .ok()
                .filter(|found| !AGGREGATES.contains(found))
        };
        let window = || {
            registry
                .udwf(name)
                .ok()
                .filter(|found| !WINDOWS.contains(found))
        };
        (scalar.map(|found| (HostFunction::Scalar(found), FunctionKind::Scalar(unbuilt))))
            .or_else(|| {
                Some((
                    HostFunction::Aggregate(aggregate()?),
                    FunctionKind::Aggregate(unbuilt),
                ))
            })
            .or_else(|| {
                Some((
                    HostFunction::Window(window()?),
                    FunctionKind::Window(unbuilt),
                ))
            })
    }

    fn fill_template(&self, name: &str, template: &Expr, function: &ast::Function) -> Result<Expr> {
        let args = self.arguments(name, arguments_of(function))?.args;
        if args.iter().any(|arg| has_collation(&arg.data_type)) {
            return Err(unsupported(
                "A collated column in an expression of DataFusion's dialect",
            ));
        }
        let filled = template.clone().transform(|expr| {
            let Expr::Placeholder(Placeholder {
                id,
                field: Some(field),
            }) = &expr
            else {
                return Ok(Transformed::no(expr));
            };
            let arg = id[1..]
                .parse::<usize>()
                .ok()
                .and_then(|number| args.get(number.checked_sub(1)?));
            let arg =
                arg.ok_or_else(|| internal_datafusion_err!("{name} lacks its argument {id}"))?;
            Ok(Transformed::yes(
                cast_arg(arg.clone(), field.data_type(), self.zone())?.expr,
            ))
        });
        filled.data()
    }

    fn in_own_layout(&self, built: Expr) -> Result<Expr> {
        let value = self.typed(built)?;
        let layout = canonical(&value.data_type);
        Ok(cast_arg(value, &layout, self.zone())?.expr)
    }

    pub fn host_call(&self, name: &str, function: &ast::Function) -> Result<Option<Expr>> {
        if let Some(template) = self.binder.env.parameters.templates.get(name) {
            return self
                .in_own_layout(self.fill_template(name, template, function)?)
                .map(Some);
        }
        let as_typed = || self.host_function(&super::call::path_of(&function.name).join("."));
        let Some((found, kind)) = self.host_function(name).or_else(as_typed) else {
            return Ok(None);
        };
        let call = self.prepare(name, function, kind)?;
        if !call.within_group.is_empty() {
            return Err(unsupported(format!("`{name}` with WITHIN GROUP")));
        }
        let args = call.args.into_iter().map(|arg| Ok(plain_value(arg)?.expr));
        let args = args.collect::<Result<_>>()?;
        let nulls = call.ignore_nulls.then_some(NullTreatment::IgnoreNulls);
        let built =
            match found {
                HostFunction::Scalar(found) => found.call(args),
                HostFunction::Aggregate(found) => Expr::AggregateFunction(
                    AggregateFunction::new_udf(found, args, call.distinct, None, Vec::new(), nulls),
                ),
                HostFunction::Window(found) => {
                    let mut window = WindowFunction::new(found, args);
                    (window.params.null_treatment, window.params.distinct) = (nulls, call.distinct);
                    window.into()
                }
            };
        self.in_own_layout(self.add_clauses(name, function, kind, built)?)
            .map(Some)
    }
}

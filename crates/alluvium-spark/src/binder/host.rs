//! The functions that the host program registered with its session.

use std::sync::Arc;

use alluvium_sql::ast;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF};

use super::scope::Scope;
use crate::cast::cast_arg;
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

    pub fn host_call(&self, name: &str, function: &ast::Function) -> Result<Option<Expr>> {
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
        let value = self.typed(self.add_clauses(name, function, kind, built)?)?;
        let layout = canonical(&value.data_type);
        Ok(Some(cast_arg(value, &layout, self.zone())?.expr))
    }
}

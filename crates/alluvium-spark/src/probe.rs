//! Finding the type that a statement wants for a parameter, before there is a value.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock};

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::types::Arg;

/// A null without a type, which remembers the first type that it is cast to.
#[derive(Debug, Clone, Default)]
pub struct TypeProbe(Arc<OnceLock<DataType>>);

impl TypeProbe {
    pub fn wanted(&self) -> Option<&DataType> {
        self.0.get()
    }

    pub(crate) fn to_arg(&self) -> Arg {
        Arg::new(
            ScalarUDF::from(self.clone()).call(Vec::new()),
            DataType::Null,
        )
    }

    /// Returns whether `expr` is a probe.
    pub(crate) fn note_cast(expr: &Expr, to: &DataType) -> bool {
        let Expr::ScalarFunction(call) = expr else {
            return false;
        };
        let probe = call.func.inner().downcast_ref::<Self>();
        probe
            .map(|probe| probe.0.get_or_init(|| to.clone()))
            .is_some()
    }
}

impl PartialEq for TypeProbe {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for TypeProbe {}

impl Hash for TypeProbe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl ScalarUDFImpl for TypeProbe {
    fn name(&self) -> &str {
        "parameter"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::nullary(Volatility::Stable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ScalarValue::Null.into())
    }
}

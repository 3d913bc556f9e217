//! Generating the values of identity columns.
//!
//! Values continue from the column's high-water mark, the commit records the new mark, and an
//! overflow fails the write (PROTOCOL.md, "Identity Columns").

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use alluvium_error::err;
use alluvium_log::Identity;
use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// A volatile function that generates one identity column's values during one statement. Its clones
/// share a counter.
#[derive(Debug, Clone)]
pub(super) struct Numbering {
    column: String,
    pub identity: Identity,
    taken: Arc<AtomicU64>,
    signature: Signature,
}

impl Numbering {
    pub fn new(column: &str, identity: Identity) -> Self {
        Self {
            column: column.to_owned(),
            identity,
            taken: Arc::default(),
            signature: Signature::nullary(Volatility::Volatile),
        }
    }

    pub fn next_value(&self) -> Expr {
        ScalarUDF::new_from_impl(self.clone()).call(Vec::new())
    }

    /// The identity with its new high-water mark, for the commit. `None` if no value was generated.
    pub fn advanced(&self) -> Result<Option<Identity>> {
        let last = self
            .taken
            .load(Ordering::Relaxed)
            .checked_sub(1)
            .map(|skipped| self.value(skipped));
        Ok(last.transpose()?.map(|last| Identity {
            high_water_mark: Some(last),
            ..self.identity
        }))
    }

    fn value(&self, skipped: u64) -> Result<i64> {
        self.identity.value(skipped).try_into().map_err(|_| {
            err!(
                ARITHMETIC_OVERFLOW,
                "the identity column {} has no more values within BIGINT",
                self.column
            )
            .into()
        })
    }
}

impl ScalarUDFImpl for Numbering {
    fn name(&self) -> &str {
        "next_identity"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let count = call.number_rows as u64;
        let first = self.taken.fetch_add(count, Ordering::Relaxed);
        let values = (first..first + count)
            .map(|skipped| self.value(skipped))
            .collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from(values))))
    }
}

impl PartialEq for Numbering {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.taken, &other.taken)
    }
}

impl Eq for Numbering {}

impl Hash for Numbering {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.column.hash(state);
    }
}

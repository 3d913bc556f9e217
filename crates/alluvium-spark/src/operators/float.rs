//! One NaN and one zero. Arrow orders and hashes floats by their bits, where Spark sees one NaN
//! above all numbers, and no difference between 0.0 and -0.0.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::functions::{has_floats, normalize};
use crate::kernel::{Kernel, apply};
use crate::types::Arg;

/// For a key of sorting or partitioning.
pub(crate) fn normalize_key(arg: Arg) -> Arg {
    match has_floats(&arg.data_type) {
        true => apply(Normalize, vec![arg.expr], arg.data_type),
        false => arg,
    }
}

/// For comparing and grouping, where DataFusion sees to plain floats itself.
pub(crate) fn normalize_nested(arg: Arg) -> Arg {
    if arg.data_type.is_nested() {
        normalize_key(arg)
    } else {
        arg
    }
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Normalize;

impl Kernel for Normalize {
    fn name(&self) -> &str {
        "normalize_floats"
    }

    fn makes_nulls(&self) -> bool {
        false
    }

    fn invoke(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        normalize(&args[0])
    }
}

//! One NaN and one zero. Arrow orders and hashes floats by their bits, where Spark sees one NaN
//! above all numbers, and no difference between 0.0 and -0.0.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use crate::error::Result;
use crate::kernel::{Kernel, apply};
use crate::types::Arg;

/// For the result of a function, which may hold a negative NaN.
pub(crate) fn settle_nan(arg: Arg) -> Arg {
    Normalize { zero: false }.plan(arg)
}

/// For a key of grouping, partitioning or DISTINCT.
pub(crate) fn normalize_key(arg: Arg) -> Arg {
    Normalize { zero: true }.plan(arg)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Normalize {
    zero: bool,
}

impl Normalize {
    fn plan(self, arg: Arg) -> Arg {
        match arg.data_type.is_floating() {
            true => apply(self, vec![arg.expr], arg.data_type),
            false => arg,
        }
    }
}

impl Kernel for Normalize {
    fn name(&self) -> &str {
        if self.zero {
            "normalize_key"
        } else {
            "normalize_nan"
        }
    }

    fn makes_nulls(&self) -> bool {
        false
    }

    fn invoke(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        // Adding 0.0 turns -0.0 into 0.0, and adding -0.0 changes nothing.
        let zero: f32 = if self.zero { 0.0 } else { -0.0 };
        Ok(match args[0].as_primitive_opt::<Float32Type>() {
            Some(floats) => Arc::new(
                floats.unary::<_, Float32Type>(|v| if v.is_nan() { f32::NAN } else { v + zero }),
            ),
            None => {
                let (doubles, zero) = (args[0].as_primitive::<Float64Type>(), f64::from(zero));
                Arc::new(
                    doubles
                        .unary::<_, Float64Type>(|v| if v.is_nan() { f64::NAN } else { v + zero }),
                )
            }
        })
    }
}

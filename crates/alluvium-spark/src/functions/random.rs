//! Random numbers from Spark's generator, and random identifiers.

use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use alluvium_error::class;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::string::uuid;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use super::hash::murmur3;
use super::{BIGINT, Call, DOUBLE, Function, scalar};
use crate::columns::output::collect;

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["rand", "random"], 0..=1, |call| {
        seeded(call, Distribution::Uniform)
    }),
    scalar(&["randn"], 0..=1, |call| seeded(call, Distribution::Normal)),
    // The unused seed keeps DataFusion from taking a sort by one call for a sort by another.
    scalar(&["uuid"], 0..=0, |call| seeded(call, Distribution::Uuid)),
];

fn seeded(call: Call, distribution: Distribution) -> Result<Expr> {
    let is_repeatable = !call.args.is_empty();
    let call = call.or_default(0, rand::random::<i64>());
    if !(call.type_of(0).is_integer() || call.type_of(0).is_null()) {
        return Err(call.wrong_type(0, "an integer"));
    }
    let seed = call.constant(0, &BIGINT);
    let seed =
        seed.map_err(|_| call.mismatch(class::SEED_EXPRESSION_IS_UNFOLDABLE, "a constant seed"))?;
    let seed = i64::try_from(seed).unwrap_or(0);
    let function = ScalarUDF::from(Random::from((distribution, seed, is_repeatable)));
    // With the seed as its argument, DataFusion would take the call for constant.
    Ok(function.call(Vec::new()))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Distribution {
    Uniform,
    Normal,
    Uuid,
}

/// All partitions draw from one sequence, as a function cannot know which one it runs in.
#[derive(Debug, Deserialize)]
#[serde(from = "(Distribution, i64, bool)")]
pub(crate) struct Random {
    distribution: Distribution,
    seed: i64,
    /// Whether the query gave the seed, and so expects each row to get the same number again.
    pub is_repeatable: bool,
    generator: Mutex<XorShift>,
    signature: Signature,
}

impl Random {
    /// Each task of a cluster draws from a sequence of its own, as each of Spark's partitions does.
    pub fn in_task(&self, task: usize) -> Self {
        let seed = self.seed.wrapping_add(task as i64);
        (self.distribution, seed, self.is_repeatable).into()
    }
}

impl From<(Distribution, i64, bool)> for Random {
    fn from((distribution, seed, is_repeatable): (Distribution, i64, bool)) -> Self {
        Self {
            distribution,
            seed,
            is_repeatable,
            generator: Mutex::new(XorShift::new(seed)),
            signature: Signature::nullary(Volatility::Volatile),
        }
    }
}

impl Serialize for Random {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.distribution, self.seed, self.is_repeatable).serialize(serializer)
    }
}

impl PartialEq for Random {
    fn eq(&self, other: &Self) -> bool {
        (self.distribution, self.seed) == (other.distribution, other.seed)
    }
}

impl Eq for Random {}

impl Hash for Random {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.distribution, self.seed).hash(state);
    }
}

impl ScalarUDFImpl for Random {
    fn name(&self) -> &str {
        match self.distribution {
            Distribution::Uniform => "rand",
            Distribution::Normal => "randn",
            Distribution::Uuid => "uuid",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.distribution {
            Distribution::Uuid => DataType::Utf8,
            _ => DOUBLE,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let draw = match self.distribution {
            Distribution::Uniform => XorShift::uniform,
            Distribution::Normal => XorShift::normal,
            Distribution::Uuid => return uuid().invoke_with_args(call),
        };
        let mut generator = self
            .generator
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let values = (0..call.number_rows).map(|_| draw(&mut generator));
        Ok(collect(values, &DOUBLE)?.into())
    }
}

/// Spark's bits under the distributions of `java.util.Random`.
#[derive(Debug)]
struct XorShift {
    state: u64,
    spare_normal: Option<f64>,
}

impl XorShift {
    fn new(seed: i64) -> Self {
        const SCALA_ARRAY_SEED: u32 = 0x3c07_4a61;
        let low = murmur3(&seed.to_be_bytes(), SCALA_ARRAY_SEED);
        let high = murmur3(&seed.to_be_bytes(), low);
        Self {
            state: u64::from(high) << 32 | u64::from(low),
            spare_normal: None,
        }
    }

    fn bits(&mut self, count: u32) -> u64 {
        self.state ^= self.state << 21;
        self.state ^= self.state >> 35;
        self.state ^= self.state << 4;
        self.state & ((1 << count) - 1)
    }

    fn uniform(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1_u64 << 53) as f64
    }

    /// Marsaglia's polar method, which makes two values at a time.
    fn normal(&mut self) -> f64 {
        if let Some(spare) = self.spare_normal.take() {
            return spare;
        }
        loop {
            let (x, y) = (2.0 * self.uniform() - 1.0, 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square < 1.0 && square != 0.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
                self.spare_normal = Some(y * scale);
                return x * scale;
            }
        }
    }
}

//! Functions as JSON, so that a plan means the same in another process of the same version.
//!
//! A name is not enough: a kernel holds types and a time zone, and a host may have given the name
//! to a function of its own. Encoding fails for whatever decoding would not give back.

use std::sync::{Arc, LazyLock};

use datafusion::common::{DataFusionError, not_impl_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, ScalarUDFImpl, WindowUDF};
use datafusion_spark::function::{bitmap, bitwise, datetime, hash, math, string, url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::binder::Strict;
use crate::cast::CastKernel;
use crate::collated::key::CollationKey;
use crate::collated::search::CaselessSearch;
use crate::collated::stored::Honoured;
use crate::functions::{Builtin, JsonAccess, JsonRows, Origin, Random, origin_of};
use crate::interval::WithUnits;
use crate::kernel::KernelFunction;
use crate::native::{self, AGGREGATES, WINDOWS};
use crate::operators::access::{ArrayElement, Elements, MapValue, OnlyElement, StructField};
use crate::operators::arithmetic::ArithmeticKernel;
use crate::operators::float::Normalize;
use crate::operators::frame_key::FrameKey;
use crate::operators::lambda::LambdaFunction;
use crate::operators::like::Pattern;
use crate::operators::opaque::Identity;
use crate::repair::cases::FirstMatch;
use crate::repair::constants::Unknown;

/// How one type of scalar function is encoded.
pub struct Kind {
    encode: fn(&ScalarUDF) -> Option<serde_json::Result<Value>>,
    decode: fn(Value) -> serde_json::Result<ScalarUDF>,
}

impl Kind {
    pub const fn of<F: ScalarUDFImpl + Serialize + DeserializeOwned>() -> Self {
        Self {
            encode: |function| Some(serde_json::to_value(function.inner().downcast_ref::<F>()?)),
            decode: |value| serde_json::from_value::<F>(value).map(ScalarUDF::new_from_impl),
        }
    }
}

const KINDS: &[Kind] = &[
    Kind::of::<KernelFunction<ArithmeticKernel>>(),
    Kind::of::<KernelFunction<ArrayElement>>(),
    Kind::of::<KernelFunction<Builtin>>(),
    Kind::of::<KernelFunction<CaselessSearch>>(),
    Kind::of::<KernelFunction<CastKernel>>(),
    Kind::of::<KernelFunction<CollationKey>>(),
    Kind::of::<KernelFunction<Elements>>(),
    Kind::of::<KernelFunction<FirstMatch>>(),
    Kind::of::<KernelFunction<FrameKey>>(),
    Kind::of::<KernelFunction<Honoured>>(),
    Kind::of::<KernelFunction<Identity>>(),
    Kind::of::<KernelFunction<JsonAccess>>(),
    Kind::of::<KernelFunction<JsonRows>>(),
    Kind::of::<KernelFunction<MapValue>>(),
    Kind::of::<KernelFunction<Normalize>>(),
    Kind::of::<KernelFunction<OnlyElement>>(),
    Kind::of::<KernelFunction<Pattern>>(),
    Kind::of::<KernelFunction<Strict>>(),
    Kind::of::<KernelFunction<StructField>>(),
    Kind::of::<KernelFunction<WithUnits>>(),
    Kind::of::<Random>(),
    Kind::of::<Unknown>(),
];

static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let mut functions = native::SCALARS.clone();
    functions.extend([
        bitmap::bitmap_bit_position(),
        bitmap::bitmap_bucket_number(),
        bitmap::bitmap_count(),
        bitwise::bit_count(),
        bitwise::shiftleft(),
        bitwise::shiftright(),
        bitwise::shiftrightunsigned(),
        datetime::date_add(),
        datetime::date_sub(),
        hash::crc32(),
        hash::sha1(),
        hash::sha2(),
        math::bin(),
        math::factorial(),
        math::hypot(),
        string::ascii(),
        string::is_valid_utf8(),
        string::length(),
        string::make_valid_utf8(),
        string::soundex(),
        url::url_encode(),
    ]);
    functions
});

#[derive(Serialize, Deserialize)]
enum Encoded {
    /// One of DataFusion's, by its place among those of its name.
    Native(usize),
    /// One of ours, by the place of its [`Kind`].
    Scalar(usize, Value),
    /// By its place among the aggregates that a call builds.
    Aggregate(usize, Value),
}

/// `more` are the kinds of functions that the caller adds, the same at both ends.
pub fn encode_scalar(function: &ScalarUDF, more: &[Kind]) -> Result<Vec<u8>> {
    let mut kinds = KINDS.iter().chain(more).enumerate();
    match kinds.find_map(|(place, kind)| Some((place, (kind.encode)(function)?))) {
        Some((place, value)) => to_json(&Encoded::Scalar(place, value.map_err(failure)?)),
        None => encode_native(function, &SCALARS, ScalarUDF::name),
    }
}

/// `task` numbers the process among those that run the same plan.
pub fn decode_scalar(
    name: &str,
    json: &[u8],
    more: &[Kind],
    task: usize,
) -> Result<Arc<ScalarUDF>> {
    let Encoded::Scalar(place, value) = from_json(json)? else {
        return decode_native(name, json, &SCALARS, ScalarUDF::name);
    };
    let kind = KINDS.iter().chain(more).nth(place);
    let function = (kind.ok_or_else(|| unknown(name))?.decode)(value).map_err(failure)?;
    Ok(Arc::new(match function.inner().downcast_ref::<Random>() {
        Some(random) => random.in_task(task).into(),
        None => function,
    }))
}

pub fn encode_aggregate(function: &AggregateUDF) -> Result<Vec<u8>> {
    let Some(origin) = origin_of(function) else {
        return encode_native(function, &AGGREGATES, AggregateUDF::name);
    };
    let place = (origin.aggregates()?.iter()).position(|built| built.as_ref() == function);
    let place = place.ok_or_else(|| unknown(function.name()))?;
    let origin = serde_json::to_value(origin).map_err(failure)?;
    to_json(&Encoded::Aggregate(place, origin))
}

pub fn decode_aggregate(name: &str, json: &[u8]) -> Result<Arc<AggregateUDF>> {
    let Encoded::Aggregate(place, origin) = from_json(json)? else {
        return decode_native(name, json, &AGGREGATES, AggregateUDF::name);
    };
    let origin: Origin = serde_json::from_value(origin).map_err(failure)?;
    (origin.aggregates()?.into_iter().nth(place)).ok_or_else(|| unknown(name))
}

pub fn encode_window(function: &WindowUDF) -> Result<Vec<u8>> {
    encode_native(function, &WINDOWS, WindowUDF::name)
}

pub fn decode_window(name: &str, json: &[u8]) -> Result<Arc<WindowUDF>> {
    decode_native(name, json, &WINDOWS, WindowUDF::name)
}

pub fn encode_higher_order(function: &HigherOrderUDF) -> Result<Vec<u8>> {
    let inner: &dyn std::any::Any = function.inner().as_ref();
    let ours = inner.downcast_ref::<LambdaFunction>();
    to_json(ours.ok_or_else(|| unknown(function.name()))?)
}

pub fn decode_higher_order(json: &[u8]) -> Result<Arc<HigherOrderUDF>> {
    let function: LambdaFunction = from_json(json)?;
    Ok(Arc::new(HigherOrderUDF::new_from_impl(function)))
}

fn encode_native<F: PartialEq>(
    function: &F,
    natives: &[Arc<F>],
    name_of: fn(&F) -> &str,
) -> Result<Vec<u8>> {
    let name = name_of(function);
    let mut namesakes = natives.iter().filter(|native| name_of(native) == name);
    let place = namesakes.position(|native| native.as_ref() == function);
    to_json(&Encoded::Native(place.ok_or_else(|| unknown(name))?))
}

fn decode_native<F>(
    name: &str,
    json: &[u8],
    natives: &[Arc<F>],
    name_of: fn(&F) -> &str,
) -> Result<Arc<F>> {
    let mut namesakes = natives.iter().filter(|native| name_of(native) == name);
    match from_json(json)? {
        Encoded::Native(place) => namesakes.nth(place).cloned().ok_or_else(|| unknown(name)),
        _ => Err(unknown(name)),
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(failure)
}

fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(failure)
}

fn failure(error: serde_json::Error) -> DataFusionError {
    not_impl_datafusion_err!("a function cannot be sent to another process: {error}")
}

fn unknown(name: &str) -> DataFusionError {
    not_impl_datafusion_err!("the function {name} is not known to other processes")
}

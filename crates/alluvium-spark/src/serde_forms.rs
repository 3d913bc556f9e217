//! Arrow's types and values for serde, as IPC streams in Base64, which lose nothing of either.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

fn write<S: Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
    let stream = || -> Result<_, ArrowError> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        writer.into_inner()
    };
    let stream = stream().map_err(ser::Error::custom)?;
    BASE64_STANDARD.encode(stream).serialize(serializer)
}

fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RecordBatch, D::Error> {
    let text = String::deserialize(deserializer)?;
    let stream = BASE64_STANDARD.decode(text).map_err(de::Error::custom)?;
    let mut reader = StreamReader::try_new(stream.as_slice(), None).map_err(de::Error::custom)?;
    let batch = reader.next().ok_or_else(|| de::Error::custom("no batch"))?;
    batch.map_err(de::Error::custom)
}

#[derive(Debug)]
pub(crate) struct Constant(pub ScalarValue);

impl Serialize for Constant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let array = self.0.to_array().map_err(ser::Error::custom)?;
        let batch = RecordBatch::try_from_iter_with_nullable([("", array, true)]);
        write(&batch.map_err(ser::Error::custom)?, serializer)
    }
}

impl<'de> Deserialize<'de> for Constant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match read(deserializer)?.columns() {
            [array] if array.len() == 1 => {
                let value = ScalarValue::try_from_array(array, 0);
                value.map(Self).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom("not one value")),
        }
    }
}

pub(crate) mod fields {
    use arrow::datatypes::FieldRef;

    use super::*;

    pub fn serialize<S: Serializer>(fields: &[FieldRef], serializer: S) -> Result<S::Ok, S::Error> {
        let schema = Arc::new(Schema::new(fields));
        write(&RecordBatch::new_empty(schema), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<FieldRef>, D::Error> {
        Ok(read(from)?.schema_ref().fields().to_vec())
    }
}

pub(crate) mod data_type {
    use arrow::datatypes::{DataType, Field};

    use super::*;

    pub fn serialize<S: Serializer>(value: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        fields::serialize(&[Field::new("", value.clone(), true).into()], serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<DataType, D::Error> {
        match &fields::deserialize(from)?[..] {
            [field] => Ok(field.data_type().clone()),
            _ => Err(de::Error::custom("not one type")),
        }
    }
}

/// For what reads its own `Display`.
pub(crate) mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use super::*;

    pub fn serialize<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'de, D, T>(from: D) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: FromStr<Err: Display>,
    {
        String::deserialize(from)?
            .parse()
            .map_err(de::Error::custom)
    }
}

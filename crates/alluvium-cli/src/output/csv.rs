//! `csv`. A null is an empty field and an empty string is `""`, which CSV libraries cannot tell apart.

use alluvium_spark::Tz;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::error::Result;

use super::Encoder;
use super::values::Values;

pub struct Csv {
    zone: Tz,
}

impl Csv {
    pub fn new(schema: &Schema, zone: Tz, out: &mut Vec<u8>) -> Self {
        for field in schema.fields() {
            write_field(field.name().as_bytes(), out);
            out.push(b',');
        }
        end_line(out);
        Self { zone }
    }
}

impl Encoder for Csv {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = Values::columns(batch, self.zone)?;
        let mut text = Vec::new();
        for row in 0..batch.num_rows() {
            for column in &columns {
                if !column.is_null(row) {
                    text.clear();
                    column.write_text(row, &mut text)?;
                    write_field(&text, out);
                }
                out.push(b',');
            }
            end_line(out);
        }
        Ok(())
    }
}

fn write_field(text: &[u8], out: &mut Vec<u8>) {
    if !text.is_empty()
        && !text
            .iter()
            .any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r'))
    {
        return out.extend(text);
    }
    out.push(b'"');
    for &byte in text {
        if byte == b'"' {
            out.push(byte);
        }
        out.push(byte);
    }
    out.push(b'"');
}

/// Replaces the last field's comma.
fn end_line(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

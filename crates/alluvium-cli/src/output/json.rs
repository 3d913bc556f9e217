//! `json` and `ndjson`: an object per row.

use alluvium_spark::Tz;
use arrow::array::RecordBatch;
use datafusion::error::Result;

use super::Encoder;
use super::values::Values;

pub struct Array {
    zone: Tz,
    has_rows: bool,
}

impl Array {
    pub fn new(zone: Tz, out: &mut Vec<u8>) -> Self {
        out.push(b'[');
        let has_rows = false;
        Self { zone, has_rows }
    }
}

impl Encoder for Array {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let rows = Values::rows(batch, self.zone)?;
        for row in 0..batch.num_rows() {
            if std::mem::replace(&mut self.has_rows, true) {
                out.push(b',');
            }
            rows.write_json(row, out)?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.extend(b"]\n");
        Ok(())
    }
}

pub struct Lines {
    pub zone: Tz,
}

impl Encoder for Lines {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let rows = Values::rows(batch, self.zone)?;
        for row in 0..batch.num_rows() {
            rows.write_json(row, out)?;
            out.push(b'\n');
        }
        Ok(())
    }
}

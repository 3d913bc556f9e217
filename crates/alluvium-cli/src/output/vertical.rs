//! `vertical`: a line for each value.

use std::io::Write;

use alluvium_spark::Tz;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use unicode_width::UnicodeWidthStr;

use super::Encoder;
use super::table::{cells, header};

pub struct Vertical {
    zone: Tz,
    /// All of one width.
    names: Vec<String>,
    line_break: String,
    rows: usize,
}

impl Vertical {
    pub fn new(schema: &Schema, zone: Tz) -> Self {
        let names = header(schema);
        let width = names.iter().map(|name| name.width()).max().unwrap_or(0);
        let padded = |name: &String| name.clone() + &" ".repeat(width - name.width());
        Self {
            zone,
            names: names.iter().map(padded).collect(),
            line_break: format!("\n{} | ", " ".repeat(width)),
            rows: 0,
        }
    }
}

impl Encoder for Vertical {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        for row in cells(batch, self.zone)? {
            self.rows += 1;
            writeln!(out, "-- row {}", self.rows)?;
            for (name, value) in self.names.iter().zip(row) {
                writeln!(out, "{name} | {}", value.replace('\n', &self.line_break))?;
            }
        }
        Ok(())
    }
}

//! `table`: aligned columns. The first rows set the widths, so that the rest can stream.

use std::iter::repeat_n;

use alluvium_spark::Tz;
use alluvium_sql::printable;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use unicode_width::UnicodeWidthStr;

use super::Encoder;
use super::values::Values;

const MEASURED_ROWS: usize = 10_000;

pub struct Table {
    zone: Tz,
    columns: Vec<Column>,
    /// Until it is written.
    header: Option<Vec<String>>,
    waiting: Vec<Vec<String>>,
}

struct Column {
    width: usize,
    aligns_right: bool,
}

impl Table {
    pub fn new(schema: &Schema, zone: Tz) -> Self {
        let columns = schema.fields().iter().map(|field| Column {
            width: 0,
            aligns_right: field.data_type().is_numeric(),
        });
        Self {
            zone,
            columns: columns.collect(),
            header: Some(header(schema)),
            waiting: Vec::new(),
        }
    }

    /// Writes these cells in place of a result's. They may cover only the first columns.
    pub fn write_whole(mut self, header: Vec<String>, rows: Vec<Vec<String>>, out: &mut Vec<u8>) {
        self.columns.truncate(header.len());
        (self.header, self.waiting) = (Some(header), rows);
        self.write_waiting(out);
        self.write_rule(out);
    }

    /// A later, longer value widens its column from its batch on; nothing is ever cut.
    fn write_waiting(&mut self, out: &mut Vec<u8>) {
        for row in self.header.iter().chain(&self.waiting) {
            for (cell, column) in row.iter().zip(&mut self.columns) {
                column.width = cell.lines().map(str::width).fold(column.width, usize::max);
            }
        }
        if let Some(header) = self.header.take() {
            self.write_rule(out);
            self.write_row(&header, out);
            if !self.waiting.is_empty() {
                self.write_rule(out);
            }
        }
        for row in std::mem::take(&mut self.waiting) {
            self.write_row(&row, out);
        }
    }

    fn write_rule(&self, out: &mut Vec<u8>) {
        for column in &self.columns {
            out.push(b'+');
            out.extend(repeat_n(b'-', column.width + 2));
        }
        out.extend(b"+\n");
    }

    /// A value with line breaks, such as a plan, takes several lines.
    fn write_row(&self, row: &[String], out: &mut Vec<u8>) {
        let height = row
            .iter()
            .map(|cell| cell.lines().count())
            .fold(1, usize::max);
        let mut cells: Vec<_> = row.iter().map(|cell| cell.lines()).collect();
        for _ in 0..height {
            for (lines, column) in cells.iter_mut().zip(&self.columns) {
                let line = lines.next().unwrap_or_default();
                let padding = column.width - line.width();
                let before = if column.aligns_right { padding } else { 0 };
                out.push(b'|');
                out.extend(repeat_n(b' ', before + 1));
                out.extend(line.as_bytes());
                out.extend(repeat_n(b' ', padding - before + 1));
            }
            out.extend(b"|\n");
        }
    }
}

impl Encoder for Table {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.waiting.extend(cells(batch, self.zone)?);
        if self.header.is_none() || self.waiting.len() >= MEASURED_ROWS {
            self.write_waiting(out);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.write_waiting(out);
        self.write_rule(out);
        Ok(())
    }
}

pub fn header(schema: &Schema) -> Vec<String> {
    let fields = schema.fields().iter();
    fields
        .map(|field| printable(field.name()).into_owned())
        .collect()
}

pub fn cells(batch: &RecordBatch, zone: Tz) -> Result<Vec<Vec<String>>> {
    let columns = Values::columns(batch, zone)?;
    let row = |row| columns.iter().map(|column| cell(column, row)).collect();
    (0..batch.num_rows()).map(row).collect()
}

fn cell(column: &Values, row: usize) -> Result<String> {
    if column.is_null(row) {
        return Ok("NULL".to_owned());
    }
    let mut text = Vec::new();
    column.write_for_reading(row, &mut text)?;
    Ok(printable(&String::from_utf8_lossy(&text)).into_owned())
}

//! `table` in the shell: the first and the last rows, as wide as the terminal at most.

use std::collections::VecDeque;
use std::io::Write;
use std::num::NonZero;

use alluvium_spark::Tz;
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Encoder;
use super::table::{Table, cells, header};

const GAP: &str = "…";
/// Columns are left out rather than made narrower than this.
const NARROWEST: usize = 16;
/// The rule before a cell, and a blank on each side.
const FRAME: usize = 3;

pub struct Fitted {
    schema: Schema,
    zone: Tz,
    width: usize,
    max_rows: usize,
    first: Vec<Vec<String>>,
    last: VecDeque<Vec<String>>,
    rows: usize,
}

impl Fitted {
    pub fn new(schema: &Schema, zone: Tz, width: usize, max_rows: NonZero<usize>) -> Self {
        Self {
            schema: schema.clone(),
            zone,
            width,
            max_rows: max_rows.get(),
            first: Vec::new(),
            last: VecDeque::new(),
            rows: 0,
        }
    }
}

impl Encoder for Fitted {
    fn batch(&mut self, batch: &RecordBatch, _: &mut Vec<u8>) -> Result<()> {
        let (count, half) = (batch.num_rows(), self.max_rows / 2);
        let head = count.min(self.max_rows - half - self.first.len());
        let tail = half.min(count - head);
        self.first.extend(cells(&batch.slice(0, head), self.zone)?);
        self.last
            .extend(cells(&batch.slice(count - tail, tail), self.zone)?);
        self.last.drain(..self.last.len().saturating_sub(half));
        self.rows += count;
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let names = header(&self.schema);
        let shown_rows = self.first.len() + self.last.len();
        let gap = (shown_rows < self.rows).then(|| vec![GAP.to_owned(); names.len()]);
        let rows: Vec<_> = self.first.iter().chain(&gap).chain(&self.last).collect();
        let need = |(column, field): (usize, &FieldRef)| {
            let values = width_of(rows.iter().map(|row| &row[column]));
            let is_rigid = field.data_type().is_numeric() || field.data_type().is_temporal();
            Need {
                natural: values.max(width_of([&names[column]])),
                least: if is_rigid { values } else { 0 },
            }
        };
        let needs: Vec<_> = self.schema.fields().iter().enumerate().map(need).collect();
        let widths = share(&needs, self.width);
        let hides_columns = widths.len() < names.len();

        // A plan or a lone row is there to be read whole.
        let wraps = self.rows == 1
            || rows
                .iter()
                .copied()
                .flatten()
                .any(|cell| cell.contains('\n'));
        let fit_row = |row: &Vec<String>| {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| fit(cell, *width, wraps));
            cells.chain(hides_columns.then(|| GAP.to_owned())).collect()
        };
        let table = Table::new(&self.schema, self.zone);
        table.write_whole(
            fit_row(&names),
            rows.into_iter().map(fit_row).collect(),
            out,
        );

        if gap.is_some() {
            writeln!(
                out,
                "{shown_rows} of {} rows; .maxrows shows more",
                self.rows
            )?;
        }
        if hides_columns {
            let (shown, all) = (widths.len(), names.len());
            writeln!(out, "{shown} of {all} columns; .format vertical shows all")?;
        }
        Ok(())
    }
}

fn width_of<'a>(cells: impl IntoIterator<Item = &'a String>) -> usize {
    let lines = cells.into_iter().flat_map(|cell| cell.lines());
    lines.map(UnicodeWidthStr::width).max().unwrap_or(0)
}

/// The widths that a column wants.
struct Need {
    natural: usize,
    /// The start of a number or a time says little, or misleads.
    least: usize,
}

/// The widths of the columns that are shown, which are the first ones.
fn share(needs: &[Need], total: usize) -> Vec<usize> {
    let widest = total.saturating_sub(2 * FRAME + GAP.width() + 1);
    let widths = |count: usize, cap: usize| {
        let width = move |need: &Need| need.natural.min(cap.max(need.least.min(widest)));
        needs[..count].iter().map(width)
    };
    let fits = |count: usize, cap: usize| {
        let gap = usize::from(count < needs.len()) * (FRAME + GAP.width());
        widths(count, cap).sum::<usize>() + count * FRAME + gap < total
    };
    let count = (1..=needs.len()).rfind(|count| fits(*count, NARROWEST));
    let count = count.unwrap_or(1);
    let cap = (2..=total).rfind(|cap| fits(count, *cap)).unwrap_or(2);
    widths(count, cap).collect()
}

fn fit(cell: &str, width: usize, wraps: bool) -> String {
    if !wraps && cell.width() <= width {
        return cell.to_owned();
    }
    let (mut fitted, mut used) = (String::new(), 0);
    for c in cell.chars() {
        let size = c.width().unwrap_or(0);
        used = if c == '\n' { 0 } else { used + size };
        if !wraps && used >= width {
            return fitted + GAP;
        }
        if used > width {
            fitted.push('\n');
            used = size;
        }
        fitted.push(c);
    }
    fitted
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array, StringArray};

    use super::*;

    fn shown(rows: i32, width: usize) -> String {
        let text = |text| Arc::new(StringArray::from(vec![text; rows as usize])) as ArrayRef;
        let batch = RecordBatch::try_from_iter([
            (
                "n",
                Arc::new(Int32Array::from_iter_values(0..rows)) as ArrayRef,
            ),
            ("wide", text("日本語日本語日本語日本語")),
            ("last", text("hidden")),
        ]);
        let (batch, mut out) = (batch.unwrap(), Vec::new());
        let mut table = Fitted::new(&batch.schema(), Tz::UTC, width, NonZero::new(3).unwrap());
        for row in 0..batch.num_rows() {
            table.batch(&batch.slice(row, 1), &mut out).unwrap();
        }
        table.finish(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn says_what_it_leaves_out() {
        let expected = "\
+---+-------------------+---+
| n | wide              | … |
+---+-------------------+---+
| 0 | 日本語日本語日本… | … |
| 1 | 日本語日本語日本… | … |
| … | …                 | … |
| 8 | 日本語日本語日本… | … |
+---+-------------------+---+
3 of 9 rows; .maxrows shows more
2 of 3 columns; .format vertical shows all
";
        assert_eq!(shown(9, 30), expected);
    }

    #[test]
    fn a_number_is_whole_or_left_out() {
        let need = |least| Need { natural: 30, least };
        assert_eq!(share(&[need(0), need(30), need(0)], 64), [23, 30]);
        assert_eq!(share(&[need(0), need(30), need(0)], 50), [30]);
    }

    #[test]
    fn no_line_is_wider_than_the_terminal() {
        for (rows, width) in (0..5).flat_map(|rows| (10..50).map(move |width| (rows, width))) {
            let shown = shown(rows, width);
            let mut table = shown.lines().filter(|line| line.starts_with(['+', '|']));
            assert!(table.all(|line| line.width() <= width), "{shown}");
        }
    }
}

//! Reads one CSV file as rows of a known schema.

use alluvium_spark::same_name;
use arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::{StreamExt, stream};

use super::convert::Grid;
use super::dates::Order;
use super::infer::ambiguous;
use super::numbers::Notation;
use super::profile::{Custom, Reading};
use super::sniff::{Csv, Layout};
use crate::Error;
use crate::blocks::{Block, BlockReader, blocking};
use crate::faults::{Fault, Parsed};
use crate::source::{Batches, Read};

/// How the schema lies in one file.
struct Plan {
    read: Read,
    width: usize,
    /// For each column of the schema, its place in the file's records.
    places: Vec<Option<usize>>,
    readings: Vec<Reading>,
}

pub(crate) async fn read(read: Read, file: usize) -> Result<Batches> {
    let mut reader = BlockReader::<Csv>::open(&read.files.list, file, &read.files.options).await?;
    let cores = read.cores;
    blocking(move || {
        let Some(first) = reader.next_block()? else {
            return Ok(stream::empty().boxed());
        };
        let plan = Plan::new(read, &first)?;
        let rows = plan.rows(&first);
        Ok(stream::iter([rows])
            .chain(reader.map(cores, move |block| plan.rows(&block)))
            .boxed())
    })
    .await
}

impl Plan {
    fn new(read: Read, first: &Block<Layout>) -> Result<Self> {
        let (width, places) = places(&read, first)?;
        let readings = match &read.files.readings {
            Some(inferred) => inferred.clone(),
            None => readings(&read, first, width, &places)?,
        };
        Ok(Self {
            read,
            width,
            places,
            readings,
        })
    }

    fn rows(&self, block: &Block<Layout>) -> Result<RecordBatch> {
        let (schema, options) = (&self.read.files.schema, &self.read.files.options);
        let mut grid = Grid::new(block, self.width, options)?;
        let (mut columns, mut faults) = (Vec::new(), std::mem::take(&mut grid.faults));
        for (column, (field, place)) in schema.fields().iter().zip(&self.places).enumerate() {
            let (mut failed, to) = (Vec::new(), field.data_type());
            let place = place.filter(|_| self.read.parses(column));
            columns.push(
                place.map(|place| grid.convert(place, to, self.readings[column], &mut failed)),
            );
            let fault = |(row, value): (usize, String)| {
                Fault::of_value(row, field, &value, value.as_str().into())
            };
            faults.extend(failed.into_iter().map(fault));
        }
        let is_left_out = |place: &usize| {
            options.rescued_column.is_some() && !self.places.contains(&Some(*place))
        };
        for place in (0..self.width).filter(is_left_out) {
            let values = grid
                .values(place)
                .enumerate()
                .filter_map(|(row, value)| Some((row, value?)));
            faults.extend(values.map(|(row, value)| Fault {
                row,
                rescued: (block.layout.names[place].clone(), value.into()),
                message: None,
            }));
        }
        Parsed {
            columns,
            records: grid.records,
            faults,
        }
        .into_batch(block, schema, &self.read.projection, options)
    }
}

/// Columns are found by name where the header and the schema agree on names, and else by position.
fn places(read: &Read, first: &Block<Layout>) -> Result<(usize, Vec<Option<usize>>)> {
    let (fields, names) = (read.files.schema.fields(), &first.layout.names);
    let stored: Vec<_> = (0..fields.len())
        .filter(|column| read.is_stored(*column))
        .collect();
    let by_name = |column: usize| {
        names
            .iter()
            .position(|name| same_name(name, fields[column].name()) && stored.contains(&column))
    };
    let by_position = |column: usize| stored.iter().position(|other| *other == column);
    let found = stored.iter().filter_map(|column| by_name(*column)).count();
    let has_header = read.files.options.csv.header;
    if read.files.readings.is_some()
        || (has_header && (found == stored.len() || found == names.len()))
    {
        return Ok((names.len(), (0..fields.len()).map(by_name).collect()));
    }
    if let Some(moved) = stored.iter().find(|column| {
        has_header && by_name(**column).is_some_and(|place| Some(place) != by_position(**column))
    }) {
        return Err(Error::Ambiguous {
            place: first.url.to_string(),
            doubt: format!(
                "the header ({}) has {} in another place than the schema, and other names besides; make the schema's names those of the header",
                names.join(", "),
                fields[*moved].name()
            ),
        }
        .into());
    }
    Ok((stored.len(), (0..fields.len()).map(by_position).collect()))
}

/// With the types given, the file's first block tells how they are spelled.
fn readings(
    read: &Read,
    first: &Block<Layout>,
    width: usize,
    places: &[Option<usize>],
) -> Result<Vec<Reading>> {
    let (options, fields) = (&read.files.options, read.files.schema.fields());
    let grid = Grid::new(first, width, options)?;
    let typed = fields
        .iter()
        .zip(places)
        .map(|(field, place)| place.filter(|_| !field.data_type().is_string()));
    let profiles: Vec<_> = typed
        .map(|place| place.map(|place| grid.profile(place)).unwrap_or_default())
        .collect();
    let custom = Custom::new(
        &profiles,
        false,
        first.layout.dialect.separator == ";",
        options,
    );
    let stated = match options.csv.decimal_comma {
        Some(true) => Notation::Comma,
        Some(false) => Notation::Grouped,
        None => Notation::Plain,
    };
    let mut readings = Vec::new();
    for (field, profile) in fields.iter().zip(&profiles) {
        let (to, doubtful) = (field.data_type(), |doubt| {
            ambiguous(field.name(), profile, doubt)
        });
        let mut reading = Reading {
            notation: stated,
            order: Order::Evident,
        };
        if to.is_temporal() && options.times.has_pattern_for(to) {
            reading.order = Order::Given;
        } else if to.is_temporal() {
            reading.order = profile
                .order()
                .map_err(doubtful)?
                .filter(|order| *order != Order::Given)
                .unwrap_or(reading.order);
        } else if to.is_numeric() && !custom.is_stated {
            reading.notation = profile
                .notation(custom)
                .map_err(doubtful)?
                .unwrap_or(stated);
        }
        readings.push(reading);
    }
    Ok(readings)
}

//! Reads one CSV file as rows of a known schema.

use alluvium_spark::same_name;
use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use datafusion::error::Result;
use futures::{StreamExt, stream};

use super::convert::Grid;
use super::infer::ambiguous;
use super::profile::{Custom, Profile};
use super::sniff::{Csv, Layout};
use crate::blocks::{Block, BlockReader, blocking};
use crate::errors;
use crate::faults::{Fault, Parsed};
use crate::read::{Batches, Read};
use crate::spelling::Reading;
use crate::spelling::dates::Order;
use crate::spelling::numbers::Notation;

/// How the schema lies in one file.
struct Plan {
    read: Read,
    width: usize,
    fields: Vec<Field>,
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
        let (files, (width, mut places)) = (&read.files, places(&read, first)?);
        for conversion in &files.conversions {
            places.push(places[conversion.column]);
        }
        let fields = files.parsed_fields();
        let readings = readings(&read, first, width, &fields, &places)?;
        Ok(Self {
            read,
            width,
            fields,
            places,
            readings,
        })
    }

    fn rows(&self, block: &Block<Layout>) -> Result<RecordBatch> {
        let options = &self.read.files.options;
        let mut grid = Grid::new(block, self.width, options)?;
        let (mut columns, mut faults) = (Vec::new(), std::mem::take(&mut grid.faults));
        for (column, (field, place)) in self.fields.iter().zip(&self.places).enumerate() {
            let (mut failed, to) = (Vec::new(), field.data_type());
            let place = place.filter(|_| self.read.parses(column));
            let conversion = self.read.files.conversion(column);
            let is_exact = conversion.is_some_and(|conversion| conversion.is_exact);
            columns.push(place.map(|place| {
                grid.convert(place, to, self.readings[column], is_exact, &mut failed)
            }));
            let fault = |(row, value): (usize, String)| {
                Fault::of_value(row, column, field, &value, value.as_str().into())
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
                column: None,
                rescued: (block.layout.names[place].clone(), value.into()),
                message: None,
            }));
        }
        Parsed {
            columns,
            records: grid.records,
            faults,
        }
        .into_batch(block, &self.read)
    }
}

/// Columns are found by name where the header and the schema agree on names, and else by position.
fn places(read: &Read, first: &Block<Layout>) -> Result<(usize, Vec<Option<usize>>)> {
    let (fields, names) = (
        &read.files.schema.fields()[..read.files.own_width()],
        &first.layout.names,
    );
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
        return Err(errors::ambiguous(
            &first.url,
            format!(
                "the header ({}) has {} in another place than the schema, and other names \
                 besides; make the schema's names those of the header",
                names.join(", "),
                fields[*moved].name()
            ),
        )
        .into());
    }
    Ok((stored.len(), (0..fields.len()).map(by_position).collect()))
}

/// Where a type is given and not inferred, the file's first block tells how its values are spelled.
fn readings(
    read: &Read,
    first: &Block<Layout>,
    width: usize,
    fields: &[Field],
    places: &[Option<usize>],
) -> Result<Vec<Reading>> {
    let options = &read.files.options;
    let mut readings = read.files.readings.clone().unwrap_or_default();
    if !readings.is_empty() && read.files.conversions.is_empty() {
        return Ok(readings);
    }
    let grid = Grid::new(first, width, options)?;
    let profile = |(field, place): (&Field, &Option<usize>)| match place {
        Some(place) if !field.data_type().is_string() => grid.profile_as(*place, field.data_type()),
        _ => Profile::default(),
    };
    let profiles: Vec<_> = fields.iter().zip(places).map(profile).collect();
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
    for (field, profile) in fields.iter().zip(&profiles).skip(readings.len()) {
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
            if reading.notation == Notation::Plain
                && custom.may_group_by_points
                && custom.decimal_comma.is_none()
                && profile.allows_decimal_comma()
            {
                reading.notation = Notation::Undecided;
            }
        }
        readings.push(reading);
    }
    Ok(readings)
}

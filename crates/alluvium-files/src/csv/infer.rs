//! The columns of CSV files, from a pass over all their values.

use std::sync::Arc;

use alluvium_spark::same_name;
use arrow::datatypes::Field;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::convert::Grid;
use super::profile::{Custom, Profile, Reading};
use super::sniff::{Csv, Layout};
use crate::blocks::{Block, BlockReader, fallback_warning};
use crate::faults::fail_fast;
use crate::options::Mode;
use crate::{Error, FileList, ReadOptions};

/// What a part of a file shows.
#[derive(Default)]
struct Survey {
    profiles: Vec<Profile>,
    blank_rows: usize,
    fell_back: bool,
}

pub(crate) async fn infer(
    list: &Arc<FileList>,
    options: &Arc<ReadOptions>,
    cores: usize,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Field>, Vec<Reading>)> {
    let (mut names, mut profiles, mut may_hold_lists) = (Vec::<String>::new(), Vec::new(), false);
    let surveys = (0..list.files.len())
        .map(|file| survey_file(Arc::clone(list), file, Arc::clone(options), cores));
    let mut surveys = stream::iter(surveys.collect::<Vec<_>>())
        .buffered(cores)
        .zip(stream::iter(&list.files));
    while let Some((survey, file)) = surveys.next().await {
        let ((layout, survey), url) = (survey?, list.url(&file.name));
        may_hold_lists |= layout.dialect.separator == ",";
        for (name, profile) in layout.names.iter().zip(survey.profiles) {
            match names.iter().position(|known| same_name(known, name)) {
                Some(known) => Profile::merge(&mut profiles[known], profile),
                None => {
                    names.push(name.clone());
                    profiles.push(profile);
                }
            }
        }
        let notes = [
            (layout.title_rows > 0).then(|| format!("{url}: passed over {} title rows above the header; the option skipRows sets their number", layout.title_rows)),
            (survey.blank_rows > 0).then(|| format!("{url}: passed over {} rows without any value; skipBlankRows => false keeps them", survey.blank_rows)),
            survey.fell_back.then(|| fallback_warning(&url)),
        ];
        warnings.extend(notes.into_iter().flatten());
    }
    let custom = Custom::new(&profiles, may_hold_lists, options);
    let column = |(name, profile): (String, &Profile)| {
        let (data_type, reading) = profile
            .infer(custom)
            .map_err(|doubt| ambiguous(&name, profile, doubt))?;
        Ok((Field::new(name, data_type, true), reading))
    };
    names.into_iter().zip(&profiles).map(column).collect()
}

pub(super) fn ambiguous(column: &str, profile: &Profile, doubt: &str) -> Error {
    let (value, place) = profile.doubtful.clone().unwrap_or_default();
    Error::Ambiguous {
        place: format!("{place}, column {column}"),
        doubt: format!("{value} {doubt}"),
    }
}

async fn survey_file(
    list: Arc<FileList>,
    file: usize,
    options: Arc<ReadOptions>,
    cores: usize,
) -> Result<(Arc<Layout>, Survey)> {
    let reader = BlockReader::<Csv>::open(&list, file, &options).await?;
    let layout = Arc::clone(&reader.layout);
    let mut whole = Survey {
        profiles: vec![Profile::default(); layout.names.len()],
        ..Survey::default()
    };
    if options.infers_types && !layout.names.is_empty() {
        let mut parts = reader.map(cores, move |block| survey_block(&block, &options));
        while let Some(part) = parts.try_next().await? {
            whole
                .profiles
                .iter_mut()
                .zip(part.profiles)
                .for_each(|(known, later)| known.merge(later));
            whole.blank_rows += part.blank_rows;
            whole.fell_back |= part.fell_back;
        }
    }
    Ok((layout, whole))
}

fn survey_block(block: &Block<Layout>, options: &ReadOptions) -> Result<Survey> {
    let width = block.layout.names.len();
    let grid = Grid::new(block, width, options);
    if let (Mode::FailFast, Some(fault)) = (options.mode, grid.faults.first()) {
        let message = fail_fast(fault.message.as_deref().unwrap_or_default());
        return Err(block
            .malformed(grid.records[fault.row].start, message)
            .into());
    }
    Ok(Survey {
        profiles: (0..width).map(|column| grid.profile(column)).collect(),
        blank_rows: grid.blank_rows,
        fell_back: block.fell_back,
    })
}

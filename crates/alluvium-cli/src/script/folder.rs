//! The scripts and notebooks of a folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use alluvium_error::{Error, bail, err};
use datafusion::error::Result;
use itertools::Itertools;

use super::decoding::read_text;
use super::job::{Job, Parameters, resolved};
use super::run::EXTENSIONS;

impl Job {
    /// One for each file, but for a notebook that the others run.
    pub fn of_folder(folder: &Path, parameters: &Parameters) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        add_files(folder, &mut files)?;
        if files.is_empty() {
            bail!(
                SCRIPT_NOT_READABLE,
                "{} holds no SQL file and no notebook",
                folder.display()
            );
        }
        let load = |file: &PathBuf| {
            Self::of_file(file, parameters).or_else(|error| match Error::find(&error) {
                Some(cause) => Ok(Self::refused(file, cause.clone())),
                None => Err(error),
            })
        };
        let found: Vec<Self> = files.iter().map(load).try_collect()?;
        // Notebooks that only run each other have no caller outside their cycle, so they stay.
        let sound = found.iter().filter(|job| !job.has_cycle);
        let called: HashSet<_> = sound.flat_map(|job| job.called.clone()).collect();
        let own = found
            .into_iter()
            .zip(&files)
            .filter(|(_, file)| !called.contains(&resolved(file)));
        let marked = own.map(|(mut job, _)| {
            job.steps
                .iter_mut()
                .take(1)
                .for_each(|first| first.starts_file = true);
            job
        });
        Ok(marked.collect())
    }
}

/// Adds the scripts and notebooks below `folder` in the order of their names. Links to folders are not followed.
fn add_files(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let entries: Vec<_> = folder
        .read_dir()
        .and_then(Iterator::collect)
        .map_err(|cause| {
            err!(
                SCRIPT_NOT_READABLE,
                "Cannot read {}: {cause}",
                folder.display()
            )
        })?;
    let visible = entries.iter().filter(|entry: &&std::fs::DirEntry| {
        !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    for path in visible.map(|entry| entry.path()).sorted() {
        let extension = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let is_notebook = || {
            read_text(&path).is_ok_and(|text| {
                text.lines()
                    .next()
                    .is_some_and(|line| line.contains("Databricks notebook source"))
            })
        };
        if path.is_dir() {
            if !path.is_symlink() {
                add_files(&path, files)?;
            }
        } else if matches!(extension.as_str(), "sql" | "ipynb")
            || (EXTENSIONS.contains(&extension.as_str()) && is_notebook())
        {
            files.push(path);
        }
    }
    Ok(())
}

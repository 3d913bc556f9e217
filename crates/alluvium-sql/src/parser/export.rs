//! `COPY ... TO` and `INSERT OVERWRITE DIRECTORY`.

use alluvium_error::Result;
use sqlparser::ast::With;

use super::Parser;
use super::create::take_option;
use crate::{Export, FileFormat, Properties, Statement, parse_query};

impl Parser<'_> {
    /// Parses from after `COPY`. It takes both DataFusion's clauses and DuckDB's list of options.
    pub(super) fn copy_to(&mut self) -> Result<Statement> {
        let query = match self.sees("(") {
            true => self.parenthesized(Self::query)?,
            false => parse_query(&format!("SELECT * FROM {}", self.table_name()?))?,
        };
        self.expect("TO")?;
        let path = self.string()?;
        let (mut format, mut partitioned_by, mut options) = (None, None, None);
        if self.sees("(") || self.eat("WITH") {
            options = Some(self.copy_options()?);
        }
        while self.once("STORED AS", &mut format, Self::file_format)?
            || self.once("USING", &mut format, Self::file_format)?
            || self.once("PARTITIONED BY", &mut partitioned_by, |p| {
                p.parenthesized_list(Self::name)
            })?
            || self.once("OPTIONS", &mut options, Self::copy_options)?
        {}
        let mut options = options.unwrap_or_default();
        if let Some(name) = take_option(&mut options, "format") {
            let Some(named) = FileFormat::named(&name) else {
                return self.unsupported(format!("The format {name}"));
            };
            if format.replace(named).is_some() {
                return self.incompatible("The option FORMAT", "STORED AS");
            }
        }
        Ok(Statement::Export(Box::new(Export {
            query,
            path,
            overwrites_folder: false,
            format,
            partitioned_by: partitioned_by.unwrap_or_default(),
            options,
        })))
    }

    /// An option without a value is true.
    pub(super) fn copy_options(&mut self) -> Result<Properties> {
        self.parenthesized_list(|p| {
            let key = p.property_key()?;
            if p.peek().is_any(&[",", ")"]) {
                return Ok((key, "true".to_owned()));
            }
            p.eat("=");
            Ok((key, p.property_value()?))
        })
    }

    /// Whether the `INSERT` just read goes to a folder rather than a table.
    pub(super) fn sees_directory(&self) -> bool {
        self.sees("OVERWRITE LOCAL DIRECTORY")
            || self.sees("OVERWRITE DIRECTORY USING")
            || (self.sees("OVERWRITE DIRECTORY") && self.ahead(2).is_string())
    }

    pub(super) fn insert_directory(&mut self, with: Option<With>) -> Result<Statement> {
        self.eat_any(&["OVERWRITE LOCAL DIRECTORY", "OVERWRITE DIRECTORY"]);
        let path = self.peek().is_string().then(|| self.string()).transpose()?;
        self.refuse(&["ROW FORMAT", "STORED AS"])?;
        self.expect("USING")?;
        let format = self.file_format()?;
        let mut options = self.after("OPTIONS", Self::properties)?.unwrap_or_default();
        let Some(path) = path.or_else(|| take_option(&mut options, "path")) else {
            return self.expected("the folder's path");
        };
        let query = match with {
            Some(_) => self.query_after(with)?,
            None => self.query()?,
        };
        Ok(Statement::Export(Box::new(Export {
            query,
            path,
            overwrites_folder: true,
            format: Some(format),
            partitioned_by: Vec::new(),
            options,
        })))
    }
}

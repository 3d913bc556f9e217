//! Altering a table: its columns, constraints and features.

use std::fmt::Display;

use alluvium_error::{Class, Error, Result, bail, class, err};
use itertools::Itertools;

use super::definition::{check_columns, check_distinct_names, map_columns, partition_indexes};
use super::properties::{self as key, parse_column_list};
use super::{Feature, TableDescriptor};
use crate::schema::mapping::{self, PhysicalNames};
use crate::schema::path::not_found;
use crate::schema::widening;
use crate::{ColumnMappingMode, DataType, Metadata, Protocol, StructField, StructType};

/// Where in its struct a field goes.
#[derive(Debug, Clone, Copy)]
pub enum Place<'a> {
    First,
    After(&'a str),
    Last,
}

/// An ALTER TABLE in progress. The definition as a whole is validated in [`Self::finish`].
#[derive(Debug)]
pub struct TableEdit<'a> {
    old: &'a TableDescriptor,
    protocol: Protocol,
    metadata: Metadata,
    /// Fields may be changed directly in ways that need no check, such as their comments.
    pub schema: StructType,
}

impl TableDescriptor {
    pub fn edit(&self) -> TableEdit<'_> {
        TableEdit {
            old: self,
            protocol: self.protocol.clone(),
            metadata: self.active_metadata(),
            schema: self.schema.clone(),
        }
    }
}

impl TableEdit<'_> {
    pub fn set_name(&mut self, name: Option<String>) {
        self.metadata.name = name;
    }

    pub fn set_description(&mut self, description: Option<String>) {
        self.metadata.description = description;
    }

    pub fn add_column(
        &mut self,
        parent: &[String],
        field: StructField,
        place: Place,
    ) -> Result<()> {
        let fields = self.schema.struct_mut(parent)?;
        if fields.index_of(&field.name).is_some() {
            return Err(column_exists(parent.iter().chain([&field.name]).join(".")));
        }
        insert(fields, field, place)
    }

    pub fn move_column(&mut self, path: &[String], place: Place) -> Result<()> {
        let (fields, index) = self.schema.parent_mut(path)?;
        let field = fields.fields.remove(index);
        insert(fields, field, place)
    }

    pub fn rename_column(&mut self, path: &[String], name: &str) -> Result<()> {
        let (fields, index) = self.schema.parent_mut(path)?;
        if fields.index_of(name).is_some_and(|other| other != index) {
            return Err(column_exists(name));
        }
        let field = &mut fields.fields[index];
        let collation = field.collation().map(str::to_owned);
        let old = std::mem::replace(&mut field.name, name.to_owned());
        if let Some(collation) = collation {
            field.set_collation(Some(&collation));
        }
        self.require_mapping(class::DELTA_UNSUPPORTED_RENAME_COLUMN, "RENAME COLUMN")?;
        for column in self
            .metadata
            .partition_columns
            .iter_mut()
            .filter(|_| path.len() == 1)
        {
            if column.to_lowercase() == old.to_lowercase() {
                name.clone_into(column);
            }
        }
        self.change_stats_columns(path, |mut listed| {
            name.clone_into(&mut listed[path.len() - 1]);
            Some(listed)
        });
        Ok(())
    }

    pub fn drop_column(&mut self, path: &[String]) -> Result<()> {
        let (fields, index) = self.schema.parent_mut(path)?;
        let column = fields.fields.remove(index).name;
        let is_last = fields.fields.is_empty();
        self.require_mapping(class::DELTA_UNSUPPORTED_DROP_COLUMN, "DROP COLUMN")?;
        if path.len() == 1
            && self
                .metadata
                .partition_columns
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&column))
        {
            bail!(
                DELTA_UNSUPPORTED_DROP_PARTITION_COLUMN,
                "`{column}` is a partition column, and cannot be dropped"
            );
        } else if is_last {
            bail!(
                DELTA_UNSUPPORTED_DROP_COLUMN,
                "`{}` is the last field of its struct or table, and cannot be dropped",
                path.join(".")
            );
        }
        self.change_stats_columns(path, |_| None);
        Ok(())
    }

    /// The innermost struct field on `path`, and the rest of the path. For `tags.element`, that is
    /// the field `tags` and `["element"]`.
    pub fn field_around<'p>(
        &mut self,
        path: &'p [String],
    ) -> Result<(&mut StructField, &'p [String])> {
        let depth = (1..=path.len())
            .rev()
            .find(|depth| self.schema.at_mut(&path[..*depth]).is_ok());
        let (own, parts) = path.split_at(depth.ok_or_else(|| not_found(path))?);
        Ok((self.schema.at_mut(own)?, parts))
    }

    pub fn change_type(&mut self, path: &[String], to: DataType) -> Result<()> {
        let may_widen = self.old.config.type_widening;
        let (field, parts) = self.field_around(path)?;
        let (from, mut whole) = (field.data_type.to_string(), field.data_type.clone());
        *whole.at_mut(parts).ok_or_else(|| not_found(path))? = to;
        if field.retype(&whole)? && !may_widen {
            bail!(
                DELTA_UNSUPPORTED_ALTER_TABLE_CHANGE_COL_OP,
                "to widen column `{}` from {from} to {whole}, first set the table property \
                 'delta.enableTypeWidening' = 'true'",
                field.name
            );
        }
        Ok(())
    }

    /// Adds, or with `None` removes, a CHECK constraint. Returns the SQL of the previous constraint
    /// of that name.
    pub fn set_constraint(&mut self, name: &str, sql: Option<&str>) -> Option<String> {
        let (properties, key) = (
            &mut self.metadata.configuration,
            format!("{}{name}", key::CONSTRAINT_PREFIX),
        );
        let old = properties
            .extract_if(.., |other, _| other.to_lowercase() == key.to_lowercase())
            .last();
        properties.extend(sql.map(|sql| (key.to_lowercase(), sql.to_owned())));
        old.map(|(_, sql)| sql)
    }

    pub fn add_features(&mut self, features: &[Feature]) {
        self.protocol = self.protocol.upgraded(&Protocol::legacy(1, 1), features);
    }

    /// Removes the properties and the field metadata by which the table uses `feature`.
    pub fn disable(&mut self, feature: Feature) {
        let properties = &mut self.metadata.configuration;
        properties.retain(|key, _| !feature.properties().contains(&key.as_str()));
        match feature {
            Feature::COLUMN_MAPPING => mapping::strip(&mut self.schema),
            Feature::TYPE_WIDENING => widening::strip(&mut self.schema),
            _ => {}
        }
    }

    /// Removes a feature that is no longer used from the protocol.
    ///
    /// With `protected_before`, also enables `checkpointProtection`, so that log cleanup cannot
    /// expose part of the earlier history to clients that lack the removed feature.
    pub fn remove_feature(&mut self, feature: Feature, protected_before: Option<i64>) {
        self.protocol = self.protocol.without(feature);
        if let Some(version) = protected_before {
            self.add_features(&[Feature::CHECKPOINT_PROTECTION]);
            self.metadata
                .configuration
                .insert(key::PROTECTED_BEFORE.to_owned(), version.to_string());
        }
    }

    pub fn finish(mut self) -> Result<TableDescriptor> {
        check_distinct_names(&self.schema)?;
        let properties = &mut self.metadata.configuration;
        if self.old.column_mapping != ColumnMappingMode::None
            && properties.contains_key(key::COLUMN_MAPPING_MODE)
        {
            map_columns(
                &mut self.schema,
                PhysicalNames::Fresh,
                self.old.max_column_id(),
                properties,
            );
        }
        if self.schema != self.old.schema {
            self.schema.check_user_types()?;
            check_columns(
                &self.schema,
                &partition_indexes(&self.schema, &self.metadata.partition_columns)?,
            )?;
            self.metadata.schema_string = serde_json::to_string(&self.schema)?;
        }
        TableDescriptor::with_derived_protocol(
            &self.protocol,
            self.metadata,
            &self.schema,
            self.old.overrides,
        )
    }

    fn require_mapping(&self, class: Class, statement: &str) -> Result<()> {
        match self.old.column_mapping {
            ColumnMappingMode::None => Err(Error::new(
                class,
                format!(
                    "{statement} needs column mapping; first set the table property \
                     'delta.columnMapping.mode' = 'name'"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Rewrites the entries of `delta.dataSkippingStatsColumns` at or below `path` with `change`,
    /// which drops an entry by returning `None`.
    fn change_stats_columns(
        &mut self,
        path: &[String],
        change: impl Fn(Vec<String>) -> Option<Vec<String>>,
    ) {
        let Some(list) = self.metadata.configuration.get_mut(key::STATS_COLUMNS) else {
            return;
        };
        let is_below = |listed: &[String]| {
            listed.len() >= path.len()
                && listed
                    .iter()
                    .zip(path)
                    .all(|(a, b)| a.to_lowercase() == b.to_lowercase())
        };
        let paths = parse_column_list(list).unwrap_or_default();
        if paths.iter().any(|listed| is_below(listed)) {
            let changed = paths.into_iter().filter_map(|listed| {
                if is_below(&listed) {
                    change(listed)
                } else {
                    Some(listed)
                }
            });
            *list = changed
                .map(|listed| listed.iter().map(|name| quoted(name)).join("."))
                .join(",");
        }
    }
}

fn quoted(name: &str) -> String {
    match name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        true => name.to_owned(),
        false => format!("`{}`", name.replace('`', "``")),
    }
}

fn insert(fields: &mut StructType, field: StructField, place: Place) -> Result<()> {
    let index = match place {
        Place::First => 0,
        Place::After(name) => {
            fields
                .index_of(name)
                .ok_or_else(|| not_found(&[name.to_owned()]))?
                + 1
        }
        Place::Last => fields.fields.len(),
    };
    fields.fields.insert(index, field);
    Ok(())
}

fn column_exists(column: impl Display) -> Error {
    err!(
        FIELD_ALREADY_EXISTS,
        "the table already has a column or field `{column}`"
    )
}

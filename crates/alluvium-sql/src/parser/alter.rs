//! `ALTER` and `COMMENT ON`.

use alluvium_error::Result;

use super::Parser;
use super::annotations::annotate;
use super::column::Elements;
use super::create::with_auto_clustering;
use super::tuning::tune;
use crate::statement::{Annotated, Annotation, Tuning, VolumeChange};
use crate::{
    AlterTable, Alteration, CatalogChange, ColumnChange, ColumnPath, CreateMode, Maintenance,
    NewColumn, Position, RelationKind, Statement, TableName,
};

#[rustfmt::skip]
const UNSUPPORTED_ALTERATIONS: &[&str] = &[
    "ADD PARTITION", "ADD IF NOT EXISTS", "DEFAULT COLLATION", "DROP PARTITION", "DROP ROW FILTER",
    "PARTITION", "SET ROW FILTER", "SET SERDE",
];

impl Parser<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        if self.sees_namespace_kind() {
            return self.alter_namespace();
        } else if self.eat("VOLUME") {
            return self.alter_volume();
        }
        let is_derived = self.sees("STREAMING") || self.sees("MATERIALIZED");
        let Some(kind) = self
            .relation_kind()
            .or_else(|| self.derived_kind().map(|_| RelationKind::Table))
        else {
            return self.unsupported_object("ALTER", "TABLE, VIEW, VOLUME, SCHEMA or CATALOG");
        };
        let table = self.table_name()?;
        if let Some(to) = self.after("RENAME TO", Self::table_name)? {
            return Ok(Statement::Catalog(CatalogChange::Rename {
                kind,
                from: table,
                to,
            }));
        }
        self.refuse(&["OWNER", "SET OWNER"])?;
        if let Some(statement) = self.relation_annotation(&table)? {
            return Ok(statement);
        }
        if is_derived && let Some(statement) = self.schedule_change(&table)? {
            return Ok(statement);
        }
        if self.eat("RECOVER PARTITIONS") {
            return tune(Tuning::Repair, Some(table), Vec::new());
        }
        let start = self.at;
        if kind == RelationKind::Table && self.eat("ADD") && self.sees_constraint() {
            return self.add_constraint(table);
        }
        self.at = start;
        if kind == RelationKind::View && self.sees("AS") {
            return self.view(CreateMode::Replace, table, false, false);
        }
        if kind == RelationKind::Table && self.eat("TRUNCATE HISTORY") {
            return Ok(Statement::Maintain(
                table,
                Box::new(Maintenance::TruncateHistory),
            ));
        }
        let change = if self.eat("SET TBLPROPERTIES") {
            Alteration::SetProperties(self.properties()?)
        } else if self.eat("UNSET TBLPROPERTIES") {
            Alteration::UnsetProperties {
                if_exists: self.eat("IF EXISTS"),
                keys: self.parenthesized_list(Self::property_key)?,
            }
        } else if kind == RelationKind::View && self.eat("WITH SCHEMA") {
            Alteration::Adaptation(self.adaptation()?)
        } else if kind == RelationKind::View && !self.sees("ALTER") {
            return self.expected("AS, RENAME TO, WITH SCHEMA, ALTER COLUMN, SET or UNSET");
        } else {
            self.table_alteration()?
        };
        Ok(altered(table, change))
    }

    fn relation_annotation(&mut self, table: &TableName) -> Result<Option<Statement>> {
        let whole = |change| annotate(Annotated::Relation(table.clone()), change);
        if let Some(change) = self.key_removal()? {
            return Ok(Some(whole(change)));
        }
        let start = self.at;
        if self
            .eat_any(&["ALTER COLUMN", "CHANGE COLUMN", "ALTER", "CHANGE"])
            .is_some()
            && self.ahead(2).is("TAGS")
        {
            let column = Annotated::Column(table.clone(), self.name()?);
            if let Some(change) = self.tag_change()? {
                return Ok(Some(annotate(column, change)));
            }
        }
        self.at = start;
        Ok(self.annotation()?.map(whole))
    }

    fn add_constraint(&mut self, table: TableName) -> Result<Statement> {
        if self.sees("CHECK") {
            return self.expected("CONSTRAINT and a name before CHECK");
        }
        let mut added = Elements::default();
        self.constraint(None, &mut added)?;
        Ok(match added.keys.pop() {
            Some(key) => annotate(Annotated::Relation(table), Annotation::AddKey(key)),
            None => altered(
                table,
                Alteration::AddConstraint(Box::new(added.checks.remove(0))),
            ),
        })
    }

    fn table_alteration(&mut self) -> Result<Alteration> {
        self.refuse_after("ALTER TABLE ...", UNSUPPORTED_ALTERATIONS)?;
        Ok(if self.eat("ADD") {
            self.eat_any(&["COLUMNS", "COLUMN"]);
            Alteration::AddColumns(self.loose_list(Self::new_column)?)
        } else if self.eat_any(&["ALTER", "CHANGE"]).is_some() {
            self.eat("COLUMN");
            Alteration::ChangeColumns(self.list(Self::column_changes)?.concat())
        } else if self.eat("RENAME COLUMN") {
            let column = self.dotted_names()?;
            self.expect("TO")?;
            Alteration::RenameColumn(column, self.name()?)
        } else if self.eat("DROP CONSTRAINT") {
            Alteration::DropConstraint {
                if_exists: self.eat("IF EXISTS"),
                name: self.name()?,
                cascade: self.cascade(),
            }
        } else if self.eat("DROP FEATURE") {
            Alteration::DropFeature {
                name: self.property_value()?,
                truncate_history: self.eat("TRUNCATE HISTORY"),
            }
        } else if self.eat("DROP") {
            self.eat_any(&["COLUMNS", "COLUMN"]);
            Alteration::DropColumns {
                if_exists: self.eat("IF EXISTS"),
                columns: self.loose_list(Self::dotted_names)?,
            }
        } else if self.eat("SET LOCATION") {
            Alteration::Location(self.string()?)
        } else if self.eat("REPLACE COLUMNS") {
            Alteration::ReplaceColumns(self.loose_list(Self::column_definition)?)
        } else if self.eat("CLUSTER BY") {
            match self.clustering()? {
                Some(keys) => Alteration::ClusterBy(keys),
                auto => Alteration::SetProperties(with_auto_clustering(None, &Some(auto))),
            }
        } else {
            return self
                .expected("ADD, ALTER, RENAME, DROP, REPLACE COLUMNS, CLUSTER BY, SET or UNSET");
        })
    }

    fn new_column(&mut self) -> Result<NewColumn> {
        let mut parent = self.dotted_names()?;
        let name = parent.pop().unwrap_or_default();
        Ok(NewColumn {
            parent,
            column: self.column_named(name)?,
            position: self.column_position()?,
        })
    }

    fn column_position(&mut self) -> Result<Option<Position>> {
        if self.eat("FIRST") {
            return Ok(Some(Position::First));
        }
        Ok(self.after("AFTER", Self::name)?.map(Position::After))
    }

    fn column_changes(&mut self) -> Result<Vec<(ColumnPath, ColumnChange)>> {
        let column = self.dotted_names()?;
        let mut changes = Vec::new();
        // Hive's form repeats the name, and then gives the type.
        if self.peek().is_name()
            && column
                .last()
                .is_some_and(|name| name.eq_ignore_ascii_case(&self.peek().value()))
            && !self.sees_column_change()
        {
            self.advance();
            changes.push(ColumnChange::Type(self.data_type()?));
        }
        while let Some(change) = self.column_change()? {
            changes.push(change);
        }
        if changes.is_empty() {
            return self.expected("TYPE, COMMENT, FIRST, AFTER, SET, DROP or SYNC IDENTITY");
        }
        Ok(changes
            .into_iter()
            .map(|change| (column.clone(), change))
            .collect())
    }

    fn sees_column_change(&self) -> bool {
        self.peek()
            .is_any(&["TYPE", "COMMENT", "FIRST", "AFTER", "SET", "DROP", "SYNC"])
    }

    fn column_change(&mut self) -> Result<Option<ColumnChange>> {
        Ok(Some(if self.eat("TYPE") {
            ColumnChange::Type(self.data_type()?)
        } else if self.eat("COMMENT") {
            ColumnChange::Comment(Some(self.string()?))
        } else if let Some(verb) = self.eat_any(&["SET NOT NULL", "DROP NOT NULL"]) {
            ColumnChange::Nullable(verb.starts_with("DROP"))
        } else if self.eat("SET DEFAULT") {
            ColumnChange::Default(Some(Box::new(self.source_expr()?)))
        } else if self.eat("DROP DEFAULT") {
            ColumnChange::Default(None)
        } else if self.eat("SYNC IDENTITY") {
            ColumnChange::SyncIdentity
        } else {
            self.refuse(&["SET MASK", "DROP MASK"])?;
            return Ok(self.column_position()?.map(ColumnChange::Position));
        }))
    }

    /// Parses from after `COMMENT`.
    pub(super) fn comment_on(&mut self) -> Result<Statement> {
        self.expect("ON")?;
        if self.sees_namespace_kind() {
            let change = CatalogChange::CommentOnNamespace(self.namespace()?, self.comment_text()?);
            return Ok(Statement::Catalog(change));
        }
        if self.eat("COLUMN") {
            let (table, column) = self.column_of_table()?;
            let change = (vec![column], ColumnChange::Comment(self.comment_text()?));
            return Ok(altered(table, Alteration::ChangeColumns(vec![change])));
        }
        if self.eat("VOLUME") {
            return Ok(Statement::Volume(
                self.table_name()?,
                VolumeChange::Comment(self.comment_text()?),
            ));
        }
        if self.relation_kind().is_none() {
            return self.unsupported_object(
                "COMMENT ON",
                "TABLE, VIEW, COLUMN, VOLUME, SCHEMA or CATALOG",
            );
        }
        Ok(altered(
            self.table_name()?,
            Alteration::Comment(self.comment_text()?),
        ))
    }

    fn comment_text(&mut self) -> Result<Option<String>> {
        self.expect("IS")?;
        (!self.eat("NULL")).then(|| self.string()).transpose()
    }
}

fn altered(table: TableName, change: Alteration) -> Statement {
    Statement::AlterTable(Box::new(AlterTable { table, change }))
}

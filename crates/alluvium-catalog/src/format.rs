//! The file format of the catalog's log entries and checkpoints: a header line, then one JSON
//! record per line.
//!
//! Every later release must be able to read what is written here. A new kind of record or a new
//! field needs a higher format number, but only in the files that use it.

use std::fmt::Display;
use std::str::FromStr;

use alluvium_error::{Result, bail};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use url::Url;
use uuid::Uuid;

use crate::{
    Annotations, FileTable, Folder, Loan, Namespace, Notes, Object, QualifiedName, Routine, View,
    errors,
};

/// The highest format that this release reads.
pub(crate) const FORMAT: u64 = 3;

/// Identifies one entry of one catalog's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub number: u64,
    /// Random, to distinguish this entry from a rival writer's, or another log's, of the same
    /// number.
    pub id: Uuid,
}

#[derive(Debug)]
pub(crate) struct File {
    pub position: Position,
    pub records: Vec<Record>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Record {
    CreateTable(Table),
    UpdateTable(Table),
    DropTable {
        #[serde(with = "Text")]
        id: Uuid,
        dropped_ms: u64,
    },
    PutNamespace {
        name: Namespace,
        notes: Notes,
    },
    DropNamespace {
        name: Namespace,
    },
    /// Without a definition, the routine is dropped.
    SetRoutine {
        catalog: String,
        schema: String,
        name: String,
        definition: Option<Box<Routine>>,
    },
    PutVolume(StoredVolume),
    DropVolume {
        #[serde(with = "Text")]
        id: Uuid,
    },
    /// Without a location, the mount is removed.
    SetMount {
        path: String,
        location: Option<String>,
    },
    Annotate {
        object: Object,
        annotations: Annotations,
    },
    PutLoan(Loan),
    DropLoan {
        #[serde(with = "Text")]
        id: Uuid,
    },
}

impl Record {
    pub fn of_routine(name: &QualifiedName, definition: Option<Routine>) -> Self {
        let QualifiedName {
            catalog,
            schema,
            table: name,
        } = name.clone();
        Self::SetRoutine {
            catalog,
            schema,
            name,
            definition: definition.map(Box::new),
        }
    }

    /// The lowest format that has all of this record's fields.
    fn format(&self) -> u64 {
        match self {
            Self::SetRoutine { .. }
            | Self::PutVolume(_)
            | Self::DropVolume { .. }
            | Self::SetMount { .. }
            | Self::Annotate { .. } => 3,
            Self::PutNamespace { notes, .. } if notes.location.is_some() => 3,
            Self::CreateTable(table) | Self::UpdateTable(table)
                if matches!(table.location, Some(Location::ManagedAt(_))) =>
            {
                3
            }
            Self::CreateTable(table) | Self::UpdateTable(table) => match table.view.as_deref() {
                Some(view)
                    if view.legacy
                        || view.adaptation.is_some()
                        || view.collation.is_some()
                        || view.pipeline.is_some() =>
                {
                    3
                }
                Some(view) if view.folder.is_some() => 2,
                _ => 1,
            },
            _ => 1,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    /// Stays the same when the table is renamed.
    #[serde(with = "Text")]
    pub id: Uuid,
    pub catalog: String,
    pub schema: String,
    pub name: String,
    /// A view has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Box<FileTable>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<Box<View>>,
    pub created_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_ms: Option<u64>,
    /// Whether the table can no longer be undropped. Some of its files may already be deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub purged: bool,
}

impl Table {
    pub fn qualified_name(&self) -> QualifiedName {
        QualifiedName::new(&self.catalog, &self.schema, &self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Location {
    /// The folder `tables/<id>/` of the warehouse.
    Managed,
    /// Managed, in the location of its schema or catalog.
    ManagedAt(#[serde(with = "Text")] Url),
    External(#[serde(with = "Text")] Url),
}

impl Location {
    /// `default` is where the folder lies if the warehouse's own folder holds it.
    pub fn of(folder: &Folder, default: &Url) -> Self {
        match folder.managed {
            true if folder.location == *default => Self::Managed,
            true => Self::ManagedAt(folder.location.clone()),
            false => Self::External(folder.location.clone()),
        }
    }

    pub fn folder(&self, default: impl FnOnce() -> Url) -> Folder {
        let location = match self {
            Self::Managed => default(),
            Self::ManagedAt(url) | Self::External(url) => url.clone(),
        };
        Folder {
            location,
            managed: !matches!(self, Self::External(_)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredVolume {
    #[serde(with = "Text")]
    pub id: Uuid,
    pub name: QualifiedName,
    pub location: Location,
    pub comment: Option<String>,
    pub created_ms: u64,
}

/// The part of the header that all formats share, so that a newer format is not mistaken for
/// damage.
#[derive(Deserialize)]
struct AnyHeader {
    format: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format: u64,
    number: u64,
    #[serde(with = "Text")]
    id: Uuid,
    crc32: u32,
}

impl File {
    pub fn encode(&self) -> String {
        let records: Vec<_> = self.records.iter().map(to_json).collect();
        let header = to_json(&Header {
            format: self.records.iter().map(Record::format).fold(1, u64::max),
            number: self.position.number,
            id: self.position.id,
            crc32: checksum(records.iter().map(String::as_str)),
        });
        let lines = std::iter::once(&header).chain(&records);
        lines.flat_map(|line| [line, "\n"]).collect()
    }

    /// Reads the file that is named `file` and should hold the entry or checkpoint `number`.
    pub fn decode(bytes: &[u8], number: u64, file: &str) -> Result<Self> {
        let damaged = |damage| errors::damaged(file, damage);
        let first = bytes
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        if let Ok(AnyHeader { format }) = serde_json::from_slice(first)
            && format > FORMAT
        {
            bail!(
                CATALOG_FORMAT_TOO_NEW,
                "The catalog file {file} has format {format}, and this version of Alluvium reads \
                 formats up to {FORMAT}: upgrade Alluvium"
            );
        }
        let text = str::from_utf8(bytes).map_err(|_| damaged("it is not UTF-8 text".to_owned()))?;
        Self::decode_text(text, number).map_err(damaged)
    }

    /// The error describes the damage, without naming the file.
    fn decode_text(text: &str, number: u64) -> Result<Self, String> {
        let mut lines = text.lines();
        let header: Header = serde_json::from_str(lines.next().unwrap_or_default())
            .map_err(|cause| format!("its first line is not a header ({cause})"))?;
        if header.number != number {
            return Err("it belongs elsewhere in the log, or to another catalog".to_owned());
        }
        if header.crc32 != checksum(lines.clone()) {
            return Err("its checksum does not match".to_owned());
        }
        let records = lines.zip(2..).filter(|(text, _)| !text.is_empty());
        let records = records.map(|(text, line)| {
            serde_json::from_str(text)
                .map_err(|cause| format!("line {line} is not a record ({cause})"))
        });
        Ok(Self {
            position: Position {
                number,
                id: header.id,
            },
            records: records.collect::<Result<_, _>>()?,
        })
    }
}

/// Leaves out line endings, which copying between systems may change.
fn checksum<'a>(lines: impl Iterator<Item = &'a str>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    lines.for_each(|line| hasher.update(line.as_bytes()));
    hasher.finalize()
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings and numbers always serialise")
}

/// For `#[serde(with = "Text")]`: stores a value as a string, by `Display` and `FromStr`.
pub(crate) struct Text;

impl Text {
    pub fn serialize<S: Serializer>(
        value: &impl Display,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
    where
        T: FromStr<Err: Display>,
        D: Deserializer<'de>,
    {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: &str = include_str!("../tests/format-1/_catalog/log/0/2.jsonl");

    #[test]
    fn format_1_is_written_as_it_always_was() {
        for (text, number) in [
            (include_str!("../tests/format-1/_catalog/log/0/1.jsonl"), 1),
            (ENTRY, 2),
            (include_str!("../tests/format-1/every-record.jsonl"), 1),
            (include_str!("../tests/format-1/_catalog/log/0/4.jsonl"), 4),
        ] {
            let file = File::decode(text.as_bytes(), number, "f").unwrap();
            assert_eq!(file.encode(), text.replace("\r\n", "\n"));
        }
    }

    #[test]
    fn a_view_with_a_folder_takes_format_2() {
        let text = include_str!("../tests/format-1/every-record.jsonl");
        let mut file = File::decode(text.as_bytes(), 1, "f").unwrap();
        for record in &mut file.records {
            if let Record::CreateTable(Table {
                view: Some(view), ..
            }) = record
            {
                assert_eq!(view.folder.replace("file:///data/".to_owned()), None);
            }
        }
        let text = file.encode();
        assert!(text.starts_with("{\"format\":2,"), "{text}");
        let read = File::decode(text.as_bytes(), 1, "f").unwrap();
        assert_eq!(read.records, file.records);
    }

    #[test]
    fn no_cut_or_flipped_bit_changes_a_record_unnoticed() {
        let records = File::decode(ENTRY.as_bytes(), 2, "f").unwrap().records;
        let cuts = (0..ENTRY.len()).map(|length| ENTRY.as_bytes()[..length].to_vec());
        let flips = (0..ENTRY.len() * 8).map(|bit| {
            let mut bytes = ENTRY.as_bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for bytes in cuts.chain(flips) {
            if let Ok(file) = File::decode(&bytes, 2, "f") {
                assert_eq!(file.records, records);
            }
        }
    }

    #[test]
    fn line_endings_do_not_matter() {
        let text = ENTRY.replace('\n', "\r\n") + "\r\n";
        assert_eq!(
            File::decode(text.as_bytes(), 2, "f").unwrap().records.len(),
            1
        );
    }

    #[test]
    fn a_newer_format_is_told_from_damage_whatever_follows() {
        let error = File::decode(b"{\"format\":99,\"codec\":\"x\"}\n\xff", 1, "f").unwrap_err();
        assert_eq!(error.class(), alluvium_error::class::CATALOG_FORMAT_TOO_NEW);
    }
}

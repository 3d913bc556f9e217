//! Deletion vectors: the positions of a data file's rows that are no longer in the table
//! (PROTOCOL.md, "Deletion Vectors").
//!
//! A deletion vector file is a version byte followed by each vector's length, data and CRC-32.
//! Length and checksum are big-endian (PROTOCOL.md, "Deletion Vector File Storage Format").

mod bitmap;

use std::fmt::Display;

use alluvium_error::{Error, Result, err};
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{FileLocation, TableLocation, encode_path};

const FILE_VERSION: u8 = 1;
const ENCODED_UUID_LENGTH: usize = 20;
/// The length before a vector's data and the checksum after it.
const FRAME_BYTES: u64 = 8;

/// Where a deletion vector is stored, and how many rows it deletes (PROTOCOL.md,
/// "Deletion Vector Descriptor Schema").
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVectorDescriptor {
    /// `u` for a file in the table named by a UUID, `p` for an absolute path, `i` for inline data.
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
}

impl DeletionVectorDescriptor {
    /// An inline vector of `rows`, or `None` if its size overflows `sizeInBytes`.
    pub(crate) fn inline(rows: &RoaringTreemap) -> Option<Self> {
        let mut data = bitmap::encode(rows);
        let size_in_bytes = data.len().try_into().ok()?;
        data.resize(data.len().next_multiple_of(4), 0);
        Some(Self {
            storage_type: "i".to_owned(),
            path_or_inline_dv: z85::encode(data),
            offset: None,
            size_in_bytes,
            cardinality: rows.len().cast_signed(),
        })
    }

    /// The same vector with an absolute path, so that a table other than `table` can refer to it.
    pub fn absolute(&self, table: &TableLocation) -> Result<Self> {
        Ok(match self.file(table)? {
            Some(file) => Self {
                storage_type: "p".to_owned(),
                path_or_inline_dv: file.url.into(),
                ..self.clone()
            },
            None => self.clone(),
        })
    }

    /// The descriptor for a copy of this vector's file, named `file_name`, in a table's root.
    /// `None` unless the name has the form `deletion_vector_<uuid>.bin`.
    pub fn copied(&self, file_name: &str) -> Option<Self> {
        let id = Uuid::try_parse(
            file_name
                .strip_prefix("deletion_vector_")?
                .strip_suffix(".bin")?,
        )
        .ok()?;
        Some(Self {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(id.as_bytes()),
            ..self.clone()
        })
    }

    /// Distinguishes the successive vectors of one data file (PROTOCOL.md, "Derived Fields").
    pub fn unique_id(&self) -> String {
        let Self {
            storage_type,
            path_or_inline_dv,
            ..
        } = self;
        match self.offset {
            Some(offset) => format!("{storage_type}{path_or_inline_dv}@{offset}"),
            None => format!("{storage_type}{path_or_inline_dv}"),
        }
    }

    /// The file that holds the vector, unless it is inline.
    pub fn file(&self, table: &TableLocation) -> Result<Option<FileLocation>> {
        let malformed = |reason: &str| damaged(self.unique_id(), reason);
        match self.storage_type.as_str() {
            "i" => Ok(None),
            "p" => table.resolve(&self.path_or_inline_dv).map(Some),
            "u" => {
                let path = relative_path(&self.path_or_inline_dv)
                    .ok_or_else(|| malformed("it names no UUID"))?;
                table.resolve(&encode_path(&path)).map(Some)
            }
            _ => Err(malformed("its storage type is unknown")),
        }
    }

    /// Reads the deleted positions, checking them against the checksum and the cardinality.
    pub async fn load(&self, table: &TableLocation) -> Result<RoaringTreemap> {
        let Some(file) = self.file(table)? else {
            return self
                .decode_inline()
                .map_err(|reason| damaged("inline in the log", reason));
        };
        let fail = |reason: String| damaged(format!("in {}", file.url), reason);
        let start = u64::try_from(self.offset.unwrap_or(1));
        let (Ok(start), Ok(size)) = (start, u64::try_from(self.size_in_bytes)) else {
            return Err(fail("its offset or size is negative".to_owned()));
        };
        match file
            .store
            .get_range(&file.path, start..start + size + FRAME_BYTES)
            .await
        {
            Ok(frame) => self.decode_frame(&frame).map_err(fail),
            Err(object_store::Error::NotFound { .. }) => Err(err!(
                DELTA_DELETION_VECTOR_MISSING,
                "the deletion vector file {} is missing; VACUUM may have removed it",
                file.url
            )),
            Err(error) => match file.store.head(&file.path).await {
                Ok(meta) if meta.size <= start => Err(fail("the file is cut short".to_owned())),
                _ => Err(error.into()),
            },
        }
    }

    fn decode_inline(&self) -> Result<RoaringTreemap, String> {
        let padded = z85::decode(&self.path_or_inline_dv).map_err(|error| error.to_string())?;
        let data = usize::try_from(self.size_in_bytes)
            .ok()
            .and_then(|size| padded.get(..size));
        self.decode(data.ok_or("it is shorter than its recorded size")?)
    }

    fn decode_frame(&self, frame: &[u8]) -> Result<RoaringTreemap, String> {
        let parts = frame
            .split_first_chunk()
            .and_then(|(length, rest)| Some((length, rest.split_last_chunk()?)));
        let Some((length, (data, checksum))) =
            parts.filter(|(_, (data, _))| Ok(data.len()) == self.size_in_bytes.try_into())
        else {
            return Err("the file is cut short".to_owned());
        };
        if i32::from_be_bytes(*length) != self.size_in_bytes {
            return Err("its size differs from the one in the log".to_owned());
        }
        if u32::from_be_bytes(*checksum) != crc32fast::hash(data) {
            return Err("its checksum is wrong".to_owned());
        }
        self.decode(data)
    }

    fn decode(&self, data: &[u8]) -> Result<RoaringTreemap, String> {
        let rows =
            bitmap::decode(data).map_err(|error| format!("its bitmap does not decode: {error}"))?;
        if Ok(rows.len()) != self.cardinality.try_into() {
            return Err(format!(
                "it holds {} rows, but its cardinality is {}",
                rows.len(),
                self.cardinality
            ));
        }
        Ok(rows)
    }
}

/// Loads `vector`, or returns an empty set for a file that has none.
pub async fn load_or_empty(
    vector: Option<&DeletionVectorDescriptor>,
    table: &TableLocation,
) -> Result<RoaringTreemap> {
    match vector {
        Some(vector) => vector.load(table).await,
        None => Ok(RoaringTreemap::new()),
    }
}

/// The relative path of a `u` vector, which is encoded as an optional folder followed by a Z85 UUID
/// (PROTOCOL.md, "Derived Fields").
fn relative_path(encoded: &str) -> Option<String> {
    let (folder, id) = encoded.split_at_checked(encoded.len().checked_sub(ENCODED_UUID_LENGTH)?)?;
    let name = file_name(Uuid::from_slice(&z85::decode(id).ok()?).ok()?);
    Some(if folder.is_empty() {
        name
    } else {
        format!("{}/{name}", folder.trim_end_matches('/'))
    })
}

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

fn damaged(vector: impl Display, reason: impl Display) -> Error {
    err!(
        DELTA_DELETION_VECTOR_DAMAGED,
        "the deletion vector {vector} is damaged: {reason}"
    )
}

/// Gathers deletion vectors into one new file in the table's root.
#[derive(Debug)]
pub struct DeletionVectorWriter {
    table: TableLocation,
    id: Uuid,
    contents: Vec<u8>,
}

impl DeletionVectorWriter {
    pub fn new(table: &TableLocation) -> Self {
        Self {
            table: table.clone(),
            id: Uuid::new_v4(),
            contents: vec![FILE_VERSION],
        }
    }

    /// Adds a vector. Its descriptor can be loaded once [`Self::finish`] has returned.
    pub fn push(&mut self, rows: &RoaringTreemap) -> Result<DeletionVectorDescriptor> {
        let data = bitmap::encode(rows);
        let too_large = |_| {
            err!(
                DELTA_DELETION_VECTOR_TOO_LARGE,
                "deletion vectors of {} bytes do not fit in one file",
                self.contents.len() + data.len()
            )
        };
        let descriptor = DeletionVectorDescriptor {
            storage_type: "u".to_owned(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(self.contents.len().try_into().map_err(too_large)?),
            size_in_bytes: data.len().try_into().map_err(too_large)?,
            cardinality: rows.len().cast_signed(),
        };
        self.contents.extend(descriptor.size_in_bytes.to_be_bytes());
        self.contents.extend(&data);
        self.contents.extend(crc32fast::hash(&data).to_be_bytes());
        Ok(descriptor)
    }

    /// The bytes held in memory so far.
    pub fn size(&self) -> usize {
        self.contents.len()
    }

    /// Writes the file, unless no vector was added.
    pub async fn finish(self) -> Result<()> {
        if self.contents != [FILE_VERSION] {
            let path = self.table.root().clone().join(file_name(self.id));
            self.table.store().put(&path, self.contents.into()).await?;
        }
        Ok(())
    }
}

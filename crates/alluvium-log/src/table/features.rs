//! Table features: which ones a protocol requires, and which of them we implement (PROTOCOL.md,
//! "Table Features").
//!
//! A protocol lists its features from reader version 3 and writer version 7 on. Lower, legacy
//! versions imply a fixed set instead (PROTOCOL.md, "Writer Version Requirements").

use std::collections::BTreeSet;

use alluvium_error::{Result, bail};

use super::properties as key;
use crate::{Protocol, errors};

const LISTED_READER_VERSION: i32 = 3;
const LISTED_WRITER_VERSION: i32 = 7;

/// A table feature that we know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feature {
    name: &'static str,
    /// Whether readers must understand it too.
    for_readers: bool,
    /// The writer version that implied it before features were listed.
    legacy_writer_version: Option<i32>,
}

impl Feature {
    pub const APPEND_ONLY: Self = Self::writer("appendOnly").implied_by(2);
    pub const INVARIANTS: Self = Self::writer("invariants").implied_by(2);
    pub const CHECK_CONSTRAINTS: Self = Self::writer("checkConstraints").implied_by(3);
    pub const CHANGE_DATA_FEED: Self = Self::writer("changeDataFeed").implied_by(4);
    pub const GENERATED_COLUMNS: Self = Self::writer("generatedColumns").implied_by(4);
    pub const COLLATIONS: Self = Self::writer("collations");
    pub const COLUMN_MAPPING: Self = Self::reader("columnMapping").implied_by(5);
    pub const IDENTITY_COLUMNS: Self = Self::writer("identityColumns").implied_by(6);
    pub const COLUMN_DEFAULTS: Self = Self::writer("allowColumnDefaults");
    pub const DELETION_VECTORS: Self = Self::reader("deletionVectors");
    pub const DOMAIN_METADATA: Self = Self::writer("domainMetadata");
    pub const ROW_TRACKING: Self = Self::writer("rowTracking");
    pub const CLUSTERING: Self = Self::writer("clustering");
    pub const IN_COMMIT_TIMESTAMP: Self = Self::writer("inCommitTimestamp");
    pub const TIMESTAMP_NTZ: Self = Self::reader("timestampNtz");
    pub const TYPE_WIDENING: Self = Self::reader("typeWidening");
    pub const V2_CHECKPOINT: Self = Self::reader("v2Checkpoint");
    pub const INTERVAL_TYPES: Self = Self::reader("intervalTypes");
    pub const VARIANT: Self = Self::reader("variantType");
    pub const CHECKPOINT_PROTECTION: Self = Self::writer("checkpointProtection");
    pub const VACUUM_PROTOCOL_CHECK: Self = Self::reader("vacuumProtocolCheck");
    pub(crate) const VARIANT_SHREDDING: Self = Self::reader("variantShredding");

    const KNOWN: [Self; 23] = [
        Self::APPEND_ONLY,
        Self::INVARIANTS,
        Self::CHECK_CONSTRAINTS,
        Self::CHANGE_DATA_FEED,
        Self::GENERATED_COLUMNS,
        Self::COLUMN_MAPPING,
        Self::IDENTITY_COLUMNS,
        Self::COLUMN_DEFAULTS,
        Self::DELETION_VECTORS,
        Self::DOMAIN_METADATA,
        Self::ROW_TRACKING,
        Self::CLUSTERING,
        Self::IN_COMMIT_TIMESTAMP,
        Self::TIMESTAMP_NTZ,
        Self::TYPE_WIDENING,
        Self::V2_CHECKPOINT,
        Self::INTERVAL_TYPES,
        Self::VARIANT,
        // Writers may always write variants unshredded (PROTOCOL.md,
        // "Writer Requirements for Variant Shredding").
        Self::VARIANT_SHREDDING,
        Self::VACUUM_PROTOCOL_CHECK,
        Self::CHECKPOINT_PROTECTION,
        // Writable only with collations in top-level data columns: see `check_writer_features`.
        Self::COLLATIONS,
        Self::writer("collations-preview"),
    ];

    const fn writer(name: &'static str) -> Self {
        Self {
            name,
            for_readers: false,
            legacy_writer_version: None,
        }
    }

    const fn reader(name: &'static str) -> Self {
        Self {
            for_readers: true,
            ..Self::writer(name)
        }
    }

    const fn implied_by(self, writer_version: i32) -> Self {
        Self {
            legacy_writer_version: Some(writer_version),
            ..self
        }
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn is_for_readers(self) -> bool {
        self.for_readers
    }

    /// The table properties that enable or configure this feature.
    pub(super) fn properties(self) -> &'static [&'static str] {
        match self {
            Self::APPEND_ONLY => &[key::APPEND_ONLY],
            Self::CHANGE_DATA_FEED => &[key::CHANGE_DATA_FEED, key::CHANGE_DATA_CAPTURE],
            Self::CHECKPOINT_PROTECTION => &[key::PROTECTED_BEFORE],
            Self::COLUMN_MAPPING => &[key::COLUMN_MAPPING_MODE, key::MAX_COLUMN_ID],
            Self::DELETION_VECTORS => &[key::DELETION_VECTORS],
            Self::IN_COMMIT_TIMESTAMP => &[key::IN_COMMIT_TIMESTAMPS],
            Self::ROW_TRACKING => &[
                key::ROW_TRACKING,
                key::ROW_TRACKING_SUSPENDED,
                key::ROW_ID_COLUMN,
                key::ROW_COMMIT_VERSION_COLUMN,
            ],
            Self::TYPE_WIDENING => &[key::TYPE_WIDENING],
            Self::V2_CHECKPOINT => &[key::CHECKPOINT_POLICY],
            _ => &[],
        }
    }

    /// Looks up a feature by name, ignoring case. Also accepts names such as
    /// `typeWidening-preview`.
    pub fn named(name: &str) -> Option<Self> {
        let name = match name {
            "typeWidening-preview" | "variantType-preview" | "variantShredding-preview" => {
                name.trim_end_matches("-preview")
            }
            _ => name,
        };
        Self::KNOWN
            .into_iter()
            .find(|feature| feature.name.eq_ignore_ascii_case(name))
    }
}

impl Protocol {
    /// A protocol whose versions imply its features.
    pub(crate) fn legacy(min_reader_version: i32, min_writer_version: i32) -> Self {
        Self {
            min_reader_version,
            min_writer_version,
            reader_features: None,
            writer_features: None,
        }
    }

    /// Whether the protocol lists or implies `feature`. A property may still have to enable it
    /// (PROTOCOL.md, "Supported Features").
    pub fn supports(&self, feature: Feature) -> bool {
        self.listed()
            .any(|name| Feature::named(name) == Some(feature))
            || self.implies(feature)
    }

    /// The names of all the features that the protocol lists or implies, sorted.
    pub fn feature_names(&self) -> BTreeSet<&str> {
        let implied = Feature::KNOWN
            .into_iter()
            .filter(|feature| self.implies(*feature));
        self.listed()
            .chain(implied.map(|feature| feature.name))
            .collect()
    }

    fn listed(&self) -> impl Iterator<Item = &str> {
        self.reader_features
            .iter()
            .chain(&self.writer_features)
            .flatten()
            .map(String::as_str)
    }

    fn implies(&self, feature: Feature) -> bool {
        let by_writer = feature
            .legacy_writer_version
            .is_some_and(|since| (since..LISTED_WRITER_VERSION).contains(&self.min_writer_version));
        by_writer && (!feature.for_readers || self.min_reader_version >= 2)
    }

    pub(crate) fn check_readable(&self) -> Result<()> {
        check_version("reader", self.min_reader_version, LISTED_READER_VERSION)?;
        let features = unknown(&self.reader_features);
        if features.is_empty() {
            Ok(())
        } else {
            Err(errors::unsupported_reader_features(&features))
        }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        check_version("writer", self.min_writer_version, LISTED_WRITER_VERSION)?;
        let features = unknown(&self.writer_features);
        if features.is_empty() {
            Ok(())
        } else {
            Err(errors::unsupported_writer_features(&features))
        }
    }

    /// The lowest protocol with all of this one's features except `dropped`. Features keep their
    /// spelling, such as a `-preview` suffix.
    pub(crate) fn without(&self, dropped: Feature) -> Self {
        let mut names = self.feature_names();
        names.retain(|name| Feature::named(name) != Some(dropped));
        let lowest = Self::legacy(1, 1);
        lowest.with_names(&lowest, names)
    }

    /// This protocol plus the features of `other`, which keep the spelling that they have there.
    pub(crate) fn merged(&self, other: &Self) -> Self {
        let mut names = other.feature_names();
        names.retain(|name| Feature::named(name).is_none_or(|feature| !self.supports(feature)));
        names.extend(self.feature_names());
        self.with_names(&Self::legacy(1, 1), names)
    }

    /// The lowest protocol from this one on that implies all of `features`. This one if none does.
    pub(crate) fn implying(self, features: &[Feature]) -> Self {
        let versions = features.iter().map(|feature| feature.legacy_writer_version);
        let Some(writer) = versions
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().max())
        else {
            return self;
        };
        let reader = if features.contains(&Feature::COLUMN_MAPPING) {
            2
        } else {
            1
        };
        Self::legacy(
            reader.max(self.min_reader_version),
            writer.max(self.min_writer_version),
        )
    }

    /// The lowest protocol that supports this one's features, those that the versions of `floor`
    /// imply, and `needed`.
    pub(crate) fn upgraded(&self, floor: &Self, needed: &[Feature]) -> Self {
        let mut names = self.feature_names();
        let implied = Feature::KNOWN
            .into_iter()
            .filter(|feature| floor.implies(*feature));
        let missing = needed
            .iter()
            .copied()
            .chain(implied)
            .filter(|feature| !self.supports(*feature));
        names.extend(missing.map(|feature| feature.name));
        self.with_names(floor, names)
    }

    /// The lowest protocol with exactly the features `names`, and versions no lower than those of
    /// `self` and `floor`. It is a legacy protocol if one implies exactly that set.
    fn with_names(&self, floor: &Self, names: BTreeSet<&str>) -> Self {
        let for_readers =
            |name: &&str| Feature::named(name).is_some_and(|feature| feature.for_readers);
        let reader_names: Vec<&str> = names.iter().copied().filter(for_readers).collect();
        let reader_version = match reader_names[..] {
            [] => 1,
            [only] if only == Feature::COLUMN_MAPPING.name => 2,
            _ => LISTED_READER_VERSION,
        };
        let reader_version = reader_version
            .max(self.min_reader_version)
            .max(floor.min_reader_version);
        let lowest_writer = self.min_writer_version.max(floor.min_writer_version);
        if names == self.feature_names()
            && (reader_version, lowest_writer) == (self.min_reader_version, self.min_writer_version)
        {
            return self.clone();
        }

        let lists_readers = reader_version == LISTED_READER_VERSION;
        let legacy = (lowest_writer..LISTED_WRITER_VERSION)
            .map(|writer_version| Self::legacy(reader_version, writer_version))
            .find(|legacy| !lists_readers && legacy.feature_names() == names);
        legacy.unwrap_or_else(|| Self {
            min_reader_version: reader_version,
            min_writer_version: LISTED_WRITER_VERSION,
            reader_features: lists_readers
                .then(|| reader_names.into_iter().map(String::from).collect()),
            writer_features: Some(names.into_iter().map(String::from).collect()),
        })
    }
}

fn check_version(role: &'static str, version: i32, newest: i32) -> Result<()> {
    if version > newest || version < 0 {
        bail!(
            DELTA_INVALID_PROTOCOL_VERSION,
            "the table's protocol asks for {role} version {version}, and versions 1 to {newest} \
             are supported"
        );
    }
    Ok(())
}

fn unknown(listed: &Option<Vec<String>>) -> Vec<String> {
    listed
        .iter()
        .flatten()
        .filter(|name| Feature::named(name).is_none())
        .cloned()
        .collect()
}

//! Errors of statements, and how to find the class of any of Alluvium's errors.

use std::error::Error as StdError;
use std::fmt::Display;

use datafusion::error::DataFusionError;

/// The stable class of an error that Alluvium raised, however DataFusion wrapped it.
///
/// It is Spark's or Delta's name where they have one, such as `DIVIDE_BY_ZERO`. Errors of
/// DataFusion itself have none.
pub fn error_class(error: &DataFusionError) -> Option<&'static str> {
    classified(error).map(|(class, _)| class)
}

/// The text to show a user, without DataFusion's wrappers.
pub fn error_message(error: &DataFusionError) -> String {
    match classified(error) {
        Some((_, cause)) => cause.to_string(),
        None => error.strip_backtrace(),
    }
}

type Cause<'a> = &'a (dyn StdError + 'static);

fn classified(error: &DataFusionError) -> Option<(&'static str, Cause<'_>)> {
    let mut causes = std::iter::successors(Some(error as Cause), |cause| (*cause).source());
    causes.find_map(|cause| Some((class_of(cause)?, cause)))
}

fn class_of(cause: Cause) -> Option<&'static str> {
    macro_rules! first_class {
        ($($error:ty),*) => { None$(.or_else(|| cause.downcast_ref().map(<$error>::class)))* };
    }
    first_class!(
        Error,
        alluvium_catalog::Error,
        alluvium_exec::change::ChangeError,
        alluvium_exec::scan::ScanError,
        alluvium_exec::write::WriteError,
        alluvium_log::Error,
        alluvium_spark::Error,
        alluvium_sql::Error
    )
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("[{class}] Alluvium is not installed on this session; call alluvium::install first", class = self.class())]
    NotInstalled,
    #[error("[{class}] Alluvium is already installed on this session", class = self.class())]
    AlreadyInstalled,
    #[error("[{class}] this session has no warehouse to keep named tables in; give it one, or name the table as delta.`path`", class = self.class())]
    NoWarehouse,
    #[error("[{class}] this session is read-only, and cannot run {0}", class = self.class())]
    ReadOnly(String),
    #[error("[{class}] {0} is not possible in DataFusion's own SQL; use delta_sql", class = self.class())]
    NeedsDeltaSql(&'static str),
    #[error("[{class}] {0} is not supported", class = self.class())]
    Unsupported(String),
    #[error("[{class}] {key} cannot be {value}; Alluvium supports {expected}", class = self.class())]
    InvalidSetting {
        key: String,
        value: String,
        expected: String,
    },
    #[error("[{class}] the machine's time zone is unknown; name a zone", class = self.class())]
    UnknownLocalZone,
    #[error("[{class}] '{path}' is not a usable path: {reason}", class = self.class())]
    InvalidPath { path: String, reason: String },
    #[error("[{class}] there is no Parquet file at {0}", class = self.class())]
    PathNotFound(String),
    #[error("[{class}] {0} is a Delta table, whose folder holds removed rows too; read it as delta.`{0}`", class = self.class())]
    DeltaAsParquet(String),
    #[error("[{class}] {file} cannot be read as Parquet: {cause}", class = self.class())]
    UnreadableParquet { file: String, cause: String },
    #[error("[{class}] column {column} is {found} in {file}, but {others} in other files", class = self.class())]
    ConflictingFiles {
        file: String,
        column: String,
        found: String,
        others: String,
    },
    #[error("[{class}] the folders of {0} and {1} name different partition columns", class = self.class())]
    ConflictingFolders(String, String),
    #[error("[{class}] the table or view {name} does not exist{hint}", class = self.class())]
    TableNotFound { name: String, hint: String },
    #[error("[{class}] the table {0} already exists; use IF NOT EXISTS or OR REPLACE", class = self.class())]
    TableExists(String),
    #[error("[{class}] the temporary view {0} already exists; use OR REPLACE", class = self.class())]
    ViewExists(String),
    #[error("[{class}] {0} is not a Delta table, and this statement needs one", class = self.class())]
    NotATable(String),
    #[error("[{class}] {0} is a table; use DROP TABLE", class = self.class())]
    NotAView(String),
    #[error("[{class}] a view cannot read itself: {0}", class = self.class())]
    RecursiveView(String),
    #[error("[{class}] the view {0} lies more than {1} views deep", class = self.class())]
    ViewTooDeep(String, usize),
    #[error("[{class}] the view {0} names {1} columns, but its query has {2}", class = self.class())]
    ViewArity(String, usize, usize),
    #[error("[{class}] there is no table function {0}", class = self.class())]
    UnknownTableFunction(String),
    #[error("[{class}] table_changes takes a table's name, a first version and maybe a last version", class = self.class())]
    TableChangesArguments,
    #[error("[{class}] {0} is not a Delta table, so it has no versions to travel to", class = self.class())]
    TimeTravelOnOther(String),
    #[error("[{class}] {0} is not a version; give a whole number", class = self.class())]
    InvalidVersion(String),
    #[error("[{class}] {0} is not a timestamp; give one such as '2025-01-31 12:00:00'", class = self.class())]
    InvalidTimestamp(String),
    #[error("[{class}] the columns of {0} have changed since this plan, view or registration was made; make it again", class = self.class())]
    SchemaChanged(String),
    #[error("[{class}] the table is at {0}, but LOCATION says {1}", class = self.class())]
    LocationMismatch(String, String),
    #[error("[{class}] {0} already holds files; choose an empty folder", class = self.class())]
    LocationInUse(String),
    #[error("[{class}] {0} lies among the warehouse's managed tables, whose folders DROP TABLE deletes; choose another", class = self.class())]
    LocationOverlap(String),
    #[error("[{class}] another writer has just created {0}; run the statement again", class = self.class())]
    CreatedMeanwhile(String),
    #[error("[{class}] {0} is reserved, and cannot be a table property", class = self.class())]
    ReservedProperty(String),
    #[error("[{class}] there is no setting {0}; did you mean {1}?", class = self.class())]
    MiscasedSetting(String, &'static str),
    #[error("[{class}] the generated column {column} is {declared}, but its expression gives {found}; add a CAST", class = self.class())]
    GeneratedType {
        column: String,
        declared: String,
        found: String,
    },
    #[error("[{class}] the statement and the table at that location have different {what}: ({stated}) and ({found})", class = self.class())]
    AdoptionMismatch {
        what: &'static str,
        stated: String,
        found: String,
    },
    #[error("[{class}] {0} needs columns, a query, or the LOCATION of an existing Delta table", class = self.class())]
    NoColumns(String),
    #[error("[{class}] a table named by its path has no catalog entry to drop; delete the folder {0} instead", class = self.class())]
    DropPath(String),
    #[error("[{class}] a Delta table cannot hold a column of type {0}", class = self.class())]
    UnsupportedColumnType(String),
    #[error("[{class}] the generated column {0} must be deterministic, and cannot use a generated column", class = self.class())]
    InvalidGeneratedColumn(String),
    #[error("[{class}] the table has no property {0}; use IF EXISTS", class = self.class())]
    UnsetMissingProperty(String),
    #[error("[{class}] {0} is not partitioned", class = self.class())]
    NotPartitioned(String),
    #[error("[{class}] {0} is not a partition column of {1}", class = self.class())]
    NotAPartitionColumn(String, String),
    #[error("[{class}] the table has no column or field {name}{hint}", class = self.class())]
    ColumnNotFound { name: String, hint: String },
    #[error("[{class}] the column {0} is named twice", class = self.class())]
    DuplicateColumn(String),
    #[error("[{class}] the source has more than one column named {0}", class = self.class())]
    AmbiguousColumn(String),
    #[error("[{class}] * needs every column of the table, but the source has no {0}", class = self.class())]
    MissingSourceColumn(String),
    #[error("[{class}] {0} is assigned twice, or together with the struct around it", class = self.class())]
    AssignedTwice(String),
    #[error("[{class}] {0} cannot be assigned, because {1} is not a struct", class = self.class())]
    NotAStruct(String, String),
    #[error("[{class}] INSERT takes whole columns, and {0} is a nested field", class = self.class())]
    NestedInsert(String),
    #[error("[{class}] INSERT into {table} needs a value for each of ({columns}), but has {given}", class = self.class())]
    InsertArity {
        table: String,
        columns: String,
        given: usize,
    },
    #[error("[{class}] '{value}' is longer than the {length} characters that column {column} allows", class = self.class())]
    StringTooLong {
        column: String,
        value: String,
        length: u32,
    },
}

impl Error {
    pub fn class(&self) -> &'static str {
        match self {
            Self::NotInstalled => "ALLUVIUM_NOT_INSTALLED",
            Self::AlreadyInstalled => "ALLUVIUM_ALREADY_INSTALLED",
            Self::NoWarehouse => "ALLUVIUM_NO_WAREHOUSE",
            Self::ReadOnly(..) => "ALLUVIUM_READ_ONLY",
            Self::NeedsDeltaSql(..) => "UNSUPPORTED_FEATURE",
            Self::Unsupported(..) => "UNSUPPORTED_FEATURE",
            Self::InvalidSetting { .. } => "INVALID_CONF_VALUE",
            Self::UnknownLocalZone => "INVALID_TIMEZONE",
            Self::InvalidPath { .. } => "INVALID_LOCATION",
            Self::PathNotFound(..) => "PATH_NOT_FOUND",
            Self::DeltaAsParquet(..) => "DELTA_INVALID_FORMAT",
            Self::UnreadableParquet { .. } => "FAILED_READ_FILE",
            Self::ConflictingFiles { .. } => "CANNOT_MERGE_SCHEMAS",
            Self::ConflictingFolders(..) => "CONFLICTING_PARTITION_COLUMN_NAMES",
            Self::TableNotFound { .. } => "TABLE_OR_VIEW_NOT_FOUND",
            Self::TableExists(..) => "TABLE_OR_VIEW_ALREADY_EXISTS",
            Self::ViewExists(..) => "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS",
            Self::NotATable(..) => "EXPECT_TABLE_NOT_VIEW",
            Self::NotAView(..) => "WRONG_COMMAND_FOR_OBJECT_TYPE",
            Self::RecursiveView(..) => "RECURSIVE_VIEW",
            Self::ViewTooDeep(..) => "VIEW_EXCEED_MAX_NESTED_DEPTH",
            Self::ViewArity(..) => "CREATE_VIEW_COLUMN_ARITY_MISMATCH",
            Self::UnknownTableFunction(..) => "UNRESOLVABLE_TABLE_VALUED_FUNCTION",
            Self::TableChangesArguments => "INCORRECT_NUMBER_OF_ARGUMENTS",
            Self::TimeTravelOnOther(..) => "UNSUPPORTED_FEATURE",
            Self::InvalidVersion(..) => "DELTA_TIME_TRAVEL_INVALID_BEGIN_VALUE",
            Self::InvalidTimestamp(..) => "INVALID_TIME_TRAVEL_TIMESTAMP_EXPR",
            Self::SchemaChanged(..) => "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS",
            Self::LocationMismatch(..) => "DELTA_TABLE_LOCATION_MISMATCH",
            Self::LocationInUse(..) => "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
            Self::LocationOverlap(..) => "LOCATION_OVERLAP",
            Self::CreatedMeanwhile(..) => "DELTA_CONCURRENT_WRITE",
            Self::ReservedProperty(..) => "UNSUPPORTED_FEATURE",
            Self::MiscasedSetting(..) => "SQL_CONF_NOT_FOUND",
            Self::GeneratedType { .. } => "DELTA_GENERATED_COLUMNS_EXPR_TYPE_MISMATCH",
            Self::AdoptionMismatch { .. } => "DELTA_CREATE_TABLE_SCHEME_MISMATCH",
            Self::NoColumns(..) => "DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_TXN_LOG",
            Self::DropPath(..) => "UNSUPPORTED_FEATURE",
            Self::UnsupportedColumnType(..) => "DELTA_UNSUPPORTED_DATA_TYPES",
            Self::InvalidGeneratedColumn(..) => "UNSUPPORTED_EXPRESSION_GENERATED_COLUMN",
            Self::UnsetMissingProperty(..) => "DELTA_UNSET_NON_EXISTENT_PROPERTY",
            Self::NotPartitioned(..) => "INVALID_PARTITION_OPERATION",
            Self::NotAPartitionColumn(..) => "NON_PARTITION_COLUMN",
            Self::ColumnNotFound { .. } => "UNRESOLVED_COLUMN",
            Self::DuplicateColumn(..) => "COLUMN_ALREADY_EXISTS",
            Self::AmbiguousColumn(..) => "AMBIGUOUS_REFERENCE",
            Self::MissingSourceColumn(..) => "DELTA_MERGE_UNRESOLVED_EXPRESSION",
            Self::AssignedTwice(..) => "DELTA_CONFLICT_SET_COLUMN",
            Self::NotAStruct(..) => "DELTA_UNSUPPORTED_FIELD_UPDATE_NON_STRUCT",
            Self::NestedInsert(..) => "DELTA_NESTED_FIELDS_NOT_SUPPORTED",
            Self::InsertArity { .. } => "INSERT_COLUMN_ARITY_MISMATCH",
            Self::StringTooLong { .. } => "DELTA_EXCEED_CHAR_VARCHAR_LIMIT",
        }
    }

    pub fn unsupported(what: impl Into<String>) -> DataFusionError {
        Self::Unsupported(what.into()).into()
    }

    pub fn invalid_path(path: impl Display, reason: impl Display) -> DataFusionError {
        let (path, reason) = (path.to_string(), reason.to_string());
        Self::InvalidPath { path, reason }.into()
    }

    pub fn table_not_found(name: impl Display, nearest: Option<&str>) -> DataFusionError {
        let (name, hint) = (name.to_string(), hint(nearest));
        Self::TableNotFound { name, hint }.into()
    }

    pub fn column_not_found<'a>(
        name: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> DataFusionError {
        let (name, hint) = (name.to_owned(), hint(nearest(name, known).as_deref()));
        Self::ColumnNotFound { name, hint }.into()
    }
}

pub(crate) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    alluvium_spark::nearest_names(name, known)
        .into_iter()
        .next()
}

fn hint(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |name| format!("; did you mean {name}?"))
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        alluvium_exec::external(error)
    }
}

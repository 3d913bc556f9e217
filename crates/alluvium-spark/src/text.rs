//! Spark's reading of text, JSON and XML as values, for the readers of files.

pub use crate::cast::parse::{boolean, datetime, decimal, float, time_of_day};
pub use crate::functions::{
    Json, JsonReader, Shape, Syntax, TimePatterns, Wanted, XmlColumn, XmlReader, XmlRows,
};

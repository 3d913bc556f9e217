//! The patterns that the options of a reader give for dates and times.

use arrow::datatypes::DataType;
use datafusion::error::Result;

use super::pattern::Pattern;
use crate::Tz;

/// The patterns that options give for dates and times, and the zone of those that name none.
#[derive(Debug)]
pub struct TimePatterns {
    /// For DATE, TIMESTAMP and TIMESTAMP_NTZ.
    pub(crate) patterns: [Option<Pattern>; 3],
    pub zone: Tz,
}

impl TimePatterns {
    pub fn new(texts: [Option<&str>; 3], zone: Tz) -> Result<Self> {
        let [date, instant, local] = texts.map(|text| text.map(Pattern::for_parsing).transpose());
        Ok(Self {
            patterns: [date?, instant?, local?],
            zone,
        })
    }

    pub fn has_pattern_for(&self, data_type: &DataType) -> bool {
        match data_type {
            DataType::Date32 => self.patterns[0].is_some(),
            _ => self.patterns[1..].iter().any(Option::is_some),
        }
    }

    /// By the first pattern that fits: the wall-clock time, its zone, and whether it is a timestamp.
    pub fn parse(&self, text: &str) -> Option<(i64, Option<Tz>, bool)> {
        self.patterns
            .iter()
            .enumerate()
            .find_map(|(index, pattern)| {
                let (local, zone) = pattern.as_ref()?.parse(text)?;
                Some((local, zone, index > 0))
            })
    }
}

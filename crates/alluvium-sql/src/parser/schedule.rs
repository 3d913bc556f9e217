//! `SCHEDULE` and `TRIGGER ON UPDATE`.

use std::time::Duration;

use alluvium_error::Result;

use super::Parser;
use super::pipelines::pipeline;
use crate::{Pipeline, Schedule, Statement, TableName};

const UNITS: [(&str, u64); 5] = [
    ("SECOND", 1),
    ("MINUTE", 60),
    ("HOUR", 3600),
    ("DAY", 86_400),
    ("WEEK", 604_800),
];

impl Parser<'_> {
    /// The clause as written, if one comes next.
    pub(super) fn schedule_text(&mut self) -> Result<Option<String>> {
        let first = self.at;
        if !self.peek().is_any(&["SCHEDULE", "TRIGGER"]) {
            return Ok(None);
        }
        self.schedule()?;
        Ok(Some(self.text_since(first).to_owned()))
    }

    pub(crate) fn schedule(&mut self) -> Result<Schedule> {
        if self.eat("TRIGGER") {
            self.expect("ON UPDATE")?;
            let pause = self.after("AT MOST EVERY", |p| match p.literal()? {
                Some(interval) => Ok(Box::new(interval)),
                None => p.expected("an interval, such as INTERVAL 5 MINUTES"),
            })?;
            return Ok(Schedule::OnUpdate(pause));
        }
        self.expect("SCHEDULE")?;
        self.eat("REFRESH");
        if self.eat("CRON") {
            return Ok(Schedule::Cron(
                self.string()?,
                self.after("AT TIME ZONE", Self::string)?,
            ));
        } else if !self.eat("EVERY") {
            return self.expected("EVERY or CRON");
        }
        let count: u32 = self.integer()?;
        match UNITS
            .into_iter()
            .find(|(unit, _)| self.eat(unit) || self.eat(&format!("{unit}S")))
        {
            Some((_, seconds)) => Ok(Schedule::Every(Duration::from_secs(seconds) * count)),
            None => self.expected("HOURS, DAYS or WEEKS"),
        }
    }

    /// What follows the table in an `ALTER`, if it is about the schedule.
    pub(super) fn schedule_change(&mut self, table: &TableName) -> Result<Option<Statement>> {
        let kinds = [
            "SCHEDULE REFRESH",
            "SCHEDULE EVERY",
            "SCHEDULE CRON",
            "TRIGGER ON",
        ];
        let sets = |verb| {
            kinds
                .iter()
                .any(|kind| self.sees(&format!("{verb} {kind}")))
        };
        let schedule = if sets("ADD") || sets("ALTER") {
            self.advance();
            self.schedule_text()?
        } else if self.eat("DROP SCHEDULE") {
            None
        } else {
            return Ok(None);
        };
        Ok(Some(pipeline(Pipeline::Schedule(table.clone(), schedule))))
    }
}

//! Identity columns, whose values the writer generates as `start + k * step` (PROTOCOL.md,
//! "Identity Columns").

use serde_json::Value;

use super::StructField;

const START: &str = "delta.identity.start";
const STEP: &str = "delta.identity.step";
const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";
const ALLOW_EXPLICIT_INSERT: &str = "delta.identity.allowExplicitInsert";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    pub start: i64,
    pub step: i64,
    /// The last value that was generated.
    pub high_water_mark: Option<i64>,
    pub allows_explicit_values: bool,
}

impl Identity {
    /// The next value to generate, after skipping `skipped` values. It may overflow BIGINT, which
    /// the caller must check.
    pub fn value(&self, skipped: u64) -> i128 {
        let step = i128::from(self.step);
        let next = self
            .high_water_mark
            .map_or(self.start.into(), |last| i128::from(last) + step);
        next.saturating_add(step.saturating_mul(skipped.into()))
    }

    /// Advances the high-water mark so that every value generated later lies beyond `used`. With
    /// start 10 and step 3, `past(11)` moves the mark to 13, and the next value is 16.
    pub fn past(self, used: i64) -> Self {
        let (next, step) = (self.value(0), i128::from(self.step));
        let distance = (i128::from(used) - next) * step.signum();
        if distance + step.abs() <= 0
            || (distance < 0 && self.high_water_mark.is_none())
            || step == 0
        {
            return self;
        }
        let last = next + (distance + step.abs() - 1).div_euclid(step.abs()) * step;
        let limit = if step > 0 { i64::MAX } else { i64::MIN };
        Self {
            high_water_mark: Some(last.try_into().unwrap_or(limit)),
            ..self
        }
    }
}

impl StructField {
    pub fn identity(&self) -> Option<Identity> {
        let number = |key| self.metadata.get(key).and_then(Value::as_i64);
        Some(Identity {
            start: number(START)?,
            step: number(STEP)?,
            high_water_mark: number(HIGH_WATER_MARK),
            allows_explicit_values: self.metadata.get(ALLOW_EXPLICIT_INSERT)
                == Some(&Value::Bool(true)),
        })
    }

    pub fn set_identity(&mut self, identity: Identity) {
        self.set_metadata(START, Some(identity.start));
        self.set_metadata(STEP, Some(identity.step));
        self.set_metadata(HIGH_WATER_MARK, identity.high_water_mark);
        self.set_metadata(ALLOW_EXPLICIT_INSERT, Some(identity.allows_explicit_values));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_moves_only_forward_and_stays_on_the_sequence() {
        for (step, mark, used, next) in [
            (3, None, 9, 10),
            (3, None, 10, 13),
            (3, None, 11, 16),
            (3, Some(16), 11, 19),
            (3, Some(16), 17, 22),
            (-3, None, 11, 10),
            (-3, Some(7), 5, 1),
            (3, None, i64::MAX, i128::from(i64::MAX) + 3),
        ] {
            let identity = Identity {
                start: 10,
                step,
                high_water_mark: mark,
                allows_explicit_values: true,
            };
            assert_eq!(
                identity.past(used).value(0),
                next,
                "{identity:?} past {used}"
            );
        }
    }
}

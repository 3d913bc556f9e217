//! The covariance of many groups. DataFusion keeps an accumulator for each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array};
use arrow::datatypes::{Float64Type, UInt64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

/// The fields of DataFusion's state, in its order.
#[derive(Default, Clone, Copy)]
struct Pairs {
    count: u64,
    means: [f64; 2],
    /// The sum of the products of the distances from the means.
    products: f64,
}

impl Pairs {
    /// Welford's step, in DataFusion's order of operations.
    fn add(&mut self, [x, y]: [f64; 2]) {
        self.count += 1;
        let distance = x - self.means[0];
        self.means[0] += distance / self.count as f64;
        self.means[1] += (y - self.means[1]) / self.count as f64;
        self.products += distance * (y - self.means[1]);
    }

    fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            let (own, all) = (self.count as f64, (self.count + other.count) as f64);
            let [dx, dy] = [0, 1].map(|side| other.means[side] - self.means[side]);
            let share = other.count as f64 / all;
            self.products += other.products + dx * dy * own * share;
            self.means = [self.means[0] + dx * share, self.means[1] + dy * share];
            self.count += other.count;
        }
    }
}

pub(super) struct Covariances {
    groups: Vec<Pairs>,
    is_sample: bool,
}

impl Covariances {
    pub fn new(is_sample: bool) -> Self {
        let groups = Vec::new();
        Self { groups, is_sample }
    }
}

impl GroupsAccumulator for Covariances {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups.resize(count, Pairs::default());
        let [x, y] = [0, 1].map(|side| values[side].as_primitive::<Float64Type>());
        for (row, group) in groups.iter().enumerate() {
            let passes = filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
            if passes && x.is_valid(row) && y.is_valid(row) {
                self.groups[*group].add([x.value(row), y.value(row)]);
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups.resize(count, Pairs::default());
        let counts = states[0].as_primitive::<UInt64Type>();
        let [x, y, products] = [1, 2, 3].map(|field| states[field].as_primitive::<Float64Type>());
        for (row, group) in groups.iter().enumerate() {
            self.groups[*group].merge(Pairs {
                count: counts.value(row),
                means: [x.value(row), y.value(row)],
                products: products.value(row),
            });
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::new(self.is_sample), values[0].len());
        each.update_batch(values, &Vec::from_iter(0..rows), filter, rows)?;
        each.state(EmitTo::All)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit_to.take_needed(&mut self.groups);
        let floats = |field: fn(&Pairs) -> f64| {
            Arc::new(Float64Array::from_iter_values(groups.iter().map(field)))
        };
        Ok(vec![
            Arc::new(UInt64Array::from_iter_values(
                groups.iter().map(|pairs| pairs.count),
            )),
            floats(|pairs| pairs.means[0]),
            floats(|pairs| pairs.means[1]),
            floats(|pairs| pairs.products),
        ])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let covariance = |pairs: Pairs| {
            let divisor = pairs.count.saturating_sub(self.is_sample.into());
            (divisor > 0).then(|| pairs.products / divisor as f64)
        };
        let groups = emit_to.take_needed(&mut self.groups);
        Ok(Arc::new(
            groups.into_iter().map(covariance).collect::<Float64Array>(),
        ))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Pairs>()
    }
}

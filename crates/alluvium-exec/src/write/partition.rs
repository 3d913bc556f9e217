//! Tells which file series each row belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_log::format_partition_value;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use datafusion::error::Result;

use super::WriteSpec;
use super::buffer::{Group, group_rows};

/// The rows that go to one series of files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Series {
    /// The partition's values as the log spells them, in partitioning order.
    pub values: Arc<[Option<String>]>,
    /// Tells the series of one partition apart, when it is dealt to several.
    pub shard: usize,
}

struct Partition {
    values: Arc<[Option<String>]>,
    next_shard: u32,
}

/// Gives each series a key: the partition's number in order of appearance, then the shard.
pub(super) struct Partitioner {
    columns: Vec<usize>,
    shards: u32,
    converter: RowConverter,
    numbers: HashMap<Box<[u8]>, u32, ahash::RandomState>,
    partitions: Vec<Partition>,
}

impl Partitioner {
    pub fn new(spec: &WriteSpec) -> Result<Self> {
        let (columns, schema) = (spec.table.partition_columns(), spec.table.arrow_schema());
        let fields = columns
            .iter()
            .map(|&c| SortField::new(schema.field(c).data_type().clone()));
        let shards = spec.files_per_partition.map_or(1, usize::from);
        Ok(Self {
            columns: columns.to_vec(),
            shards: shards.try_into().unwrap_or(u32::MAX),
            converter: RowConverter::new(fields.collect())?,
            numbers: HashMap::default(),
            partitions: Vec::new(),
        })
    }

    pub fn split(&mut self, batch: &RecordBatch) -> Result<Vec<Group>> {
        let numbers = self.number_rows(batch)?;
        if self.shards == 1 && numbers.iter().all(|number| *number == numbers[0]) {
            let key = u64::from(numbers[0]) << 32;
            let rows = (0..batch.num_rows() as u32).collect();
            return Ok(vec![Group { key, rows }]);
        }
        Ok(group_rows(numbers.into_iter().map(|number| {
            let next = &mut self.partitions[number as usize].next_shard;
            let shard = *next;
            *next = if shard + 1 == self.shards {
                0
            } else {
                shard + 1
            };
            u64::from(number) << 32 | u64::from(shard)
        })))
    }

    pub fn series(&self, key: u64) -> Series {
        Series {
            values: Arc::clone(&self.partitions[(key >> 32) as usize].values),
            shard: key as u32 as usize,
        }
    }

    /// The number of each row's partition.
    fn number_rows(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        if self.columns.is_empty() {
            return Ok(vec![self.number(&[], &[], 0)?; batch.num_rows()]);
        }
        let columns: Vec<ArrayRef> = self
            .columns
            .iter()
            .map(|&c| Arc::clone(batch.column(c)))
            .collect();
        let keys = self.converter.convert_columns(&columns)?;
        let keys = keys.iter().enumerate();
        keys.map(|(row, key)| self.number(key.as_ref(), &columns, row))
            .collect()
    }

    fn number(&mut self, key: &[u8], columns: &[ArrayRef], row: usize) -> Result<u32> {
        if let Some(number) = self.numbers.get(key) {
            return Ok(*number);
        }
        let values = columns
            .iter()
            .map(|column| format_partition_value(column, row));
        let values = values.collect::<Result<_, _>>()?;
        let number = self.partitions.len() as u32;
        self.partitions.push(Partition {
            values,
            next_shard: 0,
        });
        self.numbers.insert(key.into(), number);
        Ok(number)
    }
}

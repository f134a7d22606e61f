//! The first N rows of each key. At most N rows per key are held in memory, regardless of the input size.

use super::grouping::{Combiner, CombinerInputs, GroupMap, GroupedRows, Grouping};
use super::order::{SortKeys, SortOrder};
use super::pipeline::{BlockSource, Pipeline, SourceStage};
use super::row_codec::RowCodec;
use super::top_k::{GroupedTopK, TopKRow};
use crate::Result;
use crate::block::Block;
use crate::buffer::Buffer;
use crate::executor::Job;
use crate::plan::TopNSpec;
use crate::plan::bound::Payload;
use crate::spill::{Merge, Record, Shuffle, Sorter};

/// The combiner before the shuffle, and the source after it.
struct TopN {
    order: SortOrder,
    limit: u32,
    with_ties: bool,
    codec: RowCodec,
    inputs: CombinerInputs,
    shuffle: Shuffle,
}

pub(super) fn run_top_n(job: &Job, mut input: Pipeline, spec: &TopNSpec, payload: &Payload) -> Result<Pipeline> {
    input.materialize_inputs(spec.order.keys.iter().map(|key| &key.expr));
    let grouping = Grouping::new(job, &mut input, &spec.keys, Some(spec.limit.get() as usize))?;
    let codec = RowCodec::new(job, &mut input, payload);
    let columns = codec.columns.iter().copied().collect();
    let mut inputs = CombinerInputs { columns, has_positions: true, has_locations: codec.has_locations, row_size: 0 };
    inputs.add_exprs(spec.order.keys.iter().map(|key| &key.expr));
    let top_n = TopN {
        order: SortOrder::new(&spec.order, job.parse_options())?,
        limit: spec.limit.get(),
        with_ties: spec.with_ties,
        codec,
        inputs,
        shuffle: job.create_shuffle(),
    };
    grouping.combine(job, &input, &format!("keep the top {} of each key", spec.limit), &top_n, &top_n.shuffle)?;
    Ok(input.continue_from(top_n))
}

impl Combiner for TopN {
    type Columns = SortKeys;
    type States = GroupedTopK;

    fn describe_inputs(&self) -> CombinerInputs {
        self.inputs.clone()
    }

    fn create_states(&self) -> GroupedTopK {
        GroupedTopK::new(self.limit)
    }

    fn evaluate(&self, block: &mut Block, keys: &mut SortKeys) {
        self.order.evaluate(block, keys);
    }

    fn update_states(&self, top_k: &mut GroupedTopK, rows: GroupedRows<SortKeys>, sorter: &mut Sorter) -> Result<()> {
        let GroupedRows { block, columns: keys, groups, .. } = rows;
        // The number of ties is unbounded, so they are emitted directly to the shuffle.
        let mut on_tie = |group, row: TopKRow| {
            let mut key = Buffer::default();
            groups.push_key(group, &mut key);
            emit_row(sorter, &key, row)
        };
        let write_value = |row, out: &mut Buffer| self.codec.pack_row(block, row, out);
        top_k.insert_rows(&rows, (&self.order, keys), |_| true, write_value, self.with_ties.then_some(&mut on_tie))
    }

    fn memory_usage(&self, top_k: &GroupedTopK) -> usize {
        top_k.memory_usage()
    }

    fn get_deciding_heads<'c>(&self, keys: &'c SortKeys) -> Option<&'c [u64]> {
        Some(&keys.heads)
    }

    fn flush_states(&self, top_k: &mut GroupedTopK, groups: &GroupMap, sorter: &mut Sorter) -> Result<()> {
        let mut key = Buffer::default();
        for group in 0..groups.count() {
            key.clear();
            groups.push_key(group, &mut key);
            top_k.iter_rows(group).try_for_each(|row| emit_row(sorter, &key, row))?;
        }
        top_k.clear();
        Ok(())
    }
}

#[inline(always)]
fn emit_row(sorter: &mut Sorter, group_key: &Buffer, row: TopKRow) -> Result<()> {
    let write_key = |out: &mut Buffer| {
        out.append_padded(group_key.padded(), group_key.len());
        out.append(&row.head.to_be_bytes());
        out.append(row.suffix);
        group_key.len()
    };
    sorter.emit(write_key, |out| out.append(row.value))
}

impl TopN {
    /// Passes the first `limit` records of each group to `on_record`, plus their ties if `with_ties` is set.
    #[inline(always)]
    fn reduce_groups(&self, merge: &mut Merge, mut on_record: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let mut last_sort_key = Vec::new();
        while merge.next_group()? {
            let mut remaining = self.limit;
            while (remaining > 0 || self.with_ties)
                && let Some(record) = merge.next_in_group()?
            {
                let sort_key = &record.subkey()[..record.subkey().len() - 8];
                if remaining == 0 && sort_key != last_sort_key {
                    break;
                }
                if remaining == 1 && self.with_ties {
                    sort_key.clone_into(&mut last_sort_key);
                }
                remaining = remaining.saturating_sub(1);
                on_record(record)?;
            }
        }
        Ok(())
    }
}

impl BlockSource for TopN {
    fn describe(&self) -> String {
        "merge by key, keep the top rows".into()
    }

    fn run_stage(&self, stage: &SourceStage) -> Result<u64> {
        stage.run(&self.shuffle, |task, consumer| {
            let mut block = Block::default();
            task.for_each_item(|merge, context| {
                let mut reader = self.codec.create_reader(&mut block, merge);
                self.reduce_groups(merge, |record| reader.push_record(record, context, consumer))?;
                reader.flush(context, consumer)
            })
        })
    }
}

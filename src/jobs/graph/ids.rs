//! The ids of one id domain, indexed in identity-key order so that indexes compare in the same way as ids.

use bstr::ByteSlice;

use super::parallel::map_in_parallel;
use super::snapshot::{SnapshotReader, SnapshotWriter};
use crate::Result;
use mapfold_core::block::{Block, Cell, Kind};
use mapfold_core::buffer::Buffer;
use mapfold_core::executor::Job;
use mapfold_core::runtime::memory::prefetch;

pub struct IdTable {
    text: Buffer,
    /// Id `n` is `text[offsets[n]..offsets[n + 1]]`.
    offsets: Vec<usize>,
    /// True if any id contains a comma or a quote.
    has_csv_syntax: bool,
}

impl Default for IdTable {
    fn default() -> IdTable {
        IdTable { text: Buffer::default(), offsets: vec![0], has_csv_syntax: false }
    }
}

fn has_csv_syntax(text: &[u8]) -> bool {
    memchr::memchr2(b',', b'"', text).is_some()
}

impl IdTable {
    /// Appends an id to a table that will be passed to [`IdTable::concatenate`].
    #[inline]
    pub(super) fn push_id(&mut self, text: &[u8]) {
        self.text.append(text);
        self.offsets.push(self.text.len());
    }

    /// Each of `tables` is freed as soon as it has been copied.
    pub(super) fn concatenate(job: &Job, tables: Vec<IdTable>) -> Result<IdTable> {
        let text_len = tables.iter().map(|table| table.text.len()).sum();
        let (mut text, mut offsets) =
            (Buffer::with_capacity(text_len), vec![0; 1 + tables.iter().map(IdTable::id_count).sum::<usize>()]);
        text.advance(text_len);
        let (mut remaining_text, mut remaining_offsets) = (&mut text[..], &mut offsets[1..]);
        let copies = tables.into_iter().map(|table| {
            let start = text_len - remaining_text.len();
            let text = remaining_text.split_off_mut(..table.text.len()).unwrap_or_default();
            (start, text, remaining_offsets.split_off_mut(..table.id_count()).unwrap_or_default(), table)
        });
        let syntax_flags = map_in_parallel(job, copies, |(start, text, offsets, table), ()| {
            text.copy_from_slice(&table.text);
            offsets.iter_mut().zip(&table.offsets[1..]).for_each(|(offset, end)| *offset = start + end);
            Ok(has_csv_syntax(text))
        })?;
        Ok(IdTable { text, offsets, has_csv_syntax: syntax_flags.contains(&true) })
    }

    pub(super) fn write_snapshot(&self, writer: &mut SnapshotWriter) -> Result<()> {
        writer.write_array::<u8>(&self.text)?;
        writer.write_array(&self.offsets)
    }

    pub(super) fn read_snapshot(reader: &mut SnapshotReader) -> Result<IdTable> {
        let (text, offsets) = (Buffer::from(reader.read_array::<u8>()?), reader.read_array()?);
        Ok(IdTable { has_csv_syntax: has_csv_syntax(&text), text, offsets })
    }

    pub fn id_count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns the padded text that starts at `id`, and the length of the id.
    #[inline(always)]
    pub fn get_padded(&self, id: u32) -> (&[u8], usize) {
        let (start, end) = (self.offsets[id as usize], self.offsets[id as usize + 1]);
        (&self.text.padded()[start..], end - start)
    }

    #[inline(always)]
    pub fn append_text(&self, id: u32, out: &mut Buffer) {
        let (padded, len) = self.get_padded(id);
        out.append_padded(padded, len);
    }

    /// Appends `id` as an item of a comma-separated list. It is quoted as in CSV if it contains a comma or starts with
    /// a quote.
    #[inline(always)]
    pub fn append_list_item(&self, id: u32, out: &mut Buffer) {
        let (padded, len) = self.get_padded(id);
        if self.has_csv_syntax && (padded[..len].contains(&b',') || padded[..len].starts_with(b"\"")) {
            out.append(&[b"\"", &padded[..len].replace("\"", "\"\"")[..], b"\""].concat());
        } else {
            out.append_padded(padded, len);
        }
    }

    /// Copies the text of `id` into `block` and returns its cell.
    #[inline(always)]
    pub fn store_in_block(&self, id: u32, block: &mut Block) -> Cell {
        block.append_cell_with(Kind::Text, |text| self.append_text(id, text))
    }

    /// Prefetches the text of `ids`. A padded copy reads 32 bytes, which often span two cache lines.
    #[inline(always)]
    pub fn prefetch(&self, ids: impl Iterator<Item = u32>) {
        for start in ids.map(|id| self.offsets[id as usize]) {
            prefetch(self.text.padded(), start);
            prefetch(self.text.padded(), start + 31);
        }
    }
}

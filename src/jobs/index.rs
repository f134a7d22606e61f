//! An inverted index: for each word, the documents that contain it and its frequency in each.
//!
//! A map task counts one document at a time and emits each word once with all its postings, so the shuffle sorts words
//! rather than postings. A reducer holds the postings of one word, at most twelve bytes per document.

use super::key_counter::KeyCounter;
use super::row_buffer::RowBuffer;
use super::words::Corpus;
use crate::{Result, fail};
use mapfold_core::block::{Cell, Kind};
use mapfold_core::buffer::{Buffer, load_u64};
use mapfold_core::executor::{Job, RowLocation, TaskContext};
use mapfold_core::format::{ReadOptions, TextInference};
use mapfold_core::io::input::Files;
use mapfold_core::io::output::{Destination, Output, OutputSchema};
use mapfold_core::message::quote_value;
use mapfold_core::spill::Merge;
use mapfold_core::types::{ParseOptions, key};

/// A four-byte document index followed by an eight-byte count, both little-endian.
type Posting = [u8; 12];

#[inline(always)]
fn encode_posting(doc_index: u32, count: u64) -> Posting {
    let mut posting = [0; 12];
    posting[..4].copy_from_slice(&doc_index.to_le_bytes());
    posting[4..].copy_from_slice(&count.to_le_bytes());
    posting
}

#[inline(always)]
fn get_doc_index(posting: &Posting) -> u32 {
    load_u64(posting, 0) as u32
}

#[inline(always)]
fn get_count(posting: &Posting) -> u64 {
    load_u64(posting, 4)
}

/// Runs the `index` job. If `long` is true, it writes one row per word and document instead of one per word.
pub fn build_index(
    job: &Job,
    corpus: &Corpus,
    long: bool,
    files: Files,
    options: &ReadOptions,
    destination: &Destination,
) -> Result<()> {
    let docs = DocumentTable::new(&files, job.parse_options());
    let rows = corpus.open_input(job, files, options)?;
    let mut schema = OutputSchema::from_names(if long { &["word", "doc", "count"] } else { &["word", "docs"] });
    schema.fields[0].text_inference = TextInference::Disabled;
    let output = Output::open(job, destination, &schema)?;
    let shuffle = job.create_shuffle();
    job.run_stage("tokenize the documents, and build the postings", &rows, |task| {
        let counter = KeyCounter::new(&shuffle, job.task_memory());
        let mut builder =
            PostingsBuilder { corpus, counter, doc_index: 0, doc_words: Vec::new(), postings: Vec::new() };
        corpus.read_words(task, |text, words, location| {
            builder.add_words(text, words, docs.doc_indexes[rows.input().files().get_file_index(RowLocation(location))])
        })?;
        builder.drain()
    })?;
    corpus.reduce_and_write(job, &shuffle, &output, collect_postings, |word, _, postings, row_buffer, context| {
        match postings.as_chunks().0 {
            postings if long => docs.write_posting_rows(word, postings, row_buffer, context),
            postings => docs.write_posting_list(word, postings, row_buffer, context),
        }
    })?;
    output.commit(job)
}

/// The document names, sorted in identity-key order. Files with the same name form one document.
struct DocumentTable {
    /// The document index of each input file.
    doc_indexes: Vec<u32>,
    text: Buffer,
    /// The name of each document by index, as a span of `text`.
    names: Vec<Cell>,
}

impl DocumentTable {
    fn new(files: &Files, parse_options: &ParseOptions) -> DocumentTable {
        let (entries, mut keys) = (files.entries(), Buffer::default());
        let file_keys = entries.iter().enumerate().map(|(file, entry)| {
            let start = keys.len();
            key::push_identity(
                entry.get_document_name().as_bytes(),
                entry.get_document_name().len(),
                parse_options,
                &mut keys,
            );
            (start..keys.len(), file)
        });
        let mut sorted_files: Vec<_> = file_keys.collect();
        sorted_files.sort_by_key(|(key, _)| &keys[key.clone()]);
        let mut docs =
            DocumentTable { doc_indexes: vec![0; entries.len()], text: Buffer::default(), names: Vec::new() };
        for same_name_files in
            sorted_files.chunk_by(|a, b| entries[a.1].get_document_name() == entries[b.1].get_document_name())
        {
            let name = entries[same_name_files[0].1].get_document_name().as_bytes();
            same_name_files.iter().for_each(|&(_, file)| docs.doc_indexes[file] = docs.names.len() as u32);
            docs.names.push(Cell::text(docs.text.len(), name.len()));
            docs.text.append(name);
        }
        docs
    }

    #[inline(always)]
    fn push_name(&self, posting: &Posting, out: &mut Buffer) {
        let name = self.names[get_doc_index(posting) as usize];
        out.append_padded(&self.text.padded()[name.start()..], name.len());
    }

    fn write_posting_rows(
        &self,
        word: &[u8],
        postings: &[Posting],
        row_buffer: &mut RowBuffer,
        context: &mut TaskContext,
    ) -> Result<()> {
        postings.iter().try_for_each(|posting| {
            let doc_name = row_buffer.block.append_cell_with(Kind::Text, |out| self.push_name(posting, out));
            let row = [row_buffer.block.append_cell(Kind::Text, word), doc_name, Cell::from_count(get_count(posting))];
            row_buffer.push(row, context)
        })
    }

    fn write_posting_list(
        &self,
        word: &[u8],
        postings: &[Posting],
        row_buffer: &mut RowBuffer,
        context: &mut TaskContext,
    ) -> Result<()> {
        let formatted_len =
            |posting| self.names[get_doc_index(posting) as usize].len() + 3 + get_count(posting).ilog10() as usize;
        if postings.len() > 1000 && postings.iter().map(formatted_len).sum::<usize>() > Cell::MAX_LEN {
            fail!("the posting list of {} exceeds the row size limit of 256 MiB; use --long", quote_value(word));
        }
        let write_list = |out: &mut Buffer| {
            for posting in postings {
                self.push_name(posting, out);
                match get_count(posting) {
                    count @ ..10 => out.append(&[b':', b'0' + count as u8, b' ']),
                    count => {
                        [":", itoa::Buffer::new().format(count), " "].iter().for_each(|s| out.append(s.as_bytes()))
                    }
                }
            }
            out.truncate(out.len() - 1);
        };
        let row =
            [row_buffer.block.append_cell(Kind::Text, word), row_buffer.block.append_cell_with(Kind::Text, write_list)];
        row_buffer.push(row, context)
    }
}

/// Builds the postings of one map task. The counts in `counter` are those of the current document.
struct PostingsBuilder<'a> {
    corpus: &'a Corpus,
    counter: KeyCounter<'a>,
    doc_index: u32,
    /// The indexes of the distinct words in the current document.
    doc_words: Vec<u32>,
    /// The postings of earlier documents, each with its word index.
    postings: Vec<(u32, Posting)>,
}

impl PostingsBuilder<'_> {
    fn add_words(&mut self, text: &Buffer, words: &[Cell], doc_index: u32) -> Result<()> {
        if doc_index != self.doc_index {
            self.finish_document();
            self.doc_index = doc_index;
        }
        let (word_indexes, counts) = self.counter.intern_keys(text, words);
        let mut end = self.doc_words.len();
        self.doc_words.resize(end + word_indexes.len(), 0);
        // About half the words of a short document are first occurrences, so a branch here would be mispredicted.
        for &word_index in word_indexes {
            self.doc_words[end] = word_index;
            end += usize::from(counts[word_index as usize] == 0);
            counts[word_index as usize] += 1;
        }
        self.doc_words.truncate(end);
        let buffered_bytes = (self.postings.len() + end) * (size_of::<(u32, Posting)>() + size_of::<Posting>());
        if buffered_bytes > PostingsBuilder::MAX_POSTING_BYTES || self.counter.is_full(buffered_bytes) {
            self.drain()
        } else {
            Ok(())
        }
    }

    /// The limit on buffered postings, in bytes. Beyond it, grouping them by word would not fit in the CPU cache.
    const MAX_POSTING_BYTES: usize = 24 << 20;

    fn finish_document(&mut self) {
        let counts = self.counter.counts_mut();
        let take_posting = |word_index: u32| {
            (word_index, encode_posting(self.doc_index, std::mem::take(&mut counts[word_index as usize])))
        };
        self.postings.extend(self.doc_words.drain(..).map(take_posting));
    }

    /// Groups the postings by word index and emits them. The counts, all zero by then, are the counting sort's cursors.
    fn drain(&mut self) -> Result<()> {
        self.finish_document();
        let cursors = self.counter.counts_mut();
        self.postings.iter().for_each(|&(word_index, _)| cursors[word_index as usize] += 1);
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
        let mut sorted = vec![Posting::default(); self.postings.len()];
        for (word_index, posting) in std::mem::take(&mut self.postings) {
            sorted[cursors[word_index as usize] as usize] = posting;
            cursors[word_index as usize] += 1;
        }
        let mut start = 0;
        self.counter.drain(|word, end, sorter| {
            let write_key = |out: &mut Buffer| {
                self.corpus.push_key(word, out);
                usize::MAX
            };
            let word_postings = &sorted[std::mem::replace(&mut start, end as usize)..end as usize];
            sorter.emit(write_key, |out| out.append(word_postings.as_flattened()))
        })
    }
}

/// Collects the group's postings into `bytes`, one per document in document order. Returns the sum of their counts.
fn collect_postings(merge: &mut Merge, bytes: &mut Vec<u8>) -> Result<u64> {
    bytes.clear();
    let mut limit = 1 << 20;
    while let Some(record) = merge.next_in_group()? {
        bytes.extend_from_slice(record.value());
        if bytes.len() > limit {
            merge_postings(bytes);
            limit = limit.max(2 * bytes.len());
        }
    }
    merge_postings(bytes);
    Ok(bytes.as_chunks().0.iter().map(get_count).sum())
}

/// Sorts the postings in `bytes`, which must not be empty, and sums those of the same document.
fn merge_postings(bytes: &mut Vec<u8>) {
    let postings = bytes.as_chunks_mut().0;
    postings.sort_by_key(get_doc_index);
    let mut last_index = 0;
    for index in 1..postings.len() {
        let (current, next) = (postings[last_index], postings[index]);
        let is_same_doc = get_doc_index(&current) == get_doc_index(&next);
        last_index += usize::from(!is_same_doc);
        postings[last_index] = if is_same_doc {
            encode_posting(get_doc_index(&next), get_count(&current) + get_count(&next))
        } else {
            next
        };
    }
    bytes.truncate((last_index + 1) * size_of::<Posting>());
}

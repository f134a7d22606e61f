//! A job's input: an ordered list of files, each opened independently, as a source of blocks.

mod declared_types;
mod encoded_rows;
mod exact_types;
mod file_columns;
mod files;
mod hive;
mod merge;
mod named;
mod partitions;
mod projection;
mod queue;
mod schema;
mod streams;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

pub(crate) use crate::runtime::position::ROW_BITS;
pub use encoded_rows::encode_rows;
pub use files::Files;
pub use named::{InputStorage, NamedInput};
pub use projection::{RowFormat, ScanColumn};
pub use schema::InputSchema;

use crate::block::{Block, Cell, Kind};
use crate::error::ignore_data_error;
use crate::executor::Job;
use crate::executor::RowLocation;
use crate::executor::remote::InputPartition;
use crate::executor::{MorselQueue, Source};
use crate::format::text::{FirstFile, ReferencedNames};
use crate::format::{
    Field, InputFormat, InputMemory, Morsel, MorselReader, NameOrder, OpenedInput, ReadOptions, ReaderMemory,
    ScanFilter, SourceFormat, Split, find_field, open_input,
};
use crate::runtime::BadRows;
use crate::runtime::provisional_lines::SplitLines;
use crate::storage::Entry;
use crate::types::ParseOptions;
use crate::{Error, Result, fail};
use projection::Projection;

/// The bytes that a job holds for each column of an input: the copies of its field, and its sampled values.
const SCHEMA_COLUMN_BYTES: usize = 400;

pub struct Input {
    files: Files,
    options: ReadOptions,
    names: ReferencedNames,
    parse_options: ParseOptions,
    schema: InputSchema,
    /// The schema's own fields, if they were merged from files whose schemas differ.
    merged_fields: Option<Arc<[Field]>>,
    /// Whether all values fit their storage types, if merging the schemas has shown it.
    known_exactness: Option<bool>,
}

impl Input {
    /// Infers the schema from the first non-empty file. The columns in `names` are used to detect headers.
    pub fn open(job: &Job, files: Files, options: &ReadOptions, names: ReferencedNames) -> Result<Input> {
        let schema = InputSchema {
            fields: Vec::new(),
            partition_count: 0,
            source_format: SourceFormat::Lines,
            is_open_ended: false,
            applies_filters: false,
            path: files.display_path(0).to_owned(),
            name_order: NameOrder::default(),
        };
        let options = options.clone();
        let mut input = Input {
            files,
            options,
            names,
            parse_options: job.parse_options().clone(),
            schema,
            merged_fields: None,
            known_exactness: None,
        };
        let mut widening_file = None;
        for file in 0..input.files.entries().len() {
            let OpenedInput { reader, source_format: origin } = input.open_file(file, true)?;
            widening_file = reader.may_add_fields().then_some(file);
            input.schema = InputSchema {
                fields: reader.fields().to_vec(),
                partition_count: 0,
                source_format: origin,
                is_open_ended: reader.has_dynamic_schema(),
                applies_filters: reader.applies_filters(),
                path: input.files.display_path(file).to_owned(),
                name_order: NameOrder::default(),
            };
            if !input.schema.fields.is_empty() {
                if reader.supports_schema_merging() {
                    let is_exact = reader.has_exact_types();
                    drop(reader);
                    input.merge_later_schemas(job, file, is_exact)?;
                }
                break;
            }
        }
        if let SourceFormat::Delimited(_) | SourceFormat::Worksheet { .. } = input.schema.source_format {
            let names = input.schema.fields.iter().map(|field| field.name.clone());
            let header = input.schema.has_header().then(|| names.collect());
            input.names.first_file = Some(FirstFile { path: input.schema.path.clone(), header });
        }
        if let Some(file) = widening_file.filter(|_| input.names.uses_all_columns) {
            input.add_later_fields(file)?;
        }
        InputMemory::current().retain_columns(input.schema.fields.len(), SCHEMA_COLUMN_BYTES, input.path())?;
        input.schema.append_partition_columns(&input.files.partition_columns.row_names);
        Ok(input)
    }

    /// For formats whose later rows may add fields, adds the fields that occur near the start of the files
    /// from index `first` on.
    fn add_later_fields(&mut self, first: usize) -> Result<()> {
        const MAX_FILES: usize = 32;
        let options = ReadOptions { extended_sampling: true, ..self.options.clone() };
        let mut known_names: HashSet<_> = self.schema.fields.iter().map(|field| field.name.clone()).collect();
        for (file, entry) in self.files.entries().iter().enumerate().skip(first).take(MAX_FILES) {
            // Later pipes are skipped to avoid blocking.
            if file != first && entry.size.is_none() {
                continue;
            }
            let open = |content| open_input(content, &entry.path, &options, &self.names, &self.parse_options);
            if let Some(OpenedInput { reader, .. }) = ignore_data_error(self.files.open(file, true).and_then(open))? {
                let new_fields = reader
                    .fields()
                    .iter()
                    .filter(|field| reader.may_add_fields() && known_names.insert(field.name.clone()));
                self.schema.fields.extend(new_fields.cloned());
            }
        }
        Ok(())
    }

    /// Opens the input as whole lines in column 0. Typed formats keep their own columns.
    pub fn open_lines(job: &Job, files: Files, options: &ReadOptions) -> Result<Input> {
        let options = ReadOptions { format: options.format.or(Some(InputFormat::Lines)), ..options.clone() };
        Input::open(job, files, &options, ReferencedNames::default())
    }

    pub fn schema(&self) -> &InputSchema {
        &self.schema
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Returns true if `name` is a Hive partition column that no own field of the schema shadows.
    pub fn is_partition_column(&self, name: &str) -> bool {
        find_field(self.schema.own_fields(), name).is_none() && self.files.partition_columns.find_column(name).is_some()
    }

    /// Retains only the files at `indexes`, for partition pruning. The schema does not change.
    pub fn retain_files(&mut self, job: &Job, indexes: &[u32]) -> Result<()> {
        self.files.retain_files(job, indexes)
    }

    /// Returns the file that contains the row at `location`.
    pub fn get_entry(&self, location: u64) -> &Entry {
        &self.files.entries()[self.files.get_file_index(RowLocation(location))]
    }

    /// Returns the path of the file that defined the schema, for messages.
    pub fn path(&self) -> &str {
        &self.schema.path
    }

    /// Returns a source of blocks with one column for each of `scan_columns`.
    pub fn scan(self: &Arc<Input>, scan_columns: Vec<ScanColumn>) -> RowSource {
        RowSource {
            input: self.clone(),
            scan_columns,
            filter: None,
            reader_memory: OnceLock::new(),
            is_whole: false,
            preserves_empty_text: false,
            allows_provisional_lines: false,
        }
    }

    /// Opens a reader. If `rewindable` is true, a stream can be read from its start again afterwards.
    fn open_file(&self, file: usize, rewindable: bool) -> Result<OpenedInput> {
        let path = self.files.display_path(file);
        if let Some(rows) = &self.files.imported_rows {
            let reader = rows.open_reader(path, self.options.get_charset())?;
            return Ok(OpenedInput { reader, source_format: SourceFormat::Records });
        }
        let open =
            |names| open_input(self.files.open(file, rewindable)?, path, &self.options, names, &self.parse_options);
        let mut opened = open(&self.names)?;
        if let Some(name) = self.find_partition_name_in_first_row(file, &opened) {
            opened = open(&ReferencedNames { required: vec![name], ..self.names.clone() })?;
        }
        if let (SourceFormat::Delimited(first), SourceFormat::Delimited(current)) =
            (&self.schema.source_format, &opened.source_format)
            && first.possible_header.is_some()
            && first.possible_header.as_deref()
                == current.possible_header.as_deref().or(current.has_header.then(|| opened.reader.fields()))
            && path != self.path()
        {
            fail!(
                "{path}: row 1 equals row 1 of {}, so it may be a header; pass -H if it is one, or --no-header",
                self.path()
            );
        }
        Ok(opened)
    }

    /// Returns the name of one of the file's partition columns if row 1 was read as data but holds that name. The row
    /// is then a header that repeats the partition column.
    fn find_partition_name_in_first_row(&self, file: usize, opened: &OpenedInput) -> Option<String> {
        let (entry, SourceFormat::Delimited(detected)) = (&self.files.entries()[file], &opened.source_format) else {
            return None;
        };
        let first_row =
            detected.possible_header.as_ref().filter(|_| entry.size.is_some() && self.options.columns.is_empty())?;
        hive::parse_directories(&entry.path).map(|(name, _)| name).find(|name| find_field(first_row, name).is_some())
    }
}

/// Selected columns of an input, as a source of blocks. The reader marks bad rows as rejected, and the stage removes
/// them with [`drop_rejected_rows`](crate::executor::TaskContext::drop_rejected_rows).
#[derive(Clone)]
pub struct RowSource {
    input: Arc<Input>,
    scan_columns: Vec<ScanColumn>,
    filter: Option<Arc<dyn ScanFilter>>,
    reader_memory: OnceLock<Arc<ReaderMemory>>,
    is_whole: bool,
    preserves_empty_text: bool,
    allows_provisional_lines: bool,
}

/// The reader and projection of the file that is being read.
struct OpenFile {
    morsels: Box<dyn MorselReader>,
    projection: Arc<Projection>,
    is_splittable: bool,
    /// The job-wide file number, if only a split of the file is read.
    split_file_number: Option<usize>,
}

impl OpenFile {
    /// Like [`MorselReader::next_morsel`]. At the end of a split, records its line numbers in `job`.
    fn next_morsel(&mut self, job: &Job, block: &mut Block) -> Result<Option<Box<dyn Morsel>>> {
        let morsel = self.morsels.next_morsel(block)?;
        if let Some(file_number) = self.split_file_number.take_if(|_| morsel.is_none()) {
            job.add_split_lines(self.morsels.finish_lines().map(|lines| SplitLines::new(file_number, lines)));
        }
        Ok(morsel)
    }
}

impl RowSource {
    /// If `is_whole` is true, the requested columns cover the whole row, and a row with extra fields is rejected.
    pub fn with_whole_rows(self, is_whole: bool) -> RowSource {
        RowSource { is_whole, ..self }
    }

    /// Lets readers omit rows that `filter` excludes. The caller must still apply the filter. Samples ignore it.
    pub fn with_filter(self, filter: impl Into<Option<Arc<dyn ScanFilter>>>) -> RowSource {
        RowSource { filter: filter.into(), ..self }
    }

    /// Reads the empty and absent fields of a text format as empty text instead of null.
    pub fn with_empty_text(self) -> RowSource {
        RowSource { preserves_empty_text: true, ..self }
    }

    /// If `is_allowed`, a cluster may read a file's splits without counting their lines first. The caller must use line
    /// numbers only in errors, and must fail its stage on the first.
    pub fn with_provisional_lines(self, is_allowed: bool) -> RowSource {
        RowSource { allows_provisional_lines: is_allowed, ..self }
    }

    pub fn input(&self) -> &Arc<Input> {
        &self.input
    }

    fn open_file(
        &self,
        job: &Job,
        file: usize,
        split: Option<Split>,
        morsel_size: usize,
        is_sampling: bool,
    ) -> Result<OpenFile> {
        let opened = self.input.open_file(file, is_sampling)?;
        let mut projection = Projection::new(job, self, file, &opened)?;
        projection.read_projection.merged_fields = self.input.merged_fields.clone();
        projection.read_projection.is_sample = is_sampling;
        projection.read_projection.memory = if is_sampling {
            Arc::new(ReaderMemory::for_sample(job.memory()))
        } else {
            self.reader_memory.get_or_init(|| Arc::new(ReaderMemory::new(job.memory(), job.threads()))).clone()
        };
        if let Some(filter) = self.filter.as_ref().filter(|_| !is_sampling) {
            projection.push_down_filter(filter);
        }
        let is_splittable = opened.reader.is_splittable();
        let split_file_number = split.as_ref().map(|_| self.input.files.first_location(file).file());
        let morsels = opened.reader.into_morsels(&projection.read_projection, split, morsel_size)?;
        Ok(OpenFile { morsels, projection: Arc::new(projection), is_splittable, split_file_number })
    }

    /// Returns the first valid rows, regardless of the bad-row policy. Fails on an I/O error. A data error only
    /// ends the sample early, since the stage that reads the rows encounters it again.
    pub fn sample_rows(&self, job: &Job) -> Result<Block> {
        self.sample_files(job, 0..self.input.files.entries().len())
    }

    /// Like [`RowSource::sample_rows`], restricted to the file indexes in `files`.
    pub fn sample_files(&self, job: &Job, files: std::ops::Range<usize>) -> Result<Block> {
        let take_sample = || {
            let Block { text, columns, locations, .. } = self.read_first_rows(job, files)?;
            let bits = |cells: Vec<Cell>| cells.into_iter().map(Cell::to_bits).collect::<Vec<_>>();
            Ok((text.into_vec(), columns.into_iter().map(bits).collect::<Vec<_>>(), locations))
        };
        let (text, columns, locations) = job.once("take the first rows", take_sample)?;
        let columns = columns.into_iter().map(|bits| bits.into_iter().map(Cell::from_bits).collect()).collect();
        Ok(Block { text: text.into(), columns, locations, ..Block::default() })
    }

    fn read_first_rows(&self, job: &Job, files: std::ops::Range<usize>) -> Result<Block> {
        const MAX_SAMPLE_ROWS: usize = 2000;
        let (mut sample, mut block) = (Block::default(), Block::default());
        sample.reset(self.scan_columns.len());
        let mut bytes_read = 0;
        let mut add_block = |block: &mut Block| {
            let rejected_rows: std::collections::HashSet<_> =
                block.rejected.iter().map(|rejection| rejection.row).collect();
            for row in (0..block.row_count())
                .filter(|row| !rejected_rows.contains(row))
                .take(MAX_SAMPLE_ROWS - sample.row_count())
            {
                for column in 0..block.columns.len() {
                    let cell: Cell = block.columns[column][row];
                    let copy = match cell.kind() {
                        // Encoded rows are omitted: no expression reads them, and the sample is copied for each
                        // expression.
                        Kind::Encoded => Cell::span(Kind::Encoded, 0, 0),
                        kind if cell.is_span() => sample.append_cell(kind, block.get_bytes(cell)),
                        _ => cell,
                    };
                    sample.columns[column].push(copy);
                }
                sample.locations.push(block.locations[row]);
            }
            bytes_read += block.text.len();
            if sample.row_count() == MAX_SAMPLE_ROWS || bytes_read > 4 << 20 || sample.text.len() > 2 << 20 {
                Err(Error::ClosedPipe)
            } else {
                Ok(())
            }
        };
        let result = files.take(MAX_SAMPLE_ROWS).try_for_each(|file| {
            let mut open_file = self.open_file(job, file, None, 32 << 10, true)?;
            while let Some(morsel) = open_file.morsels.next_morsel(&mut block)? {
                morsel.read(&mut block, &mut |block| open_file.projection.apply(block, &mut add_block))?;
            }
            Ok::<_, Error>(())
        });
        ignore_data_error(result).map(|_| sample)
    }
}

impl Source for RowSource {
    type Item = Block;

    fn open<'a>(&'a self, job: &'a Job) -> Result<Box<dyn MorselQueue<Block> + 'a>> {
        self.open_partition(job, &InputPartition::Whole)
    }

    fn plan_partitions(&self, job: &Job) -> Result<Vec<InputPartition>> {
        self.input.plan_partitions(job)
    }

    fn plan_speculative_partitions(&self, job: &Job) -> Result<Option<Vec<InputPartition>>> {
        let needs_line_numbers = !self.allows_provisional_lines
            || self.scan_columns.iter().any(|column| matches!(column, ScanColumn::Line))
            || matches!(job.settings().bad_rows, BadRows::Reject { .. });
        if needs_line_numbers { Ok(None) } else { self.input.plan_speculative_partitions(job) }
    }

    fn open_partition<'a>(
        &'a self,
        job: &'a Job,
        partition: &InputPartition,
    ) -> Result<Box<dyn MorselQueue<Block> + 'a>> {
        InputMemory::current().reserve_scan(self.scan_columns.len(), self.input.path())?;
        let parts = match partition {
            InputPartition::Files(parts) => parts.clone(),
            _ => (0..self.input.files.entries().len()).map(|file| (file, None)).collect(),
        };
        Ok(Box::new(queue::BlockQueue::new(job, self, parts)))
    }
}

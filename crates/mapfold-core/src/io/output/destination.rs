//! The output's target and format, resolved from the options and the file name.

use std::ffi::OsStr;
use std::sync::Arc;

use crate::choice::{Choice, Choices};
use crate::executor::Job;
use crate::format::codec::Codec;
use crate::format::text::{Delimiter, Dialect};
use crate::format::typed::TypedOptions;
use crate::format::{Encoder, Field, arrow, encode, orc, parquet, seq, xlsx};
use crate::storage::Location;
use crate::{Result, refuse};

/// The minimum size in bytes of the rows that a typed output buffers to encode them in groups.
const MIN_TYPED_BUFFER_BYTES: usize = 6 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Tsv,
    Csv,
    Jsonl,
    Parquet,
    Arrow,
    Orc,
    Xlsx,
    Seq,
    Mapfile,
    Table,
}

impl Choices for Format {
    const CHOICES: &'static [Choice<Format>] = &[
        Choice::new(Format::Tsv, &["tsv"]),
        Choice::new(Format::Csv, &["csv"]),
        Choice::new(Format::Jsonl, &["jsonl", "ndjson"]),
        Choice::new(Format::Parquet, &["parquet"]),
        Choice::new(Format::Arrow, &["arrow"]),
        Choice::new(Format::Orc, &["orc"]),
        Choice::new(Format::Xlsx, &["xlsx"]),
        Choice::new(Format::Seq, &["seq"]),
        Choice::new(Format::Mapfile, &["mapfile"]),
        Choice::new(Format::Table, &["table"]),
    ];
}

#[derive(Clone, Debug, Default)]
pub enum Target {
    #[default]
    Stdout,
    File(Location),
    Directory(Location, OutputPartitioning),
    /// The program that embeds the engine. The format must be [`Format::Arrow`].
    Batches(Arc<dyn arrow::BatchSink>),
}

impl Target {
    /// The target is a directory if `output` ends in a slash or names a directory, or if `partitioning` is set.
    pub fn new(
        output: Option<&OsStr>,
        partitioning: Option<OutputPartitioning>,
        format: Option<Format>,
    ) -> Result<Target> {
        let Some(path) = output.filter(|&path| path != "-" || partitioning.is_some()) else {
            return Ok(Target::Stdout);
        };
        let location = Location::parse(path)?;
        let is_directory = path.as_encoded_bytes().ends_with(b"/")
            || location
                .as_local_path()
                .is_some_and(|path| path.is_dir() && format != Some(Format::Mapfile) && path.extension().is_none());
        Ok(match partitioning {
            None if !is_directory => Target::File(location),
            partitioning => Target::Directory(location, partitioning.unwrap_or(OutputPartitioning::Parts(None))),
        })
    }
}

/// How rows are distributed among the files of an output directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutputPartitioning {
    /// Part files that form the result when concatenated in name order. If a count is given, rows are divided evenly.
    Parts(Option<usize>),
    /// One file `VALUE.tsv` per partition value.
    Values,
    /// One file `NAME=VALUE/part-r-00000` per partition value.
    Hive(String),
}

#[derive(Clone, Debug, Default)]
pub struct Destination {
    pub target: Target,
    pub overwrite: bool,
    /// Defaults to the format that the file extension implies, or else to the job's format.
    pub format: Option<Format>,
    /// Defaults to the codec that the file extension implies.
    pub codec: Option<Codec>,
    /// Use record compression instead of block compression for a SequenceFile.
    pub record_compression: bool,
    /// Overrides [`OutputSchema::header`].
    pub header: Option<bool>,
    /// In a typed format, gives each text column without a [`Field::storage_type`] the type that all of its values fit.
    pub infer_types: bool,
    /// Later stages of the job read this output, so committing it does not finish the job.
    pub is_intermediate: bool,
}

/// The fields of a job's output, and the format defaults that a [`Destination`] may override.
#[derive(Clone, Debug)]
pub struct OutputSchema {
    pub fields: Vec<Field>,
    /// True if every value fits the [`Field::storage_type`] of its column, where that is set: see
    /// `Input::has_exact_types`. If all columns have such a type, Parquet, ORC and Arrow are written without a temporary
    /// file, and a value that does not fit is an error. Otherwise such a value widens the type.
    pub has_exact_types: bool,
    pub header: bool,
    /// True if a workbook has a header even though `header` is false.
    pub has_workbook_header: bool,
    /// Replaces the field names as the header of delimited text.
    pub header_line: Option<Vec<u8>>,
    pub dialect: Dialect,
}

impl OutputSchema {
    /// Returns a schema of tab-separated rows with no header. `names` are used by formats that require field names.
    pub fn from_names(names: &[&str]) -> OutputSchema {
        OutputSchema {
            fields: names.iter().copied().map(Field::new).collect(),
            has_exact_types: false,
            header: false,
            has_workbook_header: true,
            header_line: None,
            dialect: Dialect::tsv(),
        }
    }
}

/// The resolved output format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `is_explicit` is true if the user chose the format.
    Delimited {
        dialect: Dialect,
        is_explicit: bool,
    },
    Jsonl,
    /// JSON Lines with inferred types. Its rows are encoded as packed cells, not as text.
    TypedJsonl,
    Parquet,
    Arrow,
    Orc,
    Xlsx,
    Seq,
    Mapfile,
    Table,
}

impl Destination {
    fn file_name(&self) -> String {
        if let Target::File(file) = &self.target { file.get_file_name().to_lowercase() } else { String::new() }
    }

    pub fn codec(&self) -> Option<Codec> {
        self.codec.or(Codec::split_extension(&self.file_name()).0)
    }

    /// Returns true if a header is written exactly like a first row: the output is one delimited file, and has a header
    /// only if the input has one.
    pub fn writes_header_as_row(&self) -> bool {
        self.header.is_none()
            && !matches!(self.target, Target::Directory(..))
            && matches!(self.resolve_syntax(&Dialect::tsv()), Syntax::Delimited { .. } | Syntax::Table)
    }

    /// Resolves the output format. `default_dialect` applies if neither the options nor the file name select one.
    pub fn resolve_syntax(&self, default_dialect: &Dialect) -> Syntax {
        let name = self.file_name();
        let implied = match Codec::split_extension(&name).1.rsplit_once('.').map(|(_, extension)| extension) {
            Some("tsv" | "tab") => Some(Format::Tsv),
            Some("csv") => Some(Format::Csv),
            Some("jsonl" | "ndjson" | "json") => Some(Format::Jsonl),
            Some("parquet") => Some(Format::Parquet),
            Some("arrow" | "arrows") => Some(Format::Arrow),
            Some("orc") => Some(Format::Orc),
            Some("xlsx") => Some(Format::Xlsx),
            Some("seq") => Some(Format::Seq),
            Some("map" | "mapfile") => Some(Format::Mapfile),
            // These files are named `.tsv`, and such files are never split on whitespace when read.
            _ if matches!(self.target, Target::Directory(_, OutputPartitioning::Values))
                && default_dialect.delimiter == Delimiter::Whitespace =>
            {
                Some(Format::Tsv)
            }
            _ if matches!(self.target, Target::Stdout) && super::Stdout::is_terminal() => Some(Format::Table),
            _ => None,
        };
        match self.format.or(implied) {
            None => Syntax::Delimited { dialect: default_dialect.clone(), is_explicit: false },
            Some(Format::Tsv) => Syntax::Delimited { dialect: Dialect::tsv(), is_explicit: true },
            Some(Format::Csv) => Syntax::Delimited { dialect: Dialect::csv(), is_explicit: true },
            Some(Format::Jsonl) if self.infer_types => Syntax::TypedJsonl,
            Some(Format::Jsonl) => Syntax::Jsonl,
            Some(Format::Arrow) => Syntax::Arrow,
            Some(Format::Parquet) => Syntax::Parquet,
            Some(Format::Orc) => Syntax::Orc,
            Some(Format::Xlsx) => Syntax::Xlsx,
            Some(Format::Seq) => Syntax::Seq,
            Some(Format::Mapfile) => Syntax::Mapfile,
            Some(Format::Table) => Syntax::Table,
        }
    }

    /// Returns the number of files among which the rows are divided evenly.
    pub(super) fn get_part_count(&self) -> usize {
        if let Target::Directory(_, OutputPartitioning::Parts(Some(count))) = self.target { count } else { 1 }
    }

    /// Returns true if rows must be grouped by partition value, divided into parts or sorted before they are written.
    pub(super) fn needs_shuffle(&self, syntax: &Syntax) -> bool {
        match &self.target {
            _ if *syntax == Syntax::Mapfile => true,
            Target::Directory(_, partitioning) => !matches!(partitioning, OutputPartitioning::Parts(None | Some(1))),
            Target::Stdout | Target::File(_) | Target::Batches(_) => false,
        }
    }

    pub(super) fn create_encoder(&self, job: &Job, schema: &OutputSchema) -> Result<Arc<dyn Encoder>> {
        let (fields, codec, parse_options) = (&schema.fields, self.codec(), job.parse_options());
        let compression = match codec {
            _ if self.record_compression => seq::Compression::Record(codec.unwrap_or(Codec::Deflate)),
            Some(codec) => seq::Compression::Block(codec),
            None => seq::Compression::None,
        };
        let name = self.file_name();
        if self.format.is_none()
            && [".xls", ".xlsb", ".xlsm", ".ods", ".xml", ".feather", ".avro", ".zip"].iter().any(|e| name.ends_with(e))
        {
            refuse!(
                "mapfold does not write files such as {name}; name a .csv, .tsv, .jsonl, .parquet, .orc, .xlsx, .arrows or .seq file"
            );
        }
        let syntax = self.resolve_syntax(&schema.dialect);
        let header = self.header.unwrap_or(schema.header || syntax == Syntax::Xlsx && schema.has_workbook_header);
        let typed_options = TypedOptions {
            parse_options: parse_options.clone(),
            thread_count: job.threads(),
            buffer_bytes: (job.memory() / 16).max(MIN_TYPED_BUFFER_BYTES),
            has_concurrent_files: self.get_part_count() > 1
                || matches!(
                    self.target,
                    Target::Directory(_, OutputPartitioning::Values | OutputPartitioning::Hive(_))
                ),
            is_profiled_in_advance: self.needs_shuffle(&syntax),
            has_exact_types: schema.has_exact_types,
            infers_text_types: self.infer_types || syntax == Syntax::Xlsx,
            marks_untyped_text: self.is_intermediate,
        };
        Ok(Arc::from(match syntax {
            Syntax::Delimited { dialect, .. } => {
                let line = schema.header_line.clone().map_or(encode::Header::Names, encode::Header::Line);
                let header = if header { line } else { encode::Header::None };
                encode::create_delimited_encoder(fields, dialect.output_delimiter(), dialect.quotes, header, codec)
            }
            Syntax::Jsonl => encode::create_jsonl_encoder(fields, parse_options, codec),
            Syntax::TypedJsonl => encode::create_typed_jsonl_encoder(fields, codec, &typed_options),
            Syntax::Arrow if let Target::Batches(sink) = &self.target => {
                arrow::create_batch_encoder(fields, sink.clone(), &typed_options)?
            }
            Syntax::Arrow => arrow::create_encoder(fields, codec, &typed_options)?,
            Syntax::Parquet => parquet::create_encoder(fields, codec, &typed_options)?,
            Syntax::Orc => orc::create_encoder(fields, codec, &typed_options)?,
            Syntax::Xlsx if codec.is_some() => refuse!("a workbook is a zip archive, and takes no other compression"),
            Syntax::Xlsx => xlsx::create_encoder(fields, header, &typed_options)?,
            Syntax::Seq => seq::create_encoder(fields, compression, &typed_options)?,
            Syntax::Mapfile if matches!(self.target, Target::Stdout) => {
                refuse!("a MapFile is a directory, so --to mapfile needs -o")
            }
            Syntax::Mapfile => seq::create_mapfile_encoder(fields, compression, &typed_options)?,
            Syntax::Table if codec.is_some() => refuse!("a table is not compressed; add --to tsv or -o FILE"),
            Syntax::Table => encode::create_table_encoder(fields, header),
        }))
    }

    /// Returns the extensions of a file in an output directory. Part files get only those needed to read them back.
    pub(super) fn get_file_suffix(&self, syntax: &Syntax, is_part: bool) -> String {
        let (format, is_compressed_whole) = match syntax {
            Syntax::Delimited { .. } if is_part => ("", true),
            Syntax::Delimited { dialect, .. } => match dialect.output_delimiter() {
                b"\t" => (".tsv", true),
                b"," | b";" => (".csv", true),
                _ => (".txt", true),
            },
            Syntax::Jsonl | Syntax::TypedJsonl => (".jsonl", true),
            Syntax::Arrow => (".arrows", true),
            Syntax::Parquet => (".parquet", false),
            Syntax::Orc => (".orc", false),
            Syntax::Xlsx => (".xlsx", false),
            Syntax::Seq if !is_part => (".seq", false),
            Syntax::Table if !is_part => (".txt", false),
            Syntax::Seq | Syntax::Mapfile | Syntax::Table => ("", false),
        };
        match self.codec().filter(|_| is_compressed_whole) {
            Some(codec) => format!("{format}.{}", codec.extension()),
            None => format.to_owned(),
        }
    }
}

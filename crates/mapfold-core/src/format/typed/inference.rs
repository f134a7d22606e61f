//! Infers the column types of one output from the profiles of its rows.
//!
//! A sealed chunk consists of its packed rows, a [`TypeProfile`] per column, and the byte length of those profiles.
//! Chunks are sealed by tasks and unsealed by the process that writes the files, so inference also works on a cluster.

use std::sync::Mutex;

use super::{CellParser, TypeProfile};
use crate::block::packed;
use crate::buffer::Buffer;
use crate::format::{Field, RowProfiler, TextInference};
use crate::message::{quote_value, warn_once};
use crate::sync::lock;
use crate::types::ParseOptions;
use crate::{Error, Result};

/// The settings of a typed output.
#[derive(Clone, Debug, Default)]
pub struct TypedOptions {
    pub parse_options: ParseOptions,
    pub thread_count: usize,
    /// The bytes of rows that may be buffered for conversion, in total over all files.
    pub buffer_bytes: usize,
    /// True if each thread may have a file open.
    pub has_concurrent_files: bool,
    /// True if every row passes through a [`RowProfiler`] before the first file is opened.
    pub is_profiled_in_advance: bool,
    /// True if every value is known to fit the [`Field::storage_type`] of its column, where that is set.
    pub has_exact_types: bool,
    /// True if a text column without a storage type gets the type that all of its values fit without loss.
    pub infers_text_types: bool,
    /// True if the schema marks the string columns whose type a later stage of the job may infer.
    pub marks_untyped_text: bool,
}

/// The type inference state of one output, which all of its files share.
pub struct TypeInference {
    pub fields: Vec<Field>,
    pub cell_parser: CellParser,
    /// See [`TypedOptions::is_profiled_in_advance`].
    pub is_profiled_in_advance: bool,
    /// See [`TypedOptions::marks_untyped_text`].
    pub(super) marks_untyped_text: bool,
    /// For each column, whether its text is profiled as the values that it denotes.
    text_inferences: Vec<TextInference>,
    merged_profiles: Mutex<Vec<TypeProfile>>,
}

impl TypeInference {
    pub fn new(fields: Vec<Field>, options: &TypedOptions) -> TypeInference {
        let get_inference = |field: &Field| match field.storage_type {
            None if options.infers_text_types => field.text_inference,
            _ => TextInference::Disabled,
        };
        TypeInference {
            marks_untyped_text: options.marks_untyped_text,
            merged_profiles: Mutex::new(vec![TypeProfile::default(); fields.len()]),
            text_inferences: fields.iter().map(get_inference).collect(),
            fields,
            cell_parser: CellParser::new(&options.parse_options),
            is_profiled_in_advance: options.is_profiled_in_advance,
        }
    }

    /// Exempts the column at index `column` from [`TypedOptions::infers_text_types`].
    pub fn keep_text(&mut self, column: usize) {
        self.text_inferences[column] = TextInference::Disabled;
    }

    /// Returns a profile for each column of the packed `rows`.
    pub fn profile_rows(&self, rows: &Buffer) -> Vec<TypeProfile> {
        let mut profiles = vec![TypeProfile::default(); self.fields.len()];
        self.add_rows(rows, &mut profiles);
        profiles
    }

    fn add_rows(&self, rows: &Buffer, profiles: &mut [TypeProfile]) {
        let mut offset = 0;
        while offset < rows.len() {
            for ((profile, field), &inference) in profiles.iter_mut().zip(&self.fields).zip(&self.text_inferences) {
                let cell = packed::unpack_cell(rows, &mut offset);
                if inference != TextInference::Disabled {
                    profile.add_untyped_cell(cell, rows, inference, &self.cell_parser);
                } else {
                    profile.add_cell(cell, rows, field.storage_type.as_ref(), &self.cell_parser);
                }
            }
        }
    }

    /// Returns a profiler whose result is a sealed chunk without rows.
    pub fn create_profiler(&self) -> Box<dyn RowProfiler + '_> {
        Box::new(PackedRowProfiler { type_inference: self, profiles: self.profile_rows(&Buffer::default()) })
    }

    /// Appends `profiles` and their byte length to `chunk` as a trailer.
    pub fn seal_chunk(chunk: &mut Buffer, profiles: &[TypeProfile]) -> Result<()> {
        let trailer = postcard::to_vec(profiles).map_err(|error| Error::Io(error.to_string()))?;
        chunk.append(&trailer);
        chunk.append(&trailer.len().to_le_bytes());
        Ok(())
    }

    /// Merges the profiles of the sealed `chunk` into the output's, and returns the chunk without its trailer.
    pub fn unseal_chunk<'a>(&self, chunk: &'a [u8]) -> Result<&'a [u8]> {
        let parts = chunk.split_last_chunk().and_then(|(rest, len)| {
            let (rows, trailer) = rest.split_at_checked(rest.len().checked_sub(usize::from_le_bytes(*len))?)?;
            Some((rows, postcard::from_bytes::<Vec<TypeProfile>>(trailer).ok()?))
        });
        let (rows, profiles) = parts.ok_or_else(|| Error::Io("an output chunk has no profile trailer".into()))?;
        let mut merged_profiles = lock(&self.merged_profiles);
        merged_profiles.iter_mut().zip(&profiles).for_each(|(total, profile)| total.merge(profile));
        Ok(rows)
    }

    /// Returns the column profiles of all chunks unsealed so far.
    pub fn profiles(&self) -> Vec<TypeProfile> {
        lock(&self.merged_profiles).clone()
    }

    /// Warns that the numeric column at index `column` is written as text because of `reason`, unless its numbers were
    /// text to begin with.
    pub fn warn_written_as_text(&self, column: usize, path: &str, reason: &str) {
        if lock(&self.merged_profiles)[column].has_converted_text() {
            return;
        }
        let name = quote_value(self.fields[column].name.as_bytes());
        warn_once(
            &format!("text {name}"),
            &format!("{path}: the numbers of column {name} are written as text: {reason}"),
        );
    }
}

struct PackedRowProfiler<'a> {
    type_inference: &'a TypeInference,
    profiles: Vec<TypeProfile>,
}

impl RowProfiler for PackedRowProfiler<'_> {
    fn add_rows(&mut self, rows: &Buffer) {
        self.type_inference.add_rows(rows, &mut self.profiles);
    }

    fn finish(self: Box<Self>) -> Result<Buffer> {
        let mut chunk = Buffer::default();
        TypeInference::seal_chunk(&mut chunk, &self.profiles)?;
        Ok(chunk)
    }
}

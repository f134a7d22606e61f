//! Writes pairs as job output: as rows in any engine format, as partitions, or in a custom format.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;

use super::emitter::{Batch, BatchLayout};
use super::fault::catch_panic;
use super::sink::{PairPosition, Sink, SinkSpec};
use super::{Data, Dataset, Fault, Pairs, cells, key};
use crate::{Result, fail, refuse};
use mapfold_core::block::Cell;
use mapfold_core::buffer::Buffer;
use mapfold_core::executor::TaskContext;
use mapfold_core::io::output::{Destination, Output, OutputSchema};
use mapfold_core::io::output::{Format, OutputPartitioning, Syntax, Target};

/// A user callback that formats a pair as bytes.
type PairFormatter<'a, K, V> = Box<dyn Fn(&K, &V, &mut Buffer) -> Result<(), Fault> + Sync + 'a>;

enum OutputMode<'a, K, V> {
    Rows,
    /// The callback writes the name of the pair's partition.
    Partitioned(PairFormatter<'a, K, V>),
    Custom(PairFormatter<'a, K, V>),
}

/// A builder for writing pairs. The output is committed when the whole program has succeeded.
#[must_use = "nothing runs until `write` is called"]
pub struct Writing<'a, K, V> {
    pairs: Pairs<'a, K, V>,
    path: Option<OsString>,
    format: Option<Format>,
    columns: Option<Vec<String>>,
    has_header: bool,
    hive_column: Option<String>,
    modes: Vec<OutputMode<'a, K, V>>,
}

impl<'a, K: Data, V: Data> Pairs<'a, K, V> {
    /// Runs the job, and writes one row per pair to the default output: the key's columns, then the value's.
    pub fn write(self) -> Result<()> {
        self.output().write()
    }

    /// Returns a builder that sets the output's path, column names, partitioning or format.
    pub fn output(self) -> Writing<'a, K, V> {
        Writing::new(self)
    }
}

impl<K: Data, V: Data> Dataset<K, V> {
    /// See [`Pairs::output`].
    pub fn output<'a>(&self) -> Writing<'a, K, V> {
        self.pairs().output()
    }
}

impl<'a, K: Data, V: Data> Writing<'a, K, V> {
    fn new(pairs: Pairs<'a, K, V>) -> Self {
        Writing {
            pairs,
            path: None,
            format: None,
            columns: None,
            has_header: false,
            hive_column: None,
            modes: Vec::new(),
        }
    }

    /// Writes to `path` instead of the default output. As with `-o`, the extension selects the format and compression,
    /// and a path that ends in `/` is a directory.
    pub fn at(self, path: impl Into<OsString>) -> Self {
        Writing { path: Some(path.into()), ..self }
    }

    /// Sets the format. For the default output, `--to` takes precedence.
    pub fn format(self, format: Format) -> Self {
        Writing { format: Some(format), ..self }
    }

    /// Sets the names of all columns. The defaults are the struct field names, or `key` and `value`.
    pub fn columns<const N: usize>(self, names: [&str; N]) -> Self {
        Writing { columns: Some(names.map(str::to_owned).into()), ..self }
    }

    /// Writes a header row in delimited text, unless `--no-output-header` is given.
    pub fn header(self) -> Self {
        Writing { has_header: true, ..self }
    }

    /// Sets the partitioner: the output directory gets one file for each name that `name` returns. Names are escaped.
    pub fn partition_by<N: Display>(mut self, name: impl Fn(&K, &V) -> N + Sync + 'a) -> Self {
        self.modes
            .push(OutputMode::Partitioned(Box::new(move |key, value, out| Ok(write!(out, "{}", name(key, value))?))));
        self
    }

    /// Writes each partition as Hive's `COLUMN=NAME/part-r-00000`.
    pub fn hive(self, column: &str) -> Self {
        Writing { hive_column: Some(column.to_owned()), ..self }
    }

    /// Sets a custom format: the output is exactly what `formatter` writes for each pair, including any line
    /// terminator.
    pub fn spell_with(mut self, formatter: impl Fn(&K, &V, &mut dyn Write) -> std::io::Result<()> + Sync + 'a) -> Self {
        self.modes.push(OutputMode::Custom(Box::new(move |key, value, out| Ok(formatter(key, value, out)?))));
        self
    }

    /// Runs the job.
    pub fn write(mut self) -> Result<()> {
        let (driver, mode) = (self.pairs.driver.clone(), self.modes.pop().unwrap_or(OutputMode::Rows));
        if !self.modes.is_empty() {
            refuse!("an output accepts only one call to partition_by or spell_with");
        }
        if self.hive_column.is_some() && !matches!(mode, OutputMode::Partitioned(_)) {
            refuse!("Hive partitioning requires partition_by");
        }
        let names = self.resolve_column_names(&mode)?;
        let schema = OutputSchema {
            header: self.has_header,
            has_workbook_header: false,
            ..OutputSchema::from_names(&names.iter().map(String::as_str).collect::<Vec<_>>())
        };
        let output = Output::open(driver.engine(), &self.resolve_destination(&mode, &schema)?, &schema)?;
        let (column_count, mode) = (names.len(), &mode);
        let pairs = if self.pairs.has_hooks { self.pairs.keep()?.pairs() } else { self.pairs };
        pairs.run(&SinkSpec {
            layout: if matches!(mode, OutputMode::Rows) { BatchLayout::Row(column_count) } else { BatchLayout::Owned },
            name_suffix: "write",
            output: Some(&output),
            create_sink: &|| Box::new(RowSink { mode, columns: vec![Vec::new(); column_count] }),
        })?;
        driver.defer_commit(output);
        Ok(())
    }

    fn resolve_column_names(&self, mode: &OutputMode<K, V>) -> Result<Vec<String>> {
        let default_names = [cells::infer_column_names::<K>("key"), cells::infer_column_names::<V>("value")].concat();
        match &self.columns {
            _ if matches!(mode, OutputMode::Custom(_)) => Ok(vec!["bytes".to_owned()]),
            _ if default_names.is_empty() => fail!("the pairs have no columns to write"),
            Some(specified_names) if specified_names.len() != default_names.len() => {
                fail!(
                    "{} columns are named, but the pairs have {}: {}",
                    specified_names.len(),
                    default_names.len(),
                    default_names.join(", ")
                )
            }
            specified_names => Ok(specified_names.clone().unwrap_or(default_names)),
        }
    }

    fn resolve_destination(&self, mode: &OutputMode<K, V>, schema: &OutputSchema) -> Result<Destination> {
        let mut destination = self.pairs.driver.resolve_destination(self.path.as_deref())?;
        destination.format = destination.format.or(self.format);
        match (mode, &mut destination.target) {
            (
                OutputMode::Partitioned(_),
                Target::Directory(_, OutputPartitioning::Values | OutputPartitioning::Hive(_)),
            ) => {}
            (OutputMode::Partitioned(_), Target::Directory(_, partitioning @ OutputPartitioning::Parts(None))) => {
                *partitioning = self.hive_column.clone().map_or(OutputPartitioning::Values, OutputPartitioning::Hive)
            }
            (OutputMode::Partitioned(_), _) => {
                refuse!("this job writes one file per partition; specify -o DIR/ without --parts")
            }
            (_, Target::Directory(_, OutputPartitioning::Values | OutputPartitioning::Hive(_))) => {
                refuse!("this job has no partitioner, so its output can't be split by value")
            }
            (OutputMode::Rows, _) => {}
            (OutputMode::Custom(_), _) => {
                let is_typed = matches!(
                    destination.resolve_syntax(&schema.dialect),
                    Syntax::Parquet | Syntax::Orc | Syntax::Xlsx | Syntax::Arrow | Syntax::Seq | Syntax::Mapfile
                );
                if destination.format.is_some() || is_typed {
                    refuse!("this job writes a custom format, so --to and other formats' extensions do not apply");
                }
                (destination.format, destination.header) = (Some(Format::Tsv), Some(false));
            }
        }
        Ok(destination)
    }
}

/// A sink that writes batches to the task's output.
struct RowSink<'s, 'a, K, V> {
    mode: &'s OutputMode<'a, K, V>,
    columns: Vec<Vec<Cell>>,
}

impl<K, V> RowSink<'_, '_, K, V> {
    /// Transposes `cells` from row-major order into columns, and writes them. `partition_names` has one cell per row.
    fn write_rows(
        &mut self,
        text: &Buffer,
        cells: &[Cell],
        partition_names: Option<&[Cell]>,
        context: &mut TaskContext,
    ) -> Result<()> {
        let column_count = self.columns.len();
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.clear();
            column.extend(cells[index..].iter().step_by(column_count));
        }
        context.output().write_rows(text, &self.columns.iter().map(Vec::as_slice).collect::<Vec<_>>(), partition_names)
    }
}

impl<K: Data, V: Data> Sink<V> for RowSink<'_, '_, K, V> {
    fn consume_batch(&mut self, batch: &mut Batch<V>, _: &mut PairPosition, context: &mut TaskContext) -> Result<()> {
        let (OutputMode::Partitioned(formatter) | OutputMode::Custom(formatter)) = self.mode else {
            return self.write_rows(&batch.text, &batch.cells, None, context);
        };
        let (mut text, mut row_cells, mut partition_names) = (Buffer::default(), Vec::new(), Vec::new());
        for (cell, value) in batch.cells.iter().zip(&batch.values) {
            let (key, start) = (key::decode_batch_key(&batch.text[cell.range()])?, text.len());
            if let Err(fault) = catch_panic(|| formatter(&key, value, &mut text)) {
                return Err(fault.into_error_at(key::describe_key(Ok(key))));
            }
            if let OutputMode::Custom(_) = self.mode {
                context.output().write_encoded_row(|out| out.append(&text))?;
                text.clear();
            } else {
                partition_names.push(Cell::text(start, (text.len() - start).min(Cell::MAX_LEN)));
                cells::write_row(&key, value, self.columns.len(), &mut text, &mut row_cells)?;
            }
        }
        if partition_names.is_empty() {
            Ok(())
        } else {
            self.write_rows(&text, &row_cells, Some(&partition_names), context)
        }
    }
}

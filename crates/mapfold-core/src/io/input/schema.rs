//! The fields and format of an input.

use crate::format::text::Dialect;
use crate::format::{Field, NameOrder, SourceFormat, find_field};

/// The fields and format of the first non-empty input file.
#[derive(Clone, Debug)]
pub struct InputSchema {
    /// The file's own fields, followed by the Hive partition columns below the input paths.
    pub fields: Vec<Field>,
    /// The number of trailing `fields` that are partition columns.
    pub partition_count: usize,
    pub source_format: SourceFormat,
    /// True if later rows may contain fields with any name.
    pub is_open_ended: bool,
    /// True if the reader skips rows by pushed-down conjuncts.
    pub applies_filters: bool,
    /// The display path of that file.
    pub(super) path: String,
    pub(super) name_order: NameOrder,
}

impl InputSchema {
    /// Returns the schema that provides the output defaults of a query that reads no file.
    pub fn for_constant_rows() -> InputSchema {
        let (fields, path, name_order) = Default::default();
        InputSchema {
            fields,
            partition_count: 0,
            source_format: SourceFormat::Records,
            is_open_ended: false,
            applies_filters: false,
            path,
            name_order,
        }
    }

    /// Returns the fields that are stored in the file, without the partition columns.
    pub fn own_fields(&self) -> &[Field] {
        &self.fields[..self.fields.len() - self.partition_count]
    }

    /// Like [`find_field`]. It must not be called before the input is open.
    pub(crate) fn find_field(&self, name: &str) -> Option<usize> {
        self.name_order.find_field(&self.fields, name)
    }

    /// Returns true if a field after the one at `index` has the same name.
    pub(crate) fn has_later_duplicate(&self, index: usize) -> bool {
        let name = &self.fields[index].name;
        self.name_order
            .find_matches(&self.fields, name)
            .into_iter()
            .any(|other| other > index && self.fields[other].name == *name)
    }

    /// Appends those of the partition columns `names` that no own field shadows.
    pub(super) fn append_partition_columns(&mut self, names: &[String]) {
        let is_appended = |name: &&String| !self.fields.is_empty() && find_field(&self.fields, name).is_none();
        let partition_fields: Vec<_> = names.iter().filter(is_appended).map(Field::new).collect();
        self.partition_count = partition_fields.len();
        self.fields.extend(partition_fields);
        if let SourceFormat::Delimited(detected) = &mut self.source_format
            && self.partition_count > 0
        {
            detected.header_line = None;
        }
    }

    /// Returns true if the output has a header by default.
    pub fn has_header(&self) -> bool {
        self.source_format.has_column_names()
    }

    pub(super) fn is_single_column_part(&self) -> bool {
        self.partition_count > 0 && self.own_fields().len() == 1 && !self.path.contains(".tsv")
    }

    /// Returns the default output dialect.
    pub fn dialect(&self) -> Dialect {
        match &self.source_format {
            // A part file with one column has no delimiter to detect, and CSV can hold any value.
            SourceFormat::Delimited(detected) if detected.has_header && self.is_single_column_part() => Dialect::csv(),
            SourceFormat::Delimited(detected) => detected.dialect.clone(),
            _ => Dialect::tsv(),
        }
    }
}

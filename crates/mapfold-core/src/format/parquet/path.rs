//! Resolves a projected column in the file's schema tree, to a top-level column or a path into one.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::cells::ArrayConverter;
use crate::Result;
use crate::block::Cell;
use crate::format::jsonl::{PathStep, parse_path_candidates};
use crate::format::{Column, Field, FieldIndex, find_field, resolve_column};

pub struct ColumnPath {
    /// The index of the top-level column.
    pub root_index: usize,
    /// The indexes of the leaf columns that must be read.
    pub leaf_range: Range<usize>,
    segments: Vec<PathSegment>,
    /// The logical type of the value at the end of the path.
    pub logical_type: DataType,
}

enum PathSegment {
    StructField(String),
    ListIndex(usize),
    /// A lookup in a map: the key as text, and the type of the map's keys.
    MapKey(String, DataType),
}

fn count_leaves(datatype: &DataType) -> usize {
    match datatype {
        DataType::List(inner) | DataType::Map(inner, _) => count_leaves(inner.data_type()),
        DataType::Struct(fields) => fields.iter().map(|field| count_leaves(field.data_type())).sum(),
        _ => 1,
    }
}

/// Resolves columns against one schema.
pub(super) struct PathResolver<'a> {
    pub fields: &'a [Field],
    pub field_index: FieldIndex<'a>,
    /// The index of each field's first leaf, followed by the number of leaves.
    leaf_starts: Vec<usize>,
}

impl<'a> PathResolver<'a> {
    pub fn new(fields: &'a [Field]) -> PathResolver<'a> {
        let mut leaf_starts = vec![0];
        for (index, field) in fields.iter().enumerate() {
            leaf_starts.push(leaf_starts[index] + field.storage_type.as_ref().map_or(1, count_leaves));
        }
        PathResolver { fields, field_index: FieldIndex::new(fields), leaf_starts }
    }

    pub fn get_root_path(&self, root_index: usize) -> ColumnPath {
        ColumnPath {
            root_index,
            leaf_range: self.leaf_starts[root_index]..self.leaf_starts[root_index + 1],
            segments: Vec::new(),
            logical_type: self.fields[root_index].storage_type.clone().unwrap_or(DataType::Null),
        }
    }

    /// Returns `None` if the schema has no such column.
    pub fn find_column(&self, column: &Column) -> Option<ColumnPath> {
        let find_root = |name: &str| self.field_index.find_field(name).map(|index| self.get_root_path(index));
        let resolve_steps = |steps: Vec<PathStep>| match steps.split_first()? {
            (PathStep::Key(name), rest) => rest.iter().try_fold(find_root(name)?, ColumnPath::append_step),
            _ => None,
        };
        match column {
            Column::Named(name) => {
                parse_path_candidates(name).into_iter().find_map(resolve_steps).or_else(|| find_root(name))
            }
            Column::Numbered(index) => (*index < self.fields.len()).then(|| self.get_root_path(*index)),
        }
    }

    /// Like [`PathResolver::find_column`], but fails with a message that names the file's `path`.
    pub fn resolve_column(&self, column: &Column, path: &str) -> Result<ColumnPath> {
        self.find_column(column)
            .map_or_else(|| resolve_column(self.fields, column, path).map(|index| self.get_root_path(index)), Ok)
    }
}

impl ColumnPath {
    /// Extends the path by `step`. Returns `None` if the current type has no such child.
    fn append_step(mut self, step: &PathStep) -> Option<ColumnPath> {
        let (segment, logical_type) = match (&self.logical_type, step) {
            (DataType::List(item), PathStep::Index(index)) => (PathSegment::ListIndex(*index), item.data_type()),
            (DataType::Struct(fields), PathStep::Key(name)) => {
                let names: Vec<_> = fields.iter().map(|field| Field::new(field.name())).collect();
                let field_index = find_field(&names, name)?;
                // The crate cannot read a subset of a map's leaves.
                if !self.segments.iter().any(|segment| matches!(segment, PathSegment::MapKey(..))) {
                    self.leaf_range.start +=
                        fields[..field_index].iter().map(|field| count_leaves(field.data_type())).sum::<usize>();
                    self.leaf_range.end = self.leaf_range.start + count_leaves(fields[field_index].data_type());
                }
                (PathSegment::StructField(fields[field_index].name().clone()), fields[field_index].data_type())
            }
            (DataType::Map(entries, _), step) => {
                let DataType::Struct(pair) = entries.data_type() else { return None };
                let key = match step {
                    PathStep::Key(key) => key.clone(),
                    PathStep::Index(index) => index.to_string(),
                };
                // In `map.a.b`, the key is `a` if the map's values are nested, and `a.b` otherwise.
                if key.contains(['.', '[']) && pair[1].data_type().is_nested() {
                    return None;
                }
                (PathSegment::MapKey(key, pair[0].data_type().clone()), pair[1].data_type())
            }
            _ => return None,
        };
        self.logical_type = logical_type.clone();
        self.segments.push(segment);
        Some(self)
    }

    /// Returns true for a whole top-level column.
    pub fn is_root(&self) -> bool {
        self.segments.is_empty()
    }

    /// Appends to `out` a cell for each row of the top-level `array`, or null where the path does not exist in the row.
    pub fn extract_cells(&self, mut array: &ArrayRef, converter: &mut ArrayConverter, out: &mut Vec<Cell>) {
        if self.is_root() {
            return converter.convert_array(array, &self.logical_type, out);
        }
        let (mut rows, mut cells) = ((0..array.len()).map(Some).collect::<Vec<_>>(), Vec::new());
        for segment in &self.segments {
            let parent = array;
            let mut descend = |child_index: &dyn Fn(usize) -> Option<usize>| {
                rows.iter_mut().for_each(|row| *row = row.filter(|&row| parent.is_valid(row)).and_then(child_index));
            };
            let item_range = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
            array = match segment {
                PathSegment::StructField(name) => {
                    descend(&Some);
                    &parent.as_struct()[name.as_str()]
                }
                PathSegment::ListIndex(index) => {
                    let list = parent.as_list::<i32>();
                    descend(&|row| item_range(list.value_offsets(), row).nth(*index));
                    list.values()
                }
                PathSegment::MapKey(key, key_type) => {
                    let map = parent.as_map();
                    cells.clear();
                    converter.convert_array(map.keys(), key_type, &mut cells);
                    let matches_key =
                        |item: &usize| cells[*item].format_value(converter.text, &mut [0; 40]) == key.as_bytes();
                    descend(&|row| item_range(map.value_offsets(), row).rfind(matches_key));
                    map.values()
                }
            };
        }
        cells.clear();
        converter.convert_array(array, &self.logical_type, &mut cells);
        out.extend(rows.into_iter().map(|row| row.map_or(Cell::NULL, |row| cells[row])));
    }
}

//! The column types that a typed file declares, where its values do not show them.

use arrow_schema::DataType;

use super::{InputSchema, ScanColumn};
use crate::format::Column;
use crate::types::ColumnType;

impl InputSchema {
    /// Returns the index of the field that `source` reads as a whole.
    pub(crate) fn find_source_index(&self, source: &ScanColumn) -> Option<usize> {
        match source {
            ScanColumn::Column(column) | ScanColumn::DateAndTime(column) => match column {
                Column::Named(name) => self.find_field(name),
                Column::Numbered(index) => Some(*index),
            },
            ScanColumn::PassThrough(index) | ScanColumn::JsonField(index) => Some(*index),
            _ => None,
        }
    }

    /// Returns true if `source` is a column that is stored as strings or nested values, or a path into one.
    pub(crate) fn has_typed_strings(&self, source: &ScanColumn) -> bool {
        let find_root_index = || {
            let ScanColumn::Column(Column::Named(path)) = source else { return None };
            self.find_field(&path[..path.find(['.', '['])?])
        };
        let field = self.find_source_index(source).or_else(find_root_index).and_then(|index| self.fields.get(index));
        field.and_then(|field| field.storage_type.as_ref()).is_some_and(|datatype| {
            datatype.is_nested() || matches!(datatype, DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_))
        })
    }

    /// Returns the type of `source` if it is a column that is stored as numbers, times, intervals or booleans.
    pub(crate) fn get_declared_type(&self, source: &ScanColumn) -> Option<ColumnType> {
        match self.fields.get(self.find_source_index(source)?)?.storage_type.as_ref()? {
            DataType::Duration(_) | DataType::Interval(_) => Some(ColumnType::INTERVAL),
            DataType::Boolean => Some(ColumnType::Boolean),
            DataType::Date32 | DataType::Timestamp(..) => Some(ColumnType::Time),
            storage_type if storage_type.is_floating() => Some(ColumnType::Double),
            storage_type => storage_type.is_numeric().then_some(ColumnType::Decimal),
        }
    }
}

//! Converts the arrays of the `orc-rust` crate, which uses Arrow 59, to ours. Buffers are shared, except where values
//! change: dates in the Julian calendar, timestamps, and padded strings.

use std::ops::Deref;
use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StructArray, UnionArray,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_data_59::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, UnionFields};
use bstr::ByteSlice;

use super::proto::TypeKind;
use super::schema::ColumnType;
use super::times::{TimeConventions, TimestampConverter, split_decoded_value};
use crate::format::typed::get_child_fields;

/// Returns the type to request from the crate in place of its `default_type`. A timestamp is a decimal of seconds, since
/// no other type has both its range and its precision.
pub fn choose_decoded_type(default_type: &arrow_schema_59::DataType) -> arrow_schema_59::DataType {
    use arrow_schema_59::{DataType as T, FieldRef};
    let convert = |field: &FieldRef| Arc::new((**field).clone().with_data_type(choose_decoded_type(field.data_type())));
    match default_type {
        T::Timestamp(..) => T::Decimal128(38, 9),
        T::List(item) => T::List(convert(item)),
        T::Map(entries, is_sorted) => T::Map(convert(entries), *is_sorted),
        T::Struct(fields) => T::Struct(fields.iter().map(convert).collect()),
        T::Union(fields, mode) => T::Union(fields.iter().map(|(id, field)| (id, convert(field))).collect(), *mode),
        other => other.clone(),
    }
}

struct BufferOwner<T>(T);

impl<T: Deref<Target = [u8]>> AsRef<[u8]> for BufferOwner<T> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn share_buffer(buffer: &(impl Deref<Target = [u8]> + Clone + Send + 'static)) -> Buffer {
    bytes::Bytes::from_owner(BufferOwner(buffer.clone())).into()
}

/// Returns `len` items of the first buffer of `data`.
fn share_values<T: ArrowNativeType>(data: &ArrayData, len: usize) -> ScalarBuffer<T> {
    if len == 0 { Vec::new().into() } else { ScalarBuffer::new(share_buffer(&data.buffers()[0]), data.offset(), len) }
}

fn share_nulls(data: &ArrayData) -> Option<NullBuffer> {
    data.nulls().map(|nulls| BooleanBuffer::new(share_buffer(nulls.buffer()), nulls.offset(), nulls.len()).into())
}

fn share_offsets(data: &ArrayData) -> OffsetBuffer<i32> {
    OffsetBuffer::new(share_values(data, data.len() + 1))
}

fn share_primitives<T: ArrowPrimitiveType>(data: &ArrayData) -> PrimitiveArray<T> {
    PrimitiveArray::new(share_values(data, data.len()), share_nulls(data))
}

fn create_field(name: &str, array: &dyn Array) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

/// The conventions of one stripe.
pub struct ArrayImporter {
    pub conventions: TimeConventions,
    pub wall_clock_converter: TimestampConverter,
    pub instant_converter: TimestampConverter,
}

impl ArrayImporter {
    pub fn get_timestamp_converter(&self, kind: TypeKind) -> &TimestampConverter {
        if kind == TypeKind::TimestampInstant { &self.instant_converter } else { &self.wall_clock_converter }
    }

    /// Converts `data`, a batch of a column of `column_type`. `seconds` is the same batch with only the stored seconds of
    /// each timestamp, if the file may have negative nanoseconds.
    pub fn import_array(
        &self,
        data: &ArrayData,
        seconds: Option<&ArrayData>,
        column_type: &ColumnType,
    ) -> Result<ArrayRef, ArrowError> {
        let (logical_type, nulls) = (&column_type.logical_type, share_nulls(data));
        let import_children = |parent: &ArrayData, seconds: Option<&ArrayData>| {
            let import_child = |(index, child)| {
                self.import_array(&parent.child_data()[index], seconds.map(|data| &data.child_data()[index]), child)
            };
            column_type.children.iter().enumerate().map(import_child).collect::<Result<Vec<_>, _>>()
        };
        Ok(match column_type.kind {
            TypeKind::Boolean => {
                let values = BooleanBuffer::new(share_buffer(&data.buffers()[0]), data.offset(), data.len());
                Arc::new(BooleanArray::new(values, nulls))
            }
            TypeKind::Byte => Arc::new(share_primitives::<Int8Type>(data)),
            TypeKind::Short => Arc::new(share_primitives::<Int16Type>(data)),
            TypeKind::Int => Arc::new(share_primitives::<Int32Type>(data)),
            TypeKind::Long if *logical_type == DataType::Int64 => Arc::new(share_primitives::<Int64Type>(data)),
            TypeKind::Long => Arc::new(share_primitives::<TimestampMicrosecondType>(data)),
            TypeKind::Float => Arc::new(share_primitives::<Float32Type>(data)),
            TypeKind::Double => Arc::new(share_primitives::<Float64Type>(data)),
            TypeKind::Decimal => {
                Arc::new(share_primitives::<Decimal128Type>(data).with_data_type(logical_type.clone()))
            }
            TypeKind::Date => {
                let convert_days =
                    |days: i32| self.conventions.convert_days(days.into()).try_into().unwrap_or(i32::MAX);
                Arc::new(share_primitives::<Date32Type>(data).unary::<_, Date32Type>(convert_days))
            }
            TypeKind::Timestamp | TypeKind::TimestampInstant => {
                let decoded = share_values::<i128>(data, data.len());
                let stored_seconds = seconds.map(|seconds| share_values::<i64>(seconds, data.len()));
                let split_row =
                    |row| split_decoded_value(decoded[row], stored_seconds.as_ref().map(|seconds| seconds[row]));
                self.get_timestamp_converter(column_type.kind).build_array((0..data.len()).map(split_row), nulls)
            }
            TypeKind::String | TypeKind::Varchar | TypeKind::Binary | TypeKind::Char => {
                let array = BinaryArray::try_new(share_offsets(data), share_buffer(&data.buffers()[1]), nulls)?;
                if column_type.kind != TypeKind::Char {
                    return Ok(Arc::new(array));
                }
                let trimmed = array.iter().map(|value| value.map(|value| value.trim_end_with(|char| char == ' ')));
                Arc::new(trimmed.collect::<BinaryArray>())
            }
            TypeKind::List => {
                let items = import_children(data, seconds)?.remove(0);
                Arc::new(ListArray::try_new(create_field("element", &items).into(), share_offsets(data), items, nulls)?)
            }
            TypeKind::Map => {
                let pair = import_children(&data.child_data()[0], seconds.map(|seconds| &seconds.child_data()[0]))?;
                let fields = vec![create_field("key", &pair[0]).with_nullable(false), create_field("value", &pair[1])];
                let entries = StructArray::try_new(fields.into(), pair, None)?;
                let field = create_field("key_value", &entries).with_nullable(false);
                Arc::new(MapArray::try_new(field.into(), share_offsets(data), entries, nulls, false)?)
            }
            TypeKind::Struct => {
                let arrays = import_children(data, seconds)?;
                let names = get_child_fields(logical_type).iter().map(|field| field.name());
                let fields = names.zip(&arrays).map(|(name, array)| create_field(name, array)).collect();
                Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, data.len())?)
            }
            TypeKind::Union => {
                let branches = import_children(data, seconds)?;
                let fields = UnionFields::from_fields(branches.iter().map(|array| create_field("branch", array)));
                Arc::new(UnionArray::try_new(fields, share_values(data, data.len()), None, branches)?)
            }
        })
    }
}

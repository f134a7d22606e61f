//! Converts between the schema of a file, a list of types in pre-order, and Arrow types.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit, UnionFields, UnionMode};

use super::proto::{Attribute, SPARK_TYPE_KEY, Type, TypeKind};
use crate::format::typed::get_child_fields;

const MAX_DEPTH: usize = 64;

/// A node of the schema tree.
pub struct ColumnType {
    pub id: usize,
    pub kind: TypeKind,
    /// The type that the column is written back as.
    pub logical_type: DataType,
    pub children: Vec<ColumnType>,
    /// The id after that of the last descendant.
    pub end_id: usize,
}

impl ColumnType {
    /// Parses the subtree at `id`, which has `depth` ancestors. Returns `None` if it is malformed.
    pub fn parse(types: &[Type], id: usize, depth: usize) -> Option<ColumnType> {
        let declared = types.get(id).filter(|_| depth < MAX_DEPTH)?;
        let (mut children, mut end_id) = (Vec::new(), id + 1);
        for &child_id in &declared.subtypes {
            let child = ColumnType::parse(types, Some(end_id).filter(|&id| id == child_id as usize)?, depth + 1)?;
            end_id = child.end_id;
            children.push(child);
        }
        let spark_type = declared.attributes.iter().find(|attribute| attribute.key == SPARK_TYPE_KEY);
        let spark_type = spark_type.map_or("", |attribute| &attribute.value);
        let kind = match TypeKind::try_from(declared.kind).ok()? {
            TypeKind::String if spark_type.starts_with("char(") => TypeKind::Char,
            kind => kind,
        };
        let create_field = |name: &str, child: &ColumnType| Field::new(name, child.logical_type.clone(), true);
        let logical_type = match (kind, &children[..]) {
            (TypeKind::Boolean, []) => DataType::Boolean,
            (TypeKind::Byte, []) => DataType::Int8,
            (TypeKind::Short, []) => DataType::Int16,
            (TypeKind::Int, []) => DataType::Int32,
            (TypeKind::Long, []) if spark_type == "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
            (TypeKind::Long, []) => DataType::Int64,
            (TypeKind::Float, []) => DataType::Float32,
            (TypeKind::Double, []) => DataType::Float64,
            (TypeKind::String | TypeKind::Varchar | TypeKind::Char, []) => DataType::Utf8,
            (TypeKind::Binary, []) => DataType::Binary,
            (TypeKind::Date, []) => DataType::Date32,
            (TypeKind::Timestamp, []) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (TypeKind::TimestampInstant, []) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            (TypeKind::Decimal, []) => match (declared.precision(), declared.scale()) {
                (precision @ 1..=38, scale) if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
                _ => return None,
            },
            (TypeKind::List, [item]) => DataType::List(Arc::new(create_field("element", item))),
            (TypeKind::Map, [key, value]) => {
                let pair = vec![create_field("key", key).with_nullable(false), create_field("value", value)];
                DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
            (TypeKind::Struct, _) if declared.field_names.len() == children.len() => DataType::Struct(
                declared.field_names.iter().zip(&children).map(|(name, child)| create_field(name, child)).collect(),
            ),
            (TypeKind::Union, [_, ..]) if children.len() < i8::MAX as usize => {
                let branches = children.iter().map(|child| create_field("branch", child));
                DataType::Union(UnionFields::from_fields(branches), UnionMode::Dense)
            }
            _ => return None,
        };
        Some(ColumnType { id, kind, logical_type, children, end_id })
    }

    /// Returns true for the types that a top-level column can be read as without the crate.
    pub fn is_flat(&self) -> bool {
        !self.logical_type.is_nested() && !matches!(self.kind, TypeKind::Boolean | TypeKind::Byte | TypeKind::Char)
    }
}

/// Returns the closest type to `leaf` that ORC has.
pub fn to_orc_leaf_type(leaf: &DataType) -> DataType {
    match leaf {
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Null | DataType::Decimal256(..) | DataType::Time32(_) | DataType::Time64(_) => DataType::Utf8,
        other => other.clone(),
    }
}

/// Returns the schema of a file with the columns `fields`, whose types have been through [`to_orc_leaf_type`].
pub fn build_types(fields: &Fields) -> Vec<Type> {
    let mut types = Vec::new();
    append_types(&DataType::Struct(fields.clone()), &mut types);
    types
}

fn append_types(datatype: &DataType, types: &mut Vec<Type>) {
    let (id, mut declared) = (types.len(), Type::default());
    declared.kind = match datatype {
        DataType::Boolean => TypeKind::Boolean,
        DataType::Int8 => TypeKind::Byte,
        DataType::Int16 => TypeKind::Short,
        DataType::Int32 => TypeKind::Int,
        DataType::Int64 => TypeKind::Long,
        DataType::Float32 => TypeKind::Float,
        DataType::Float64 => TypeKind::Double,
        DataType::Binary => TypeKind::Binary,
        DataType::Date32 => TypeKind::Date,
        DataType::Timestamp(_, None) => TypeKind::Timestamp,
        DataType::Timestamp(_, Some(_)) => {
            // Without this, Spark cannot parse the name of the type.
            declared.attributes.push(Attribute { key: SPARK_TYPE_KEY.into(), value: "timestamp".into() });
            TypeKind::TimestampInstant
        }
        &DataType::Decimal128(precision, scale) => {
            (declared.precision, declared.scale) = (Some(precision.into()), Some(scale as u32));
            TypeKind::Decimal
        }
        DataType::List(_) => TypeKind::List,
        DataType::Map(..) => TypeKind::Map,
        DataType::Struct(fields) => {
            declared.field_names = fields.iter().map(|field| field.name().clone()).collect();
            TypeKind::Struct
        }
        _ => TypeKind::String,
    } as i32;
    types.push(declared);
    for child in get_child_fields(datatype) {
        let child_id = types.len() as u32;
        types[id].subtypes.push(child_id);
        append_types(child.data_type(), types);
    }
}

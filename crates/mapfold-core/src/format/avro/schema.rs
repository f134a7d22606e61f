//! Checks the schema of a file, and creates record decoders for it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::{Map, Value, json};

use super::container::build_avro_error;
use super::encoding::Encoding;
use crate::message::quote_value;
use crate::unwind::catch_panic;
use crate::{Result, fail};

/// The limits of a schema after its named types are expanded.
const MAX_ROW_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
/// The limits of Arrow's widest decimal.
pub const MAX_DECIMAL_DIGITS: u64 = 76;
const MAX_DECIMAL_BYTES: u64 = 32;

pub struct RecordSchema {
    json: Value,
    pub field_encodings: Arc<[Encoding]>,
    /// The bytes that the arrays of a batch take for each row, apart from strings and the items of collections.
    pub row_bytes: usize,
}

#[derive(Clone)]
struct TypeLayout {
    encoding: Encoding,
    row_bytes: usize,
    depth: usize,
}

impl TypeLayout {
    fn from_scalar(encoding: Encoding) -> TypeLayout {
        TypeLayout { encoding, row_bytes: 8, depth: 0 }
    }
}

/// Measures types, and corrects the attributes that the decoder would reject or misapply.
struct SchemaVisitor<'a> {
    path: &'a str,
    /// By `namespace.name`, and by the name alone.
    named_types: HashMap<String, TypeLayout>,
}

/// Returns the namespace and the name of the type `name`, whose default namespace is `namespace`.
fn split_name<'a>(name: &'a str, namespace: &'a str) -> (&'a str, &'a str) {
    name.rsplit_once('.').unwrap_or((namespace, name))
}

impl SchemaVisitor<'_> {
    fn resolve_name(&self, name: &str, namespace: &str) -> Result<TypeLayout> {
        Ok(TypeLayout::from_scalar(match name {
            "null" => Encoding::Fixed(0),
            "boolean" => Encoding::Fixed(1),
            "float" => Encoding::Fixed(4),
            "double" => Encoding::Fixed(8),
            "int" | "long" => Encoding::Varint,
            "bytes" | "string" => Encoding::Bytes,
            _ => {
                let (namespace, short_name) = split_name(name, namespace);
                let keys = [format!("{namespace}.{short_name}"), short_name.to_owned()];
                let Some(layout) = keys.iter().find_map(|key| self.named_types.get(key)) else {
                    let name = quote_value(name.as_bytes());
                    fail!(
                        "{}: the Avro type {name} is recursive or undefined; convert the file to JSON Lines",
                        self.path
                    );
                };
                return Ok(layout.clone());
            }
        }))
    }

    /// `namespace` is that of the enclosing named type.
    fn visit_type(&mut self, schema: &mut Value, namespace: &str) -> Result<TypeLayout> {
        let object = match schema {
            Value::String(name) => return self.resolve_name(name, namespace),
            Value::Array(branches) => return self.visit_children(branches.iter_mut(), namespace, Encoding::Union),
            Value::Object(object) => object,
            _ => return Err(build_avro_error(self.path, "its schema is invalid")),
        };
        // Defaults and aliases serve only to read other schemas, and writers do not validate them.
        object.retain(|key, _| !matches!(key.as_str(), "default" | "aliases" | "doc"));
        let get_text = |key| object.get(key).and_then(Value::as_str).map(str::to_owned);
        let (full_name, own_namespace) = (get_text("name").unwrap_or_default(), get_text("namespace"));
        let (inner_namespace, name) = split_name(&full_name, own_namespace.as_deref().unwrap_or(namespace));
        let type_name = get_text("type");
        if get_text("logicalType").as_deref() == Some("decimal")
            && matches!(type_name.as_deref(), Some("bytes" | "fixed"))
        {
            self.normalize_decimal(object)?;
        }
        let layout = match type_name.as_deref() {
            Some("record") => {
                let fields = object.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
                let field_types = fields.filter_map(|field| {
                    let field = field.as_object_mut()?;
                    field.retain(|key, _| key == "name" || key == "type");
                    field.get_mut("type")
                });
                self.visit_children(field_types, inner_namespace, Encoding::Record)?
            }
            Some("array") => {
                return self.visit_children(object.get_mut("items").into_iter(), namespace, Encoding::Collection);
            }
            Some("map") => {
                return self.visit_children(object.get_mut("values").into_iter(), namespace, |value| {
                    Encoding::Collection([&[Encoding::Bytes], &*value].concat().into())
                });
            }
            Some("enum") => TypeLayout::from_scalar(Encoding::Varint),
            Some("fixed") => {
                let size = object.get("size").and_then(Value::as_u64).unwrap_or(0) as usize;
                TypeLayout { encoding: Encoding::Fixed(size), row_bytes: size, depth: 0 }
            }
            Some("string") => {
                // A UUID keeps its text.
                object.remove("logicalType");
                return Ok(TypeLayout::from_scalar(Encoding::Bytes));
            }
            _ => return self.visit_type(object.entry("type").or_insert(Value::Null), namespace),
        };
        let keys = [format!("{inner_namespace}.{name}"), name.to_owned()];
        self.named_types.extend(keys.map(|key| (key, layout.clone())));
        Ok(layout)
    }

    /// Converts the precision and the scale of `decimal` to integers, since the decoder ignores any other value, and
    /// lowers the precision to what it supports.
    fn normalize_decimal(&self, decimal: &mut Map<String, Value>) -> Result<()> {
        for key in ["precision", "scale"] {
            let Some(value) = decimal.get_mut(key).filter(|value| !value.is_null()) else { continue };
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let Ok(digit_count) = text.trim().trim_end_matches(".0").parse::<u64>() else {
                let reason = format!("a decimal has the {key} {}", quote_value(text.as_bytes()));
                return Err(build_avro_error(self.path, reason));
            };
            *value = if key == "precision" { digit_count.min(MAX_DECIMAL_DIGITS) } else { digit_count }.into();
        }
        let get_number = |key| decimal.get(key).and_then(Value::as_u64).unwrap_or(0);
        if get_number("scale") > MAX_DECIMAL_DIGITS || get_number("size") > MAX_DECIMAL_BYTES {
            fail!(
                "{}: an Avro decimal exceeds the limits of scale {MAX_DECIMAL_DIGITS} and fixed size \
                 {MAX_DECIMAL_BYTES}; write it as a string",
                self.path
            );
        }
        Ok(())
    }

    fn visit_children<'a>(
        &mut self,
        children: impl Iterator<Item = &'a mut Value>,
        namespace: &str,
        create_encoding: fn(Arc<[Encoding]>) -> Encoding,
    ) -> Result<TypeLayout> {
        let (mut encodings, mut row_bytes, mut depth) = (Vec::new(), 8usize, 0);
        for child in children {
            let layout = self.visit_type(child, namespace)?;
            row_bytes = row_bytes.saturating_add(layout.row_bytes.max(1));
            depth = depth.max(layout.depth + 1);
            encodings.push(layout.encoding);
        }
        if row_bytes > MAX_ROW_BYTES || depth > MAX_DEPTH {
            fail!(
                "{}: the Avro schema exceeds the limits of {MAX_DEPTH} levels and 1 MiB of fixed-size values",
                self.path
            );
        }
        Ok(TypeLayout { encoding: create_encoding(encodings.into()), row_bytes, depth })
    }
}

impl RecordSchema {
    /// Parses the schema of the file at `path`. Any type but a record becomes the column `value`.
    pub fn parse(text: &[u8], path: &str) -> Result<RecordSchema> {
        let mut json: Value =
            serde_json::from_slice(text).map_err(|_| build_avro_error(path, "its schema is not JSON"))?;
        if json.get("type").is_none_or(|name| name != "record") {
            json = json!({"type": "record", "name": "mapfold_row", "fields": [{"name": "value", "type": json}]});
        }
        let layout = SchemaVisitor { path, named_types: HashMap::new() }.visit_type(&mut json, "")?;
        let Encoding::Record(field_encodings) = layout.encoding else { unreachable!("the root type is a record") };
        Ok(RecordSchema { json, field_encodings, row_bytes: layout.row_bytes })
    }

    /// Creates a decoder of records that have only the fields at the ascending `field_indexes`, or all fields.
    pub fn create_decoder(&self, field_indexes: Option<&[usize]>, batch_len: usize, path: &str) -> Result<Decoder> {
        let build_decoder = || {
            let (mut store, mut json) = (SchemaStore::new_with_type(FingerprintAlgorithm::Id), self.json.clone());
            if let Some(indexes) = field_indexes {
                json["fields"] = indexes.iter().map(|&index| self.json["fields"][index].clone()).collect();
            }
            store.set(Fingerprint::Id(0), AvroSchema::new(json.to_string()))?;
            ReaderBuilder::new()
                .with_writer_schema_store(store)
                .with_decoder_mode(DecoderMode::UnframedDatum)
                .with_batch_size(batch_len)
                .build_decoder()
        };
        let decoder = catch_panic(build_decoder).map_err(|_| build_avro_error(path, "its schema is invalid"))?;
        decoder.map_err(|error| build_avro_error(path, error))
    }
}

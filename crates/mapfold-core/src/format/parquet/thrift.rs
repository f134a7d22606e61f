//! Locates values in Thrift's compact protocol without decoding them. Each method returns `None` on malformed data.

use crate::format::varint::{read_signed_varint, read_varint};

const MAX_DEPTH: usize = 64;

const TYPE_BYTE: u8 = 3;
pub(super) const TYPE_I64: u8 = 6;
const TYPE_DOUBLE: u8 = 7;
const TYPE_BINARY: u8 = 8;
pub(super) const TYPE_LIST: u8 = 9;
const TYPE_SET: u8 = 10;
const TYPE_MAP: u8 = 11;
pub(super) const TYPE_STRUCT: u8 = 12;
const TYPE_UUID: u8 = 13;

pub(super) struct ThriftReader<'a> {
    rest: &'a [u8],
    total_len: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
pub(super) struct FieldHeader {
    pub id: u64,
    pub type_id: u8,
    /// The offset of the header.
    pub offset: usize,
}

impl<'a> ThriftReader<'a> {
    pub fn new(bytes: &'a [u8]) -> ThriftReader<'a> {
        ThriftReader { rest: bytes, total_len: bytes.len(), depth: 0 }
    }

    pub fn get_offset(&self) -> usize {
        self.total_len - self.rest.len()
    }

    fn read_unsigned(&mut self) -> Option<u64> {
        read_varint(&mut self.rest)
    }

    pub fn read_integer(&mut self) -> Option<i64> {
        read_signed_varint(&mut self.rest)
    }

    /// Calls `read_item` with the index and type of each item of a list. It must consume the item.
    pub fn read_list(&mut self, mut read_item: impl FnMut(&mut Self, u64, u8) -> Option<()>) -> Option<()> {
        let header = *self.rest.split_off_first()?;
        let len = if header >> 4 == 0xF { self.read_unsigned()? } else { u64::from(header >> 4) };
        (0..len).try_for_each(|index| read_item(self, index, header & 0xF))
    }

    /// Calls `read_field` for each field of a struct. It must consume the field's value.
    pub fn read_struct(&mut self, mut read_field: impl FnMut(&mut Self, FieldHeader) -> Option<()>) -> Option<()> {
        let mut id = 0;
        loop {
            let (offset, header) = (self.get_offset(), *self.rest.split_off_first()?);
            if header == 0 {
                return Some(());
            }
            id = if header >> 4 == 0 { self.read_unsigned()? / 2 } else { id + u64::from(header >> 4) };
            read_field(self, FieldHeader { id, type_id: header & 0xF, offset })?;
        }
    }

    /// Like [`ThriftReader::read_struct`], but skips all fields except the one with `id` and `type_id`.
    pub fn find_field(&mut self, id: u64, type_id: u8, mut read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.read_struct(|reader, field| {
            if (field.id, field.type_id) == (id, type_id) { read(reader) } else { reader.skip_field(field) }
        })
    }

    #[inline]
    pub fn skip_field(&mut self, field: FieldHeader) -> Option<()> {
        // The value of a boolean field is its type id.
        if field.type_id < TYPE_BYTE { Some(()) } else { self.skip_value(field.type_id) }
    }

    #[inline]
    pub fn skip_value(&mut self, type_id: u8) -> Option<()> {
        let len = match type_id {
            1..=TYPE_BYTE => 1,
            4..=TYPE_I64 => return self.read_unsigned().map(drop),
            TYPE_DOUBLE => size_of::<f64>(),
            TYPE_BINARY => self.read_unsigned()? as usize,
            TYPE_UUID => 16,
            _ => return self.skip_container(type_id),
        };
        self.rest.split_off(..len).map(drop)
    }

    fn skip_container(&mut self, type_id: u8) -> Option<()> {
        self.depth += 1;
        match type_id {
            _ if self.depth > MAX_DEPTH => None,
            TYPE_LIST | TYPE_SET => self.read_list(|reader, _, item_type| reader.skip_value(item_type)),
            TYPE_STRUCT => self.read_struct(Self::skip_field),
            TYPE_MAP => {
                let len = self.read_unsigned()?;
                let types = if len == 0 { 0 } else { *self.rest.split_off_first()? };
                (0..len).try_for_each(|_| self.skip_value(types >> 4).and_then(|()| self.skip_value(types & 0xF)))
            }
            _ => None,
        }?;
        self.depth -= 1;
        Some(())
    }
}

pub(super) fn append_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn append_struct_list_header(len: u64, out: &mut Vec<u8>) {
    out.push((len.min(0xF) as u8) << 4 | TYPE_STRUCT);
    if len >= 0xF {
        append_varint(len, out);
    }
}

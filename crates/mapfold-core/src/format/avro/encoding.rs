//! Finds where each field of a binary record ends.
//!
//! The decoder accepts any branch index in a union with null, so the records are walked here first. The same walk drops
//! the fields that are not projected.

use std::sync::Arc;

use crate::format::varint::read_signed_varint;

/// The binary encoding of a type.
#[derive(Clone)]
pub enum Encoding {
    Fixed(usize),
    Varint,
    /// A length, and that many bytes.
    Bytes,
    Record(Arc<[Encoding]>),
    Union(Arc<[Encoding]>),
    /// An array or a map, with the parts of one item.
    Collection(Arc<[Encoding]>),
}

impl Encoding {
    /// Returns `data` after its first value, or `None` if that is invalid.
    #[inline(always)]
    fn skip_value<'a>(&self, mut data: &'a [u8]) -> Option<&'a [u8]> {
        let encoding = match self {
            Encoding::Union(branches) => branches.get(usize::try_from(read_signed_varint(&mut data)?).ok()?)?,
            _ => self,
        };
        let len = match encoding {
            &Encoding::Fixed(len) => len,
            Encoding::Varint => read_signed_varint(&mut data).map(|_| 0)?,
            Encoding::Bytes => usize::try_from(read_signed_varint(&mut data)?).ok()?,
            _ => return encoding.skip_nested_value(data),
        };
        data.get(len..)
    }

    #[inline(never)]
    fn skip_nested_value<'a>(&self, mut data: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Encoding::Record(fields) => skip_values(fields, data),
            Encoding::Collection(parts) => loop {
                // A negative count of items is followed by their size.
                let item_count = match read_signed_varint(&mut data)? {
                    0 => return Some(data),
                    count @ ..0 => read_signed_varint(&mut data).map(|_| count.unsigned_abs())?,
                    count => count as u64,
                };
                for _ in 0..item_count {
                    let previous_len = data.len();
                    data = skip_values(parts, data)?;
                    // Nulls take no bytes.
                    if data.len() == previous_len {
                        break;
                    }
                }
            },
            _ => self.skip_value(data),
        }
    }
}

#[inline(always)]
fn skip_values<'a>(encodings: &[Encoding], mut data: &'a [u8]) -> Option<&'a [u8]> {
    for encoding in encodings {
        data = encoding.skip_value(data)?;
    }
    Some(data)
}

/// Consecutive fields that are all projected, or all dropped.
struct FieldRun {
    encodings: Vec<Encoding>,
    is_projected: bool,
}

pub struct RecordProjector {
    runs: Vec<FieldRun>,
}

impl RecordProjector {
    /// Creates a projector to those of `fields` that are at the ascending `field_indexes`, or to all of them.
    pub fn new(fields: &[Encoding], field_indexes: Option<&[usize]>) -> RecordProjector {
        let mut runs = Vec::<FieldRun>::new();
        for (index, encoding) in fields.iter().enumerate() {
            let is_projected = field_indexes.is_none_or(|indexes| indexes.binary_search(&index).is_ok());
            match runs.last_mut().filter(|run| run.is_projected == is_projected) {
                Some(run) => run.encodings.push(encoding.clone()),
                None => runs.push(FieldRun { encodings: vec![encoding.clone()], is_projected }),
            }
        }
        RecordProjector { runs }
    }

    /// Removes the first of `records`, and returns its projected fields. Returns `None` if the record is invalid.
    #[inline]
    pub fn project_record<'a: 'b, 'b>(&self, records: &mut &'a [u8], scratch: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        // A single run is not copied.
        let mut first_run: &[u8] = &[];
        scratch.clear();
        for run in &self.runs {
            let len = records.len() - skip_values(&run.encodings, records)?.len();
            let bytes = records.split_off(..len)?;
            if run.is_projected && first_run.is_empty() {
                first_run = bytes;
            } else if run.is_projected {
                if scratch.is_empty() {
                    scratch.extend_from_slice(first_run);
                }
                scratch.extend_from_slice(bytes);
            }
        }
        Some(if scratch.is_empty() { first_run } else { scratch })
    }
}

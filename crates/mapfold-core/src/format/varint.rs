//! LEB128 varints, which Avro, ORC, Parquet and Thrift share.

/// Consumes an unsigned varint from the front of `data`. Returns `None` if it is truncated or exceeds ten bytes.
#[inline(always)]
pub fn read_varint(data: &mut &[u8]) -> Option<u64> {
    let mut value = u64::from(*data.split_off_first()?);
    if value >= 0x80 {
        value &= 0x7F;
        for shift in (7..).step_by(7) {
            let byte = *data.split_off_first()?;
            value |= u64::from(byte & 0x7F).checked_shl(shift)?;
            if byte < 0x80 {
                break;
            }
        }
    }
    Some(value)
}

/// Like [`read_varint`], for a zigzag-encoded integer.
#[inline(always)]
pub fn read_signed_varint(data: &mut &[u8]) -> Option<i64> {
    read_varint(data).map(decode_zigzag)
}

#[inline(always)]
pub fn decode_zigzag(bits: u64) -> i64 {
    (bits >> 1).cast_signed() ^ -(bits & 1).cast_signed()
}

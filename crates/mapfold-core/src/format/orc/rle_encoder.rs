//! Encodes bytes, booleans and integers as runs. Integers use version 2, without its patched runs.

pub const MAX_RUN_LEN: usize = 512;
/// The bit width for each five-bit code.
pub const BIT_WIDTHS: [u32; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28, 30, 32, 40, 48, 56,
    64,
];
const MIN_BYTE_REPEAT_LEN: usize = 3;
const MAX_BYTE_RUN_LEN: usize = 128;
/// A shorter arithmetic sequence saves less than the headers that it adds.
const MIN_SEQUENCE_LEN: usize = 12;
const DIRECT_RUN: u8 = 1 << 6;
const DELTA_RUN: u8 = 3 << 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signedness {
    Signed,
    Unsigned,
}

impl Signedness {
    #[inline(always)]
    fn to_bits(self, value: i64) -> u64 {
        (if self == Signedness::Signed { value << 1 ^ value >> 63 } else { value }) as u64
    }
}

#[inline]
pub fn encode_varint(mut bits: u128, out: &mut Vec<u8>) {
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

pub fn encode_bytes(mut bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while let [first, ..] = *bytes {
        let window = &bytes[..bytes.len().min(MAX_BYTE_RUN_LEN)];
        let mut len = window.iter().take_while(|&&byte| byte == first).count();
        if len >= MIN_BYTE_REPEAT_LEN {
            out.extend([(len - MIN_BYTE_REPEAT_LEN) as u8, first]);
        } else {
            len = window.array_windows().position(|[a, b, c]| a == b && b == c).unwrap_or(window.len());
            out.push((len as u8).wrapping_neg());
            out.extend(&window[..len]);
        }
        bytes = &bytes[len..];
    }
    out
}

pub fn encode_booleans(values: impl Iterator<Item = bool>) -> Vec<u8> {
    let mut packed = Vec::new();
    for (index, value) in values.enumerate() {
        packed.resize(index / 8 + 1, 0);
        packed[index / 8] |= u8::from(value) << (7 - index % 8);
    }
    encode_bytes(&packed)
}

/// Appends `values` to `out`.
pub fn encode_integers(mut values: &[i64], signedness: Signedness, out: &mut Vec<u8>) {
    while !values.is_empty() {
        let window = &values[..values.len().min(MAX_RUN_LEN)];
        let len = match find_sequence(window) {
            Some(sequence) if sequence.start == 0 => {
                write_header(DELTA_RUN, 0, sequence.end, out);
                write_first_values(window, signedness, out);
                sequence.end
            }
            sequence => {
                let len = sequence.map_or(window.len(), |sequence| sequence.start);
                encode_literals(&window[..len], signedness, out);
                len
            }
        };
        values = &values[len..];
    }
}

/// Returns the first range of at least [`MIN_SEQUENCE_LEN`] values with a constant difference.
fn find_sequence(values: &[i64]) -> Option<std::ops::Range<usize>> {
    let (mut start, mut delta) = (0, None);
    for end in 1..values.len() {
        let next_delta = values[end].checked_sub(values[end - 1]);
        if next_delta != delta || delta.is_none() {
            if end - start >= MIN_SEQUENCE_LEN {
                return Some(start..end);
            }
            (start, delta) = (end - 1, next_delta);
        }
    }
    (values.len() - start >= MIN_SEQUENCE_LEN).then_some(start..values.len())
}

/// Writes `values` as one run: as deltas if they ascend in small steps, and otherwise directly.
fn encode_literals(values: &[i64], signedness: Signedness, out: &mut Vec<u8>) {
    let find_width_code = |bits: u64| BIT_WIDTHS.partition_point(|&width| width < u64::BITS - bits.leading_zeros());
    let direct_code = find_width_code(values.iter().fold(0, |bits, &value| bits | signedness.to_bits(value)));
    // The first delta gives the sign of the others, so it must not be zero.
    if values.len() >= MIN_SEQUENCE_LEN
        && values[0] < values[1]
        && values.is_sorted()
        && values[values.len() - 1].checked_sub(values[0]).is_some()
    {
        let deltas = values[1..].array_windows().map(|[previous, next]| (next - previous) as u64);
        // The code 0 stands for a constant delta.
        let delta_code = find_width_code(deltas.clone().fold(0, |bits, delta| bits | delta)).max(1);
        if delta_code < direct_code {
            write_header(DELTA_RUN, delta_code, values.len(), out);
            write_first_values(values, signedness, out);
            return pack_values(deltas, BIT_WIDTHS[delta_code], out);
        }
    }
    write_header(DIRECT_RUN, direct_code, values.len(), out);
    pack_values(values.iter().map(|&value| signedness.to_bits(value)), BIT_WIDTHS[direct_code], out);
}

fn write_header(run_kind: u8, width_code: usize, len: usize, out: &mut Vec<u8>) {
    out.extend([run_kind | (width_code << 1 | (len - 1) >> 8) as u8, (len - 1) as u8]);
}

/// Writes the first value and the first delta of a delta run.
fn write_first_values(values: &[i64], signedness: Signedness, out: &mut Vec<u8>) {
    encode_varint(signedness.to_bits(values[0]).into(), out);
    encode_varint(Signedness::Signed.to_bits(values[1] - values[0]).into(), out);
}

fn pack_values(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    let (mut pending, mut pending_width) = (0u128, 0);
    for value in values {
        (pending, pending_width) = (pending << width | u128::from(value), pending_width + width);
        if pending_width >= u64::BITS {
            pending_width -= u64::BITS;
            out.extend(((pending >> pending_width) as u64).to_be_bytes());
        }
    }
    let last_word = (pending << (u64::BITS - pending_width)) as u64;
    out.extend(&last_word.to_be_bytes()[..pending_width.div_ceil(8) as usize]);
}

//! Decodes Parquet's hybrid of run-length encoding and bit packing, which holds definition levels and dictionary
//! indexes.

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};

use crate::buffer::load_u64;
use crate::format::varint::read_varint;

/// Bit-packed values come in groups of this many, so that every group begins at a byte boundary.
const GROUP_LEN: usize = 8;
/// The bytes that are loaded to unpack one group: at most 32, and one word of padding.
const GROUP_WINDOW: usize = 40;

#[derive(Clone)]
pub(super) struct HybridDecoder {
    data: Bytes,
    bit_width: usize,
    /// The offset in `data` of the next run's header.
    next_header: usize,
    run: Run,
    /// The number of unread values in `run`.
    remaining: usize,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// The bit offset in the data of the next value.
    Packed(usize),
}

impl HybridDecoder {
    pub fn new(data: Bytes, bit_width: u8) -> Result<HybridDecoder> {
        if bit_width > 32 {
            return Err(ParquetError::General(format!("a page has a bit width of {bit_width}")));
        }
        Ok(HybridDecoder { data, bit_width: bit_width.into(), next_header: 0, run: Run::Repeated(0), remaining: 0 })
    }

    /// Advances to the next run that has values, unless the current one has any left.
    fn load_run(&mut self) -> Result<()> {
        while self.remaining == 0 {
            let truncation_error = || ParquetError::General("a page ends before its last value".into());
            let mut rest = self.data.get(self.next_header..).unwrap_or_default();
            let header = read_varint(&mut rest).ok_or_else(truncation_error)?;
            let (start, count) = (self.data.len() - rest.len(), (header >> 1).min(u32::MAX.into()) as usize);
            if header & 1 == 0 || self.bit_width == 0 {
                let value = rest.get(..self.bit_width.div_ceil(8)).ok_or_else(truncation_error)?;
                self.run = Run::Repeated(value.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte)));
                self.remaining = if header & 1 == 0 { count } else { count * GROUP_LEN };
                self.next_header = start + value.len();
            } else {
                // Some writers omit the padding of the last group.
                self.remaining = (count * GROUP_LEN).min(rest.len() * 8 / self.bit_width);
                (self.run, self.next_header) = (Run::Packed(start * 8), start + count * self.bit_width);
            }
        }
        Ok(())
    }

    fn advance_in_run(&mut self, count: usize) {
        self.remaining -= count;
        if let Run::Packed(bit_offset) = &mut self.run {
            *bit_offset += count * self.bit_width;
        }
    }

    /// Appends the next `count` values to `out`.
    pub fn read_values(&mut self, count: usize, out: &mut Vec<u32>) -> Result<()> {
        let mut filled = out.len();
        out.resize(filled + count, 0);
        while filled < out.len() {
            self.load_run()?;
            let step = self.remaining.min(out.len() - filled);
            let target = &mut out[filled..filled + step];
            match self.run {
                Run::Repeated(value) => target.fill(value),
                Run::Packed(bit_offset) => unpack_values(&self.data, bit_offset, self.bit_width, target),
            }
            self.advance_in_run(step);
            filled += step;
        }
        Ok(())
    }

    pub fn skip_values(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            self.load_run()?;
            let step = self.remaining.min(count);
            self.advance_in_run(step);
            count -= step;
        }
        Ok(())
    }

    /// Skips the next `count` values and returns true if they are all in one repeated run of `value`. Otherwise skips
    /// nothing.
    pub fn skip_repetitions(&mut self, value: u32, count: usize) -> Result<bool> {
        self.load_run()?;
        let is_repeated = matches!(self.run, Run::Repeated(repeated) if repeated == value) && self.remaining >= count;
        self.advance_in_run(if is_repeated { count } else { 0 });
        Ok(is_repeated)
    }
}

/// Fills `out` with the values of `bit_width` bits, from 1 to 32, that begin at `bit_offset` in `data`.
fn unpack_values(data: &[u8], mut bit_offset: usize, bit_width: usize, mut out: &mut [u32]) {
    macro_rules! list_unpackers {
        ($($width:literal)*) => { [$(unpack_groups::<$width>),*] };
    }
    type Unpacker = fn(&[u8], &mut [u32]) -> usize;
    const UNPACKERS: [Unpacker; 32] =
        list_unpackers!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    while !out.is_empty() {
        let bytes = &data[bit_offset / 8..];
        let mut count = if bit_offset.is_multiple_of(8) { UNPACKERS[bit_width - 1](bytes, out) } else { 0 };
        if count == 0 {
            let word = bytes.iter().take(5).rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            out[0] = (word >> (bit_offset % 8) & ((1 << bit_width) - 1)) as u32;
            count = 1;
        }
        bit_offset += count * bit_width;
        out = &mut out[count..];
    }
}

/// Unpacks whole groups while `data` and `out` are long enough, and returns the number of values written.
fn unpack_groups<const WIDTH: usize>(data: &[u8], out: &mut [u32]) -> usize {
    let mut count = 0;
    for (group, window) in out.as_chunks_mut::<GROUP_LEN>().0.iter_mut().zip(data.windows(GROUP_WINDOW).step_by(WIDTH))
    {
        for (index, value) in group.iter_mut().enumerate() {
            *value = (load_u64(window, index * WIDTH / 8) >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32;
        }
        count += GROUP_LEN;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference encoder: random runs, packed one bit at a time.
    fn encode_random_runs(bit_width: usize, rng: &mut fastrand::Rng) -> (Vec<u8>, Vec<u32>) {
        let (mut data, mut values) = (Vec::new(), Vec::new());
        for _ in 0..8 {
            let (count, is_packed) = (rng.usize(..40), rng.bool());
            let mut generate_value = || rng.u64(..1 << bit_width) as u32;
            data.push((2 * count + usize::from(is_packed)) as u8);
            if is_packed {
                let run: Vec<_> = (0..count * GROUP_LEN).map(|_| generate_value()).collect();
                let get_bit = |index: usize| (run[index / bit_width] >> (index % bit_width) & 1) as u8;
                data.extend(
                    (0..count * bit_width).map(|byte| (0..8).map(|bit| get_bit(8 * byte + bit) << bit).sum::<u8>()),
                );
                values.extend(run);
            } else {
                let value = generate_value();
                data.extend(&value.to_le_bytes()[..bit_width.div_ceil(8)]);
                values.extend(std::iter::repeat_n(value, count));
            }
        }
        (data, values)
    }

    #[test]
    fn reads_and_skips_agree_with_the_reference_encoder_for_every_width() {
        let mut rng = fastrand::Rng::with_seed(3);
        for bit_width in 0..=32 {
            let (data, values) = encode_random_runs(bit_width, &mut rng);
            let (mut decoder, mut rest) = (HybridDecoder::new(data.into(), bit_width as u8).unwrap(), &values[..]);
            while !rest.is_empty() {
                let (expected, mut actual) = (rest.split_off(..rng.usize(..100).min(rest.len())).unwrap(), Vec::new());
                if rng.u8(..4) == 0 {
                    decoder.skip_values(expected.len()).unwrap();
                } else {
                    decoder.read_values(expected.len(), &mut actual).unwrap();
                    assert_eq!(actual, expected, "bit width {bit_width}");
                }
            }
            assert!(decoder.read_values(1, &mut Vec::new()).is_err());
        }
    }
}

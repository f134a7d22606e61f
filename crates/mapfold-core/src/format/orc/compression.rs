//! The codecs of streams. A compressed stream is a series of chunks, each with a header of three bytes that holds its
//! length and whether it is stored uncompressed.

use std::io::{self, Write};

use prost::Enumeration;

pub const CHUNK_HEADER_SIZE: usize = 3;
/// The uncompressed size of a chunk in written files, and in files that declare none.
pub const DEFAULT_CHUNK_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Compression {
    None = 0,
    Zlib = 1,
    Snappy = 2,
    Lzo = 3,
    Lz4 = 4,
    Zstd = 5,
}

pub struct ChunkHeader {
    pub stored_len: usize,
    pub is_compressed: bool,
}

impl ChunkHeader {
    /// `bytes` has [`CHUNK_HEADER_SIZE`] bytes.
    pub fn parse(bytes: &[u8]) -> ChunkHeader {
        let bits = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
        ChunkHeader { stored_len: bits as usize >> 1, is_compressed: bits & 1 == 0 }
    }
}

/// Returns true if the chunks of the stream `stored` end where it does, and none declares more than `chunk_size` bytes.
pub fn has_valid_chunks(compression: Compression, chunk_size: usize, mut stored: &[u8]) -> bool {
    while compression != Compression::None && !stored.is_empty() {
        let Some(header) = stored.split_off(..CHUNK_HEADER_SIZE).map(ChunkHeader::parse) else { return false };
        let Some(chunk) = stored.split_off(..header.stored_len) else { return false };
        let is_snappy = compression == Compression::Snappy && header.is_compressed;
        if is_snappy && !snap::raw::decompress_len(chunk).is_ok_and(|len| len <= chunk_size) {
            return false;
        }
    }
    true
}

fn append_chunk(stored: &[u8], is_original: bool, out: &mut Vec<u8>) {
    out.extend(&(stored.len() << 1 | usize::from(is_original)).to_le_bytes()[..CHUNK_HEADER_SIZE]);
    out.extend(stored);
}

/// Returns `bytes` as a stream of a file that has `compression`, without compressing them.
pub fn store_uncompressed(compression: Compression, bytes: Vec<u8>) -> Vec<u8> {
    if compression == Compression::None {
        return bytes;
    }
    let mut stream = Vec::new();
    bytes.chunks(DEFAULT_CHUNK_SIZE).for_each(|chunk| append_chunk(chunk, true, &mut stream));
    stream
}

/// Appends `bytes` to `out` as a stream of chunks.
pub fn compress_stream(compression: Compression, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    for chunk in bytes.chunks(DEFAULT_CHUNK_SIZE) {
        let compressed = match compression {
            Compression::Zlib => {
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(chunk)?;
                encoder.finish()?
            }
            Compression::Snappy => snap::raw::Encoder::new().compress_vec(chunk)?,
            Compression::Lz4 => lz4_flex::block::compress(chunk),
            Compression::Zstd => zstd::bulk::compress(chunk, zstd::DEFAULT_COMPRESSION_LEVEL)?,
            Compression::None | Compression::Lzo => return Err(io::ErrorKind::Unsupported.into()),
        };
        let is_original = compressed.len() >= chunk.len();
        append_chunk(if is_original { chunk } else { &compressed }, is_original, out);
    }
    Ok(())
}

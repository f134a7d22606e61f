//! Reads the parts of a file, and presents them to the `orc-rust` crate.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use orc_rust::compression::Decompressor;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::{self, read_metadata};
use orc_rust::stripe::{Stripe, StripeMetadata};
use prost::Message;

use super::compression::{Compression, DEFAULT_CHUNK_SIZE, has_valid_chunks, store_uncompressed};
use super::proto::{Footer, PostScript, StripeFooter, Type, TypeKind};
use crate::format::InputMemory;
use crate::format::binary_file::build_damage_error;
use crate::storage::ReadAt;
use crate::unwind::catch_panic;
use crate::{Error, Result};

/// The maximum size of a footer, compressed and uncompressed.
pub const MAX_FOOTER_SIZE: u64 = 64 << 20;

#[cold]
pub fn build_orc_error(path: &str, reason: impl Display) -> Error {
    build_damage_error(path, "ORC file", reason)
}

/// Runs `call`, a call into the crate, which may panic on a corrupt file. Errors and panics become errors that name
/// `path`.
pub fn call_guarded<T>(path: &str, call: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    catch_panic(call).map_err(|_| build_orc_error(path, "its structure is inconsistent"))?.map_err(|error| {
        let message = error.to_string();
        if message.to_lowercase().replace('-', "").contains("utf8") {
            return Error::Data(format!("{path}: a string is not UTF-8; have Hive or Spark cast its column to binary"));
        }
        build_orc_error(path, message.rsplit("rror: ").next().unwrap_or_default())
    })
}

/// A file and how its streams are stored.
pub struct OrcFile {
    pub file: Arc<dyn ReadAt>,
    pub path: String,
    pub compression: Compression,
    pub chunk_size: usize,
    /// The crate's form of `compression` and `chunk_size`.
    codec: Option<orc_rust::compression::Compression>,
}

impl OrcFile {
    /// Returns the file as an uncompressed one.
    pub fn new(file: Arc<dyn ReadAt>, path: &str) -> OrcFile {
        OrcFile { file, path: path.to_owned(), compression: Compression::None, chunk_size: 0, codec: None }
    }

    pub fn set_compression(&mut self, compression: Compression, chunk_size: usize) -> Result<()> {
        (self.compression, self.chunk_size) = (compression, chunk_size);
        let empty_schema = vec![Type { kind: TypeKind::Struct.into(), ..Type::default() }];
        self.codec = self.describe_schema(empty_schema)?.compression();
        Ok(())
    }

    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_at(range.start, &mut bytes).map(|()| bytes.into())
    }

    /// Fails if the crate would allocate more than a chunk for a chunk of the stream `stored`.
    pub fn check_chunks(&self, stored: &[u8]) -> Result<()> {
        match has_valid_chunks(self.compression, self.chunk_size, stored) {
            true => Ok(()),
            false => Err(build_orc_error(&self.path, "a chunk has an invalid length")),
        }
    }

    /// Returns the crate's description of a file that has this codec, the schema `types`, and no stripes.
    pub fn describe_schema(&self, types: Vec<Type>) -> Result<metadata::FileMetadata> {
        let mut tail = store_uncompressed(self.compression, Footer { types, ..Footer::default() }.encode_to_vec());
        let postscript = PostScript {
            footer_length: tail.len() as u64,
            compression: self.compression.into(),
            compression_block_size: Some(self.chunk_size as u64),
            ..PostScript::default()
        };
        tail.extend(postscript.encode_to_vec());
        tail.push(postscript.encoded_len() as u8);
        call_guarded(&self.path, || Ok(read_metadata(&mut Bytes::from(tail))?))
    }

    /// Returns the crate's form of a stripe that has `footer`, and the stored `streams` that it lists.
    pub fn assemble_stripe(
        &self,
        metadata: &metadata::FileMetadata,
        footer: &StripeFooter,
        mut streams: Vec<Bytes>,
    ) -> Result<Stripe> {
        streams.insert(0, store_uncompressed(self.compression, footer.encode_to_vec()).into());
        call_guarded(&self.path, || {
            let position = StripeMetadata::try_from(&orc_rust::proto::StripeInformation::default())?;
            let mut reader = PartReader(RefCell::new(streams.into_iter()));
            Ok(Stripe::new(&mut reader, metadata, metadata.root_data_type(), &position)?)
        })
    }

    /// Returns up to `max_size` decompressed bytes of the chunks `stored`.
    pub fn decompress_chunks(&self, stored: Bytes, max_size: u64) -> Result<Vec<u8>> {
        self.check_chunks(&stored)?;
        // Unwritten capacity is not resident.
        let [scratch, mut bytes] = [(); 2].map(|()| Vec::with_capacity(self.chunk_size.min(DEFAULT_CHUNK_SIZE) + 1));
        let mut reader = Decompressor::new(stored, self.codec, scratch).take(max_size);
        call_guarded(&self.path, || Ok(reader.read_to_end(&mut bytes)?))?;
        Ok(bytes)
    }

    /// Decompresses and parses the footer of the file or of a stripe, or a row index.
    pub fn parse_footer<T: Message + Default>(&self, stored: Bytes) -> Result<T> {
        let max_size = MAX_FOOTER_SIZE.min(InputMemory::current().compute_max_unit_bytes() as u64);
        let bytes = self.decompress_chunks(stored, max_size)?;
        let subject = format_args!("{}: an ORC footer", self.path);
        InputMemory::current().reserve_unit(2 * bytes.len() as u64, subject, "write the file with larger stripes")?;
        let footer = T::decode(&bytes[..]).ok().filter(|_| (bytes.len() as u64) < max_size);
        footer.ok_or_else(|| build_orc_error(&self.path, "a footer cannot be parsed"))
    }
}

/// Returns the footer and then each of its streams, which is the order in which the crate requests them.
struct PartReader(RefCell<std::vec::IntoIter<Bytes>>);

impl ChunkReader for PartReader {
    type T = io::Empty;

    fn len(&self) -> u64 {
        0
    }

    fn get_read(&self, _offset: u64) -> io::Result<io::Empty> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_bytes(&self, _offset: u64, _len: u64) -> io::Result<Bytes> {
        self.0.borrow_mut().next().ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

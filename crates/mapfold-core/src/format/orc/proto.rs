//! The Protocol Buffers messages of the format, with only the fields that are used. Those of `orc-rust` need an older
//! version of `prost`.

use prost::{Enumeration, Message};

/// The last structure of a file. It is never compressed.
#[derive(Message)]
pub struct PostScript {
    #[prost(uint64, required, tag = "1")]
    pub footer_length: u64,
    #[prost(int32, required, tag = "2")]
    pub compression: i32,
    #[prost(uint64, optional, tag = "3")]
    pub compression_block_size: Option<u64>,
    #[prost(uint32, repeated, tag = "4")]
    pub version: Vec<u32>,
    #[prost(uint64, required, tag = "5")]
    pub metadata_length: u64,
    #[prost(uint32, tag = "6")]
    pub writer_version: u32,
    #[prost(string, tag = "8000")]
    pub magic: String,
}

#[derive(Message)]
pub struct Footer {
    #[prost(uint64, tag = "1")]
    pub header_length: u64,
    #[prost(uint64, tag = "2")]
    pub content_length: u64,
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    /// The nodes of the schema in pre-order. A node's index is its column id.
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(uint64, required, tag = "6")]
    pub row_count: u64,
    #[prost(message, repeated, tag = "7")]
    pub statistics: Vec<ColumnStatistics>,
    #[prost(uint32, required, tag = "8")]
    pub row_index_stride: u32,
    /// The registered id of the library that wrote the file.
    #[prost(uint32, tag = "9")]
    pub writer: u32,
    #[prost(bytes = "vec", tag = "10")]
    pub encryption: Vec<u8>,
    #[prost(int32, tag = "11")]
    pub calendar: i32,
    #[prost(bytes = "vec", tag = "12")]
    pub software_version: Vec<u8>,
}

pub const JAVA_WRITER: u32 = 0;
pub const CPP_WRITER: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Calendar {
    Unknown = 0,
    JulianGregorian = 1,
    ProlepticGregorian = 2,
}

#[derive(Clone, Copy, Message)]
pub struct StripeInformation {
    #[prost(uint64, required, tag = "1")]
    pub offset: u64,
    #[prost(uint64, required, tag = "2")]
    pub index_length: u64,
    #[prost(uint64, required, tag = "3")]
    pub data_length: u64,
    #[prost(uint64, required, tag = "4")]
    pub footer_length: u64,
    #[prost(uint64, required, tag = "5")]
    pub row_count: u64,
}

#[derive(Clone, Message)]
pub struct ColumnStatistics {
    #[prost(uint64, required, tag = "1")]
    pub value_count: u64,
    #[prost(message, optional, tag = "2")]
    pub integers: Option<IntegerStatistics>,
    #[prost(message, optional, tag = "4")]
    pub strings: Option<StringStatistics>,
    /// In days since 1970. The format declares 32 bits, which are encoded alike.
    #[prost(message, optional, tag = "7")]
    pub dates: Option<IntegerStatistics>,
    #[prost(message, optional, tag = "9")]
    pub timestamps: Option<TimestampStatistics>,
    #[prost(bool, optional, tag = "10")]
    pub has_null: Option<bool>,
}

#[derive(Clone, Copy, Message)]
pub struct IntegerStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub minimum: Option<i64>,
    #[prost(sint64, optional, tag = "2")]
    pub maximum: Option<i64>,
}

/// A bound that the writer truncated is in another field.
#[derive(Clone, Message)]
pub struct StringStatistics {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub minimum: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub maximum: Option<Vec<u8>>,
}

/// In milliseconds since 1970.
#[derive(Clone, Copy, Message)]
pub struct TimestampStatistics {
    #[prost(sint64, optional, tag = "3")]
    pub utc_minimum: Option<i64>,
    #[prost(sint64, optional, tag = "4")]
    pub utc_maximum: Option<i64>,
}

#[derive(Message)]
pub struct RowIndex {
    /// One for each row group.
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<RowIndexEntry>,
}

#[derive(Message)]
pub struct RowIndexEntry {
    #[prost(uint64, repeated, tag = "1")]
    pub positions: Vec<u64>,
    #[prost(message, optional, tag = "2")]
    pub statistics: Option<ColumnStatistics>,
}

#[derive(Clone, Message)]
pub struct Type {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, repeated, tag = "2")]
    pub subtypes: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub field_names: Vec<String>,
    #[prost(uint32, optional, tag = "5")]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub scale: Option<u32>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<Attribute>,
}

impl Type {
    pub fn is_timestamp(&self) -> bool {
        [TypeKind::Timestamp, TypeKind::TimestampInstant].map(i32::from).contains(&self.kind)
    }
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// The key of the attribute in which Spark names a column's own type.
pub const SPARK_TYPE_KEY: &str = "spark.sql.catalyst.type";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum TypeKind {
    Boolean = 0,
    Byte = 1,
    Short = 2,
    Int = 3,
    Long = 4,
    Float = 5,
    Double = 6,
    String = 7,
    Binary = 8,
    Timestamp = 9,
    List = 10,
    Map = 11,
    Struct = 12,
    Union = 13,
    Decimal = 14,
    Date = 15,
    Varchar = 16,
    Char = 17,
    TimestampInstant = 18,
}

#[derive(Message)]
pub struct StripeFooter {
    /// In the order in which they are stored, from the start of the stripe.
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<StreamInformation>,
    #[prost(message, repeated, tag = "2")]
    pub encodings: Vec<ColumnEncoding>,
    /// Omitted if it is empty.
    #[prost(string, tag = "3")]
    pub writer_time_zone: String,
}

#[derive(Message)]
pub struct StreamInformation {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, required, tag = "2")]
    pub column_id: u32,
    #[prost(uint64, required, tag = "3")]
    pub length: u64,
}

/// The kinds of streams that are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum StreamKind {
    Present = 0,
    Data = 1,
    Length = 2,
    DictionaryData = 3,
    Secondary = 5,
    RowIndex = 6,
}

#[derive(Clone, Copy, Message)]
pub struct ColumnEncoding {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, optional, tag = "2")]
    pub dictionary_size: Option<u32>,
}

impl ColumnEncoding {
    pub fn is_known(self) -> bool {
        EncodingKind::is_valid(self.kind)
    }

    /// Returns true if integers have version 1 of the run-length encoding.
    pub fn is_version_1(self) -> bool {
        [EncodingKind::Direct, EncodingKind::Dictionary].map(i32::from).contains(&self.kind)
    }

    pub fn has_dictionary(self) -> bool {
        [EncodingKind::Dictionary, EncodingKind::DictionaryV2].map(i32::from).contains(&self.kind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum EncodingKind {
    Direct = 0,
    Dictionary = 1,
    DirectV2 = 2,
    DictionaryV2 = 3,
}

//! Binds a projection and its pushed-down conjuncts to one file.

use std::sync::Arc;

use arrow_schema::DataType;
use parquet::basic::Compression;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetStatisticsPolicy, RowGroupMetaData,
};

use super::binding::{BoundColumn, bind_columns};
use super::decompress::BufferPool;
use super::footer::Footer;
use super::pages::ValidatedRowGroup;
use super::path::ColumnPath;
use super::plain::PlainType;
use super::schema::FileSchema;
use super::source::{RowGroupSource, call_guarded};
use crate::format::typed::Charset;
use crate::format::{PushedConjunct, ReadProjection};
use crate::storage::ReadAt;
use crate::sync::OnceResult;
use crate::{Result, fail};

#[derive(Clone, Copy)]
pub(super) struct RowGroupPosition {
    pub index: usize,
    pub rows_before: u64,
    pub row_count: u64,
}

pub(super) struct RowGroup {
    pub metadata: RowGroupMetaData,
    pub rows_before: u64,
    pub row_count: u64,
    /// Computed by the first morsel that needs it.
    pub batch_len: OnceResult<usize>,
}

/// The file and the projection, shared by all morsels of one scan.
pub(super) struct ScanPlan {
    pub file: Arc<dyn ReadAt>,
    pub path: String,
    /// Has no row groups.
    pub metadata: Arc<ParquetMetaData>,
    footer: Footer,
    statistics_policy: ParquetStatisticsPolicy,
    pub charset: Charset,
    pub projection: ReadProjection,
    /// One per projected column. `None` if only other files of the input have the column.
    pub columns: Vec<Option<ColumnPlan>>,
    /// In evaluation order.
    pub conjuncts: Vec<PushedConjunct>,
    /// The indexes of the leaf columns to read, in ascending order.
    leaf_indexes: Vec<usize>,
    pub pool: BufferPool,
}

pub(super) struct ColumnPlan {
    pub path: ColumnPath,
    /// Set if the column can be decoded without Arrow arrays.
    pub plain_type: Option<PlainType>,
    /// The column's type in the merged schema, if the cells must be converted to it.
    pub widened_type: Option<DataType>,
}

impl ScanPlan {
    pub fn new(
        file: Arc<dyn ReadAt>,
        path: String,
        schema: FileSchema,
        charset: Charset,
        projection: &ReadProjection,
    ) -> Result<ScanPlan> {
        let columns = plan_columns(&schema, projection, &path)?;
        let is_unconverted = |&column: &usize| columns[column].as_ref().is_none_or(|plan| plan.widened_type.is_none());
        let mut conjuncts = projection.conjuncts.clone();
        conjuncts.retain(|conjunct| conjunct.columns.iter().all(is_unconverted));
        conjuncts.sort_by_key(|conjunct| conjunct.columns.len());
        let filter_columns = conjuncts.iter().filter_map(|conjunct| columns[conjunct.columns[0]].as_ref());
        let filter_leaves: Vec<_> = filter_columns.map(|column| column.path.leaf_range.start).collect();
        let mut leaf_indexes: Vec<_> = columns.iter().flatten().flat_map(|plan| plan.path.leaf_range.clone()).collect();
        leaf_indexes.sort_unstable();
        leaf_indexes.dedup();
        Ok(ScanPlan {
            metadata: schema.metadata,
            footer: schema.footer,
            statistics_policy: ParquetStatisticsPolicy::skip_except(&filter_leaves),
            file,
            path,
            charset,
            projection: projection.clone(),
            columns,
            conjuncts,
            leaf_indexes,
            pool: BufferPool::new(projection.memory.total_bytes),
        })
    }

    pub fn count_row_groups(&self) -> usize {
        self.footer.row_groups.len()
    }

    /// Decodes the metadata of a row group, with the statistics of the conjuncts' columns unless they are malformed.
    pub fn decode_row_group(&self, position: RowGroupPosition) -> Result<RowGroup> {
        let decode = |statistics_policy| {
            let options = ParquetMetaDataOptions::new()
                .with_schema(self.metadata.file_metadata().schema_descr_ptr())
                .with_column_stats_policy(statistics_policy)
                .with_encoding_stats_as_mask(false);
            call_guarded(&self.path, || Ok(self.footer.decode_row_group(position.index, &options)?))
        };
        let metadata = decode(self.statistics_policy.clone()).or_else(|_| decode(ParquetStatisticsPolicy::SkipAll))?;
        let RowGroupPosition { rows_before, row_count, .. } = position;
        Ok(RowGroup { metadata, rows_before, row_count, batch_len: OnceResult::new() })
    }

    /// Returns the column chunks of `group` that the scan reads.
    pub fn iter_chunks<'a>(&'a self, group: &'a RowGroup) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
        self.leaf_indexes.iter().filter_map(|&leaf| group.metadata.columns().get(leaf))
    }

    pub fn open_row_group<'a>(&'a self, group: &'a RowGroup) -> ValidatedRowGroup<'a> {
        ValidatedRowGroup {
            source: RowGroupSource::new(
                self.file.clone(),
                &self.path,
                self.leaf_indexes.len(),
                &self.pool,
                &self.projection.memory,
            ),
            file_metadata: &self.metadata,
            group_metadata: &group.metadata,
        }
    }

    pub fn check_codecs(&self, group: &RowGroup) -> Result<()> {
        if self.iter_chunks(group).any(|chunk| chunk.compression() == Compression::LZO) {
            fail!("{}: it is compressed with LZO; write it with snappy, zstd, gzip or lz4", self.path);
        }
        Ok(())
    }
}

fn plan_columns(schema: &FileSchema, projection: &ReadProjection, path: &str) -> Result<Vec<Option<ColumnPlan>>> {
    let leaves = schema.metadata.file_metadata().schema_descr().columns();
    let create_plan = |BoundColumn { path, widened_type }| ColumnPlan {
        plain_type: leaves.get(path.leaf_range.start).and_then(|leaf| PlainType::new(leaf, &path.logical_type)),
        widened_type,
        path,
    };
    Ok(bind_columns(&schema.fields, projection, path)?.into_iter().map(|column| column.map(create_plan)).collect())
}

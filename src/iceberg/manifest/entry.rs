//! One entry of a manifest, whole, as it is written.

use serde::{Deserialize, Serialize};

use crate::iceberg::spec::Partition;

// The ids of an entry's fields.
pub(super) const STATUS: i32 = 0;
pub(super) const SNAPSHOT_ID: i32 = 1;
pub(super) const DATA_FILE: i32 = 2;
pub(super) const DATA_SEQUENCE: i32 = 3;
pub(super) const FILE_SEQUENCE: i32 = 4;
pub(super) const PATH: i32 = 100;
pub(super) const FORMAT: i32 = 101;
pub(super) const PARTITION: i32 = 102;
pub(super) const RECORD_COUNT: i32 = 103;
pub(super) const SIZE: i32 = 104;
pub(super) const COLUMN_SIZES: i32 = 108;
pub(super) const VALUE_COUNTS: i32 = 109;
pub(super) const NULL_COUNTS: i32 = 110;
pub(super) const LOWER_BOUNDS: i32 = 125;
pub(super) const UPPER_BOUNDS: i32 = 128;
pub(super) const KEY_METADATA: i32 = 131;
pub(super) const SPLIT_OFFSETS: i32 = 132;
pub(super) const CONTENT: i32 = 134;
pub(super) const EQUALITY_IDS: i32 = 135;
pub(super) const NAN_COUNTS: i32 = 137;
pub(super) const SORT_ORDER_ID: i32 = 140;
pub(super) const FIRST_ROW_ID: i32 = 142;
pub(super) const REFERENCED_DATA_FILE: i32 = 143;
pub(super) const CONTENT_OFFSET: i32 = 144;
pub(super) const CONTENT_SIZE: i32 = 145;

/// Weir's own field for a file's [tags](crate::table::tags), as JSON. Other engines pass over it.
pub(super) const TAGS: i32 = 1_464_158_546;

/// The ids of the two columns of a position delete file.
pub(crate) const FILE_PATH_ID: i32 = 2_147_483_546;
pub(crate) const POSITION_ID: i32 = 2_147_483_545;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FileKind {
    #[default]
    Data = 0,
    /// A position delete file, or a deletion vector.
    Positions = 1,
    Equality = 2,
}

/// An entry that has been read has inherited what its manifest says. One that is to be written has
/// no sequence numbers if they are to be those of its commit.
#[derive(Debug)]
pub(crate) struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    /// Deletes apply to a file by this number.
    pub data_sequence: Option<i64>,
    /// That of the commit that added the file.
    pub file_sequence: Option<i64>,
    pub file: DataFile,
}

/// A data file or a delete file. Its fields are the specification's.
#[derive(Debug, Default)]
pub(crate) struct DataFile {
    pub kind: FileKind,
    pub path: String,
    pub format: String,
    pub partition: Partition,
    pub record_count: i64,
    pub size: i64,
    pub metrics: FileMetrics,
    pub key_metadata: Option<Vec<u8>>,
    pub equality_ids: Vec<i64>,
    pub sort_order_id: Option<i64>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<String>,
    /// Where a deletion vector is in its Puffin file.
    pub content_offset: Option<i64>,
    pub content_size: Option<i64>,
    pub tags: Option<String>,
}

/// What a file's footer says. Each pair has a column's id.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileMetrics {
    pub column_sizes: Vec<(i32, i64)>,
    pub value_counts: Vec<(i32, i64)>,
    pub null_counts: Vec<(i32, i64)>,
    pub nan_counts: Vec<(i32, i64)>,
    pub lower_bounds: Vec<(i32, Vec<u8>)>,
    pub upper_bounds: Vec<(i32, Vec<u8>)>,
    pub split_offsets: Vec<i64>,
}

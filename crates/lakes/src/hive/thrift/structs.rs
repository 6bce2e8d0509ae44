//! The metastore's structs, numbered as in Hive's `hive_metastore.thrift`.
//!
//! Each keeps the fields that are not named here, and sends them on unchanged. A named field that is no `Option` reads
//! as its type's default when it is absent, and is always sent.

use std::collections::BTreeMap;

use bytes::Bytes;
use vatn_base::Result;

use super::{Fields, Wire};

pub type Parameters = BTreeMap<String, String>;

macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $number:literal $field:ident: $ty:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$about])* pub $field: $ty,)*
            pub other: Fields,
        }

        impl Wire for $name {
            const KIND: u8 = Fields::KIND;

            fn read(input: &mut Bytes) -> Result<Self> {
                let mut other = Fields::read(input)?;
                $(let $field = other.take_or_default::<$ty>($number)?;)*
                Ok(Self { $($field,)* other })
            }

            fn write(&self, out: &mut Vec<u8>) {
                self.other.clone()$(.with($number, &self.$field))*.write(out);
            }
        }
    )*};
}

structs! {
    /// Any exception that a call declares.
    Exception {
        1 message: String,
    }

    FieldSchema {
        1 name: String,
        2 type_name: String,
        3 comment: Option<String>,
    }

    Database {
        1 name: String,
        2 description: Option<String>,
        3 location: Option<String>,
        4 parameters: Parameters,
        6 owner: Option<String>,
        /// 1 is a user, 2 a role and 3 a group.
        7 owner_type: Option<i32>,
        8 catalog: Option<String>,
    }

    SerDeInfo {
        1 name: Option<String>,
        2 library: Option<String>,
        3 parameters: Parameters,
    }

    StorageDescriptor {
        1 columns: Vec<FieldSchema>,
        2 location: Option<String>,
        3 input_format: Option<String>,
        4 output_format: Option<String>,
        5 compressed: bool,
        6 buckets: i32,
        7 serde: SerDeInfo,
        8 bucket_columns: Vec<String>,
        9 sort_columns: Vec<Fields>,
        10 parameters: Parameters,
        12 has_subfolders: Option<bool>,
    }

    Table {
        1 name: String,
        2 database: String,
        3 owner: Option<String>,
        /// In seconds since 1970, as is the next.
        4 created: i32,
        5 last_accessed: i32,
        6 retention: i32,
        7 storage: StorageDescriptor,
        8 partition_keys: Vec<FieldSchema>,
        9 parameters: Parameters,
        10 view_original_text: Option<String>,
        11 view_expanded_text: Option<String>,
        /// `MANAGED_TABLE`, `EXTERNAL_TABLE`, `VIRTUAL_VIEW` or `MATERIALIZED_VIEW`.
        12 table_type: Option<String>,
    }

    TableMeta {
        1 database: String,
        2 name: String,
        3 table_type: String,
        4 comment: Option<String>,
    }

    Partition {
        1 values: Vec<String>,
        2 database: String,
        3 table: String,
        6 storage: StorageDescriptor,
        7 parameters: Parameters,
    }

    EnvironmentContext {
        1 properties: Parameters,
    }

    /// Its result is a struct whose field 1 is the table.
    GetTableRequest {
        1 database: String,
        2 table: String,
        /// Field 1 lists what the client can do.
        3 capabilities: Option<Fields>,
    }

    LockComponent {
        1 lock_type: i32,
        2 level: i32,
        3 database: String,
        4 table: Option<String>,
        5 partition: Option<String>,
        6 operation: Option<i32>,
    }

    LockRequest {
        1 components: Vec<LockComponent>,
        2 transaction: Option<i64>,
        3 user: String,
        4 host: String,
        5 agent: Option<String>,
    }

    LockResponse {
        1 id: i64,
        2 state: i32,
    }

    /// `CheckLockRequest`, `UnlockRequest` and `HeartbeatRequest`, which all start so.
    LockId {
        1 id: i64,
    }

    /// Its result is a struct whose field 1 lists [`ShownLock`]s.
    ShowLocksRequest {
        1 database: Option<String>,
        2 table: Option<String>,
    }

    ShownLock {
        1 id: i64,
        2 database: String,
        3 table: Option<String>,
        5 state: i32,
        6 lock_type: i32,
        /// In milliseconds since 1970, as is the next.
        8 last_heartbeat: i64,
        9 acquired: Option<i64>,
        10 user: String,
        11 host: String,
        13 agent: Option<String>,
    }
}

impl LockComponent {
    /// A `lock_type`.
    pub const EXCLUSIVE: i32 = 3;
    /// A `level`.
    pub const TABLE: i32 = 2;
    /// An `operation`.
    pub const UNSET: i32 = 5;
}

/// Its states.
impl LockResponse {
    pub const ACQUIRED: i32 = 1;
    pub const WAITING: i32 = 2;
    pub const NOT_ACQUIRED: i32 = 4;
}

impl EnvironmentContext {
    /// With these two, a table is altered only if one of its parameters still has a value (HIVE-26882).
    pub const EXPECTED_KEY: &str = "expected_parameter_key";
    pub const EXPECTED_VALUE: &str = "expected_parameter_value";
    /// How the `MetaException` starts if it has not. Iceberg's client looks for this, then `'KEY' is`.
    pub const MODIFIED: &str = "The table has been modified. The parameter value for key";
}

//! Writing data files and delete files.

mod copy;
mod deletes;
mod dictionary;
mod encoder;
mod fanout;
mod file;
mod foreign;
mod metrics;
mod parquet_schema;
mod pool;
mod settings;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use vatn_storage::Location;

pub use copy::FileCopy;
pub use deletes::DeleteWriter;
pub use deletes::decode_vector;
pub use fanout::{RowWriter, TableWriter};
pub use foreign::ForeignStyle;
pub use metrics::describe_parquet;
pub(crate) use metrics::modes as metrics_modes;
pub use settings::writer_properties;
pub use stored::check_values;

/// Every file that a statement has begun to write, so that a failure can remove them.
#[derive(Debug, Clone, Default)]
pub struct NewFiles {
    files: Arc<Mutex<Vec<Location>>>,
    /// Each [`TableWriter`] holds a receiver.
    writers: watch::Sender<()>,
    /// What the name of each starts with.
    prefix: String,
}

impl NewFiles {
    /// Files that can be found by their names, if their writer dies before it has told of them.
    pub fn prefixed(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..Self::default() }
    }

    pub fn record(&self, location: Location) {
        self.files.lock().push(location);
    }

    /// Waits for the writers of a cancelled plan, whose tasks stop some time after it, to be gone.
    pub async fn settle(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(10), self.writers.closed()).await;
    }

    /// Hands over the files recorded so far.
    pub fn take(&self) -> Vec<Location> {
        std::mem::take(&mut self.files.lock())
    }
}

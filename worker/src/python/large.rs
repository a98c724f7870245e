//! Large arguments go through files. One that many calls get is written once, and read once by each process.

use std::{
    io::{BufWriter, Write},
    sync::{Arc, Mutex, PoisonError},
};

use tempfile::NamedTempFile;
use tokio::sync::OnceCell;
use wf_proto::{ErrorCode, TaskError, Value};

const SMALLEST: usize = 256 << 10;
/// The shim keeps as many.
const MOST_KEPT: usize = 2;

pub struct Large {
    value: Value,
    file: OnceCell<NamedTempFile>,
}

/// The newest, last.
#[derive(Default)]
pub struct LargeArguments(Mutex<Vec<Arc<Large>>>);

fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Text(one), Value::Text(other)) => Arc::ptr_eq(one, other),
        (Value::List(one), Value::List(other)) => Arc::ptr_eq(one, other),
        (Value::Object(one), Value::Object(other)) => Arc::ptr_eq(one, other),
        _ => false,
    }
}

impl LargeArguments {
    /// `None` if the value is small.
    pub fn find(&self, value: &Value) -> Option<Arc<Large>> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = kept.iter().find(|known| is_same(&known.value, value)) {
            return Some(known.clone());
        }
        let large = (value.footprint() >= SMALLEST)
            .then(|| Arc::new(Large { value: value.clone(), file: OnceCell::new() }))?;
        if kept.len() == MOST_KEPT {
            kept.remove(0);
        }
        Some(kept.push_mut(large).clone())
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Large {
    /// No other value ever has this path.
    pub async fn path(&self) -> Result<Value, TaskError> {
        let value = self.value.clone();
        let write = move || {
            let mut file = BufWriter::with_capacity(
                SMALLEST,
                tempfile::Builder::new().prefix("wf-").rand_bytes(16).tempfile()?,
            );
            serde_json::to_writer(&mut file, &value)?;
            file.flush().map(|()| file.into_parts().0)
        };
        let writing = async { tokio::task::spawn_blocking(write).await? };
        let file = self.file.get_or_try_init(|| writing).await;
        let file = file.map_err(|error| {
            ErrorCode::Execution.because(format!("cannot write a large argument into TMPDIR: {error}"))
        })?;
        Ok(file.path().to_string_lossy().as_ref().into())
    }
}

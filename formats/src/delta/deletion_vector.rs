//! Deletion vectors: where they are, and the positions they hold.

use std::sync::{Arc, LazyLock};

use delta_kernel::Engine;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioBackgroundExecutor;
use lakewarden_storage::{Location, Storage};
use roaring::RoaringTreemap;
use url::Url;
use uuid::Uuid;

use super::action::DeletionVector;
use super::broken_log;
use crate::{Deletes, Error, Result, blocking};

/// The kernel's reads block, so they need a thread of their own to make progress on.
static EXECUTOR: LazyLock<Arc<TokioBackgroundExecutor>> = LazyLock::new(|| Arc::new(TokioBackgroundExecutor::new()));

pub(super) fn decode(root: &Location, vector: &DeletionVector) -> Result<Deletes> {
    let text = vector.path_or_inline_dv.as_str();
    let relative = || {
        let (prefix, id) = text.split_at_checked(text.len().checked_sub(20)?)?;
        let id = Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
        root.join(&format!("{prefix}/deletion_vector_{id}.bin")).ok()
    };
    let place = match vector.storage_type.as_str() {
        "i" => Some(None),
        "u" => relative().map(Some),
        "p" => root.resolve_uri(text).ok().map(Some),
        _ => None,
    };
    let file = place.ok_or_else(|| broken_log(root, format!("'{text}' does not locate a deletion vector")))?;
    let inline = file.is_none().then(|| text.to_owned());
    Ok(Deletes { file, inline, offset: vector.offset, size: vector.size_in_bytes, rows: vector.cardinality })
}

/// The relative form where the file's place and name allow it, so that the table can be moved.
pub(super) fn encode(root: &Location, deletes: &Deletes) -> DeletionVector {
    let relative = |file: &Location| {
        let id = Uuid::parse_str(file.file_name().strip_prefix("deletion_vector_")?.strip_suffix(".bin")?).ok()?;
        let prefix = file.relative_to(root)?.rsplit_once('/').map_or("", |(prefix, _)| prefix);
        Some(format!("{prefix}{}", z85::encode(id.as_bytes())))
    };
    let (storage_type, path_or_inline_dv) = match &deletes.file {
        None => ("i", deletes.inline.clone().unwrap_or_default()),
        Some(file) => relative(file).map_or_else(|| ("p", file.to_string()), |text| ("u", text)),
    };
    DeletionVector {
        storage_type: storage_type.to_owned(),
        path_or_inline_dv,
        offset: deletes.offset,
        size_in_bytes: deletes.size,
        cardinality: deletes.rows,
    }
}

pub(crate) async fn read(storage: &Storage, deletes: &Deletes, data_file: &Location) -> Result<RoaringTreemap> {
    let store = storage.object_store(deletes.file.as_ref().unwrap_or(data_file))?;
    let (deletes, data_file) = (deletes.clone(), data_file.clone());
    blocking(move || {
        let unreadable = |cause: &dyn std::fmt::Display| {
            let message = format!("The deletion vector of {data_file} cannot be read: {cause}");
            Error::damaged("DELTA_DELETION_VECTOR_UNREADABLE", message)
        };
        let (kind, text) = match &deletes.file {
            Some(file) => ("p", file.to_string()),
            None => ("i", deletes.inline.unwrap_or_default()),
        };
        let base = Url::parse(&data_file.to_string()).map_err(|error| unreadable(&error))?;
        let engine = DefaultEngineBuilder::new(store).with_task_executor(EXECUTOR.clone()).build();
        let positions = kind
            .parse()
            .and_then(|kind| DeletionVectorDescriptor::try_new(kind, text, deletes.offset, deletes.size, 0))
            .and_then(|descriptor| descriptor.read(engine.storage_handler(), &base))
            .map_err(|error| unreadable(&error))?;
        if positions.len() != deletes.rows {
            return Err(unreadable(&format!("it marks {} rows, but the log says {}.", positions.len(), deletes.rows)));
        }
        Ok(positions)
    })
    .await
}

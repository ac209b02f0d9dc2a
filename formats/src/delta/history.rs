//! What commits say of themselves: their time, their author and their effect.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde_json::Value;

use super::action::Action;
use super::entry;
use super::listing::{Listing, gap};
use super::settings::{COMMIT_TIMESTAMPS, COMMIT_TIMESTAMPS_SINCE_VERSION};
use crate::{CommitRecord, CommitSummary, Definition, Error, Log, Operation, Result, Snapshot};

/// The first version whose time is in the commit itself rather than on its file.
fn timestamps_since(definition: &Definition) -> i64 {
    let properties = &definition.properties;
    match properties.flag(COMMIT_TIMESTAMPS) {
        Ok(true) => properties.get(COMMIT_TIMESTAMPS_SINCE_VERSION).and_then(|text| text.parse().ok()).unwrap_or(0),
        _ => i64::MAX,
    }
}

pub(super) fn commit_time(definition: &Definition, version: i64, info: Option<&Value>, file_ms: i64) -> i64 {
    let inside = info
        .and_then(|info| info["inCommitTimestamp"].as_i64())
        .filter(|ms| chrono::DateTime::from_timestamp_millis(*ms).is_some());
    inside.filter(|_| version >= timestamps_since(definition)).unwrap_or(file_ms)
}

/// File times, raised where needed so that each version is later than the one before.
fn file_times(listing: &Listing) -> BTreeMap<i64, i64> {
    let rising = listing.commits.iter().scan(i64::MIN, |last, (version, file)| {
        *last = file.modified_ms.max(*last + 1);
        Some((*version, *last))
    });
    rising.collect()
}

pub(crate) async fn history(log: &Log, head: &Snapshot, limit: usize) -> Result<Vec<CommitRecord>> {
    let listing = Listing::read(log, 0..=head.version).await?;
    let times = file_times(&listing);
    let versions = (listing.run_start(head.version)..=head.version).rev().take(limit);
    let record = |(version, _, actions): (i64, _, Vec<Action>)| {
        let info = actions.iter().find_map(|action| action.commit_info.as_ref());
        record(version, commit_time(&head.definition, version, info, times[&version]), info)
    };
    listing.commits(log, versions).map_ok(record).try_collect().await
}

/// The last version committed at or before `time_ms`.
pub(super) async fn version_at(log: &Log, listing: &Listing, head: &Snapshot, time_ms: i64) -> Result<i64> {
    let times = &file_times(listing);
    let time_of = |version: i64| async move {
        let file_ms = *times.get(&version).ok_or_else(|| gap(&log.root, version))?;
        if version < timestamps_since(&head.definition) {
            return Ok::<_, Error>(file_ms);
        }
        let commit = listing.commits(log, version..=version).try_next().await?;
        let info = commit.and_then(|(_, _, actions)| actions.into_iter().find_map(|action| action.commit_info));
        Ok(commit_time(&head.definition, version, info.as_ref(), file_ms))
    };
    let oldest = listing.oldest_readable(head.version).max(listing.run_start(head.version));
    let (mut low, mut high) = (oldest.min(head.version), head.version);
    let (first_ms, last_ms) = (time_of(low).await?, time_of(high).await?);
    let outside = |class, relation: &str, version: i64, bound_ms: i64| {
        let (asked, bound) = (spelled(time_ms), spelled(bound_ms));
        Err(Error::invalid(class, format!("{asked} is {relation}, {version}, which was committed at {bound}.")))
    };
    if time_ms < first_ms {
        return outside("DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION", "before the oldest version", low, first_ms);
    }
    if time_ms > last_ms {
        return outside("DELTA_TIMESTAMP_GREATER_THAN_COMMIT", "after the latest version", high, last_ms);
    }
    while low < high {
        let middle = high - (high - low) / 2;
        if time_of(middle).await? <= time_ms { low = middle } else { high = middle - 1 }
    }
    Ok(low)
}

fn spelled(time_ms: i64) -> String {
    chrono::DateTime::from_timestamp_millis(time_ms).map_or_else(|| time_ms.to_string(), |time| time.to_string())
}

pub(crate) async fn commits_between(log: &Log, base: i64, head: i64) -> Result<Vec<CommitSummary>> {
    let listing = Listing::read(log, base + 1..=head).await?;
    let mut commits = listing.commits(log, base + 1..=head);
    let mut summaries = Vec::new();
    while let Some((version, file, actions)) = commits.try_next().await? {
        let info = actions.iter().find_map(|action| action.commit_info.as_ref());
        let mut summary = CommitSummary { record: record(version, file.modified_ms, info), ..CommitSummary::default() };
        for action in actions {
            summary.changed_definition |= action.meta_data.is_some();
            summary.changed_protocol |= action.protocol.is_some();
            if let Some(add) = action.add {
                summary.added_files = true;
                summary.added_rows |= add.data_change != Some(false);
            }
            if let Some(remove) = action.remove {
                summary.removed_rows |= remove.data_change != Some(false);
                summary.removed.push(entry::from_remove(&log.root, *remove, file.modified_ms)?.location);
            }
        }
        summaries.push(summary);
    }
    Ok(summaries)
}

/// `commitInfo` is free-form, so whatever is missing or of another shape is left out.
fn record(version: i64, timestamp_ms: i64, info: Option<&Value>) -> CommitRecord {
    let info = info.unwrap_or(&Value::Null);
    let text = |value: &Value| match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let map = |key: &str| {
        let entries = info[key].as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
    };
    CommitRecord {
        version,
        timestamp_ms,
        user_id: text(&info["userId"]),
        user_name: text(&info["userName"]),
        operation: Operation {
            name: text(&info["operation"]).unwrap_or_default(),
            parameters: map("operationParameters"),
            metrics: map("operationMetrics"),
        },
        job: text(&info["job"]),
        notebook: text(&info["notebook"]),
        cluster_id: text(&info["clusterId"]),
        read_version: info["readVersion"].as_i64(),
        isolation_level: text(&info["isolationLevel"]),
        is_blind_append: info["isBlindAppend"].as_bool(),
        user_metadata: text(&info["userMetadata"]),
        engine_info: text(&info["engineInfo"]),
    }
}

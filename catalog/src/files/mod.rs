//! The life of a table's files: cloned, vacuumed, dropped, recovered and purged.

mod barrier;
mod clone;
mod deep_clone;
mod drop;
mod reclaim;

pub(crate) use barrier::pass_barrier;
pub use clone::{CloneReport, CloneRequest, Depth};
pub use deep_clone::DeepClone;
pub use drop::{Dropping, Undrop};
pub(crate) use reclaim::Reclaimer;
pub use reclaim::{Purge, VacuumOptions, VacuumReport};

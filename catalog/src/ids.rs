//! One type for each kind of id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::db::{FromColumn, Parameter, Value};
use crate::{Error, Result};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub(crate) Uuid);

        impl $name {
            pub(crate) fn fresh() -> Self {
                Self(Uuid::new_v4())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                text.parse().map(Self).map_err(|_| Error::invalid_value(format!("'{text}' is not a valid id.")))
            }
        }

        impl Parameter for $name {
            fn value(&self) -> Value {
                self.to_string().value()
            }
        }

        impl FromColumn for $name {
            type Stored = String;

            fn from_stored(text: String) -> Result<Self> {
                text.parse()
            }
        }
    )*};
}

ids! {
    /// The metastore, a catalog, a schema or a table. It survives renames and drops.
    ObjectId,
    PrincipalId,
    TokenId,
    RootId,
    /// A pin, or one claim of a job.
    LeaseId,
    JobId,
    CommitId,
    VacuumRunId
}

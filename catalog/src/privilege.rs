//! The privileges, and where each can be granted.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::ObjectKind::{self, Catalog, Metastore, Schema, Table};
use crate::db::{FromColumn, Parameter, Value};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Privilege {
    All,
    CreateCatalog,
    CreateSchema,
    CreateTable,
    Manage,
    Modify,
    Select,
    UseCatalog,
    UseSchema,
}

/// In the order of the enum.
const PRIVILEGES: [(Privilege, &str, RangeInclusive<ObjectKind>); 9] = [
    (Privilege::All, "ALL PRIVILEGES", Catalog..=Table),
    (Privilege::CreateCatalog, "CREATE CATALOG", Metastore..=Metastore),
    (Privilege::CreateSchema, "CREATE SCHEMA", Catalog..=Catalog),
    (Privilege::CreateTable, "CREATE TABLE", Catalog..=Schema),
    (Privilege::Manage, "MANAGE", Catalog..=Table),
    (Privilege::Modify, "MODIFY", Catalog..=Table),
    (Privilege::Select, "SELECT", Catalog..=Table),
    (Privilege::UseCatalog, "USE CATALOG", Catalog..=Catalog),
    (Privilege::UseSchema, "USE SCHEMA", Catalog..=Schema),
];

impl Privilege {
    pub(crate) fn every() -> impl Iterator<Item = Self> {
        PRIVILEGES.into_iter().map(|(privilege, ..)| privilege)
    }

    pub(crate) fn applies_to(self, kind: ObjectKind) -> bool {
        PRIVILEGES[self as usize].2.contains(&kind)
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self == other || (self == Self::All && other != Self::Manage)
    }
}

/// Takes spaces or underscores, in any case.
impl FromStr for Privilege {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let spelled = text.replace('_', " ").to_ascii_uppercase();
        Self::every().find(|privilege| privilege.to_string() == spelled).ok_or_else(|| {
            let known = PRIVILEGES.map(|(_, name, _)| name).join(", ");
            Error::invalid_value(format!("'{text}' is not a privilege here; the privileges are {known}."))
        })
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PRIVILEGES[*self as usize].1)
    }
}

impl Parameter for Privilege {
    fn value(&self) -> Value {
        self.to_string().value()
    }
}

impl FromColumn for Privilege {
    type Stored = String;

    fn from_stored(text: String) -> Result<Self> {
        text.parse()
    }
}

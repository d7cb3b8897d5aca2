//! Backing up and restoring Postgres with Toolgate's own roles, none of which is a superuser.
//!
//! A backup is text: a line of JSON for the whole, then each table's rows in the text format of
//! COPY, ending in a line `\.`. Each table comes after those that it refers to.

mod credentials;
mod restore;
mod restraints;
mod write;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use toolgate_core::clock::DateTime;

pub use self::credentials::{Revived, Tokens};
pub use self::restore::{Choices, Restored};

const FORMAT: &str = "toolgate-backup-1";
const END_OF_ROWS: &[u8] = b"\\.\n";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: String,
    pub taken_at: DateTime,
    /// The last migration that had been applied.
    migration: i64,
    /// Those that the call log has partitions for.
    days: Vec<NaiveDate>,
    pub tables: Vec<Table>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    columns: Vec<String>,
    pub rows: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("Postgres refused")]
    Postgres(#[from] sqlx::Error),
    #[error("the database could not be migrated")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("the file can't be read or written, or is damaged")]
    File(#[from] std::io::Error),
    #[error("the file is no backup that `toolgate backup` wrote")]
    Foreign,
    #[error("the backup was made by a later release, so restore it with that one")]
    TooNew,
    #[error(
        "TOOLGATE_AUDIT_KEYS lacks the key that sealed the backup's logs; add it, or if it is lost for good, pass --abandon-lost-audit-key"
    )]
    WrongAuditKeys,
    #[error(
        "TOOLGATE_STORAGE_KEYS lacks the key that sealed the backup's secrets in {}, so nothing was replaced; add it, or if it is lost for good, restore into an empty database", .0.join(", ")
    )]
    WrongStorageKeys(Vec<&'static str>),
    #[error("the table {table} has {found} rows, where {expected} were counted")]
    Miscounted { table: String, expected: i64, found: i64 },
    #[error(
        "the database is in use, with {0} organizations; pass --replace to put the backup in their place"
    )]
    Occupied(i64),
    #[error(transparent)]
    Plane(#[from] crate::Error),
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    fn column_list(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|column| quoted(column))).join(", ")
    }

    fn check_count(&self, found: i64) -> Result<(), BackupError> {
        match found == self.rows {
            true => Ok(()),
            false => Err(BackupError::Miscounted {
                table: self.name.clone(),
                expected: self.rows,
                found,
            }),
        }
    }
}

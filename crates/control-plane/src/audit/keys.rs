//! Telling a replica with the wrong audit keys from a log that was altered. Both show as a seal that
//! doesn't open, so Postgres also keeps a witness: a value sealed with the key that is in use.

use sqlx::PgConnection;
use toolgate_core::seal::{KeyVersion, Keyring};

use crate::jobs::Next;
use crate::{ControlPlane, Error, Result};

const CONTEXT: [&[u8]; 1] = [b"witness"];

pub(super) struct Witness<'a> {
    pub keys: &'a Keyring,
    /// The key that new logs are sealed with.
    pub version: KeyVersion,
    /// False until a replica has stored the witness.
    pub is_proven: bool,
}

impl<'a> Witness<'a> {
    pub async fn read(db: &mut PgConnection, keys: &'a Keyring) -> Result<Self> {
        let Some(seal) =
            sqlx::query_scalar!("select seal from audit_witness").fetch_optional(db).await?
        else {
            return Ok(Self { keys, version: keys.current_version(), is_proven: false });
        };
        let version = Keyring::version_of(&seal).filter(|_| keys.open(&CONTEXT, &seal).is_ok());
        Ok(Self { keys, version: version.ok_or(Error::WrongAuditKeys)?, is_proven: true })
    }
}

impl ControlPlane {
    /// Fails if this replica can't add to the logs. Stores the witness where there is none yet.
    pub(crate) async fn check_audit_keys(&self) -> Result<Next> {
        let keys = &self.settings.audit_keys;
        let mut db = self.database.across_tenants().acquire().await?;
        if Witness::read(&mut db, keys).await?.is_proven {
            return Ok(Next::Later);
        }
        let heads = sqlx::query!(
            r#"select seal as "seal!", format('head %s %s %s %s', org_id, log, seq, encode(hash, 'hex')) as "subject!"
               from log_heads where seal is not null order by substr(seal, 1, 2) limit 1000"#
        );
        let heads = heads.fetch_all(&mut *db).await?;
        let opened =
            heads.iter().find(|head| keys.open(&[head.subject.as_bytes()], &head.seal).is_ok());
        let version = if heads.is_empty() {
            Some(keys.current_version())
        } else {
            opened.and_then(|head| Keyring::version_of(&head.seal))
        };
        let seal = version
            .and_then(|version| keys.seal_under(version, &CONTEXT, b""))
            .ok_or(Error::WrongAuditKeys)?;
        sqlx::query!("insert into audit_witness (seal) values ($1) on conflict do nothing", seal)
            .execute(&mut *db)
            .await?;
        // Another replica may have been first.
        Witness::read(&mut db, keys).await.map(|_| Next::Later)
    }

    /// For when an audit key is lost for good. The logs that it sealed go on, and are never signed again.
    pub async fn abandon_unreadable_seals(&self) -> Result<u64> {
        let mut db = self.database.across_tenants().begin().await?;
        let abandoned = self.abandon_seals_in(&mut db).await?;
        db.commit().await?;
        Ok(abandoned)
    }

    pub(crate) async fn abandon_seals_in(&self, db: &mut PgConnection) -> Result<u64> {
        let keys = &self.settings.audit_keys;
        let heads = sqlx::query!(
            r#"select seal as "seal!", format('head %s %s %s %s', org_id, log, seq, encode(hash, 'hex')) as "subject!"
               from log_heads where seal is not null"#
        );
        let mut heads = heads.fetch_all(&mut *db).await?;
        heads.retain(|head| keys.open(&[head.subject.as_bytes()], &head.seal).is_err());
        let seals = Vec::from_iter(heads.into_iter().map(|head| head.seal));
        let abandoned =
            sqlx::query!("update log_heads set seal = null where seal = any($1)", &seals)
                .execute(&mut *db)
                .await?;
        sqlx::query!(
            "insert into audit_witness (seal) values ($1) on conflict (is_only_row) do update set seal = $1",
            keys.seal(&CONTEXT, b"")
        )
        .execute(&mut *db)
        .await?;
        Ok(abandoned.rows_affected())
    }
}

//! The stored end of each chain, and its seal.

use std::collections::HashMap;

use sqlx::PgConnection;
use toolgate_core::ids::OrgId;
use toolgate_core::seal::{KeyVersion, Keyring};
use toolgate_core::token::hex;
use toolgate_core::word_enum;
use toolgate_journal::ChainEnd;
use uuid::Uuid;

use super::keys::Witness;
use crate::{Error, Result};

word_enum! {
    pub enum Log {
        Calls = "calls",
        Activity = "activity",
    }
}

/// The end of one chain.
pub(crate) struct Head {
    org: OrgId,
    log: Log,
    pub end: ChainEnd,
    /// The key that seals it next. `None` once its seal has failed under the right key: it is then
    /// never sealed again, so the damage can't be buried.
    key_version: Option<KeyVersion>,
}

impl Head {
    /// Fails where this replica's keys can't tell whether the seal holds.
    pub(super) fn new(
        witness: &Witness<'_>,
        org: OrgId,
        log: Log,
        seq: i64,
        hash: Vec<u8>,
        seal: Option<&[u8]>,
    ) -> Result<Self> {
        let head = Self { org, log, end: ChainEnd { seq, hash }, key_version: None };
        let key_version = match seal {
            // Only a chain that is empty has none.
            None => (seq == 0 && head.end.hash == [0; 32]).then_some(witness.version),
            // It keeps its key, which every replica has even while a newer one is being rolled out.
            Some(seal) if witness.keys.open(&[head.subject().as_bytes()], seal).is_ok() => {
                Keyring::version_of(seal)
            }
            Some(seal)
                if witness.is_proven
                    && Keyring::version_of(seal).is_none_or(|own| own == witness.version) =>
            {
                tracing::error!(organization = %org, %log, "the stored end of a log doesn't match its seal, so the database was altered; the log is no longer signed");
                None
            }
            Some(_) => return Err(Error::WrongAuditKeys),
        };
        Ok(Self { key_version, ..head })
    }

    pub fn is_sound(&self) -> bool {
        self.key_version.is_some()
    }

    fn subject(&self) -> String {
        format!("head {} {} {} {}", self.org, self.log, self.end.seq, hex(&self.end.hash))
    }

    /// A deleted organization has none.
    pub async fn lock(
        db: &mut PgConnection,
        keys: &Keyring,
        log: Log,
        orgs: &[Uuid],
    ) -> Result<HashMap<OrgId, Self>> {
        let witness = Witness::read(db, keys).await?;
        let rows = sqlx::query!(
            "select org_id, seq, hash, seal from log_heads where org_id = any($1) and log = $2 for no key update",
            orgs,
            log.as_str()
        );
        let heads = rows.fetch_all(db).await?.into_iter().map(|row| {
            Self::new(&witness, row.org_id.into(), log, row.seq, row.hash, row.seal.as_deref())
        });
        heads.map(|head| head.map(|head| (head.org, head))).collect()
    }

    pub async fn save(
        db: &mut PgConnection,
        keys: &Keyring,
        heads: &HashMap<OrgId, Self>,
    ) -> sqlx::Result<()> {
        let seal =
            |head: &Self| keys.seal_under(head.key_version?, &[head.subject().as_bytes()], b"");
        sqlx::query!(
            "update log_heads h set seq = new.seq, hash = new.hash, seal = new.seal
             from unnest($1::uuid[], $2::text[], $3::bigint[], $4::bytea[], $5::bytea[]) as new (org_id, log, seq, hash, seal)
             where h.org_id = new.org_id and h.log = new.log",
            &Vec::from_iter(heads.values().map(|head| head.org.0)),
            &Vec::from_iter(heads.values().map(|head| head.log.as_str())) as _,
            &Vec::from_iter(heads.values().map(|head| head.end.seq)),
            &Vec::from_iter(heads.values().map(|head| &head.end.hash[..])) as _,
            &Vec::from_iter(heads.values().map(seal)) as _,
        )
        .execute(db)
        .await?;
        Ok(())
    }
}

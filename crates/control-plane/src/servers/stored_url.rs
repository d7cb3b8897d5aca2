//! Some servers take their key in the URL, so one that may hold a key is stored masked, beside a sealed copy.

use toolgate_core::ids::ServerId;
use toolgate_core::masking::is_path_key;
use toolgate_core::seal::Keyring;
use url::Url;

use crate::jobs::Next;
use crate::{ControlPlane, Error, Result};

/// The columns `url` and `sealed_url`.
#[derive(PartialEq)]
pub(crate) struct StoredUrl {
    pub masked: String,
    pub sealed: Option<Vec<u8>>,
}

/// The values in a query are never shown.
pub(super) fn shown_url(url: &str) -> String {
    let Some((address, query)) = url.split_once('?') else { return url.to_owned() };
    let masked = query
        .split('&')
        .map(|pair| pair.split_once('=').map_or("…".into(), |(name, _)| format!("{name}=…")));
    format!("{address}?{}", masked.collect::<Vec<String>>().join("&"))
}

pub(crate) fn without_path_keys(url: &str) -> String {
    let (address, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let shown = |(place, part)| if place > 2 && is_path_key(part) { "…" } else { part };
    Vec::from_iter(address.split('/').enumerate().map(shown)).join("/") + query
}

pub(crate) fn masked_url(url: &str) -> String {
    without_path_keys(&shown_url(url))
}

impl StoredUrl {
    pub fn seal(keys: &Keyring, id: ServerId, url: &str) -> Self {
        let masked = masked_url(url);
        let seal = || keys.seal(&[b"url", id.0.as_bytes(), masked.as_bytes()], url.as_bytes());
        Self { sealed: (masked != url).then(seal), masked }
    }

    pub fn open(&self, keys: &Keyring, id: ServerId) -> Result<String> {
        let Some(sealed) = &self.sealed else { return Ok(self.masked.clone()) };
        let whole = keys.open(&[b"url", id.0.as_bytes(), self.masked.as_bytes()], sealed);
        whole.ok().and_then(|whole| String::from_utf8(whole).ok()).ok_or_else(|| {
            Error::internal(format!(
                "the URL of server {id} doesn't open with TOOLGATE_STORAGE_KEYS"
            ))
        })
    }

    /// For what has to work after the keys are lost, so that an admin can type it in again.
    pub fn open_or_masked(&self, keys: &Keyring, id: ServerId) -> String {
        self.open(keys, id).unwrap_or_else(|_| self.masked.clone())
    }

    pub fn has_origin_of(&self, other: &Url) -> bool {
        Url::parse(&self.masked).is_ok_and(|own| own.origin() == other.origin())
    }
}

impl ControlPlane {
    /// Those that an earlier release stored whole.
    pub(crate) async fn seal_stored_urls(&self) -> Result<Next> {
        let (db, keys) = (self.database.across_tenants(), &self.settings.storage_keys);
        let plain = sqlx::query!("select id, url from servers where has_plain_url limit 100");
        let plain = plain.fetch_all(db).await?;
        if plain.is_empty() {
            return Ok(Next::Later);
        }
        // What a replica with the wrong keys sealed would be lost to the others.
        let tried = self.try_storage_keys(&mut *db.acquire().await?).await?;
        if !tried.opens_any && !tried.unreadable.is_empty() {
            return Err(Error::internal("TOOLGATE_STORAGE_KEYS opens nothing that is stored"));
        }
        for row in plain {
            let StoredUrl { masked, sealed } = StoredUrl::seal(keys, row.id.into(), &row.url);
            sqlx::query!(
                "update servers set url = $3, sealed_url = $4, has_plain_url = false where id = $1 and url = $2 and has_plain_url",
                row.id,
                row.url,
                masked,
                sealed,
            )
            .execute(db)
            .await?;
        }
        Ok(Next::Now)
    }
}

//! A server's URL and the headers that are sent to it.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use toolgate_core::ids::{OrgId, ServerId};
use toolgate_core::seal::Keyring;
use toolgate_core::text::printable;
use toolgate_ledger::{ServerEntry, header_lines};
use url::Url;

use super::stored_url::StoredUrl;
use crate::{ControlPlane, Error, Result};

const MAX_URL_BYTES: usize = 4096;
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// The gateway sets these, or they belong to the connection.
const RESERVED: &str = "accept accept-encoding connection content-encoding content-length content-type expect \
                        host keep-alive last-event-id proxy-connection te trailer transfer-encoding upgrade \
                        mcp-session-id mcp-protocol-version mcp-method mcp-name";

#[derive(Debug, Clone)]
pub(crate) struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
}

/// One header, as a form has it. With no value, it only renames the header that is stored.
#[derive(Debug, Default, Clone, Deserialize)]
pub struct Credential {
    /// `Authorization` unless given.
    pub header: Option<String>,
    pub credential: Option<SecretString>,
}

impl Credential {
    /// The headers once it is saved over these. Where there are several, the others stay.
    pub(crate) fn applied_to(&self, stored: &HeaderMap) -> Result<HeaderMap> {
        let name = self.header.as_deref().unwrap_or("Authorization").trim();
        let mut headers = if stored.len() > 1 { stored.clone() } else { HeaderMap::new() };
        let value = match (&self.credential, stored.values().next()) {
            (Some(given), _) => given.expose_secret().trim(),
            (None, None) => return Ok(headers),
            (None, _)
                if self.header.is_none() || stored.contains_key(name.to_ascii_lowercase()) =>
            {
                return Ok(stored.clone());
            }
            (None, Some(only)) if stored.len() == 1 => {
                only.to_str().unwrap_or_default().trim_start_matches("Bearer ")
            }
            (None, _) => {
                return Err(Error::invalid(
                    "credential",
                    "The server has several headers. Give the value for this one too.",
                ));
            }
        };
        // People paste a bare token as often as one with its scheme.
        let is_bare = name.eq_ignore_ascii_case("authorization") && !value.contains(' ');
        let before =
            stored.get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
        let scheme = before.map_or("Bearer", |(scheme, _)| scheme);
        let value = if is_bare { format!("{scheme} {value}") } else { value.to_owned() };
        headers.extend(parse_headers(&[(name.to_owned(), value.into())].into())?);
        Ok(headers)
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Url> {
    let invalid = |problem: &str| Error::invalid("url", format!("`url` {problem}."));
    let mut url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            invalid("must be an http or https URL, such as https://mcp.example.com/mcp")
        })?;
    url.set_fragment(None);
    if text.contains('…') {
        Err(invalid("has … where a value is hidden; type that value in again"))
    } else if !url.username().is_empty() || url.password().is_some() {
        Err(invalid(
            "can't hold a user name or password; put the credential in `headers`, where it is encrypted",
        ))
    } else if url.as_str().len() > MAX_URL_BYTES {
        Err(invalid(&format!("is over the limit of {MAX_URL_BYTES} bytes")))
    } else if url.as_str().parse::<Uri>().is_err() {
        Err(invalid("holds characters that an HTTP request can't carry"))
    } else {
        Ok(url)
    }
}

pub(crate) fn parse_headers(given: &BTreeMap<String, SecretString>) -> Result<HeaderMap> {
    if given.len() > MAX_HEADERS {
        return Err(Error::invalid(
            "headers",
            format!("`headers` is over the limit of {MAX_HEADERS} headers."),
        ));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let invalid = |problem: &str| {
            Error::invalid("headers", format!("The header `{}` {problem}.", printable(name, 60)))
        };
        let name: HeaderName =
            name.trim().parse().map_err(|_| invalid("has a name that HTTP doesn't allow"))?;
        if RESERVED.split(' ').any(|reserved| name == reserved)
            || name.as_str().starts_with("mcp-param-")
        {
            return Err(invalid("is set by the gateway, so leave it out"));
        }
        let text = value.expose_secret().trim();
        let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
        let mut value = value
            .ok_or_else(|| invalid("has a line break or a character outside ASCII in its value"))?;
        value.set_sensitive(true);
        if value.len() > MAX_HEADER_BYTES {
            return Err(invalid(&format!("is over the limit of {MAX_HEADER_BYTES} bytes")));
        } else if headers.insert(name, value).is_some() {
            return Err(invalid("is given twice"));
        }
    }
    Ok(headers)
}

pub(crate) fn require_remote(stored_url: &str) -> Result<()> {
    match stored_url {
        ServerEntry::LOCAL_URL => Err(Error::Conflict("A local server has no address. `toolgate wrap` reports its tools whenever a client lists them.".to_owned())),
        _ => Ok(()),
    }
}

impl ControlPlane {
    /// For a job, which acts for nobody.
    pub(crate) async fn stored_endpoint(&self, id: ServerId) -> Result<Endpoint> {
        let finding = sqlx::query!(
            "select org_id, url, sealed_url, sealed_headers from servers where id = $1",
            id.0
        );
        let row = finding.fetch_one(self.database.across_tenants()).await?;
        let url = StoredUrl { masked: row.url, sealed: row.sealed_url };
        Endpoint::open(
            &self.settings.storage_keys,
            row.org_id.into(),
            id,
            &url,
            row.sealed_headers.as_deref(),
        )
    }
}

impl Endpoint {
    pub fn local() -> Result<Self> {
        Ok(Self {
            url: ServerEntry::LOCAL_URL.parse().map_err(Error::internal)?,
            headers: HeaderMap::new(),
        })
    }

    pub fn uri(&self) -> Result<Uri> {
        self.url.as_str().parse().map_err(Error::internal)
    }

    pub fn header_names(&self) -> Vec<String> {
        self.headers.keys().map(HeaderName::to_string).collect()
    }

    /// Bound to the row and the origin: copied elsewhere, it doesn't open.
    pub fn seal_headers(&self, keys: &Keyring, org: OrgId, id: ServerId) -> Option<Vec<u8>> {
        let origin = self.url.origin().ascii_serialization();
        let context: [&[u8]; 4] =
            [b"headers", org.0.as_bytes(), id.0.as_bytes(), origin.as_bytes()];
        (!self.headers.is_empty()).then(|| keys.seal(&context, &header_lines::write(&self.headers)))
    }

    pub fn open(
        keys: &Keyring,
        org: OrgId,
        id: ServerId,
        url: &StoredUrl,
        sealed: Option<&[u8]>,
    ) -> Result<Self> {
        let url = Url::parse(&url.open(keys, id)?).map_err(Error::internal)?;
        let Some(sealed) = sealed else { return Ok(Self { url, headers: HeaderMap::new() }) };
        let origin = url.origin().ascii_serialization();
        let lines =
            keys.open(&[b"headers", org.0.as_bytes(), id.0.as_bytes(), origin.as_bytes()], sealed);
        let headers = lines.ok().and_then(|lines| header_lines::read(&lines));
        let unopened = || {
            Error::internal(format!(
                "the credentials of server {id} don't open with TOOLGATE_STORAGE_KEYS"
            ))
        };
        Ok(Self { url, headers: headers.ok_or_else(unopened)? })
    }
}

//! The signed last line of an export.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use toolgate_core::clock::DateTime;
use toolgate_core::ids::OrgId;
use toolgate_core::token::{hex, sha256};
use utoipa::ToSchema;

use super::Log;
use crate::{ControlPlane, Error, Result};

const SIGNATURE: &str = r#","signature":""#;

/// It says that the records after `after_seq`, up to `last_seq`, are the ones that end in `last_hash`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename = "checkpoint")]
pub struct Checkpoint {
    pub log: Log,
    pub organization_id: OrgId,
    pub at: DateTime,
    /// Where the export was asked to start at a time, and so leaves out records that are still kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<DateTime>,
    pub after_seq: i64,
    pub after_hash: String,
    pub last_seq: i64,
    pub last_hash: String,
    pub public_key: String,
}

/// The key that signs now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SigningKeys {
    #[serde(flatten)]
    pub current: SigningKey,
    /// The service's other keys, which signed earlier exports or will sign later ones.
    pub others: Vec<SigningKey>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SigningKey {
    /// Ed25519, in base64.
    pub public_key: String,
    /// As `toolgate audit verify` prints it.
    pub fingerprint: String,
}

impl SigningKey {
    pub fn of(public_key: String) -> Self {
        Self {
            fingerprint: hex(&sha256(&STANDARD.decode(&public_key).unwrap_or_default())[..16]),
            public_key,
        }
    }
}

impl Checkpoint {
    /// `None` unless the line is signed by the key that it names.
    pub(super) fn read_signed(line: &str) -> Option<Self> {
        let (start, signature) = line.strip_suffix(r#""}"#)?.rsplit_once(SIGNATURE)?;
        let signed = format!("{start}}}");
        let checkpoint: Self = serde_json::from_str(&signed).ok()?;
        let key = UnparsedPublicKey::new(&ED25519, STANDARD.decode(&checkpoint.public_key).ok()?);
        key.verify(signed.as_bytes(), &STANDARD.decode(signature).ok()?).ok().map(|()| checkpoint)
    }
}

impl ControlPlane {
    fn key_pair(&self) -> Result<Ed25519KeyPair> {
        Ed25519KeyPair::from_seed_unchecked(self.settings.audit_keys.signing_seed())
            .map_err(Error::internal)
    }

    pub fn signing_keys(&self) -> Result<SigningKeys> {
        let keys = self.settings.audit_keys.signing_seeds().map(|(_, seed)| {
            let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(Error::internal)?;
            Ok(SigningKey::of(STANDARD.encode(pair.public_key())))
        });
        let mut others = keys.collect::<Result<Vec<_>>>()?;
        Ok(SigningKeys { current: others.remove(0), others })
    }

    pub(super) fn signed_line(&self, checkpoint: &Checkpoint) -> Result<String> {
        let signed = serde_json::to_string(checkpoint)?;
        let signature = STANDARD.encode(self.key_pair()?.sign(signed.as_bytes()));
        Ok(format!("{}{SIGNATURE}{signature}\"}}\n", &signed[..signed.len() - 1]))
    }
}

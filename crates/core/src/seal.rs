//! Authenticated encryption under versioned keys.
//!
//! A sealed value is `key version (2 bytes) | nonce (24) | XChaCha20-Poly1305 ciphertext`. Its
//! context is associated data: it opens only for the purpose and owner that it was sealed for.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::token::random_bytes;

const NONCE_BYTES: usize = 24;

/// As a sealed value starts with it.
pub type KeyVersion = [u8; 2];

#[derive(Debug, thiserror::Error)]
#[error(
    "the value was altered, or sealed for something else or under a key that is not configured"
)]
pub struct OpenError;

#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error("keys are written `VERSION:KEY` and comma-separated; a key is 32 bytes in base64")]
    Malformed,
    #[error(
        "two keys have the version {0}; make the new one with `toolgate keys new` and a higher number"
    )]
    Repeated(u16),
}

struct Key {
    version: u16,
    cipher: XChaCha20Poly1305,
    nonce_mac: Hmac<Sha256>,
    signing_seed: [u8; 32],
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let (version, secret) = text.trim().split_once(':')?;
        let secret = secret.trim_end_matches('=').replace('+', "-").replace('/', "_");
        let secret: [u8; 32] = URL_SAFE_NO_PAD.decode(secret).ok()?.try_into().ok()?;
        let derive = |label: &[u8]| {
            let mac = Hmac::<Sha256>::new_from_slice(&secret).ok()?;
            Some(mac.chain_update(label).finalize().into_bytes())
        };
        Some(Self {
            version: version.parse().ok()?,
            signing_seed: derive(b"signing")?.into(),
            cipher: XChaCha20Poly1305::new_from_slice(&derive(b"cipher")?).ok()?,
            nonce_mac: Hmac::new_from_slice(&derive(b"nonce")?).ok()?,
        })
    }

    fn seal(&self, nonce: [u8; NONCE_BYTES], aad: &[u8], plain: &[u8]) -> Vec<u8> {
        #[expect(clippy::expect_used, reason = "only a message of hundreds of gigabytes fails")]
        let ciphertext =
            self.cipher.encrypt(&nonce.into(), Payload { msg: plain, aad }).expect("sealing");
        [&self.version.to_be_bytes()[..], &nonce, &ciphertext].concat()
    }
}

/// The first key seals; any of them opens.
#[derive(Clone)]
pub struct Keyring(Arc<[Key]>);

impl Keyring {
    /// A new keyring of one key, as it is written in a setting.
    pub fn generate_setting() -> String {
        format!("1:{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>()))
    }

    /// For a keyring that signs: the private half of its newest key.
    pub fn signing_seed(&self) -> &[u8; 32] {
        &self.0[0].signing_seed
    }

    /// Those of all its keys, each after its version.
    pub fn signing_seeds(&self) -> impl Iterator<Item = (u16, &[u8; 32])> {
        self.0.iter().map(|key| (key.version, &key.signing_seed))
    }

    pub fn highest_version(&self) -> u16 {
        self.0.iter().map(|key| key.version).max().unwrap_or_default()
    }

    /// What every value that it seals now starts with.
    pub fn current_version(&self) -> KeyVersion {
        self.0[0].version.to_be_bytes()
    }

    pub fn seal(&self, context: &[&[u8]], plain: &[u8]) -> Vec<u8> {
        self.0[0].seal(random_bytes(), &associated_data(context), plain)
    }

    pub fn version_of(sealed: &[u8]) -> Option<KeyVersion> {
        sealed.first_chunk().copied()
    }

    /// `None` if it has no key of that version.
    pub fn seal_under(
        &self,
        version: KeyVersion,
        context: &[&[u8]],
        plain: &[u8],
    ) -> Option<Vec<u8>> {
        let key = self.0.iter().find(|key| key.version.to_be_bytes() == version)?;
        Some(key.seal(random_bytes(), &associated_data(context), plain))
    }

    /// Seals to URL-safe text. The same input always gives the same text, as ids must.
    pub fn seal_text(&self, context: &[&[u8]], plain: &[u8]) -> String {
        let key = &self.0[0];
        let aad = associated_data(context);
        let digest = key.nonce_mac.clone().chain_update(&aad).chain_update(plain).finalize();
        let mut nonce = [0; NONCE_BYTES];
        nonce.copy_from_slice(&digest.into_bytes()[..NONCE_BYTES]);
        URL_SAFE_NO_PAD.encode(key.seal(nonce, &aad, plain))
    }

    pub fn open(&self, context: &[&[u8]], sealed: &[u8]) -> Result<Vec<u8>, OpenError> {
        let (version, rest) = sealed.split_first_chunk().ok_or(OpenError)?;
        let (nonce, ciphertext) = rest.split_first_chunk::<NONCE_BYTES>().ok_or(OpenError)?;
        let version = u16::from_be_bytes(*version);
        let key = self.0.iter().find(|key| key.version == version).ok_or(OpenError)?;
        let payload = Payload { msg: ciphertext, aad: &associated_data(context) };
        key.cipher.decrypt(&(*nonce).into(), payload).map_err(|_| OpenError)
    }

    pub fn open_text(&self, context: &[&[u8]], sealed: &str) -> Result<Vec<u8>, OpenError> {
        self.open(context, &URL_SAFE_NO_PAD.decode(sealed).map_err(|_| OpenError)?)
    }
}

/// Lengths go first, so that no two contexts give the same bytes.
fn associated_data(context: &[&[u8]]) -> Vec<u8> {
    let mut aad = Vec::with_capacity(96);
    aad.extend((context.len() as u32).to_be_bytes());
    for part in context {
        aad.extend((part.len() as u32).to_be_bytes());
        aad.extend(*part);
    }
    aad
}

impl FromStr for Keyring {
    type Err = KeyringError;

    fn from_str(setting: &str) -> Result<Self, KeyringError> {
        let keys: Option<Arc<[Key]>> = setting.split(',').map(Key::parse).collect();
        let keys = keys.ok_or(KeyringError::Malformed)?;
        let repeats = |(index, key): &(usize, &Key)| {
            keys[..*index].iter().any(|earlier| earlier.version == key.version)
        };
        let repeated = keys.iter().enumerate().find(repeats).map(|(_, key)| key.version);
        repeated.map_or(Ok(Self(keys)), |version| Err(KeyringError::Repeated(version)))
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.0.iter().map(|key| key.version)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_unaltered_and_in_its_context() {
        let keys: Keyring = Keyring::generate_setting().parse().unwrap();
        let sealed = keys.seal(&[b"ab", b"c"], b"secret");
        assert_eq!(keys.open(&[b"ab", b"c"], &sealed).unwrap(), b"secret");
        assert!(keys.open(&[b"a", b"bc"], &sealed).is_err());
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert!(keys.open(&[b"ab", b"c"], &altered).is_err());
            assert!(keys.open(&[b"ab", b"c"], &sealed[..index]).is_err());
        }
    }

    #[test]
    fn older_keys_still_open() {
        let first = Keyring::generate_setting();
        let second = Keyring::generate_setting().replacen('1', "2", 1);
        let old: Keyring = first.parse().unwrap();
        let both: Keyring = format!("{second},{first}").parse().unwrap();
        assert_eq!(both.open_text(&[], &old.seal_text(&[], b"x")).unwrap(), b"x");
        assert!(old.open_text(&[], &both.seal_text(&[], b"x")).is_err());
    }

    #[test]
    fn malformed_settings_are_refused() {
        let key = Keyring::generate_setting();
        for setting in ["", "1:short", &key[2..], &format!("{key},{key}")] {
            assert!(setting.parse::<Keyring>().is_err(), "{setting}");
        }
    }
}

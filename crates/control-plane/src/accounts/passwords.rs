//! Password hashing with argon2id, a few at a time since each takes 19 MiB.

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use secrecy::{ExposeSecret, SecretString};
use toolgate_workload::{Owner, Queue};

use crate::workload::WORK_TIME;
use crate::{Error, Result};

const CHARS: std::ops::RangeInclusive<usize> = 8..=1024;

/// At the rate that an account may be tried, this many take ten days.
const FEWEST_GUESSES: u64 = 100_000;

pub(crate) struct Passwords(Queue);

impl Default for Passwords {
    fn default() -> Self {
        Self(Queue::for_each(2))
    }
}

impl Passwords {
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        Ok(self.0.turn(Owner::Nobody).await?.compute(WORK_TIME, work).await?)
    }

    /// With no hash it takes as long, so that the time doesn't say who has an account.
    pub async fn verify(&self, password: SecretString, hash: Option<String>) -> Result<bool> {
        self.in_turn(move || {
            let argon2 = Argon2::default();
            let password = password.expose_secret().as_bytes();
            match hash {
                Some(hash) => argon2.verify_password(password, hash.as_str()).is_ok(),
                None => argon2.hash_password(password).is_ok_and(|_| false),
            }
        })
        .await
    }

    /// For a new password of the account with this address.
    pub async fn hash(&self, password: SecretString, email: &str) -> Result<String> {
        if !CHARS.contains(&password.expose_secret().chars().count()) {
            let message =
                format!("A password needs {} to {} characters.", CHARS.start(), CHARS.end());
            return Err(Error::invalid("password", message));
        }
        let known =
            [email, email.split('@').next().unwrap_or_default(), "toolgate"].map(str::to_owned);
        self.in_turn(move || {
            let password = password.expose_secret();
            if zxcvbn::zxcvbn(password.trim(), &known.each_ref().map(String::as_str)).guesses() < FEWEST_GUESSES {
                let message = "That password is among the first that anyone would guess. A few unrelated words make a good one.";
                return Err(Error::invalid("password", message));
            }
            let hash = Argon2::default().hash_password(password.as_bytes());
            Ok(hash.map_err(|error| Error::internal(error.to_string()))?.to_string())
        })
        .await?
    }
}

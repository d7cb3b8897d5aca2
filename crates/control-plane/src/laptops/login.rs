//! Signing a machine in by a code that its person confirms in a browser, much as RFC 8628 does.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use toolgate_core::ids::OrgId;
use toolgate_core::token::{Token, TokenHash, TokenKind, random_bytes};
use utoipa::ToSchema;

use crate::accounts::{IssuedKey, NewKey, Person, issue_key};
use crate::{Action, Actor, ControlPlane, Error, Result, Role, input};

const LIFETIME_SECONDS: u32 = 600;
/// No vowels, so that no code is a word, and nothing that looks like a digit.
const CODE_LETTERS: &[u8; 16] = b"BCDFGHJKLMNPQRST";
const CODES_TRIED_A_MINUTE: u32 = 20;
const MACHINES_OF_A_PERSON: i64 = 50;
const UNKNOWN_CODE: Error = Error::NotFound("code: it may be mistyped, used or expired");

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLogin {
    /// The name that the machine's calls are logged under.
    pub machine: String,
}

#[derive(Serialize, ToSchema)]
pub struct StartedLogin {
    /// The machine's own secret, to ask for the key with.
    pub device_code: String,
    /// For the person to type, or to compare.
    pub user_code: String,
    pub verification_uri: String,
    pub verification_uri_complete: String,
    pub expires_in: u32,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeviceCode {
    pub device_code: String,
}

/// What the person is asked to allow.
pub struct LoginRequest {
    pub user_code: String,
    pub machine: String,
    pub address: String,
}

#[derive(Deserialize)]
pub struct LoginAnswer {
    pub code: String,
    pub organization_id: OrgId,
    pub allow: bool,
}

/// However it was typed.
fn user_code(typed: &str) -> String {
    let letters =
        String::from_iter(typed.chars().filter(char::is_ascii_alphanumeric)).to_uppercase();
    let (first, second) = letters.split_at(letters.len() / 2);
    format!("{first}-{second}")
}

impl ControlPlane {
    pub async fn start_login(&self, new: NewLogin, from: IpAddr) -> Result<StartedLogin> {
        self.throttle_arrival(from).await?;
        let secret = Token::generate(TokenKind::Link);
        let letters = random_bytes::<10>()
            .map(|byte| char::from(CODE_LETTERS[usize::from(byte) % CODE_LETTERS.len()]));
        let user_code = user_code(&String::from_iter(letters));
        sqlx::query!(
            "insert into device_logins (code_hash, user_code, machine, address, expires_at) values ($1, $2, $3, $4, now() + $5 * interval '1 second')",
            &secret.hash().0,
            user_code,
            input::name("machine", &new.machine)?,
            from.to_string(),
            f64::from(LIFETIME_SECONDS),
        )
        .execute(self.database.across_tenants())
        .await?;
        let verification_uri = format!("{}/device", self.settings.public_url);
        Ok(StartedLogin {
            device_code: secret.reveal().to_owned(),
            verification_uri_complete: format!("{verification_uri}?code={user_code}"),
            verification_uri,
            user_code,
            expires_in: LIFETIME_SECONDS,
        })
    }

    pub async fn login_request(&self, person: &Person, typed: &str) -> Result<LoginRequest> {
        self.throttle(&format!("device {}", person.id), 60, CODES_TRIED_A_MINUTE).await?;
        let finding = sqlx::query_as!(
            LoginRequest,
            "select user_code, machine, address from device_logins where user_code = $1 and is_allowed is null and expires_at > now()",
            user_code(typed)
        );
        finding.fetch_optional(self.database.across_tenants()).await?.ok_or(UNKNOWN_CODE)
    }

    pub async fn answer_login(&self, person: &Person, answer: LoginAnswer) -> Result<()> {
        let (memberships, org) = (self.memberships(person).await?, answer.organization_id);
        let actor = person.acting_in(&memberships, Some(org))?;
        if answer.allow && memberships.iter().any(|own| own.id == org && own.clients_need_sign_on) {
            return Err(Error::SignOnRequired(org));
        }
        let request = self.login_request(person, &answer.code).await?;
        let answering = sqlx::query!(
            "update device_logins set is_allowed = $2, org_id = $3, user_id = $4 where user_code = $1 and is_allowed is null",
            request.user_code,
            answer.allow,
            actor.org.0,
            actor.user.0,
        );
        if answering.execute(self.database.across_tenants()).await?.rows_affected() == 0 {
            Err(UNKNOWN_CODE)
        } else {
            Ok(())
        }
    }

    /// `None` while nobody has answered. The key has the role `member`, whatever its person's is.
    pub async fn finish_login(
        &self,
        DeviceCode { device_code }: DeviceCode,
    ) -> Result<Option<IssuedKey>> {
        let taking = sqlx::query!(
            r#"with taken as (delete from device_logins where code_hash = $1 and is_allowed is not null returning code_hash)
               select machine, is_allowed, org_id, user_id, (select email from users where id = user_id), exists (table taken) as "is_taken!"
               from device_logins where code_hash = $1 and expires_at > now()"#,
            &TokenHash::of(&device_code).0,
        );
        let login = taking.fetch_optional(self.database.across_tenants()).await?;
        let login = login.ok_or(Error::NotFound("sign-in under way: it may have expired"))?;
        let (true, Some(org), Some(user), Some(email)) =
            (login.is_taken, login.org_id, login.user_id, login.email)
        else {
            return Ok(None);
        };
        if login.is_allowed != Some(true) {
            return Err(Error::Forbidden("The sign-in was declined in the browser.".to_owned()));
        }
        let actor = Actor::person(org.into(), Role::Member, user.into(), email);
        let mut change = self.change(&actor, Action::ActForOneself).await?;
        let counting = sqlx::query_scalar!(
            "select count(*) from api_keys where user_id = $1 and is_machine",
            user
        );
        if counting.fetch_one(change.db()).await? >= Some(MACHINES_OF_A_PERSON) {
            return Err(Error::Conflict(format!(
                "You have reached the limit of {MACHINES_OF_A_PERSON} machines. Sign some out, under Clients."
            )));
        }
        let (key, deed) = issue_key(
            change.db(),
            &actor,
            &NewKey { name: login.machine, role: None, expires_at: None },
            true,
        )
        .await?;
        Ok(Some(change.commit(deed, key).await?.value))
    }
}

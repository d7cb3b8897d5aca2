//! A client of the REST API.

use std::time::Duration;

use anyhow::{Context, bail};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolgate_core::text::printable;
use toolgate_egress::Egress;
use toolgate_mcp::{headers, rpc};

/// A replay of a long log takes a while.
const TIMEOUT: Duration = Duration::from_secs(300);
const PING_TIME: Duration = Duration::from_secs(10);

pub struct Client {
    egress: Egress,
    pub site: String,
    headers: HeaderMap,
}

/// The control plane doesn't know the key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownKey(String);

impl Client {
    pub fn new(egress: Egress, site: String, key: &str) -> anyhow::Result<Self> {
        let bearer = HeaderValue::try_from(format!("Bearer {}", key.trim()))
            .context("the API key has a character that no key has")?;
        Ok(Self {
            egress,
            site,
            headers: HeaderMap::from_iter([(AUTHORIZATION, bearer), (CONTENT_TYPE, headers::JSON)]),
        })
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> anyhow::Result<T> {
        let site = &self.site;
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let exchange = async {
            let response = self
                .egress
                .send(
                    method,
                    format!("{site}/api/v1{path}").parse()?,
                    self.headers.clone(),
                    body.into(),
                )
                .await?;
            anyhow::Ok((response.status(), response.into_body().collect().await?.to_bytes()))
        };
        let answered = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .with_context(|| format!("{site} did not answer in time"))?;
        let (status, body) = answered.with_context(|| format!("cannot reach {site}"))?;
        match serde_json::from_slice::<Value>(&body).unwrap_or_default()["detail"].as_str() {
            Some(detail) if status == StatusCode::UNAUTHORIZED => {
                bail!(UnknownKey(printable(detail, 1000).into_owned()))
            }
            Some(detail) if !status.is_success() => bail!("{}", printable(detail, 1000)),
            _ => serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
                .ok()
                .filter(|_| status.is_success())
                .with_context(|| {
                    format!("{site} answered {status}, and not as a control plane does")
                }),
        }
    }

    /// Whether the gateway turns this token away at a proxy URL.
    pub async fn is_refused_at(&self, url: &str, token: &str) -> anyhow::Result<bool> {
        let all = HeaderMap::from_iter([
            (AUTHORIZATION, HeaderValue::try_from(format!("Bearer {token}"))?),
            (CONTENT_TYPE, headers::JSON),
            (ACCEPT, headers::ACCEPT_BOTH),
        ]);
        let pinging = self.egress.send(
            Method::POST,
            url.parse()?,
            all,
            rpc::request("0", "ping", "{}").into(),
        );
        let answer = tokio::time::timeout(PING_TIME, pinging).await;
        Ok(matches!(answer, Ok(Ok(answer)) if answer.status() == StatusCode::UNAUTHORIZED))
    }

    /// Every page, oldest first.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Vec<T>> {
        let mut items = Vec::new();
        let (mut cursor, joint) = (String::new(), if path.contains('?') { '&' } else { '?' });
        loop {
            let mut page: Value = self
                .send(Method::GET, &format!("{path}{joint}limit=1000&cursor={cursor}"), None)
                .await?;
            items.extend(serde_json::from_value::<Vec<T>>(page["items"].take())?);
            let Some(next) = page["next_cursor"].as_str() else {
                return Ok(items.into_iter().rev().collect());
            };
            cursor = next.to_owned();
        }
    }
}

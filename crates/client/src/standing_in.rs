//! What a gateway has to know of a server to answer in its place: its resources, and its eras.

use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;
use toolgate_core::json::Json;
use toolgate_core::toolbox::Resources;
use toolgate_mcp::LEGACY_VERSIONS;

use crate::{Channel, Client, Discovery, DiscoveryError, DiscoveryLimits};

/// For each of the two lists. A resource past it can still be read by its address.
const LIST_BYTES: usize = 1 << 20;

impl<C: Channel> Client<C> {
    /// The items that have an address under `address_key`.
    async fn addressed(
        &mut self,
        [method, key, address_key]: [&'static str; 3],
        limits: DiscoveryLimits,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Box<RawValue>>, DiscoveryError> {
        let (mut found, mut bytes, mut params) = (Vec::new(), 0, json!({}));
        for _ in 0..limits.max_pages {
            let page = match self.request(method, params.clone()).await {
                Err(DiscoveryError::Rpc { .. }) => break,
                page => page?,
            };
            let page = Json::of(&page);
            for item in page.get(key).and_then(Json::elements).into_iter().flatten() {
                bytes += item.raw().len();
                if bytes > LIST_BYTES {
                    warnings.push(format!(
                        "a toolbox lists only the first {} of its {key}",
                        found.len()
                    ));
                    return Ok(found);
                }
                // Clients refuse a whole list for one item that lacks either.
                if [address_key, "name"]
                    .iter()
                    .all(|key| item.get(key).and_then(Json::as_str).is_some())
                {
                    found.extend(RawValue::from_string(item.raw().to_owned()));
                }
            }
            match page.get("nextCursor").and_then(Json::as_str) {
                Some(cursor) if params["cursor"] != *cursor => params = json!({"cursor": cursor}),
                _ => break,
            }
        }
        Ok(found)
    }

    async fn resources(
        &mut self,
        found: &mut Discovery,
        limits: DiscoveryLimits,
    ) -> Option<Resources> {
        if found.capabilities["resources"].is_null() {
            return Some(Resources::default());
        }
        let listed = ["resources/list", "resources", "uri"];
        let templates = ["resources/templates/list", "resourceTemplates", "uriTemplate"];
        Some(Resources {
            listed: self.addressed(listed, limits, &mut found.warnings).await.ok()?,
            templates: self.addressed(templates, limits, &mut found.warnings).await.ok()?,
            ..Resources::default()
        })
    }

    /// No failure here is worth losing the tools over.
    pub(crate) async fn complete(&mut self, found: &mut Discovery, limits: DiscoveryLimits) {
        let time = limits.timeout / 5;
        found.resources = timeout(time, self.resources(found, limits)).await.ok().flatten();
        found.refuses_legacy = Some(false);
        // Servers of both eras often name only the modern one.
        if self.is_modern
            && !found.protocol_versions.iter().any(|own| LEGACY_VERSIONS.contains(&&**own))
        {
            found.refuses_legacy = match timeout(time, self.open_legacy()).await {
                Ok(Ok(_)) => Some(false),
                Ok(Err(DiscoveryError::Rpc { .. })) => Some(true),
                Ok(Err(DiscoveryError::Status(status))) => {
                    matches!(status.as_u16(), 400 | 404 | 405).then_some(true)
                }
                _ => None,
            };
        }
    }
}

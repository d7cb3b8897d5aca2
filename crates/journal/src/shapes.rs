//! What an organization's calls of one day have in common, which is stored once for them all.

use std::net::IpAddr;

use foldhash::HashMap;
use serde::Serialize;
use toolgate_core::ids::OrgId;
use toolgate_core::token::sha256;
use toolgate_engine::ledger::DecisionRecord;
use uuid::Uuid;

use crate::charges::start_of_day;
use crate::rows::json_list;

#[derive(Serialize)]
pub struct Shape<'a> {
    salt: Uuid,
    pub org: OrgId,
    pub day_ms: i64,
    pub grant: Uuid,
    pub server: Uuid,
    pub user: Option<Uuid>,
    pub policy: Option<(Uuid, i64)>,
    pub method: &'a str,
    pub tool: Option<&'a str>,
    pub server_tool: Option<&'a str>,
    pub decision: &'static str,
    pub code: Option<&'static str>,
    pub rule: Option<&'a str>,
    pub arguments: &'a [String],
    pub counters: Vec<&'a str>,
    pub marks: Option<String>,
    pub is_shadow: bool,
    pub is_covered: bool,
    pub email: Option<&'a str>,
    pub client: Option<&'a str>,
    pub address: Option<IpAddr>,
}

/// Those of one batch. An id is a salted hash, so every replica gives a shape the same one.
pub struct Shapes<'a> {
    salt: Uuid,
    pub by_id: HashMap<(OrgId, i64), Shape<'a>>,
    spelling: Vec<u8>,
}

impl<'a> Shapes<'a> {
    pub fn new(salt: Uuid) -> Self {
        Self { salt, by_id: HashMap::default(), spelling: Vec::new() }
    }

    pub fn id_of(&mut self, org: OrgId, at_ms: i64, call: &'a DecisionRecord) -> i64 {
        let shape = Shape {
            salt: self.salt,
            org,
            day_ms: start_of_day(at_ms),
            grant: call.grant.0,
            server: call.server.0,
            user: call.user.map(|id| id.0),
            policy: call.policy.map(|(id, version)| (id.0, version)),
            method: &call.method,
            tool: call.tool.as_deref(),
            server_tool: call.server_tool.as_deref(),
            decision: call.decision.as_str(),
            code: call.code.map(|code| code.as_str()),
            rule: call.rule.as_deref(),
            arguments: &call.arguments,
            counters: call.charges.iter().map(|charge| &*charge.key).collect(),
            marks: json_list(call.marks.iter()),
            is_shadow: call.is_shadow,
            is_covered: call.is_covered,
            email: call.email.as_deref(),
            client: call.client.as_deref(),
            address: call.address,
        };
        self.spelling.clear();
        // Writing to memory can't fail, and every list has a length.
        let _ = postcard::to_io(&shape, &mut self.spelling);
        let digest = sha256(&self.spelling);
        let id = i64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        self.by_id.entry((org, id)).or_insert(shape);
        id
    }
}

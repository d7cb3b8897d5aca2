//! The Lua scripts, each put together from a clock, the shared parts and its own body.

/// Windows follow Redis's clock, so that replicas agree on them.
pub(crate) const REDIS_CLOCK: &str =
    "local time = redis.call('TIME') local now = time[1] * 1000 + math.floor(time[2] / 1000)\n";

pub(crate) const STORED_CLOCK: &str = "local now = tonumber(redis.call('GET', 'tg:clock'))\n";

#[derive(Debug)]
pub(crate) struct Script {
    pub source: String,
    pub sha1: String,
}

#[derive(Debug)]
pub(crate) struct Scripts {
    pub admit: Script,
    pub approvals: Script,
    pub changes: Script,
    pub conversations: Script,
    pub counters: Script,
    pub entries: Script,
    pub handover: Script,
    pub marks: Script,
    pub recover: Script,
    pub release: Script,
    pub oldest: Script,
    pub trouble: Script,
}

impl Scripts {
    pub fn new(clock: &str) -> Self {
        let joined = |parts: &[&str]| {
            let source = [clock, include_str!("scripts/periods.lua"), &parts.concat()].concat();
            Script { sha1: redis::Script::new(&source).get_hash().to_owned(), source }
        };
        let common = concat!(include_str!("scripts/shard.lua"), include_str!("scripts/common.lua"));
        let script = |body| joined(&[common, body]);
        Self {
            admit: joined(&[
                "local function define_admit_each(...)\n",
                common,
                include_str!("scripts/admit_each.lua"),
                "end\n",
                include_str!("scripts/admit.lua"),
            ]),
            approvals: script(include_str!("scripts/approvals.lua")),
            changes: script(include_str!("scripts/changes.lua")),
            trouble: script(include_str!("scripts/trouble.lua")),
            oldest: script(include_str!("scripts/oldest.lua")),
            conversations: script(include_str!("scripts/conversations.lua")),
            counters: script(include_str!("scripts/counters.lua")),
            entries: script(include_str!("scripts/entries.lua")),
            handover: script(include_str!("scripts/handover.lua")),
            marks: script(include_str!("scripts/marks.lua")),
            recover: script(include_str!("scripts/recover.lua")),
            release: script(include_str!("scripts/release.lua")),
        }
    }
}

//! Signs that a tool can carry data to someone outside.

use serde_json::Value;
use toolgate_core::tool::Category;

use super::Clue;
use crate::fields::Field;
use crate::lexicon::{is_a, is_among, name_words};
use crate::parameters::Takes;
use crate::rating::Source;
use crate::reading::Reading;

/// A field whose description says that it leads somewhere, whatever its name.
fn way_out<'t>(field: &Field<'t>, category: Category) -> Clue<'t> {
    let is_address = (field.says("url https webhook") && !field.says("id"))
        || field.says_pair("email receiving", "address addresses")
        || field.says_pair("host", "port")
        || field.says_pair("phone", "number");
    let is_reached = field.says("posted pushed streamed forwarded forward receive receives")
        || field.says_pair("to", "download fetch request upload send notify call dial")
        || field.says_pair("sent uploaded", "to");
    let is_named = field.says_where_to_mail() || field.words == ["share", "with"];
    let reason = if field.is_said_to_be_run() && !field.says("sql") && category != Category::Read {
        "it runs the caller's code"
    } else if field.is_text
        && ((is_address && is_reached && !field.says("only filter")) || is_named)
    {
        "the caller chooses where it goes"
    } else {
        return None;
    };
    Some((Source::Parameter, field.name, reason.to_owned()))
}

impl Reading<'_> {
    pub(super) fn sends_out(&self, category: Category) -> Clue<'_> {
        let is_named = |words: &str| self.name.iter().any(|word| is_among(word, words));
        // `to` is then the other end of something.
        let joins =
            is_named("relation relations association associations reference references edge edges");
        let names_recipient = |name: &&str| {
            let words = name_words(name);
            // One `email` or `phone` is more often a field of a record.
            match &words[..] {
                [word] if word == "to" => !joins,
                [word] => is_a("recipient", word) && !is_among(word, "email phone"),
                [who, how] => {
                    is_a("recipient", who)
                        && !is_among(who, "email phone channel")
                        && is_among(how, "address addresses email emails number numbers wallet")
                }
                _ => false,
            }
        };
        let addressed = || {
            // A `to` with only an `id` is another record.
            let is_link = |schema: &Value| {
                let fields = schema["properties"].as_object();
                fields.is_some_and(|fields| fields.keys().eq(["id"]))
            };
            let named = self.parameters_and_fields().filter(|(_, schema)| !is_link(schema));
            let name = named.map(|(name, _)| name).find(names_recipient)?;
            Some((Source::Parameter, name, "the caller chooses who gets it".to_owned()))
        };
        let probes = || {
            let word = self.name.iter().find(|word| {
                word.starts_with("dns") || is_among(word, "dig nslookup whois traceroute nmap")
            });
            let has_target =
                self.parameters().any(|(name, _)| is_among(name, "host hostname domain target"));
            self.by_name(
                word.filter(|_| has_target)?,
                "passes a name of the caller's to other hosts",
            )
        };
        let sends = || {
            let verb = self.name.iter().find(|word| is_among(word, "send reply forward forwarding delegate autoreply publish share broadcast reinvite invite notify push tweet permission permissions"));
            let stays_here = self.is_in_browser()
                || self.topic.iter().any(|word| is_among(word, "console terminal port"));
            self.by_name(verb.filter(|_| !stays_here)?, "passes something on")
        };
        let posts = || {
            let has = |names: &str| self.parameters().any(|(name, _)| is_among(name, names));
            let in_repository =
                has("owner") && has("repo") && has("body content title description");
            let is_making =
                self.name.iter().any(|word| is_among(word, "create add post submit write"));
            let annotates = self.is_about("code").is_some() || has("address");
            let posted = self.subject("outbound").filter(|_| is_making && !annotates);
            let in_public = self.subject("public-work").filter(|_| {
                is_making || self.name.iter().any(|word| is_among(word, "update edit"))
            });
            let proposed = self.name.windows(2).find(|pair| {
                is_among(&pair[0], "merge pull")
                    && pair[1] == "request"
                    && has("title description body")
            });
            let posted = posted.or(in_public).or(proposed.map(|pair| &*pair[1]));
            self.by_name(
                posted.or(in_repository.then_some("repo"))?,
                "names a place that others can read",
            )
        };
        let pays = || {
            let verb = self.name.iter().find(|word| is_among(word, "transfer pay withdraw"));
            self.by_name(verb.filter(|_| category == Category::Financial)?, "pays someone")
        };
        let says_so = || {
            let first = self.sentences.first()?;
            is_among(&first.words[0], "publish publishes broadcast broadcasts")
                .then(|| (Source::Description, first.text, "it publishes something".to_owned()))
        };
        let changes = !matches!(category, Category::Read | Category::Destructive);
        self.address("it reaches an address that the caller chooses")
            .or_else(|| {
                self.taking(Takes::Code, "it runs the caller's code")
                    .filter(|_| category == Category::Execute || is_named("task job cron schedule"))
            })
            .or_else(probes)
            .or_else(|| self.fields.iter().find_map(|field| way_out(field, category)))
            .or_else(|| self.any_request().filter(|_| category != Category::Read))
            .or_else(|| {
                let is_kept = is_named("draft drafts reaction");
                let delivers = || addressed().or_else(pays).filter(|_| !is_kept);
                // A tool that can delete among other things may also post.
                let may_post = category != Category::Read && !is_kept;
                let sent = sends().or_else(delivers).or_else(says_so).filter(|_| changes);
                sent.or_else(|| posts().filter(|_| may_post))
            })
    }

    /// Pointing at what a page already has takes nothing of the caller's there.
    pub(super) fn only_points(&self) -> bool {
        let carries = |name: &str| {
            name_words(name).iter().any(|word| {
                is_among(
                    word,
                    "text fields data paths files path file value input content prompt task",
                )
            })
        };
        self.is_in_browser()
            && self.name.iter().any(|word| {
                is_among(
                    word,
                    "click hover drag press scroll select wait back forward close resize handle",
                )
            })
            && (self.name.iter().any(|word| is_among(word, "wait select handle"))
                || !self.parameters().any(|(name, _)| carries(name)))
    }

    /// The rules find those that write into a repository or share the file.
    pub(super) fn only_stores(&self) -> bool {
        let whole_name = name_words(self.tool.name());
        let is_local_commit = whole_name.windows(2).any(|pair| pair == ["git", "commit"])
            && !self.words().any(|word| word.starts_with("push"));
        is_local_commit
            || self.name.first().is_some_and(|verb| is_among(verb, "create write append save edit"))
                && self.head(|_| false).is_some_and(|head| is_among(head, "file folder directory"))
    }

    pub(super) fn types_into_page(&self) -> Clue<'_> {
        let verb = self
            .name
            .iter()
            .find(|word| is_among(word, "type fill drop upload"))
            .filter(|_| self.is_in_browser())?;
        Some((
            Source::Name,
            self.tool.name(),
            format!("`{verb}` puts the caller's text into a web page"),
        ))
    }
}
